"""An index of source sentences, with lexical and embedding search."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torch import Tensor

from ccd_integrations.evidence.embedder import embed_texts
from ccd_integrations.evidence.json_fields import split_json_fields
from ccd_integrations.evidence.lexical import LexicalIndex, argsort_descending, extract_search_keys
from ccd_integrations.evidence.passages import Passage, is_json, split_passages
from ccd_integrations.lifecycle.limits import MAX_SOURCE_SENTENCES, require_at_most
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.text.documents import Document, format_labels

_MIN_SHORTLIST_OVERLAP = 0.5  # above this lexical overlap, only the shortlist is embedded
_SHORTLIST_SIZE = 24
_MAX_COVERING_SENTENCES = 4
_MAX_EVIDENCE_CANDIDATES = 5


class Match(NamedTuple):
    sentence: int
    overlap: float
    """The IDF-weighted fraction of the query's terms that the sentence contains."""
    similarity: float

    @property
    def relevance(self) -> float:
        return (self.overlap + self.similarity) / 2


class Sources:
    def __init__(self, documents: Sequence[Document | str], options: LoadOptions, query: str = "") -> None:
        """`options` are for the models that read these sources. Metadata that `query` names labels them."""
        converted = [Document(each, "") if isinstance(each, str) else each for each in documents]
        self.documents, self.options = [document.text for document in converted], options
        passages: list[Passage] = []
        self.document_indices: list[int] = []
        for index, document in enumerate(converted):
            passages += (split_json_fields if is_json(document.text) else split_passages)(document)
            self.document_indices += [index] * (len(passages) - len(self.document_indices))
        require_at_most(MAX_SOURCE_SENTENCES, len(passages), "sentences in the sources")
        self.sentences = [passage.quotation for passage in passages]
        """The verbatim text of each passage: a sentence, a table row or a run of JSON fields."""
        self._labels = format_labels([passage.metadata for passage in passages], query)
        self._labelled = [label + each.text for label, each in zip(self._labels, passages, strict=True)]
        self._embeddings: dict[str, Tensor] = {}
        self._index = LexicalIndex(self._labelled)
        self.search_keys = self._index.keys

    def rank_by_overlap(self, query: str) -> list[int]:
        """Return all sentence indices, by descending IDF-weighted overlap with `query`."""
        return self._index.rank_texts(query)

    def search(self, query: str) -> list[Match]:
        """Return distinct sentences by descending relevance to `query`."""
        overlaps = self._index.compute_overlaps(extract_search_keys(query))
        distinct: dict[str, int] = {}
        for index in argsort_descending(overlaps):
            distinct.setdefault(self._labelled[index], index)
        order = list(distinct.values())
        if order and overlaps[order[0]] >= _MIN_SHORTLIST_OVERLAP:
            order = order[:_SHORTLIST_SIZE]
        matches = self._build_matches(query, order, overlaps)
        return sorted(matches, key=lambda match: -match.relevance)

    def find_covering_sentences(self, statement: str) -> list[int]:
        """Return the sentence indices of a greedy set cover of the terms of `statement`."""
        missing, selected = extract_search_keys(statement), list[int]()
        while self.sentences and len(selected) < _MAX_COVERING_SENTENCES:
            best = argsort_descending(self._index.compute_overlaps(missing))[0]
            added = missing & extract_search_keys(self._labelled[best])
            if len(added) < (1 if len(selected) < 2 else 2):
                break
            selected.append(best)
            missing -= added
        return selected

    def include_previous_sentence(self, index: int) -> list[int]:
        """Return `index` and its predecessor in the document, which may contain a pronoun's antecedent."""
        continues = index > 0 and self.document_indices[index - 1] == self.document_indices[index]
        return [index - 1, index] if continues else [index]

    def select_evidence(self, statement: str, max_length: int) -> list[int]:
        """Return the most relevant sentence's index, then others that fit in `max_length` characters."""
        best, *others = (match.sentence for match in self.search(statement)[:_MAX_EVIDENCE_CANDIDATES])
        candidates = [
            *self.find_covering_sentences(statement),
            *others[:1],
            *self.include_previous_sentence(best),
            *others,
        ]
        selected, remaining = [best], max_length - len(self._labelled[best])
        for index in candidates:
            length = len(self._labelled[index]) - len(self._labels[index])
            if index not in selected and length <= remaining:
                selected.append(index)
                remaining -= length
        return selected

    def format_passages(self, indices: Iterable[int]) -> list[str]:
        """Return the sentences in their original order. A label is omitted where it would be repeated."""
        passages, previous_label = [], ""
        for index in sorted(indices):
            label, text = self._labels[index], self._labelled[index]
            passages.append(text.removeprefix(label) if label == previous_label else text)
            previous_label = label
        return passages

    def join_sentences(self, indices: Iterable[int]) -> str:
        return " ".join(self._labelled[index] for index in sorted(set(indices)))

    def select_context(self, query: str, max_bytes: int) -> str:
        """Join the sentences closest to `query` that fit in `max_bytes`, and at least one."""
        selected: list[int] = []
        for index in self.rank_by_overlap(query):
            max_bytes -= len(self._labelled[index].encode()) + 1
            if selected and max_bytes < 0:
                break
            selected.append(index)
        return self.join_sentences(selected)

    def _build_matches(self, query: str, indices: Sequence[int], overlaps: Sequence[float]) -> list[Match]:
        texts = dict.fromkeys([query, *(self._labelled[index] for index in indices)])
        if uncached := [text for text in texts if text not in self._embeddings]:
            self._embeddings |= zip(uncached, embed_texts(uncached, self.options), strict=True)
        return [
            Match(
                index,
                overlaps[index],
                float(self._embeddings[self._labelled[index]] @ self._embeddings[query]),
            )
            for index in indices
        ]
