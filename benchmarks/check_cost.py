"""Times the premise check on sound questions as the documents grow, and beside a whole call."""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean

from premise_cases import build_messages

from ccd_integrations import CCDChatModel
from ccd_integrations.backends.request import parse_request
from ccd_integrations.lifecycle.cancellation import CancellationToken
from ccd_integrations.settings import DEFAULT_MODEL

DATA_DIRECTORY = Path(__file__).with_name("data")
CALL_TOKEN_COUNT = 1000


def measure_seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--questions", type=int, default=5)
    options = parser.parse_args()
    llm = CCDChatModel(model=options.model, max_tokens=48)
    llm.invoke("Hello", max_tokens=1)  # loading is not timed
    texts = [path.read_text("utf-8") for path in sorted(DATA_DIRECTORY.glob("premises_*.jsonl"))]
    rows = [row for text in texts for row in map(json.loads, text.splitlines()) if row["lang"] == "en"]
    token_counts = {context: llm.get_num_tokens(context) for context in (row["context"] for row in rows)}
    sound = [row for row in rows if row["kind"] == "true_presupposition"][::-3][: options.questions]
    print("| Tokens of documents | Check, seconds | Plain call, seconds |\n|---|---|---|")
    for token_count in (200, CALL_TOKEN_COUNT, 3000, 6000):
        check_seconds, call_seconds = [], []
        for row in sound:
            contexts = [row["context"]]
            for context in token_counts:
                if (
                    context not in contexts
                    and sum(map(token_counts.__getitem__, contexts)) < token_count - 100
                ):
                    contexts.append(context)
            messages = build_messages("\n\n".join(contexts), row["message"])
            request = parse_request(messages, llm, {})
            check_seconds.append(
                measure_seconds(partial(llm.pipeline.plan_request, request, CancellationToken()))
            )
            if token_count == CALL_TOKEN_COUNT and not call_seconds:
                turns = [(message.role, message.text) for message in messages]
                call_seconds.append(measure_seconds(partial(llm.invoke, turns, method="plain")))
        call = f"{call_seconds[0]:.1f}" if call_seconds else ""
        print(f"| {token_count} | {mean(check_seconds):.2f} | {call} |", flush=True)


if __name__ == "__main__":
    main()
