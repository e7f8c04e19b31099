"""`ccd` and `cad` together. `alpha` is that of `cad`."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ccd_integrations.engine.logits_processor import ContrastiveLogitsProcessor
from ccd_integrations.methods import ccd
from ccd_integrations.methods._record import (
    Branches,
    Capability,
    Method,
    Prompts,
    apply_overrides,
    contrast_linear,
)
from ccd_integrations.settings import CallSettings

DEFAULTS = ContrastiveLogitsProcessor(contrast_linear, alpha=0.5, beta=0.2)


@dataclass(frozen=True)
class CombinedContrast:
    """Over the neutral, the sourceless and the induced branch."""

    premise_alpha: float

    def __call__(self, logits: Tensor, alpha: float) -> Tensor:
        neutral, sourceless = logits[:2].log_softmax(-1)
        penalized = ccd.penalize_promoted(torch.stack([logits[0], logits[2]]), self.premise_alpha)
        return penalized + alpha * (neutral - sourceless)


def select_branches(prompts: Prompts, settings: CallSettings) -> Branches:
    premise = ccd.select_branches(prompts, settings.model_copy(update={"alpha": None}))
    processor = apply_overrides(DEFAULTS, settings)
    if prompts.sourceless is None or not processor.alpha:
        return premise
    if premise.processor.alpha:
        processor = replace(
            processor,
            contrast=CombinedContrast(premise.processor.alpha),
            spared_token_ids=prompts.evidence_token_ids,
        )
    return Branches([prompts.primary, prompts.sourceless, *premise.conversations[1:]], processor)


METHOD = Method(
    select_branches,
    version=5,
    reports_verdict=True,
    rewrites_question=True,
    requires=frozenset({Capability.LOGITS}),
)
