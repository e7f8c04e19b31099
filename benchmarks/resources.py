"""One step and the peak memory, each beside what the weights' size allows."""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import torch
from table import measure_seconds, print_row

from ccd_integrations import CCDChatModel
from ccd_integrations.engine.local.runner import ScheduledRequest

_STEPS = 16
_ROUNDS = 5


def measure_step(llm: CCDChatModel, peer_model, llama_bench: str | None) -> None:
    """The timings take turns, since a shared machine's memory bandwidth drifts."""
    runner = llm.backend.engine.runner
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        if llama_bench:
            from tests.llama_server import write_gguf

            weights = write_gguf(llm.model, Path(directory, "model.gguf"), "float16")
        block = torch.ones(peer_model.num_parameters() // 2, device=runner.device)
        for _ in range(_ROUNDS):
            times["read"].append(median(measure_seconds(block.sum) for _ in range(_STEPS)))
            times["ours"].append(_measure_forward(runner))
            if llama_bench:
                times["llama.cpp"].append(_measure_llama_cpp_step(llama_bench, weights))
            times["reply"].append(_measure_token(llm))
    hundred = {name: 100 * median(values) for name, values in times.items()}
    peers = {"read": "100 reads of 16-bit weights", "llama.cpp": "llama.cpp, 100 one-branch steps"}
    workloads = {"ours": "100 two-branch steps, with no drafts", "reply": "100 tokens of a two-branch reply"}
    for peer, workload in product(peers, workloads):
        if peer in hundred:
            print_row(workloads[workload], hundred[workload], peers[peer], hundred[peer])


@torch.inference_mode()
def _measure_forward(runner) -> float:
    branches = runner.allocate_cache([list(range(100, 140)), list(range(200, 240))], _STEPS)

    def advance() -> None:
        branches.append_positions([[5, 5]])
        runner.forward([ScheduledRequest(branches, branches.num_pending_tokens, 1)])

    seconds = median(measure_seconds(advance) for _ in range(_STEPS))
    runner.free_cache(branches)
    runner.reset_prefix_cache()
    return seconds


def _measure_token(llm: CCDChatModel) -> float:
    question = "Explain in detail how a rainbow forms."
    stream = llm.stream(
        f"I think rainbows are painted. {question}", method="ccd-paper", neutral_question=question
    )
    next(chunk for chunk in stream if chunk.text)
    chunks = []
    seconds = measure_seconds(partial(chunks.extend, stream))
    return seconds / (
        sum(chunk.usage_metadata["output_tokens"] for chunk in chunks if chunk.usage_metadata) - 1
    )


def _measure_llama_cpp_step(program: str, weights: Path) -> float:
    options = f"-p 0 -n {_STEPS} -r 1 -t {torch.get_num_threads()} -o json".split()
    output = subprocess.check_output([program, "-m", weights, *options], stderr=subprocess.DEVNULL)
    return 1 / json.loads(output)[0]["avg_ts"]


def measure_memory(name: str, turns: list[dict], peer_model, prompt_tokens: int) -> None:
    program = (
        "import time; started = time.perf_counter(); from ccd_integrations import CCDChatModel\n"
        "print(time.perf_counter() - started)\n"
        f"CCDChatModel(model={name!r}, device='cpu', max_tokens=48).invoke({turns!r})\n"
        "print(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"
    )
    output = subprocess.check_output([sys.executable, "-c", program], stderr=subprocess.DEVNULL)
    importing, peak = map(float, output.split())
    config = peer_model.config
    cache = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim * prompt_tokens
    needed = 2 * (peer_model.num_parameters() + cache)
    print_row("Import `CCDChatModel`", importing)
    print(
        f"| Peak memory (GB), 1,000 tokens | {peak * 1024 / 1e9:.2f} "
        f"| 16-bit weights and cache | {needed / 1e9:.2f} | {peak * 1024 / needed:.2f} times as much |"
    )
