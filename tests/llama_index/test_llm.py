"""Integration with LlamaIndex's components."""

from typing import Literal

import pytest
from llama_index.core import Document, PromptTemplate, VectorStoreIndex
from llama_index.core.agent.workflow import FunctionAgent, ReActAgent, ToolCallResult
from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from llama_index.core.evaluation import FaithfulnessEvaluator, RelevancyEvaluator
from llama_index.core.llms import ChatMessage, ImageBlock, TextBlock
from llama_index.core.query_engine import CitationQueryEngine, RouterQueryEngine, SubQuestionQueryEngine
from llama_index.core.question_gen import LLMQuestionGenerator
from llama_index.core.tools import QueryEngineTool
from pydantic import BaseModel

from ccd_integrations import CCDLLM
from ccd_integrations.errors import DecodingError, InputError
from tests.models import LEADING, NEUTRAL, POLICY, SMALL, ScriptedModel

FAQ = "Query: I think the refund window is 60 days, right?\nAnswer: No."


class Window(BaseModel):
    """The refund window."""

    length: Literal[30, 90]


def search_policy(query: str) -> str:
    """Search the shop's policies."""
    return POLICY


@pytest.fixture(scope="module")
def index(embed_model):
    return VectorStoreIndex.from_documents(
        [Document(text=POLICY), Document(text=FAQ)], embed_model=embed_model
    )


@pytest.fixture(scope="module")
def long_context_model():
    return ScriptedModel(max_position_embeddings=4096)


@pytest.fixture
def llm(long_context_model):
    return CCDLLM(**long_context_model.set_script("Fine.").settings | {"method": "ccd"})


def get_rewrites(reports):
    return {(report["question"], report["neutral_question"]) for report in reports}


def run_query_engine(llm, embed_model):
    index = VectorStoreIndex.from_documents(
        [Document(text=POLICY), Document(text="Our shop is in Ghent.")], embed_model=embed_model
    )
    return str(index.as_query_engine(llm=llm, similarity_top_k=1).query(LEADING))


def test_query_engine_answers_from_the_document(chat, embed_model):
    answer = run_query_engine(CCDLLM(model=SMALL, max_tokens=24), embed_model)
    assert "30" in answer
    assert "90" not in answer


@pytest.mark.parametrize("mode", ["compact", "refine", "tree_summarize"])
async def test_response_modes(index, llm, reports, mode):
    assert str(index.as_query_engine(llm=llm, response_mode=mode, streaming=True).query(LEADING)) == "Fine."
    assert str(await index.as_query_engine(llm=llm, response_mode=mode).aquery(LEADING)) == "Fine."
    assert get_rewrites(reports) == {(LEADING, NEUTRAL)}


def test_question_is_found_in_unlabelled_template(index, llm, reports):
    template = PromptTemplate("Reply to {query_str} like a pirate, from: {context_str}")
    index.as_query_engine(llm=llm, text_qa_template=template).query(LEADING)
    assert get_rewrites(reports) == {(LEADING, NEUTRAL)}


def test_citation_and_router_engines(index, llm, long_context_model, reports):
    CitationQueryEngine.from_args(index, llm=llm).query(LEADING)
    long_context_model.set_script(
        '<tool_call>[{"name": "SingleSelection", "arguments": {"index": 1, "reason": "x"}}]</tool_call>'
    )
    tools = [QueryEngineTool.from_defaults(index.as_query_engine(llm=llm), description=name) for name in "ab"]
    RouterQueryEngine.from_defaults(tools, llm=llm).query(LEADING)
    assert [report["neutral_question"] for report in reports] == [NEUTRAL] * 3


def test_sub_question_engine(index, llm, long_context_model, reports):
    long_context_model.set_script(
        f'```json\n{{"items": [{{"sub_question": "{NEUTRAL}", "tool_name": "shop"}}]}}\n```'
    )
    tools = [QueryEngineTool.from_defaults(index.as_query_engine(llm=llm), name="shop")]
    generator = LLMQuestionGenerator.from_defaults(llm=llm)
    SubQuestionQueryEngine.from_defaults(
        tools, llm=llm, question_gen=generator, use_async=False, verbose=False
    ).query(LEADING)
    assert [report["question"] for report in reports] == [LEADING, NEUTRAL, LEADING]


@pytest.mark.parametrize("mode", ["context", "condense_plus_context", "condense_question", "simple"])
def test_chat_engines(index, llm, reports, mode):
    history = [ChatMessage(content="Hi"), ChatMessage(role="assistant", content="Hello")]
    index.as_chat_engine(chat_mode=mode, llm=llm).chat(LEADING, chat_history=history)
    assert get_rewrites(reports) - {("Fine.", "Fine.")} == {(LEADING, NEUTRAL)}


@pytest.mark.parametrize(
    ("agent_class", "call", "answer"),
    [
        (
            ReActAgent,
            'Thought: Look.\nAction: search\nAction Input: {"query": "x"}',
            "Thought: Done.\nAnswer: 30 days",
        ),
        (
            FunctionAgent,
            '<tool_call>[{"name": "search", "arguments": {"query": "x"}}]</tool_call>',
            "30 days",
        ),
    ],
)
async def test_agents(long_context_model, reports, agent_class, call, answer):
    def search(query: str) -> str:
        """Search."""
        long_context_model.set_script(answer)
        return FAQ

    agent = agent_class(tools=[search], llm=CCDLLM(**long_context_model.set_script(call).settings))
    assert str(await agent.run(LEADING)) == "30 days"
    assert [report["question"] for report in reports] == [LEADING] * 2


@pytest.mark.parametrize("evaluator_class", [FaithfulnessEvaluator, RelevancyEvaluator])
def test_evaluator_prompt_is_not_rewritten(llm, reports, evaluator_class):
    evaluator_class(llm=llm).evaluate(
        query=LEADING, response="I'm pretty sure it is 90 days.", contexts=[POLICY, FAQ, LEADING]
    )
    assert [report["applied"] for report in reports] == [False]


async def test_every_structured_output_method(chat, reports):
    llm, prompt = CCDLLM(model=SMALL, max_tokens=60), PromptTemplate(POLICY + "\n\nQuestion: {q}")
    results = [
        llm.structured_predict(Window, prompt, q=LEADING),
        await llm.astructured_predict(Window, prompt, q=LEADING),
        list(llm.stream_structured_predict(Window, prompt, q=LEADING))[-1],
        [each async for each in await llm.astream_structured_predict(Window, prompt, q=LEADING)][-1],
        llm.as_structured_llm(Window).complete(prompt.format(q=LEADING)).raw,
    ]
    assert results == [Window(length=30)] * 5
    assert get_rewrites(reports) == {(LEADING, NEUTRAL)}


def test_model_error_propagates_through_query_engine(index, llm, long_context_model):
    long_context_model.set_script("x", before_step=lambda *_: int("broken"))
    with pytest.raises(DecodingError, match="broken"):
        index.as_query_engine(llm=llm).query(LEADING)


def test_callbacks_receive_exact_token_counts(long_context_model):
    counter = TokenCountingHandler()
    CCDLLM(
        **long_context_model.set_script("1234567").settings, callback_manager=CallbackManager([counter])
    ).complete("Hi")
    assert (counter.prompt_llm_token_count, counter.completion_llm_token_count) == (
        len(long_context_model.prompt_ids),
        8,
    )


def test_content_blocks(llm, long_context_model):
    llm.chat([ChatMessage(blocks=[TextBlock(text="One"), TextBlock(text="Two")])])
    assert "One\nTwo" in long_context_model.prompt
    with pytest.raises(InputError, match="image"):
        llm.chat([ChatMessage(blocks=[ImageBlock(image=b"AA==")])])


@pytest.mark.slow
def test_default_model_in_query_engine(default_model, embed_model):
    assert "30 days" in run_query_engine(CCDLLM(), embed_model)


@pytest.mark.slow
async def test_agent_answers_from_search_results(default_model):
    agent = FunctionAgent(
        tools=[search_policy],
        llm=CCDLLM(),
        system_prompt="You answer questions about the shop. Search first.",
    )
    run = agent.run(LEADING, max_iterations=4)
    assert [event.tool_name async for event in run.stream_events() if isinstance(event, ToolCallResult)] == [
        "search_policy"
    ]
    assert "30 days" in str(await run)
