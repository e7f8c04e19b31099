"""Access to a model's hidden states, which only a local engine has."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, eq=False)
class HookConfig:
    early_layers: tuple[int, ...] = ()
    """The logits after each of these layer counts are returned as additional branches."""
    head_shift: Tensor | None = None
    """Added to the attention heads' outputs, shaped [layer, head * head_size]."""
    record_heads: Callable[[int, Tensor], None] | None = None
    """Called with each layer's index and its heads' outputs at the last token."""
