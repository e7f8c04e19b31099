"""Search by shared terms, weighted by inverse document frequency (IDF)."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence, Set
from itertools import pairwise

from ccd_integrations.text.words import UNSPACED, extract_terms

_STEM_LENGTH = 5  # prefix length that inflected forms tend to share


class LexicalIndex:
    def __init__(self, texts: Sequence[str]) -> None:
        self._text_count = len(texts)
        self._postings: dict[str, list[int]] = defaultdict(list)
        for index, text in enumerate(texts):
            for key in extract_search_keys(text):
                self._postings[key].append(index)

    @property
    def keys(self) -> Set[str]:
        return self._postings.keys()

    def rank_texts(self, query: str) -> list[int]:
        """Return all indices, by descending overlap with `query`."""
        return argsort_descending(self.compute_overlaps(extract_search_keys(query)))

    def compute_overlaps(self, keys: Collection[str]) -> list[float]:
        """Return the IDF-weighted fraction of `keys` that each text contains."""
        overlaps = [0.0] * self._text_count
        postings = [self._postings.get(key, ()) for key in sorted(keys)]
        weights = [math.log(2 + len(overlaps) / max(1, len(indices))) for indices in postings]
        total = sum(weights)
        for indices, weight in zip(postings, weights, strict=True):
            for index in indices:
                overlaps[index] += weight / total
        return overlaps


def extract_search_keys(text: str) -> set[str]:
    """Return stems, or characters and bigrams for a script without spaces."""
    words = extract_terms(re.sub(r"(?<=\d)(?=[^\W\d])|-", " ", text))
    pairs = {first + second for first, second in pairwise(words) if UNSPACED.match(first)}
    return pairs | {word if word[0].isdigit() else word.removesuffix("s")[:_STEM_LENGTH] for word in words}


def compute_word_recall(statement: str, text: str) -> float:
    """Return the fraction of the search keys of `statement` that `text` contains."""
    keys = extract_search_keys(statement)
    return len(keys & extract_search_keys(text)) / max(1, len(keys))


def argsort_descending(values: Sequence[float]) -> list[int]:
    return sorted(range(len(values)), key=lambda index: -values[index])
