"""The default: the rewrite, with a penalty on what a false premise promotes."""

from dataclasses import replace

from torch import Tensor

from ccd_integrations.engine.logits_processor import ContrastiveLogitsProcessor
from ccd_integrations.methods._record import Branches, Method, Prompts, apply_overrides, contrast_pair
from ccd_integrations.settings import CallSettings


def penalize_promoted(logits: Tensor, alpha: float) -> Tensor:
    """Subtract what the premise added to a token. Tokens that it demoted gain nothing."""
    neutral, induced = logits.log_softmax(-1)
    return neutral - alpha * (induced - neutral).clamp(min=0)


DEFAULTS = ContrastiveLogitsProcessor(penalize_promoted, alpha=1.0, beta=0.2, only_penalizes=True)


def select_branches(prompts: Prompts, settings: CallSettings) -> Branches:
    alpha = DEFAULTS.alpha if prompts.needs_contrast else 0.0
    defaults = replace(DEFAULTS, alpha=alpha, spared_token_ids=prompts.evidence_token_ids)
    return contrast_pair(prompts.primary, prompts.induced, apply_overrides(defaults, settings))


METHOD = Method(select_branches, version=5, rewrites_question=True, reports_verdict=True)
