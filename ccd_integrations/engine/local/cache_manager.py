"""Allocates the KV cache's slots, which are pages of one token. The same for every device."""

from dataclasses import dataclass

import numpy as np

from ccd_integrations.engine.hook_config import HookConfig
from ccd_integrations.engine.kernels.attention import SLOT
from ccd_integrations.engine.local.kv_cache import KVCache
from ccd_integrations.engine.local.prefix_cache import PrefixCache
from ccd_integrations.engine.local.slot_table import SlotTable

_UNBOUNDED = 1 << 30
_MIN_GAP_LIMIT = 64


@dataclass(frozen=True)
class CacheLimits:
    initial_slots: int
    max_idle_slots: int
    """Above this many slots of finished requests, prefixes are evicted instead of growing the cache."""
    max_slots: int
    """Requests wait instead of growing the cache past this. A request that runs alone may exceed it."""


class KVCacheManager:
    """Counts the references to each slot, from running requests and from the prefix cache."""

    def __init__(self, limits: CacheLimits, is_contiguous: bool) -> None:
        """With `is_contiguous`, each request's slots form one range with few gaps, for dense attention."""
        self.cache, self.limits, self._is_contiguous = KVCache(), limits, is_contiguous
        self._reference_counts = np.ones(1, np.int32)  # slot 0 is reserved for padding tokens
        self._prefixes = PrefixCache(self._add_references)
        self._tables: list[SlotTable] = []
        self._last_table_size = 0

    @property
    def num_used_slots(self) -> int:
        return int(np.count_nonzero(self._reference_counts)) - 1

    @property
    def is_oversized(self) -> bool:
        """Whether a burst has left far more memory than the prefix cache and the last request need."""
        return self.cache.capacity > 2 * max(self.limits.max_idle_slots, 2 * self._last_table_size)

    def allocate_slots(
        self, prompts: list[list[int]], num_free_positions: int, hook_config: HookConfig | None
    ) -> SlotTable | None:
        namespace = None if hook_config is None else hook_config.head_shift
        matches = [self._prefixes.find_slots(prompt, namespace) for prompt in prompts]
        table = SlotTable(prompts, matches, num_free_positions, hook_config)
        cached = table.entries[: table.num_computed_tokens, SLOT].copy()
        self._add_references(cached, 1)  # protects them from eviction
        try:
            slots = self._reserve_slots(cached, len(table.entries))
            if slots is None:
                return None
            table.entries[:, SLOT] = table.owned_slots = slots
            if self._is_contiguous:
                table.owned_slots = self._fill_range(cached, slots)
            self._add_references(table.owned_slots, 1)
        finally:
            self._add_references(cached, -1)
        self._tables.append(table)
        return table

    def cache_prefixes(self, table: SlotTable, num_tokens: int) -> None:
        for token_ids, slots in table.get_branches(num_tokens):
            self._prefixes.insert(token_ids, slots, table.head_shift)

    def free_slots(self, table: SlotTable) -> None:
        self.cache_prefixes(table, table.num_computed_tokens)
        self._add_references(table.owned_slots, -1)
        self._tables.remove(table)
        self._last_table_size = len(table.entries)

    def reset_prefix_cache(self) -> None:
        while self._prefixes:
            self._prefixes.evict_oldest()

    def release_memory(self) -> None:
        self.reset_prefix_cache()
        self._reference_counts = np.ones(1, np.int32)
        self.cache.clear()

    def _add_references(self, slots: np.ndarray, count: int) -> None:
        self._reference_counts[slots] += count

    def _reserve_slots(self, cached: np.ndarray, count: int) -> np.ndarray | None:
        """Return a slot for each of `count` entries, after evicting prefixes or growing the cache."""
        find_slots = self._find_range if self._is_contiguous else self._find_free_slots
        while (required := int((slots := find_slots(cached, count)).max()) + 1) > self.cache.capacity:
            is_over_limit = required > self.limits.max_slots
            if self._prefixes and (is_over_limit or self._should_evict_for(count)):
                self._prefixes.evict_oldest()
            elif is_over_limit and self._tables:
                return None
            else:
                self._grow(required)
        return slots

    def _should_evict_for(self, count: int) -> bool:
        """A much shorter request does not evict a long prompt, whose conversation may go on."""
        num_idle_slots = self.num_used_slots - sum(len(table.owned_slots) for table in self._tables)
        is_last_long_prompt = len(self._prefixes) <= 8 and self._prefixes.get_oldest_length() > 4 * count
        return num_idle_slots > self.limits.max_idle_slots and not is_last_long_prompt

    def _grow(self, required: int) -> None:
        preferred = min(max(self.limits.initial_slots, 2 * self.cache.capacity), self.limits.max_slots)
        capacity, counts = -(-max(required, preferred) // 16) * 16, self._reference_counts
        self.cache.grow(capacity, int(np.flatnonzero(counts)[-1]) + 1)
        self._reference_counts = np.pad(counts, (0, capacity - len(counts)))

    def _find_free_slots(self, cached: np.ndarray, count: int) -> np.ndarray:
        """Slots past the capacity count as free."""
        counts = self._reference_counts
        return np.concatenate([cached, np.flatnonzero(counts == 0), len(counts) + np.arange(count)])[:count]

    def _find_range(self, cached: np.ndarray, count: int) -> np.ndarray:
        """Continue closely after the cached slots if possible. Otherwise take a new range for a copy."""
        edges = np.flatnonzero(np.diff(self._reference_counts == 0, prepend=False, append=True))
        starts, stops = edges[::2], np.append(edges[1::2], _UNBOUNDED)
        num_new = count - len(cached)
        if len(cached):
            first = cached.min()
            start = starts[(starts > cached.max()) & (stops - starts >= num_new)][0]
            is_dense = start - first - len(cached) <= max(_MIN_GAP_LIMIT, len(cached) // 8)
            # A masked NaN still spreads, so a range never spans another running request.
            if is_dense and all(t.owned_slots[-1] < first or t.owned_slots[0] > start for t in self._tables):
                return np.concatenate([cached, start + np.arange(num_new)])
        return starts[stops - starts >= count][0] + np.arange(count)

    def _fill_range(self, cached: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """Copy the cached slots if they moved, initialize the gaps, and return the whole range."""
        if len(cached) and slots[0] != cached[0]:
            self.cache.copy_slots(cached, int(slots[0]))
        else:
            before_new = np.arange(slots.min(), slots[len(cached)])
            self.cache.zero_slots(before_new[self._reference_counts[before_new] == 0])
        return np.arange(slots.min(), slots[-1] + 1)
