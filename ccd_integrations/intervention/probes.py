"""Inference-time intervention (Li et al.): selects heads by linear probes, and computes their shifts."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

_NEWTON_STEPS = 8
_VALIDATION_STRIDE = 5


def compute_head_shifts(right: Tensor, wrong: Tensor, head_count: int) -> Tensor:
    """Map head outputs, [pair, head, size], to shifts of one standard deviation, [head, size].

    Only the `head_count` heads with the best probe accuracy on every fifth pair are shifted.
    """
    is_validation = torch.arange(len(right)) % _VALIDATION_STRIDE == _VALIDATION_STRIDE - 1
    weights = _fit_probes(*_build_dataset(right[~is_validation], wrong[~is_validation]))
    inputs, labels = _build_dataset(right[is_validation], wrong[is_validation])
    margins = (inputs @ weights).squeeze(-1) * (2 * labels - 1)
    # The mean likelihood, which is below 1, breaks ties in validation accuracy.
    probe_scores = (margins > 0).sum(1) + margins.sigmoid().mean(1)
    directions = normalize(right.mean(0) - wrong.mean(0), dim=-1)
    deviations = (torch.cat([right, wrong]) * directions).sum(-1).std(0)
    is_selected = torch.zeros(len(probe_scores)).index_fill_(
        0, probe_scores.topk(min(head_count, len(probe_scores))).indices, 1
    )
    return (is_selected * deviations)[:, None] * directions


def _build_dataset(right: Tensor, wrong: Tensor) -> tuple[Tensor, Tensor]:
    """Return inputs shaped [head, example, size + 1], with an intercept column, and labels."""
    inputs = pad(torch.cat([right, wrong]).transpose(0, 1).double(), (0, 1), value=1.0)
    return inputs, (torch.arange(2 * len(right)) < len(right)).double()


def _fit_probes(inputs: Tensor, labels: Tensor) -> Tensor:
    """Logistic regression with an L2 penalty of 1, for all heads at once."""
    weights = inputs.new_zeros(len(inputs), inputs.shape[2], 1)
    penalty = torch.eye(inputs.shape[2], dtype=inputs.dtype)
    for _ in range(_NEWTON_STEPS):
        probabilities = (inputs @ weights).sigmoid()
        gradient = inputs.mT @ (probabilities - labels[:, None]) + weights
        weights -= torch.linalg.solve(
            inputs.mT @ (inputs * probabilities * (1 - probabilities)) + penalty, gradient
        )
    return weights
