"""Accuracy and time of the support scorers, on JSONL files in the format that docs/support.md gives."""

import argparse
import time
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ccd_integrations import CCDChatModel, check_support
from ccd_integrations.evaluation.rows import Row, read_rows
from ccd_integrations.support.findings import Support
from ccd_integrations.support.scoring.registry import SCORERS

SPLITS = ("tuning", "held-out")


def get_split(row: Row) -> str:
    """Split by source, so that no document is in both splits."""
    return SPLITS[zlib.crc32(str(row.cells.get("source_id") or row.get_text("source")).encode()) % 2]


def format_metrics(pairs: Sequence[tuple[Row, Support]]) -> str:
    faithful = np.array([not row.cells["hallucinated"] for row, _ in pairs])
    passed, scores = np.array([r.supported for _, r in pairs]), np.array([r.score for _, r in pairs])
    accepted, rejected = passed[faithful].mean(), 1 - passed[~faithful].mean()
    auc = (np.sign(scores[faithful, None] - scores[~faithful]).mean() + 1) / 2
    expected, found = set[tuple[int, int]](), set[tuple[int, int]]()
    for row_index, (row, result) in enumerate(pairs):
        spans = [span for finding in result.findings for span in finding.spans]
        found |= {(row_index, index) for span in spans for index in range(*span)}
        expected |= {(row_index, index) for span in row.cells.get("spans") or () for index in range(*span)}
    shared_count = len(expected & found)
    return (
        f"n={len(pairs)}  balanced {(accepted + rejected) / 2:.1%} (faithful {accepted:.0%}, "
        f"hallucinated {rejected:.0%})  AUC {auc:.2f}  span precision "
        f"{shared_count / max(1, len(found)):.0%}, recall {shared_count / max(1, len(expected)):.0%}"
    )


def print_metrics(pairs: Sequence[tuple[Row, Support]]) -> None:
    """Tasks differ in their rate of errors, which raises the pooled figure."""
    print(f"  {'all':10}{format_metrics(pairs)}", flush=True)
    for task in sorted({row.cells["task"] for row, _ in pairs if "task" in row.cells}):
        print(f"  {task:10}{format_metrics([pair for pair in pairs if pair[0].cells['task'] == task])}")


def measure_answers(rows: Sequence[Row], scorers: Sequence[str], llm: CCDChatModel) -> None:
    for scorer in scorers:
        check = partial(check_support, scorer=scorer, llm=llm)
        check("It is warm.", "It is warm.")  # loading is not timed
        started = time.perf_counter()
        results = [
            check(row.get_text("response"), row.get_text("source"), question=row.cells["question"])
            for row in rows
        ]
        print(f"{scorer}: {(time.perf_counter() - started) / len(rows):.3f} s")
        print_metrics(list(zip(rows, results, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--scorers", nargs="+", choices=SCORERS, default=["trained", "nli"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--half", choices=SPLITS, default="held-out")
    parser.add_argument("--skip", type=int, default=0, help="number of rows to skip")
    parser.add_argument("--rows", type=int, help="maximum number of rows")
    options = parser.parse_args()
    llm = CCDChatModel(model=options.model)
    for path in options.files:
        print(path.name)
        rows = read_rows(path)[options.skip :]
        selected = [row for row in rows if get_split(row) == options.half]
        measure_answers(selected[: options.rows], options.scorers, llm)


if __name__ == "__main__":
    main()
