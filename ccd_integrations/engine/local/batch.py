"""One forward pass's inputs: the tokens of all requests and branches, side by side."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ccd_integrations.engine.kernels.attention import (
    POSITION,
    SLOT,
    Attention,
    AttentionOptions,
    AttentionSegment,
)
from ccd_integrations.engine.kernels.dense_attention import DenseAttention
from ccd_integrations.engine.kernels.paged_attention import (
    TILE_COLUMNS,
    PagedAttention,
    Tiling,
    create_padding_segment,
)
from ccd_integrations.engine.kernels.transfer import upload_array
from ccd_integrations.engine.local.hooks import BatchHooks
from ccd_integrations.engine.local.kv_cache import KVCache


@dataclass(frozen=True)
class PackedBatch:
    token_ids: Tensor
    positions: Tensor
    slots: Tensor
    logits_indices: Tensor
    cache: KVCache
    attention: Attention
    hooks: BatchHooks | None = None

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
    ) -> Tensor:
        """Cache this pass's keys and values, and map [1, head, token, size] to [1, token, head, size]."""
        keys, values = self.cache.write(layer, self.slots, key, value)
        return self.attention(query, keys, values, options)


type Forward = Callable[[PackedBatch], Tensor]
"""Returns a row of logits for each of `logits_indices`, followed by any early layers' rows."""


@dataclass(frozen=True)
class BatchInputs:
    """The inputs on the host."""

    token_ids: list[int]
    logits_indices: list[int]
    segments: list[AttentionSegment]
    tiling: Tiling | None
    """`None` selects dense attention."""

    def pad_to(self, num_tokens: int) -> BatchInputs:
        count = num_tokens - len(self.token_ids)
        return BatchInputs(
            self.token_ids + [0] * count,
            self.logits_indices + [0] * (num_tokens - len(self.logits_indices)),
            [*self.segments, create_padding_segment(count)] if count else self.segments,
            self.tiling,
        )

    def pack_array(self, num_tiles: int = 0) -> tuple[np.ndarray, list[int]]:
        """Return all inputs as one array for a single upload, and the offsets of its parts."""
        queries = np.concatenate([segment.entries[-segment.num_queries :] for segment in self.segments])
        parts = [
            np.array(self.token_ids),
            queries[:, POSITION],
            queries[:, SLOT],
            np.array(self.logits_indices),
        ]
        entries = []
        if self.tiling is not None:
            tiles = self.tiling.build_tiles(self.segments)
            parts.append(np.array(tiles + [0] * (TILE_COLUMNS * num_tiles - len(tiles))))
            entries = [segment.entries.ravel() for segment in self.segments]
        return np.concatenate(parts + entries, dtype=np.int32), np.cumsum(list(map(len, parts))).tolist()

    def unpack_batch(
        self, packed: Tensor, offsets: list[int], cache: KVCache, hooks: BatchHooks | None = None
    ) -> PackedBatch:
        token_ids, positions, slots, logits_indices = packed[: offsets[3]].long().tensor_split(offsets[:3])
        attention: Attention
        if self.tiling is None:
            attention = DenseAttention(self.segments)
        else:
            attention = PagedAttention(packed[offsets[3] : offsets[4]], packed[offsets[4] :], self.tiling)
        return PackedBatch(token_ids, positions, slots, logits_indices, cache, attention, hooks)

    def upload_batch(
        self, device: torch.device, cache: KVCache, hooks: BatchHooks | None = None
    ) -> PackedBatch:
        array, offsets = self.pack_array()
        return self.unpack_batch(upload_array(array, device), offsets, cache, hooks)
