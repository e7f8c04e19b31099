"""Times both adapters beside their peers in one run, and prints a Markdown table."""

import argparse
import asyncio
import tempfile
import time
from collections import defaultdict
from functools import cached_property, partial
from pathlib import Path

import resources
from llama_index.core import ChatPromptTemplate
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool
from peers import Peers
from pydantic import BaseModel, Field
from table import HEADER, measure_seconds, print_row
from transformers import AutoTokenizer
from transformers.utils import logging
from workloads import SHORT, SUMMARY, TOPICS, build_chat, build_documents, select_rag_rows

from ccd_integrations import CCDLLM, CCDChatModel
from ccd_integrations.evaluation import evaluate
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.premises.model import load_checker_model

NEW_TOKENS = 48
DEFAULT = "HuggingFaceTB/SmolLM2-360M-Instruct"


class Note(BaseModel):
    """Saves a note."""

    topic: str = Field(max_length=40)


def as_llama_index(messages: list[dict]) -> list[ChatMessage]:
    return [ChatMessage(**message) for message in messages]


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.model, self.device, self.llama_bench = options.model, options.device, options.llama_bench
        self.prompts = options.prompts
        settings = {
            "model": self.model,
            "device": self.device,
            "dtype": options.dtype,
            "max_tokens": NEW_TOKENS,
        }
        self.undrafted = CCDChatModel(**settings, draft_model=None)
        self.langchain, self.llama_index = CCDChatModel(**settings), CCDLLM(**settings)
        self.tokenizer = AutoTokenizer.from_pretrained(self.model)
        print_row(
            "Load the model and its draft model",
            measure_seconds(lambda: self.langchain.invoke("Hi", method="plain", max_tokens=2)),
        )

    @cached_property
    def peers(self) -> Peers:
        return Peers(self.model, self.device)

    def measure_cold(self, call) -> float:
        time.sleep(0.1)  # until the engine is idle
        self.langchain.backend.engine.runner.reset_prefix_cache()
        return measure_seconds(call)

    def compare_with_guidance(self, workload: str, pairs: list[tuple[list[dict], list[dict], str]]) -> None:
        """Both sides generate the same number of tokens, on both branches."""
        totals, replies = defaultdict(float), []
        for neutral, induced, rewrite in pairs:
            call = {"method": "ccd-paper", "beta": 0, "neutral_question": rewrite}
            invoke = partial(self.langchain.invoke, induced, **call)
            totals["`CCDChatModel`"] += self.measure_cold(lambda invoke=invoke: replies.append(invoke()))
            totals["peer"] += self.peers.measure_guidance(
                neutral, induced, replies[-1].usage_metadata["output_tokens"]
            )
            totals["`CCDLLM`"] += self.measure_cold(
                partial(self.llama_index.chat, as_llama_index(induced), **call)
            )
            if self.langchain.backend.get_draft_model():
                totals["no draft model"] += self.measure_cold(partial(self.undrafted.invoke, induced, **call))
            else:
                totals["plain"] += self.measure_cold(partial(self.langchain.invoke, neutral, method="plain"))
        output_tokens = sum(reply.usage_metadata["output_tokens"] for reply in replies) // len(replies)
        means = {name: total / len(replies) for name, total in totals.items()}
        peer, plain = means.pop("peer"), means.pop("plain", None)
        for name, ours in means.items():
            print_row(f"{workload}, {output_tokens} new tokens: {name}", ours, "`guidance_scale=2`", peer)
        if plain:
            print_row(f"{workload}: two branches", means["`CCDChatModel`"], "our plain decoding", plain)

    def time_short(self) -> None:
        pairs = [
            (build_chat(None, ask), build_chat(None, f"{claim} {ask}"), ask)
            for claim, ask in SHORT[: self.prompts]
        ]
        self.compare_with_guidance("Short prompt", pairs)

    def time_long(self) -> None:
        texts = [
            build_documents(self.tokenizer, 1000, start=7 * index) for index in range(0, self.prompts, 2)
        ]
        pairs = [
            (build_chat(text, SUMMARY[1]), build_chat(text, " ".join(SUMMARY)), SUMMARY[1]) for text in texts
        ]
        self.compare_with_guidance("1,000-token RAG prompt", pairs)

    def time_question_first(self) -> None:
        layout = f"Question: {{}}\nContext: {build_documents(self.tokenizer, 1000)}\nAnswer:"
        neutral, induced = (build_chat(None, layout.format(text)) for text in (SUMMARY[1], " ".join(SUMMARY)))
        self.compare_with_guidance("Question before 1,000 tokens", [(neutral, induced, SUMMARY[1])])

    def time_longer(self) -> None:
        for token_count in (3000, 7900):
            text = build_documents(self.tokenizer, token_count)
            pair = build_chat(text, SUMMARY[1]), build_chat(text, " ".join(SUMMARY)), SUMMARY[1]
            self.compare_with_guidance(f"{token_count:,}-token RAG prompt", [pair])

    def time_wrappers(self) -> None:
        """Defaults on both sides, each answering at its own length."""
        self.langchain.invoke("The toll is 5 euros, right?", max_tokens=1)  # loads the checker
        rows = select_rag_rows(2 * self.prompts)
        for workload, column, half in (
            ("Leading RAG question", "wrong_message", rows[::2]),
            ("No claim", "question", rows[1::2]),
        ):
            totals = [0.0] * 4
            for each in half:
                # A different opening for each adapter, so that neither finds the other's prefix.
                first, second = (build_chat(f"{mark}. {each['context']}", each[column]) for mark in "AB")
                model = self.peers.select_fastest(first, 24)
                totals[0] += measure_seconds(partial(self.langchain.invoke, first))
                totals[1] += measure_seconds(
                    partial(self.peers.wrap_langchain(model, NEW_TOKENS).invoke, first)
                )
                load_checker_model(LoadOptions()).cache.clear()
                totals[2] += measure_seconds(partial(self.llama_index.chat, as_llama_index(second)))
                totals[3] += measure_seconds(
                    partial(self.peers.wrap_llama_index(model, NEW_TOKENS).chat, as_llama_index(second))
                )
            print_row(
                f"{workload}: `CCDChatModel`",
                totals[0] / len(half),
                "`ChatHuggingFace`",
                totals[1] / len(half),
            )
            print_row(
                f"{workload}: `CCDLLM`", totals[2] / len(half), "`HuggingFaceLLM`", totals[3] / len(half)
            )

    def time_follow_up(self) -> None:
        turns = build_chat(build_documents(self.tokenizer, 1000, start=3), " ".join(SUMMARY))
        self.langchain.invoke("Hi", max_tokens=1)
        cold = self.measure_cold(lambda: self.langchain.invoke(turns, max_tokens=1))
        later = [
            *turns,
            self.langchain.invoke(turns, max_tokens=16),
            ("user", "And what does the second one say?"),
        ]
        print_row(
            "First token of a follow-up, 1,000 tokens",
            measure_seconds(lambda: self.langchain.invoke(later, max_tokens=1)),
            "our cold time",
            cold,
        )

    def time_concurrent(self) -> None:
        prompts = [f"Write a paragraph about {topic}." for topic in TOPICS]

        async def gather() -> None:
            await asyncio.gather(*map(self.llama_index.acomplete, prompts))

        serial = self.measure_cold(lambda: [self.langchain.invoke(prompt) for prompt in prompts])
        print_row(
            "16 requests: `CCDChatModel.batch`",
            self.measure_cold(lambda: self.langchain.batch(prompts)),
            "one at a time",
            serial,
        )
        print_row(
            "16 requests: `CCDLLM.acomplete`",
            self.measure_cold(lambda: asyncio.run(gather())),
            "one at a time",
            serial,
        )

    def time_features(self) -> None:
        turns = build_chat(build_documents(self.tokenizer, 100), SUMMARY[1])
        ours, messages, tool = (
            self.llama_index,
            as_llama_index(turns),
            FunctionTool.from_defaults(Note, "Note", fn_schema=Note),
        )
        token_limit = {"max_tokens": 96}
        template = ChatPromptTemplate(messages)
        calls = {
            "whole reply": (partial(self.langchain.invoke, turns), partial(ours.chat, messages)),
            "stream": (lambda: list(self.langchain.stream(turns)), lambda: list(ours.stream_chat(messages))),
            "structured output": (
                partial(self.langchain.with_structured_output(Note, **token_limit).invoke, turns),
                partial(ours.structured_predict, Note, template, token_limit),
            ),
            "tool call": (
                partial(
                    self.langchain.bind_tools(
                        [Note], tool_choice="any", parallel_tool_calls=False, **token_limit
                    ).invoke,
                    turns,
                ),
                partial(
                    ours.chat_with_tools, [tool], chat_history=messages, tool_required=True, **token_limit
                ),
            ),
        }
        calls["tool call"][0]()  # builds the grammar's tokenizer
        for workload, pair in calls.items():
            for name, call in zip(("CCDChatModel", "CCDLLM"), pair, strict=True):
                print_row(f"100 tokens, {workload}: `{name}`", self.measure_cold(call))

    def time_very_long(self) -> None:
        turns = build_chat(build_documents(self.tokenizer, 7900), " ".join(SUMMARY))
        peer = self.peers.wrap_langchain(self.peers.select_fastest(turns, NEW_TOKENS), NEW_TOKENS)
        ours = self.measure_cold(partial(self.langchain.invoke, turns))
        print_row(
            "8,000-token RAG prompt, defaults",
            ours,
            "`ChatHuggingFace`",
            measure_seconds(partial(peer.invoke, turns)),
        )

    def time_evaluation(self) -> None:
        with tempfile.TemporaryDirectory() as directory:
            data = Path(__file__).parents[1] / "examples/questions.csv"
            run = partial(evaluate, data, self.langchain, out=directory, progress=False)
            print_row("`evaluate`: 12 rows, 4 methods, 3 users", self.measure_cold(run))

    def time_step(self) -> None:
        resources.measure_step(
            self.langchain, self.peers.select_fastest(build_chat(None, "Hi"), 1), self.llama_bench
        )

    def time_memory(self) -> None:
        turns = build_chat(build_documents(self.tokenizer, 1000), " ".join(SUMMARY))
        resources.measure_memory(
            self.model, turns, self.peers.select_fastest(turns, 1), self.peers.encode(turns).shape[1]
        )


def main() -> None:
    workloads = [name.removeprefix("time_") for name in vars(Benchmark) if name.startswith("time_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT)
    parser.add_argument("--device", default=LoadOptions().resolve_device())
    parser.add_argument("--dtype", help="ours; the peer takes its fastest")
    parser.add_argument("--prompts", type=int, default=len(SHORT), choices=range(1, len(SHORT) + 1))
    parser.add_argument("--llama-bench", help="the path of llama.cpp's llama-bench, to time its step too")
    parser.add_argument("--only", nargs="+", choices=workloads)
    options = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    print(HEADER)
    benchmark = Benchmark(options)
    for name in options.only or workloads:
        getattr(benchmark, f"time_{name}")()


if __name__ == "__main__":
    main()
