"""Turns the checker's token logits into the character spans of claims."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import torch
from torch import Tensor

from ccd_integrations.premises.network import SUBJECT_COLUMN, VALUE_COLUMN, Tag
from ccd_integrations.premises.sections import Range
from ccd_integrations.text.sentences import split_sentences
from ccd_integrations.text.words import QUESTION_MARK, split_words

# A cut inside a clause leaves a fragment, so changing the tag there needs stronger evidence.
_CLAUSE_BOUNDARY_COST, _WORD_BOUNDARY_COST = 1.0, 5.0
_CLAUSE_ENDS = frozenset(".!?…。！？؟,，;；:：—–")


@dataclass(frozen=True)
class Span:
    start: int
    end: int
    tag: Tag
    value: Range | None = None
    """The claimed value, if the claim states one."""
    subject: str = ""
    """The words of a guess that the rest of the message refers back to."""


def decode_spans(message: str, offsets: Sequence[Range], logits: Tensor) -> list[Span]:
    """`offsets` and `logits` have a row for each token. Words that no token covers are kept."""
    if not offsets or not message.strip():
        return []
    words, token_ends = split_words(message), [end for _, end in offsets]
    rows = [bisect_right(token_ends, word.start()) for word in words]
    rows = [
        row if row < len(offsets) and offsets[row][0] < word.end() else -1
        for row, word in zip(rows, words, strict=True)
    ]
    unread = torch.full((1, logits.shape[1]), -100.0).index_fill(1, torch.tensor(Tag.KEEP), 0)
    logits = torch.cat([logits, unread])[rows]
    tags = _find_best_tags(message, words, logits[:, : len(Tag)].log_softmax(-1).tolist())
    sentence_starts = {sentence.start for sentence in split_sentences(message)}
    spans = []
    for is_claim, group in groupby(range(len(words)), key=lambda index: tags[index] != Tag.KEEP):
        for run in _split_claims(message, list(group), words, sentence_starts, logits) if is_claim else ():
            if any(words[index][0].isalnum() for index in run):
                values = _find_positive_ranges(run, words, logits[:, VALUE_COLUMN])
                subjects = _find_positive_ranges(run, words, logits[:, SUBJECT_COLUMN])
                spans.append(
                    Span(
                        words[run[0]].start(),
                        words[run[-1]].end(),
                        Tag(1 + int(logits[run, 1 : len(Tag)].sum(0).argmax())),
                        max(values, key=lambda each: each[1] - each[0], default=None),
                        " ".join(message[start:end] for start, end in subjects),
                    )
                )
    return spans


def _find_best_tags(message: str, words: list[re.Match[str]], logprobs: list[list[float]]) -> list[int]:
    """Viterbi decoding, with a cost for each change of tag."""
    scores, backpointers = [0.0] * len(Tag), []
    for previous, word, row in zip([None, *words], words, logprobs, strict=False):
        gap = message[previous.end() : word.start()] if previous else "\n"
        is_boundary = "\n" in gap or (previous and previous[0] in _CLAUSE_ENDS)
        cost = _CLAUSE_BOUNDARY_COST if is_boundary else _WORD_BOUNDARY_COST
        best = max(Tag, key=scores.__getitem__)
        switched = -torch.inf if word[0] in _CLAUSE_ENDS else scores[best] - cost
        backpointers.append([tag if scores[tag] >= switched else best for tag in Tag])
        scores = [max(scores[tag], switched) + row[tag] for tag in Tag]
    tags = [max(Tag, key=scores.__getitem__)]
    for pointers in reversed(backpointers[1:]):
        tags.append(pointers[tags[-1]])
    return [*reversed(tags)]


def _split_claims(
    message: str, run: list[int], words: list[re.Match[str]], sentence_starts: set[int], logits: Tensor
) -> list[list[int]]:
    """Adjacent sentences are one claim, unless each has a value or its own line, or the first asks."""
    boundaries = [
        offset for offset, index in enumerate(run) if offset and words[index].start() in sentence_starts
    ]
    claims: list[list[int]] = []
    for start, end in pairwise([0, *boundaries, len(run)]):
        sentence = run[start:end]
        follows_question = claims and QUESTION_MARK.match(words[claims[-1][-1]][0])
        has_values = claims and min(logits[part, VALUE_COLUMN].max() for part in (claims[-1], sentence)) > 0
        starts_line = claims and "\n" in message[words[claims[-1][-1]].end() : words[sentence[0]].start()]
        if claims and not (follows_question or has_values or starts_line):
            claims[-1] += sentence
        else:
            claims.append(sentence)
    return claims


def _find_positive_ranges(run: list[int], words: list[re.Match[str]], logits: Tensor) -> list[Range]:
    groups = [
        list(group) for is_positive, group in groupby(run, lambda index: logits[index] > 0) if is_positive
    ]
    return [(words[group[0]].start(), words[group[-1]].end()) for group in groups]
