"""Combines the branches' logits into one score for each token."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ccd_integrations.engine.kernels.transfer import upload_array

type ContrastFunction = Callable[[Tensor, float], Tensor]
"""Maps logits shaped [branch, ..., vocabulary] and `alpha` to scores shaped [..., vocabulary]."""


@dataclass(frozen=True)
class ContrastiveLogitsProcessor:
    contrast: ContrastFunction | None = None
    """`None` selects the first branch."""
    alpha: float = 0.0
    beta: float = 0.0
    """Tokens below this fraction of the first branch's highest probability are masked."""
    only_penalizes: bool = False
    """`contrast` maps a log-probability `x` into `[(1 + alpha) * x, x]`, so a server may skip more tokens."""
    spared_token_ids: tuple[int, ...] = ()
    """Never scored below their log-probability in the first branch."""

    def compute_scores(self, logits: Tensor, allowed: Tensor | None = None) -> Tensor:
        """Return the contrasted scores, with minus infinity for disallowed and implausible tokens."""
        first = logits[0] if allowed is None else logits[0].masked_fill(~allowed, -torch.inf)
        if self.contrast is None:
            return first
        if self.beta:
            implausible = first < first.amax(-1, keepdim=True) + math.log(self.beta)
        else:
            implausible = first.isneginf()
        scores = self.contrast(logits, self.alpha)
        if self.spared_token_ids:
            spared = upload_array(np.array(self.spared_token_ids), logits.device)
            scores[..., spared] = scores[..., spared].maximum(logits[0].log_softmax(-1)[..., spared])
        return scores.masked_fill(implausible, -torch.inf)


NO_CONTRAST = ContrastiveLogitsProcessor()
