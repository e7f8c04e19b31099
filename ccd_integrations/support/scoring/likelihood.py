"""Scorers based on a language model's token probabilities."""

import math
import operator
from statistics import fmean

from ccd_integrations.support.scoring.base import (
    LanguageModel,
    ScorerInput,
    ScorerOutput,
    build_grounded_prompt,
    normalize_score,
)

_LOSS_THRESHOLD = 0.8
_UNCERTAINTY_THRESHOLD = 0.1


def score_loss_differential(inputs: ScorerInput, model: LanguageModel) -> list[ScorerOutput]:
    """Score the fraction of tokens whose probability the sources do not lower (Filippova, 2020)."""
    ungrounded_logprobs = [
        model.compute_logprobs([inputs.user_message], sentence.text) for sentence in inputs.sentences
    ]
    return [
        normalize_score(fmean(map(operator.ge, with_sources, without_sources, strict=True)), _LOSS_THRESHOLD)
        for with_sources, without_sources in zip(
            _compute_grounded_logprobs(inputs, model), ungrounded_logprobs, strict=True
        )
    ]


def score_token_uncertainty(inputs: ScorerInput, model: LanguageModel) -> list[ScorerOutput]:
    """Score the geometric mean of the token probabilities, conditioned on the sources."""
    return [
        normalize_score(math.exp(fmean(tokens)), _UNCERTAINTY_THRESHOLD)
        for tokens in _compute_grounded_logprobs(inputs, model)
    ]


def _compute_grounded_logprobs(inputs: ScorerInput, model: LanguageModel) -> list[list[float]]:
    return [
        model.compute_logprobs(
            build_grounded_prompt(inputs.user_message, statement, inputs.sources, model), sentence.text
        )
        for sentence, statement in zip(inputs.sentences, inputs.statements, strict=True)
    ]
