"""Contrastive decoding (Li et al., 2023): against a smaller amateur model."""

from ccd_integrations.engine.logits_processor import ContrastiveLogitsProcessor
from ccd_integrations.methods._record import Branches, Capability, Method, apply_overrides, contrast_linear

DEFAULTS = ContrastiveLogitsProcessor(contrast_linear, alpha=0.5, beta=0.1)

METHOD = Method(
    lambda prompts, settings: Branches([prompts.primary], apply_overrides(DEFAULTS, settings)),
    requires=frozenset({Capability.AMATEUR_MODEL}),
)
