"""The interface between the scheduler and a way of running a model."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from ccd_integrations.engine.hook_config import HookConfig


class RequestCache(Protocol):
    """The cached state of one request's branches."""

    @property
    def num_computed_tokens(self) -> int: ...

    @property
    def num_pending_tokens(self) -> int:
        """The number of tokens that no forward pass has processed yet."""

    @property
    def num_free_positions(self) -> int:
        """How many more positions `append_positions` can take."""

    def append_positions(self, positions: list[list[int]]) -> None:
        """Each position holds one token id for each branch."""

    def crop(self, num_positions: int) -> None:
        """Remove the last appended positions."""


@dataclass(frozen=True)
class ScheduledRequest[C: RequestCache]:
    cache: C
    num_scheduled_tokens: int
    logits_to_keep: int
    """How many of the last positions need logits."""


@dataclass(frozen=True)
class BatchLimits:
    max_running_requests: int
    prefill_chunk_size: int
    """The most prompt tokens of one request in a step."""
    max_prefill_tokens: int
    """The most prompt tokens of all requests in a step."""
    max_memory_bound_tokens: int
    """A pass over this many tokens costs little more than a pass over one."""


class ModelRunner[C: RequestCache](Protocol):
    device: torch.device
    limits: BatchLimits
    step_cost: float
    """The estimated time of a short pass, as the number of bytes that the device could read meanwhile."""
    has_slot_cache: bool
    """Whether the runner supports `crop` and reuses prefixes."""

    def allocate_cache(
        self, prompts: list[list[int]], num_free_positions: int, hook_config: HookConfig | None = None
    ) -> C | None:
        """Return `None` if the request must wait for memory that other requests hold."""

    def forward(self, batch: list[ScheduledRequest[C]]) -> list[Tensor]:
        """Return each request's float32 logits [position, branch, vocabulary], valid until the next pass."""

    def free_cache(self, cache: C) -> None: ...

    def reset_prefix_cache(self) -> None: ...

    def release_memory(self, only_excess: bool = False) -> bool:
        """Drop all cached state, while no request is running. Return whether there was any."""
