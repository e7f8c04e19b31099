"""Times both adapters on random bfloat16 weights beside transformers, and prints a Markdown table.

All sampling is at temperature 1, since greedy random weights repeat themselves and would favour drafts.
"""

import argparse
import asyncio
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import torch
from llama_index.core.llms import ChatMessage
from random_models import SHAPES, generate_words, save_random_model
from table import HEADER, measure_seconds, print_row
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from ccd_integrations import CCDLLM, CCDChatModel
from ccd_integrations.engine.local import selection

NEW_TOKENS = 64
NEUTRAL_QUESTION = " ".join(f"w{index}" for index in range(12))


@dataclass(frozen=True)
class Prompt:
    induced: list[dict]
    neutral: list[dict]

    @classmethod
    def create(cls, token_count: int) -> Prompt:
        documents = [{"role": "system", "content": generate_words(token_count - 24)}]
        questions = f"{generate_words(7)} {NEUTRAL_QUESTION}", NEUTRAL_QUESTION
        return cls(*([*documents, {"role": "user", "content": text}] for text in questions))

    def to_llama_index(self) -> list[ChatMessage]:
        return [ChatMessage(**message) for message in self.induced]


def measure_median(call, token_count: int, repeats: int = 3, request_count: int = 1) -> float:
    """Time `call` on new prompts, after one warm-up."""
    batches = [[Prompt.create(token_count) for _ in range(request_count)] for _ in range(1 + repeats)]
    return median([measure_seconds(partial(call, *batch)) for batch in batches][1:])


class Benchmark:
    def __init__(self, directory: str, device: str) -> None:
        settings = {"model": directory, "device": device, "max_tokens": NEW_TOKENS, "temperature": 1.0}
        settings |= {"method": "ccd-paper", "beta": 0}
        self.langchain, self.llama_index = CCDChatModel(**settings), CCDLLM(**settings)
        self.tokenizer, self.device = AutoTokenizer.from_pretrained(directory), device
        self.peer = AutoModelForCausalLM.from_pretrained(directory, dtype=torch.bfloat16).to(device)
        build_runner, durations = selection._RunnerBuilder.build_runner, []

        def build_timed(builder):
            start = time.perf_counter()
            self.runner = build_runner(builder)
            durations.append(time.perf_counter() - start)
            return self.runner

        with patch.object(selection._RunnerBuilder, "build_runner", build_timed):
            self.invoke(Prompt.create(30))
        print_row("Start-up after the weights: checks, compilation and capture", durations[0])

    def invoke(self, prompt: Prompt, **settings) -> None:
        self.langchain.invoke(prompt.induced, neutral_question=NEUTRAL_QUESTION, **settings)

    def chat(self, prompt: Prompt, **settings) -> None:
        self.llama_index.chat(prompt.to_llama_index(), neutral_question=NEUTRAL_QUESTION, **settings)

    def generate_with_peer(
        self, *prompts: Prompt, new_tokens: int = NEW_TOKENS, is_guided: bool = True
    ) -> None:
        def encode(conversations):
            encoded = self.tokenizer.apply_chat_template(conversations, return_tensors="pt")
            return encoded["input_ids"].to(self.device)

        options = {"min_new_tokens": new_tokens, "max_new_tokens": new_tokens, "do_sample": True, "top_k": 0}
        if is_guided:
            options |= {
                "guidance_scale": 2,
                "negative_prompt_ids": encode([each.induced for each in prompts]),
            }
        self.peer.generate(encode([prompt.neutral for prompt in prompts]), **options)

    def time_single(self) -> None:
        peer = measure_median(self.generate_with_peer, 1000)
        for name, call in (("CCDChatModel", self.invoke), ("CCDLLM", self.chat)):
            print_row(f"1,000 + 64 tokens: `{name}`", measure_median(call, 1000), "`guidance_scale=2`", peer)

    def time_step(self) -> None:
        def measure_steps(method: str) -> float:
            long, short = (
                measure_median(partial(self.invoke, method=method, max_tokens=count), 1000)
                for count in (101, 1)
            )
            return long - short

        config, two_prompts = self.peer.config, measure_steps("ccd-paper")
        unread = 0 if config.tie_word_embeddings else config.vocab_size * config.hidden_size
        weights = torch.ones((self.peer.num_parameters() - unread) // 2, device=self.device)
        read = 100 * median(measure_seconds(weights.sum) for _ in range(9))
        print_row("100 two-prompt steps", two_prompts, "our one-prompt steps", measure_steps("neutral"))
        print_row("100 two-prompt steps", two_prompts, "100 reads of the weights", read)

    def time_concurrent(self) -> None:
        call = {"neutral_question": NEUTRAL_QUESTION}

        def batch(*prompts: Prompt) -> None:
            self.langchain.batch([prompt.induced for prompt in prompts], **call)

        async def stream(prompt: Prompt) -> None:
            async for _ in self.langchain.astream(prompt.induced, **call):
                pass

        def gather(function, *prompts: Prompt) -> None:
            async def run_all() -> None:
                await asyncio.gather(*map(function, prompts))

            asyncio.run(run_all())

        calls = {
            "CCDChatModel.batch": batch,
            "CCDLLM.achat": partial(
                gather, lambda prompt: self.llama_index.achat(prompt.to_llama_index(), **call)
            ),
            "CCDChatModel.astream": partial(gather, stream),
        }
        for count in (32, 128):
            self.runner.release_memory()  # the peer needs it
            peer = measure_median(self.generate_with_peer, 1000, 1, count)
            torch.cuda.empty_cache()
            for name, function in calls.items():
                seconds = measure_median(function, 1000, 1, count)
                print_row(
                    f"{count} requests of 1,000 + 64 tokens: `{name}`", seconds, "batched guidance", peer
                )

    def time_long_prompt(self) -> None:
        peer = measure_median(partial(self.generate_with_peer, new_tokens=1, is_guided=False), 32_000, 2)
        for name, call in (("CCDChatModel", self.invoke), ("CCDLLM", self.chat)):
            seconds = measure_median(partial(call, max_tokens=1), 32_000, 2)
            print_row(f"First token of 32,000: `{name}`", seconds, "transformers, one prompt", peer)

    def time_follow_up(self) -> None:
        prompt = Prompt.create(4000)
        cold = measure_median(partial(self.invoke, max_tokens=1), 4000)
        cached = min(measure_seconds(partial(self.invoke, prompt, max_tokens=1)) for _ in range(3))
        print_row("First token of 4,000, cached", cached, "uncached", cold)

    def time_queued(self) -> None:
        invoke = partial(self.invoke, max_tokens=1)
        alone, long = measure_median(invoke, 50, 9), measure_median(invoke, 8000, 1)
        durations = []
        with ThreadPoolExecutor(1) as pool:
            for tenth in range(2, 9):
                future = pool.submit(invoke, Prompt.create(8000))
                time.sleep(long * tenth / 10)
                start = time.perf_counter()
                invoke(Prompt.create(50))
                durations.append(time.perf_counter() - start)
                future.result()
        print_row("First token of 50 behind 8,000, median", median(durations), "alone", alone)
        print_row("First token of 50 behind 8,000, worst of 7", max(durations), "alone", alone)

    def time_memory(self) -> None:
        manager = self.runner.cache_manager
        limits, manager.limits = manager.limits, replace(manager.limits, initial_slots=0)
        for token_count in (8000, 16_000, 32_000):
            self.runner.release_memory()
            torch.cuda.reset_peak_memory_stats()
            baseline = torch.cuda.memory_allocated()
            self.invoke(Prompt.create(token_count), max_tokens=4)
            print_row(
                f"Peak GB above the weights, {token_count:,} tokens",
                (torch.cuda.max_memory_allocated() - baseline) / 1e9,
            )
        manager.limits = limits


def main() -> None:
    workloads = [name.removeprefix("time_") for name in vars(Benchmark) if name.startswith("time_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="llama-3-8b")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--only", nargs="+", choices=workloads, default=workloads)
    parser.add_argument("--directory", type=Path, help="keeps the random weights for later runs")
    options = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    print(HEADER)
    with tempfile.TemporaryDirectory() as temporary:
        directory = (options.directory or Path(temporary)) / options.shape
        if not directory.exists():
            save_random_model(options.shape, directory, options.device)
        benchmark = Benchmark(str(directory), options.device)
        for name in options.only:
            getattr(benchmark, f"time_{name}")()


if __name__ == "__main__":
    main()
