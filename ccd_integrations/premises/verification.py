"""Has the larger network decide the cases that the checker is unsure of."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.premises.model import Prediction, load_checker_model
from ccd_integrations.premises.network import VERIFIER

VERIFIED_LANGUAGES = ("en", "de", "es", "fr", "it", "pt", "nl")
"""The verifier's base model is English, and transfers to related languages."""

_MIN_DOUBT, _CERTAIN_CONTRADICTION = 0.04, 0.97
_VERIFIER_WEIGHT = 0.65


def verify_prediction(
    first: Prediction, passages: Sequence[str], history: Sequence[str], message: str, options: LoadOptions
) -> Prediction:
    supported, nothing_assumed, contradicted, *_ = first.probabilities
    is_certain = 1 - supported - nothing_assumed < _MIN_DOUBT or contradicted > _CERTAIN_CONTRADICTION
    if not passages or first.language not in VERIFIED_LANGUAGES or is_certain:
        return first
    return _combine_predictions(
        first, load_checker_model(options, VERIFIER).predict(passages, history, message)
    )


def _combine_predictions(first: Prediction, second: Prediction) -> Prediction:
    """Average the log-probabilities."""

    def average(left: Sequence[float], right: Sequence[float]) -> list[float]:
        logprobs = torch.tensor([left, right]).clamp(min=1e-9).log()
        return logprobs[0].lerp(logprobs[1], _VERIFIER_WEIGHT).softmax(0).tolist()

    return replace(
        first,
        probabilities=average(first.probabilities, second.probabilities),
        polar_logit=(1 - _VERIFIER_WEIGHT) * first.polar_logit + _VERIFIER_WEIGHT * second.polar_logit,
        evidence=dict(
            zip(first.evidence, average([*first.evidence.values()], [*second.evidence.values()]), strict=True)
        ),
    )
