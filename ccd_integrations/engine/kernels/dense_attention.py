"""Attention for any device, over a contiguous range of slots for each request."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ccd_integrations.engine.kernels.attention import (
    BRANCH_MASK,
    POSITION,
    SLOT,
    AttentionOptions,
    AttentionSegment,
)

_MIN_GATHER_QUERIES = 32


class DenseAttention:
    """Reads the cache in place. On a CPU, gathering scattered slots would cost more than attention itself."""

    def __init__(self, segments: list[AttentionSegment]) -> None:
        self._segments = segments
        self._masks: dict[object, list[tuple[slice | Tensor, Tensor]]] = {}

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, options: AttentionOptions) -> Tensor:
        group_size, window = query.shape[1] // keys.shape[1], options.sliding_window
        masks = self._masks.get(key := (group_size, window, query.device))
        if masks is None:
            masks = self._masks[key] = [_build_mask(s, query, group_size, window) for s in self._segments]
        if len(masks) == 1:
            return _attend(query, keys, values, *masks[0], options)
        queries = query.split([segment.num_queries for segment in self._segments], 2)
        return torch.cat(
            [_attend(q, keys, values, *m, options) for q, m in zip(queries, masks, strict=True)], 1
        )


def _attend(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    slots: slice | Tensor,
    mask: Tensor,
    options: AttentionOptions,
) -> Tensor:
    (_, num_heads, num_queries, size), (num_rows, num_slots) = query.shape, mask.shape
    keys, values = keys[:, :, slots], values[:, :, slots]
    # Query heads that share a key head are stacked as additional tokens, so the cache is never copied.
    stacked = query.reshape(1, -1, num_rows, size)
    if options.softcap is None and options.sinks is None:
        output = scaled_dot_product_attention(stacked, keys, values, mask, scale=options.scale)
    else:
        scores = (stacked @ keys.mT).float() * (options.scale or size**-0.5)
        if options.softcap is not None:
            scores = (scores / options.softcap).tanh() * options.softcap
        scores += mask
        if options.sinks is not None:
            sinks = options.sinks.repeat_interleave(num_queries).view(1, -1, num_rows, 1)
            scores = torch.cat([scores, sinks], -1)
        output = scores.softmax(-1)[..., :num_slots].to(values.dtype) @ values
    return output.reshape(1, num_heads, num_queries, -1).transpose(1, 2)


def _build_mask(
    segment: AttentionSegment, query: Tensor, group_size: int, window: int | None
) -> tuple[slice | Tensor, Tensor]:
    """Return the slots to attend over and their additive mask. The queries are the last of these slots."""
    entries, num_queries = segment.entries, segment.num_queries
    if window is not None:
        entries = entries[entries[:, POSITION] > entries[-num_queries:, POSITION].min() - window]
    entries = entries[
        entries[:, BRANCH_MASK] & np.bitwise_or.reduce(entries[-num_queries:, BRANCH_MASK]) != 0
    ]
    start, stop = int(entries[:, SLOT].min()), int(entries[-1, SLOT]) + 1
    slots: slice | Tensor
    if num_queries >= _MIN_GATHER_QUERIES and 4 * len(entries) < 3 * (stop - start):
        # A prefill that skips another branch's long tail saves more than the copy costs.
        slots, by_slot = torch.from_numpy(entries[:, SLOT].copy()).to(query.device), entries.T.copy()
    else:
        slots, by_slot = slice(start, stop), np.zeros((3, stop - start), np.int32)  # gaps are in no branch
        by_slot[:, entries[:, SLOT] - start] = entries.T
    columns = torch.from_numpy(by_slot).to(query.device)
    branch_masks, positions, num_slots = columns[BRANCH_MASK], columns[POSITION], by_slot.shape[1]
    query_masks = branch_masks[-num_queries:, None]
    visible = (branch_masks & query_masks == query_masks).tril_(num_slots - num_queries)
    if window is not None:
        visible &= positions > positions[-num_queries:, None] - window
    # Memory-efficient CUDA attention would copy a mask whose rows are not aligned.
    aligned = query.new_zeros(group_size, num_queries, -(-num_slots // 16) * 16)
    aligned[:, :, :num_slots].masked_fill_(~visible, -torch.inf)
    return slots, aligned.flatten(0, 1)[:, :num_slots]
