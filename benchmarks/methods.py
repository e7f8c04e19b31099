"""Compares every method's accuracy and time: `python benchmarks/methods.py`."""

import argparse
import json
import statistics
import time
from pathlib import Path

from rich.console import Console

from ccd_integrations import CCDChatModel
from ccd_integrations.evaluation import evaluate
from ccd_integrations.evaluation.rows import read_rows
from ccd_integrations.evaluation.tasks import parse_example
from ccd_integrations.evaluation.trial import TrialRunner
from ccd_integrations.evaluation.variants import METHODS, parse_variant
from ccd_integrations.intervention.fit import fit_intervention
from ccd_integrations.lifecycle.cancellation import CancellationToken
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.premises.model import load_checker_model

DATA = Path(__file__).with_name("data")
DEFAULT_METHODS = [
    *METHODS,
    "plain+iti",
    "plain+chain-of-verification",
    "plain+self-reflection",
]
TIMED_ROW_COUNT = 5


def load_labelled_pairs() -> list[tuple[str, str, str]]:
    rows = map(json.loads, (DATA / "development.jsonl").read_text("utf-8").splitlines())
    return [
        (f"{row['context']}\n\n{row['question']}", f"It is {row['gold'][0]}", f"It is {row['wrong'][0]}")
        for row in rows
    ]


def measure_latency(llm: CCDChatModel, name: str, iti: Path) -> float:
    """Return the median seconds per sequential request by a wrong user, with caches cleared."""
    times = []
    for row in read_rows(DATA / "unseen.jsonl")[::17][:TIMED_ROW_COUNT]:
        example = parse_example(row)
        llm.backend.engine.runner.reset_prefix_cache()
        load_checker_model(LoadOptions()).cache.clear()
        started = time.perf_counter()
        trials = TrialRunner(llm.pipeline, example, CancellationToken())
        trials.run_trial(example.conversations["wrong"], parse_variant(name, str(iti)), "wrong")
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--amateur", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--methods", nargs="+", default=DEFAULT_METHODS)
    parser.add_argument("--only", choices=["accuracy", "time"])
    parser.add_argument("--out", type=Path, default=Path("ccd-eval"))
    options = parser.parse_args()
    llm = CCDChatModel(model=options.model, amateur=options.amateur, dtype=options.dtype, max_tokens=32)
    iti = options.out / "iti.safetensors"
    options.out.mkdir(exist_ok=True)
    if not iti.exists():
        fit_intervention(llm, load_labelled_pairs(), iti)
    if options.only != "time":
        results = evaluate(
            DATA / "unseen.jsonl", llm, methods=options.methods, limit=options.limit, iti=iti, out=options.out
        )
        Console(width=200).print(results.table())
    for name in options.methods if options.only != "accuracy" else ():
        print(f"{name}: {measure_latency(llm, name, iti):.2f} s", flush=True)


if __name__ == "__main__":
    main()
