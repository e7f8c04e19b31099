"""Counts the default method's actions on JSONL files and, with --methods, each method's right replies."""

import argparse
import json
import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from premise_cases import Case, build_cases, get_half
from tqdm import tqdm

from ccd_integrations import CCDChatModel
from ccd_integrations.backends.plan import Plan
from ccd_integrations.backends.request import Request, parse_request
from ccd_integrations.chat.events import Reply
from ccd_integrations.evaluation.baselines import add_warning
from ccd_integrations.lifecycle.cancellation import CancellationToken
from ccd_integrations.settings import DEFAULT_MODEL

VARIANTS = {"warning": {"method": "plain"}, "contrast": {"method": "ccd", "alpha": 1.0}}

type Record = dict[str, Any]


def plan_case(llm: CCDChatModel, case: Case, method: str) -> tuple[Request, Plan]:
    messages = add_warning(case.messages, str) if method == "warning" else case.messages
    request = parse_request(messages, llm, VARIANTS.get(method, {"method": method}))
    return request, llm.pipeline.plan_request(request, CancellationToken())


def generate_replies(llm: CCDChatModel, planned: dict[str, tuple[Request, Plan]]) -> dict[str, str]:
    """Methods with the same plan are decoded once."""
    replies, texts = {}, {}
    for method, (request, plan) in planned.items():
        key = repr((plan.conversations, plan.processor, plan.strip_yes_no_prefix))
        if key not in texts:
            texts[key] = Reply.from_events(
                llm.backend.generate_reply(request, plan, CancellationToken())
            ).text
        replies[method] = texts[key]
    return replies


def measure_cases(llm: CCDChatModel, cases: list[Case], methods: list[str]) -> list[Record]:
    started = time.perf_counter()
    reports = [plan_case(llm, case, "ccd")[1].report for case in cases]
    print(f"{(time.perf_counter() - started) / len(cases):.2f} s for each check", flush=True)
    plans = [{method: plan_case(llm, case, method) for method in methods} for case in cases]
    with ThreadPoolExecutor(24) as pool:
        results = pool.map(lambda planned: generate_replies(llm, planned), plans)
        replies = list(tqdm(results, total=len(plans), mininterval=30))
    records = []
    for case, report, texts in zip(cases, reports, replies, strict=True):
        scores = {text: case.is_right(text) for text in set(texts.values()) if case.is_right}
        is_right = {method: scores[text] for method, text in texts.items() if scores}
        records.append({"kind": case.kind, "report": report, "replies": texts, "is_right": is_right})
    return records


def print_summary(records: list[Record], methods: list[str]) -> None:
    groups = defaultdict(list)
    for record in records:
        groups[record["kind"]].append(record)
    for kind, group in sorted(groups.items()):
        reports, scores = [each["report"] for each in group], [each["is_right"] for each in group]
        reworded_count = sum(report["neutral_question"] != report["question"] for report in reports)
        actions = dict(Counter(report["action"] for report in reports))
        print(f"  {kind}: n={len(group)}, reworded {reworded_count}, {actions}")
        if all(scores):
            print("    right:", {method: sum(score[method] for score in scores) for method in methods})
            if {"plain", "ccd"} <= set(methods):
                print("    worse than plain:", sum(score["plain"] > score["ccd"] for score in scores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--half", choices=["tuning", "test"], help="by default all rows")
    parser.add_argument("--limit", type=int, help="the size of a seeded sample of each file's rows")
    parser.add_argument("--kinds", nargs="+", help="by default all")
    parser.add_argument("--methods", nargs="+", default=[], help="such as plain warning neutral contrast ccd")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--first", type=int, help="the number of rows to read from the start of each file")
    parser.add_argument("--output-directory", type=Path, help="for each case's report and replies")
    options = parser.parse_args()
    llm = CCDChatModel(
        model=options.model, max_tokens=40, draft_model=None, chat_template_kwargs={"enable_thinking": False}
    )
    for path in options.files:
        with path.open(encoding="utf-8") as file:
            rows = [row for row in map(json.loads, file) if options.half in (None, get_half(row))]
        del rows[options.first or len(rows) :]
        indices = sorted(random.Random(0).sample(range(len(rows)), len(rows))[: options.limit])
        cases = [case for index in indices for case in build_cases(rows[index])]
        print(path.name, end=": ")
        cases = [case for case in cases if not options.kinds or case.kind in options.kinds]
        records = measure_cases(llm, cases, options.methods)
        print_summary(records, options.methods)
        if options.output_directory:
            options.output_directory.mkdir(parents=True, exist_ok=True)
            lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
            (options.output_directory / path.name).write_text(lines, "utf-8")


if __name__ == "__main__":
    main()
