"""The support network's examples from public data: RAGTruth, edits of its sentences, and FoolMeTwice."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any

from ccd_integrations.evidence.lexical import compute_word_recall, extract_search_keys
from ccd_integrations.evidence.sources import Sources
from ccd_integrations.evidence.statements import build_contexts
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.support.network import Outcome
from ccd_integrations.support.scoring.trained import EVIDENCE_LENGTH
from ccd_integrations.text.sentences import split_sentences

type Span = tuple[int, int]

SUPPORTED, CONTRADICTED = (Outcome.SUPPORTED,), (Outcome.CONTRADICTED,)
UNVERIFIABLE, NO_CLAIM = (Outcome.UNVERIFIABLE,), (Outcome.NO_CLAIM,)
UNSUPPORTED = CONTRADICTED + UNVERIFIABLE
NUMBER = re.compile(r"(?<![\w.,:])\d+(?:[.,:]\d+)*\b")
NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}(?: [A-Z][a-z]+)*")
SUPPORTED_FRACTION, UNSUPPORTED_FRACTION = 0.11, 0.75  # nine in ten sentences are supported
EDITED_FRACTION = 0.07
MIN_COPY_RECALL = 0.9


@dataclass(frozen=True)
class Example:
    evidence: Sequence[str]
    context: str
    sentence: str
    outcomes: tuple[Outcome, ...]
    """Any of these is right."""
    spans: Sequence[Span] | None = ()
    """The unsupported character ranges of `sentence`, or `None` if they are unknown."""
    source_keys: Set[str] | None = None
    """Of the whole source, if `evidence` is an excerpt."""

    def get_source_keys(self) -> Set[str]:
        return self.source_keys or extract_search_keys(" ".join(self.evidence))


def replace_span(text: str, span: Span, replacement: str) -> tuple[str, list[Span]]:
    return text[: span[0]] + replacement + text[span[1] :], [(span[0], span[0] + len(replacement))]


def swap_value(
    pattern: re.Pattern[str], sentence: str, source: str, rng: random.Random
) -> tuple[str, list[Span]] | None:
    """Replace a match that `source` confirms with another of its matches, or with a random number."""
    values = sorted(set(pattern.findall(source)))
    matches = [match for match in pattern.finditer(sentence) if match[0] in values]
    if not matches:
        return None
    match = rng.choice(matches)
    if pattern is NUMBER:
        values = [value for value in values if abs(len(value) - len(match[0])) < 2]
        values.append(match[0][:-1] + str(rng.randint(1, 9)))
    others = [
        value for value in values if not set(value.split()) & set(sentence.split()) and value not in sentence
    ]
    return replace_span(sentence, match.span(), rng.choice(others)) if others else None


def build_retrieved_example(
    sources: Sources, context: str, sentence: str, outcomes: tuple[Outcome, ...], spans: Sequence[Span] | None
) -> Example:
    evidence = sources.format_passages(sources.select_evidence(f"{context} {sentence}", EVIDENCE_LENGTH))
    return Example(evidence, context, sentence, outcomes, spans, set(sources.search_keys))


def convert_response(row: dict[str, Any], sources: Sources, rng: random.Random) -> Iterator[Example]:
    sentences = split_sentences(row["response"])
    for sentence, context in zip(sentences, build_contexts(sentences, row["question"]), strict=True):
        spans = {
            (max(start, sentence.start) - sentence.start, min(end, sentence.end) - sentence.start): kind
            for (start, end), kind in zip(row["spans"], row["span_types"], strict=True)
            if min(end, sentence.end) > max(start, sentence.start)
        }
        if spans:
            outcomes = CONTRADICTED if any("Conflict" in kind for kind in spans.values()) else UNVERIFIABLE
            if rng.random() < UNSUPPORTED_FRACTION:
                yield build_retrieved_example(sources, context, sentence.text, outcomes, list(spans))
            continue
        is_copy = any(
            compute_word_recall(sentence.text, each) > MIN_COPY_RECALL for each in sources.sentences
        )
        if rng.random() < SUPPORTED_FRACTION / (3 if is_copy else 1):
            yield build_retrieved_example(sources, context, sentence.text, SUPPORTED + NO_CLAIM, ())
        # Annotators found few errors in summaries, so these are added.
        is_edited = row["task"] == "summary" and rng.random() < EDITED_FRACTION
        if is_edited and (edit := swap_value(rng.choice([NUMBER, NAME]), sentence.text, row["source"], rng)):
            yield build_retrieved_example(sources, context, edit[0], UNSUPPORTED, edit[1])


def splice_sentences(sources: Sources, rng: random.Random) -> Iterator[Example]:
    """Join one sentence's start to another's end at a shared word, which changes the facts."""
    sentences = [words for words in map(str.split, sources.sentences) if 10 <= len(words) <= 35]
    if len(sentences) < 2:
        return
    first, second = rng.sample(sentences, 2)
    if shared := sorted(set(first[3:-4]) & set(second[3:-4])):
        word = rng.choice(shared)
        head, tail = " ".join(first[: first.index(word, 3)]), " ".join(second[second.index(word, 3) :])
        spliced = f"{head} {tail}"
        yield build_retrieved_example(sources, "", spliced, UNSUPPORTED, [(len(head) + 1, len(spliced))])
        if rng.random() < 0.5:
            yield build_retrieved_example(sources, "", " ".join(first).capitalize(), SUPPORTED, ())


def convert_ragtruth(rows: list[dict[str, Any]], rng: random.Random) -> Iterator[Example]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["source"]].append(row)
    for source, group in groups.items():
        sources = Sources([source], LoadOptions(), group[0]["response"])
        for row in group:
            yield from convert_response(row, sources, rng)
        if group[0]["task"] == "summary":
            yield from splice_sentences(sources, rng)


def convert_claims(rows: list[dict[str, Any]]) -> Iterator[Example]:
    for row in rows:
        outcomes, spans = (SUPPORTED, ()) if row["label"] == "supports" else (CONTRADICTED, None)
        yield Example([f"{row['title']}.", *row["evidence"]], "", row["claim"], outcomes, spans)
