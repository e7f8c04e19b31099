"""Scores each sentence with the trained support network, which also locates the unsupported words."""

import math
from collections.abc import Sequence
from itertools import groupby

import torch

from ccd_integrations.evidence.classifier import ENGLISH_MODEL, is_english_restatement, select_nli_model
from ccd_integrations.evidence.sources import Sources
from ccd_integrations.evidence.statements import build_contexts
from ccd_integrations.support.network import SupportNetwork, load_support_network
from ccd_integrations.support.scoring.base import ScorerInput, ScorerOutput, normalize_score
from ccd_integrations.support.scoring.entailment import score_entailment
from ccd_integrations.text.words import split_words

EVIDENCE_LENGTH = 450  # characters
_MIN_THRESHOLD, _MAX_THRESHOLD = 0.2, 0.5


def uses_network(inputs: ScorerInput, nli_model: str | None) -> bool:
    """The network reads only English."""
    if nli_model or not inputs.sources.sentences:
        return False
    text, sources = " ".join(inputs.statements), inputs.sources
    is_english = select_nli_model(text, sources.documents) == ENGLISH_MODEL
    return is_english or is_english_restatement(text, sources.search_keys)


def score_with_network(inputs: ScorerInput, nli_model: str | None) -> list[ScorerOutput]:
    if not uses_network(inputs, nli_model):
        return score_entailment(inputs, nli_model)
    network = load_support_network(inputs.sources.options)
    pairs = zip(inputs.sentences, build_contexts(inputs.sentences, inputs.question), strict=True)
    outputs = [
        _score_sentence(sentence.text, context, inputs.sources, network) for sentence, context in pairs
    ]
    threshold = compute_threshold(len(outputs))
    return [output._replace(score=normalize_score(output.score, threshold).score) for output in outputs]


def compute_threshold(sentence_count: int) -> float:
    """One false positive fails the whole answer, so the threshold is corrected for multiple comparisons."""
    return max(_MIN_THRESHOLD, _MAX_THRESHOLD / math.sqrt(sentence_count))


@torch.inference_mode()
def _score_sentence(sentence: str, context: str, sources: Sources, network: SupportNetwork) -> ScorerOutput:
    indices = sources.select_evidence(f"{context} {sentence}", EVIDENCE_LENGTH)
    encoded = network.encode_sentence(
        sources.format_passages(indices), context, sentence, sources.search_keys
    )
    logits = network([encoded])
    supported, unverifiable, contradicted, no_claim = logits.outcome[0].softmax(0).tolist()
    offsets, probabilities = encoded.message_offsets, logits.tokens[0].sigmoid().tolist()
    evidence = indices[0]
    if contradicted > max(supported, unverifiable) and offsets:
        # A wrong value matches the record that it was taken from, so search again without it.
        _, (start, end) = max(zip(probabilities, offsets, strict=True))
        evidence = sources.search(f"{context} {sentence[:start]} {sentence[end:]}")[0].sentence
    return ScorerOutput(
        supported + no_claim,
        contradicted > unverifiable,
        evidence,
        decode_spans(sentence, offsets, probabilities),
        is_claim=no_claim < 0.5,
    )


def decode_spans(
    sentence: str, offsets: Sequence[tuple[int, int]], probabilities: Sequence[float]
) -> tuple[tuple[int, int], ...]:
    """Return the runs of words that have a token with at least half the maximum probability."""
    cutoff = max(probabilities, default=0) / 2
    indices = {end - 1 for (_, end), each in zip(offsets, probabilities, strict=True) if each >= cutoff}
    words = [word for word in split_words(sentence) if word[0][0].isalnum()]
    groups = groupby(words, lambda word: not indices.isdisjoint(range(*word.span())))
    runs = [list(run) for is_unsupported, run in groups if is_unsupported]
    return tuple((run[0].start(), run[-1].end()) for run in runs)
