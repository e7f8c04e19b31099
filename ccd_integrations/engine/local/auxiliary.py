"""Runs a draft or amateur model for one request, on the main model's thread."""

from typing import Any

from torch import Tensor

from ccd_integrations.engine.local.runner import ModelRunner, ScheduledRequest
from ccd_integrations.engine.sequence import count_common_prefix

_RESERVED_POSITIONS = 256


class AuxiliaryRunner:
    def __init__(self, runner: ModelRunner[Any]) -> None:
        self._runner = runner
        self._cache: Any = None
        self._cached_token_ids: list[int] = []

    def compute_logits(self, token_ids: list[int]) -> Tensor:
        """Return the next token's logits, computing only what differs from the previous call."""
        runner = self._runner
        if self._cache and len(token_ids) - len(self._cached_token_ids) > self._cache.num_free_positions:
            self.free_cache()
        if self._cache is None:
            self._cache = runner.allocate_cache([[]], len(token_ids) * 5 // 4 + _RESERVED_POSITIONS)
            if self._cache is None:  # the engine retries with a smaller batch
                raise MemoryError("The auxiliary model's KV cache is full.")
        cache, chunk_size = self._cache, runner.limits.prefill_chunk_size
        common_length = count_common_prefix(self._cached_token_ids, token_ids[:-1])
        if common_length < len(self._cached_token_ids):
            cache.crop(len(self._cached_token_ids) - common_length)
        cache.append_positions([[token_id] for token_id in token_ids[common_length:]])
        self._cached_token_ids = token_ids
        while cache.num_pending_tokens > chunk_size:
            runner.forward([ScheduledRequest(cache, chunk_size, 0)])
        return runner.forward([ScheduledRequest(cache, cache.num_pending_tokens, 1)])[0][0, 0]

    def free_cache(self) -> None:
        if self._cache is not None:
            self._runner.free_cache(self._cache)
            self._runner.reset_prefix_cache()
        self._cache, self._cached_token_ids = None, []
