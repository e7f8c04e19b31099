"""Collaborative contrastive decoding as published (Shangguan et al., 2025)."""

from ccd_integrations.engine.logits_processor import ContrastiveLogitsProcessor
from ccd_integrations.methods._record import (
    Branches,
    Capability,
    Method,
    Prompts,
    apply_overrides,
    contrast_linear,
    contrast_pair,
)
from ccd_integrations.settings import CallSettings

DEFAULTS = ContrastiveLogitsProcessor(contrast_linear, alpha=1.0, beta=0.2)


def select_branches(prompts: Prompts, settings: CallSettings) -> Branches:
    return contrast_pair(prompts.primary, prompts.induced, apply_overrides(DEFAULTS, settings))


METHOD = Method(
    select_branches,
    version=5,
    rewrites_question=True,
    adapts_reply=False,
    requires=frozenset({Capability.LOGITS}),
)
