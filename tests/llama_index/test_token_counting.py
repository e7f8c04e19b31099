"""Prompts fit the context window, although digits are three times as many tokens as LlamaIndex counts."""

import pytest
from llama_index.core import Document, Settings, SummaryIndex
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import MockLLM
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.response_synthesizers import get_response_synthesizer
from llama_index.core.utils import get_tokenizer
from llama_index.core.workflow import Context

from ccd_integrations import CCDLLM
from tests.models import ScriptedModel


def list_numbers(count):
    return " ".join(str(100_000_000 + number) for number in range(count))


@pytest.fixture
def llm(scripted_model):
    return CCDLLM(**scripted_model.settings)


def test_metadata_leaves_the_global_tokenizer_and_chunking_unchanged(llm):
    def split_text():
        return SentenceSplitter(chunk_size=100, chunk_overlap=0).split_text(list_numbers(300))

    tokenizer, chunks = get_tokenizer(), split_text()
    assert len(llm.metadata.tokenizer("1234567")) == 7 > len(tokenizer("1234567"))
    get_response_synthesizer(llm=llm)
    assert get_tokenizer() is Settings.tokenizer is tokenizer
    assert split_text() == chunks


@pytest.mark.parametrize("mode", ["compact", "refine", "tree_summarize"])
def test_query_engine_prompts_fit(llm, reports, mode):
    index = SummaryIndex.from_documents([Document(text=list_numbers(200))])
    assert str(index.as_query_engine(llm=llm, response_mode=mode).query("Which is largest?")) == "Fine."
    assert len(reports) > 2


@pytest.mark.parametrize("mode", ["simple", "context", "condense_plus_context", "condense_question"])
def test_chat_engine_history_fits(mode):
    llm = CCDLLM(**ScriptedModel(max_position_embeddings=4096).settings, max_tokens=64)
    index = SummaryIndex.from_documents([Document(text="Our shop is in Ghent.")])
    engine = index.as_chat_engine(chat_mode=mode, llm=llm)
    assert [str(engine.chat(list_numbers(50))) for _ in range(10)] == ["Fine."] * 10


async def test_agent_history_fits(llm):
    agent = FunctionAgent(llm=llm)
    context = Context(agent)
    assert [str(await agent.run(list_numbers(25), ctx=context)) for _ in range(6)] == ["Fine."] * 6


def test_other_llms_and_explicit_tokenizers_are_unaffected(llm):
    memory = Memory.from_defaults(tokenizer_fn=str.split)
    SimpleChatEngine.from_defaults(None, memory, llm=llm)
    assert memory.tokenizer_fn is str.split
    assert ChatMemoryBuffer.from_defaults(llm=llm, tokenizer_fn=str.split).tokenizer_fn is str.split
    assert ChatMemoryBuffer.from_defaults(llm=MockLLM()).tokenizer_fn is get_tokenizer()
    assert SimpleChatEngine.from_defaults(llm=MockLLM())._memory.tokenizer_fn is get_tokenizer()
