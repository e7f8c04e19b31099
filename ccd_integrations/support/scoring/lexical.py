"""Knowledge F1 (Shuster et al., 2021): the words that a statement shares with its passage."""

from collections import Counter

from ccd_integrations.support.scoring.base import ScorerInput, ScorerOutput, normalize_score
from ccd_integrations.text.words import extract_terms

_THRESHOLD = 0.4
_MAX_CANDIDATES = 5


def score_knowledge_f1(inputs: ScorerInput) -> list[ScorerOutput]:
    outputs = []
    for statement in inputs.statements:
        candidates = inputs.sources.rank_by_overlap(statement)[:_MAX_CANDIDATES]
        overlaps = {
            index: compute_word_f1(statement, inputs.sources.sentences[index]) for index in candidates
        }
        best = max(overlaps, key=overlaps.__getitem__)
        outputs.append(normalize_score(overlaps[best], _THRESHOLD)._replace(evidence=best))
    return outputs


def compute_word_f1(first: str, second: str) -> float:
    first_counts, second_counts = Counter(extract_terms(first)), Counter(extract_terms(second))
    return 2 * (first_counts & second_counts).total() / max(1, first_counts.total() + second_counts.total())
