"""The inputs that both attention implementations take."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor

SLOT, POSITION, BRANCH_MASK = range(3)
"""The columns of a slot table. A branch mask has a bit for each branch that contains the token."""


class AttentionSegment(NamedTuple):
    """One request's tokens in a forward pass.

    A query attends to itself and to each earlier entry whose branch mask covers its own.
    """

    entries: np.ndarray
    """The request's slot table, int32 [token, 3]. The queries are its last rows."""
    num_queries: int
    num_shared_tokens: int
    """The number of leading entries that are in every branch."""


@dataclass(frozen=True)
class AttentionOptions:
    scale: float | None = None
    sliding_window: int | None = None
    softcap: float | None = None
    sinks: Tensor | None = None
    """An additional logit for each head, which has no value vector."""


class Attention(Protocol):
    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, options: AttentionOptions) -> Tensor:
        """Map queries [1, head, token, size] and caches [1, head, slot, size] to [1, token, head, size]."""
