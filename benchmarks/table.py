"""The timer and the Markdown table of the speed benchmarks."""

import time

import torch

HEADER = "| Work | Ours (s) | Peer | Peer (s) | Speed-up |\n|---|---|---|---|---|"


def measure_seconds(call) -> float:
    start = time.perf_counter()
    call()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def print_row(workload: str, seconds: float, peer: str = "", peer_seconds: float | None = None) -> None:
    comparison = f"{peer} | {peer_seconds:.3f} | {peer_seconds / seconds:.2f}x" if peer_seconds else " | | "
    print(f"| {workload} | {seconds:.3f} | {comparison} |", flush=True)
