"""Converts human-written data sets to examples. They label the outcome, but no spans."""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ccd_integrations.premises.network import Outcome, Tag
from ccd_integrations.text.sentences import split_sentences
from examples import Example, Round, select_passages

SOUND = (Outcome.NOTHING_ASSUMED, Outcome.SUPPORTED)
MAX_CONTEXT_WORDS = 85  # a short context can be read whole, so its label is certain to hold


def read_rows(path: Path, rng: random.Random) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as file:
        rows = list(map(json.loads, file))
    return rng.sample(rows, len(rows))


def split_context(row: dict[str, Any]) -> list[str]:
    return [sentence.text for sentence in split_sentences(row["context"])]


def convert_squad(rows: list[dict[str, Any]], rng: random.Random) -> Iterator[Example]:
    unanswerable = [row for row in rows if not row["answerable"]]
    for row in unanswerable:
        # Crowdworkers' swaps often leave the passage silent, and do not contradict it.
        outcomes = {
            "no_information": (Outcome.ABSENT,),
            "entity_swap": (Outcome.CONTRADICTED, Outcome.ABSENT),
            "mutual_exclusion": (Outcome.CONTRADICTED, Outcome.ABSENT),
        }.get(row["reason"], (Outcome.CONTRADICTED,))
        question = row["question"]
        passages = select_passages(split_context(row), question, 2)
        yield Example(question, outcomes, passages, is_polar=False, tags=[Tag.CLAIM] * len(question))
    for row in [row for row in rows if row["answerable"]][:900]:
        question = row["question"]
        yield Example(question, SOUND, select_passages(split_context(row), question, 2))
        if rng.random() < 0.15:
            other = rng.choice([each for each in rows if each["title"] == row["title"]])
            if other["context"] != row["context"]:
                yield Example(question, (Outcome.ABSENT,), split_context(other)[:2])


def convert_polar_questions(rows: list[dict[str, Any]], count: int) -> Iterator[Example]:
    short = [row for row in rows if len(row["context"].split()) <= MAX_CONTEXT_WORDS]
    for answers, outcome in (((True, "yes"), Outcome.SUPPORTED), ((False, "no"), Outcome.CONTRADICTED)):
        for row in [row for row in short if row["answer"] in answers][: count // 2]:
            question = row["question"]
            yield Example(
                question, (outcome,), split_context(row), is_polar=True, tags=[Tag.KEEP] * len(question)
            )


def convert_claims(rows: list[dict[str, Any]]) -> Iterator[Example]:
    for row in rows[:400]:
        outcome = Outcome.SUPPORTED if row["label"] == "supports" else Outcome.CONTRADICTED
        passages = [row["title"], *row["evidence"]]
        yield Example(
            row["claim"], (outcome,), passages, is_polar=False, tags=[Tag.CLAIM] * len(row["claim"])
        )


def build_public_examples(directory: Path, training_round: Round, rng: random.Random) -> list[Example]:
    squad = read_rows(directory / "train_squad2.jsonl", rng)
    examples = [
        *convert_squad(squad, rng),
        *convert_polar_questions(read_rows(directory / "train_boolq.jsonl", rng), 600),
        *convert_polar_questions(read_rows(directory / "train_condaqa.jsonl", rng), 100),
        *convert_claims(read_rows(directory / "train_fm2.jsonl", rng)),
    ]
    extra = [row for row in reversed(squad) if row["answerable"]][: training_round.extra_sound_count]
    return rng.sample(examples, int(len(examples) * training_round.public_fraction)) + [
        Example(
            row["question"], SOUND, select_passages(split_context(row), row["question"], rng.randint(1, 4))
        )
        for row in extra
    ]
