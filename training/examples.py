"""A training example, and the selection of its passages."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ccd_integrations.evidence.cross_encoder import NetworkSpec
from ccd_integrations.evidence.lexical import LexicalIndex
from ccd_integrations.premises.network import (
    CHECKER,
    CLASSIFIER,
    GROUNDING_CLAIM,
    TEXT_TASK_CLAIM,
    VERIFIER,
    Outcome,
    Tag,
)
from ccd_integrations.premises.verification import VERIFIED_LANGUAGES


@dataclass(frozen=True)
class Example:
    """A label that is `None` or empty is unknown, and has no loss."""

    message: str
    outcomes: tuple[Outcome, ...]
    """Any of these is right."""
    passages: Sequence[str] = ()
    evidence: str | None = None
    history: Sequence[str] = ()
    is_polar: bool | None = None
    language: str | None = None
    tags: Sequence[Tag] = ()
    """For each character of `message`."""
    value_mask: Sequence[bool] = ()
    subject_mask: Sequence[bool] = ()


@dataclass(frozen=True)
class Round:
    """The fractions of each kind of example that one round of training uses."""

    number: int
    learning_rate: float
    public_fraction: float = 1.0
    extra_sound_count: int = 0
    """More answerable SQuAD questions, which lower the rate of false alarms."""
    replay_fraction: float = 0.0
    focus_fraction: float = 0.0
    """Of the examples that are repeated with only their evidence and claim."""
    replayed_focus_fraction: float = 0.0
    network: NetworkSpec = CHECKER
    excluded_files: tuple[str, ...] = ()
    max_steps: int | None = None


ROUNDS = {
    "1": Round(1, 7e-4),
    "2": Round(2, 5e-4, 0.4, 0, 0.17, 0.55, 0.275),
    "3": Round(3, 3e-4, 0.2, 900, 0.13, 0.4, 0.08),
    "4": Round(4, 1.5e-4, 0.03, 60, 0.035, 0, 0.015),
    "5": Round(5, 2.2e-4, 0.02, 40, 0.04, excluded_files=("triples.txt", "eligibility.txt")),
    "classifier": Round(5, 4e-4, network=CLASSIFIER),
    "verifier-1": Round(5, 5e-4, 0.28, 130, 0.25, network=VERIFIER, max_steps=350),
    "verifier-2": Round(6, 4e-4, 0.17, 70, 0.04, network=VERIFIER, max_steps=210),
}


def select_passages(
    sentences: Sequence[str], query: str, count: int, required: Sequence[int] = ()
) -> list[str]:
    """Return the `required` sentences and those closest to `query`, in their original order."""
    ranking = LexicalIndex(sentences).rank_texts(query)
    selected = list(dict.fromkeys([*required, *ranking]))[: max(count, len(required))]
    return [sentences[index] for index in sorted(selected)]


def sample_passage_count(rng: random.Random) -> int:
    """Inference reads four passages. Fewer cost less, and teach nearly as much."""
    return rng.choices([1, 2, 3, 4], [2, 4, 3, 1])[0]


def select_verifier_examples(examples: Sequence[Example], rng: random.Random) -> list[Example]:
    """The verifier reads only messages that have sources, and learns no spans or languages."""
    fractions = dict.fromkeys(VERIFIED_LANGUAGES, 0.4) | {None: 1, "en": 1}
    return [
        replace(example, language=None, tags=(), value_mask=(), subject_mask=())
        for example in examples
        if example.passages
        and example.message not in (GROUNDING_CLAIM, TEXT_TASK_CLAIM)
        and rng.random() < fractions.get(example.language, 0)
    ]
