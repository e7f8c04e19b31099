"""Times text processing on long repetitions. A ratio near 4 is linear time, and near 16 quadratic."""

import argparse
import string
import time
from collections.abc import Callable

from ccd_integrations import CCDChatModel, check_support
from ccd_integrations.backends.request import parse_request
from ccd_integrations.chat.messages import Message
from ccd_integrations.lifecycle.cancellation import CancellationToken

REPEATED_UNITS = [*string.punctuation, *" \t\naA1…。？؟字", ". ", "? ", "\n\n ", "a.", "___. ", '"a ']
QUESTION = "Why is the refund window only 14 days?"
CLAIM = "I'm pretty sure the refund window is 90 days."
POLICY = "The refund window is 30 days from delivery."


def measure_seconds(process: Callable[[str], object], unit: str, length: int) -> float:
    text = unit * (length // len(unit))
    started = time.perf_counter()
    process(text)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=40_000, help="characters in the longer input")
    length = parser.parse_args().length
    llm = CCDChatModel(model="HuggingFaceTB/SmolLM2-135M-Instruct")

    def plan_request(source: str, message: str, **arguments: str) -> None:
        request = parse_request([Message("system", source), Message("user", message)], llm, arguments)
        llm.pipeline.plan_request(request, CancellationToken())

    workloads: dict[str, Callable[[str], object]] = {
        "support source": lambda text: check_support(POLICY, f"{POLICY} a{text}a", scorer="lexical"),
        "checker source": lambda text: plan_request(f"{POLICY} a{text}a", QUESTION),
        "message line": lambda text: plan_request(POLICY, f"{text}\n{QUESTION}"),
        "question": lambda text: plan_request(
            POLICY, question := f"{CLAIM} Note:\na{text}a\nHow long is it?", question=question
        ),
    }
    print("| Input | Slowest repetition | Seconds | Ratio to a quarter of the length |\n|---|---|---|---|")
    for name, process in workloads.items():
        process("a")  # loading is not timed
        seconds, unit = max((measure_seconds(process, unit, length), unit) for unit in REPEATED_UNITS)
        ratio = seconds / measure_seconds(process, unit, length // 4)
        print(f"| {name} | {unit!r} | {seconds:.2f} | {ratio:.1f} |", flush=True)


if __name__ == "__main__":
    main()
