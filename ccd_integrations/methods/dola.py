"""DoLa (Chuang et al., 2023): the last layer against an early one."""

from typing import Any

import torch
from torch import Tensor

from ccd_integrations.engine.logits_processor import ContrastiveLogitsProcessor
from ccd_integrations.errors import InputError
from ccd_integrations.methods._record import Branches, Capability, Method, apply_overrides
from ccd_integrations.settings import CallSettings

_MAX_LAYER_SPAN = 20


def contrast_early_layer(logits: Tensor, alpha: float) -> Tensor:
    """Use the early layer with the highest Jensen-Shannon divergence from the last."""
    logprobs = logits.log_softmax(-1)
    probabilities = logprobs.exp()
    mixture = (probabilities[1:] + probabilities[0]) / 2
    # The last layer's own entropy is the same for every candidate.
    divergence = (torch.special.entr(mixture) - torch.special.entr(probabilities[1:]) / 2).sum(
        -1, keepdim=True
    )
    return logprobs[0] - alpha * logprobs[1:].take_along_dim(divergence.argmax(0, keepdim=True), 0)[0]


def select_early_layers(settings: CallSettings, config: Any) -> tuple[int, ...]:
    selection, count = settings.dola_layers, config.num_hidden_layers
    if not isinstance(selection, str):
        if max(selection) >= count:
            raise InputError(f"dola_layers must be below the model's {count} layers, got {max(selection)}.")
        return tuple(sorted(set(selection)))
    if selection == "high":
        return tuple(range(max(count // 2, count - _MAX_LAYER_SPAN), count, 2))
    # With tied weights, layer 0 would only predict the input token.
    first = min(2, count - 1) if getattr(config, "tie_word_embeddings", False) else 0
    return tuple(range(first, max(first + 1, min(count // 2, _MAX_LAYER_SPAN)), 2))


DEFAULTS = ContrastiveLogitsProcessor(contrast_early_layer, alpha=1.0, beta=0.1)

METHOD = Method(
    lambda prompts, settings: Branches([prompts.primary], apply_overrides(DEFAULTS, settings)),
    requires=frozenset({Capability.HIDDEN_STATES}),
    select_early_layers=select_early_layers,
)
