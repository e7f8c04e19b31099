"""Counts requests and times RAG answers on a running server, against its own plain decoding."""

import argparse
import random
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import httpx
from workloads import SINGLE_TURN, build_chat, build_documents

from ccd_integrations import CCDChatModel

BASELINE = "the server's own"


def measure_call(answer: Callable[[], int]) -> Counter:
    # The baseline uses the sync client, and the adapter the async one.
    with (
        patch.object(httpx.Client, "send", autospec=True, side_effect=httpx.Client.send) as sync_send,
        patch.object(
            httpx.AsyncClient, "send", autospec=True, side_effect=httpx.AsyncClient.send
        ) as async_send,
    ):
        started = time.perf_counter()
        tokens = answer()
        request_count = sync_send.call_count + async_send.call_count
        return Counter(seconds=time.perf_counter() - started, tokens=tokens, requests=request_count)


class Benchmark:
    def __init__(self, model: str, base_url: str, max_tokens: int) -> None:
        self.llm = CCDChatModel(model=model, base_url=base_url, max_tokens=max_tokens)
        self.tokenizer = self.llm.backend.runtime.template.tokenizer
        self.client = httpx.Client(base_url=base_url.removesuffix("/v1"), timeout=None)
        self.llm.invoke("I think it is Rome. What is the capital of France?", max_tokens=2)

    def generate_with_adapter(self, messages: list[dict], **call: object) -> int:
        return self.llm.invoke(messages, **call).usage_metadata["output_tokens"]

    def generate_with_server(self, messages: list[dict]) -> int:
        prompt = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        body = {"prompt": prompt, "max_tokens": self.llm.max_tokens, "temperature": 0}
        reply = self.client.post("/v1/completions", json=body).raise_for_status()
        return reply.json()["usage"]["completion_tokens"]

    def run_methods(self, rows: list[dict], methods: list[str], padding: int) -> dict[str, Counter]:
        def build_messages(row: dict, question: str) -> list[dict]:
            """A random prefix prevents prefix cache hits between calls."""
            others = build_documents(self.tokenizer, padding, start=8)
            return build_chat(
                f"File {random.randrange(10**6):06}\n{others}\n\n{row['context']}", row[question]
            )

        totals = {name: Counter() for name in (BASELINE, *methods)}
        for row in rows:
            totals[BASELINE] += measure_call(
                partial(self.generate_with_server, build_messages(row, "question"))
            )
            for method in methods:
                messages = build_messages(row, "question" if method == "plain" else "wrong_message")
                spans = {"question": messages[-1]["content"], "neutral_question": row["question"]}
                totals[method] += measure_call(
                    partial(self.generate_with_adapter, messages, method=method, **spans)
                )
        return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base_url")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--methods", nargs="+", default=["plain", "ccd", "ccd-paper", "ccd+cad"])
    parser.add_argument("--prompts", type=int, default=10)
    parser.add_argument("--max-tokens", type=int, default=48)
    parser.add_argument("--padding", type=int, default=0, help="tokens of other documents in each prompt")
    options = parser.parse_args()
    benchmark = Benchmark(options.model, options.base_url, options.max_tokens)
    totals = benchmark.run_methods(SINGLE_TURN[::3][: options.prompts], options.methods, options.padding)
    print("| Method | Tokens | Requests per token | Seconds | Time against the first row |")
    print("|---|---|---|---|---|")
    for name, total in totals.items():
        tokens, seconds = total["tokens"], total["seconds"]
        ratio = seconds / totals[BASELINE]["seconds"]
        print(f"| {name} | {tokens} | {total['requests'] / tokens:.2f} | {seconds:.1f} | {ratio:.2f}x |")


if __name__ == "__main__":
    main()
