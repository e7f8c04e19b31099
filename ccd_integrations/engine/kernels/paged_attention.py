"""Attention for CUDA: one kernel launch for all requests, over slots anywhere in the cache."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ccd_integrations.engine.kernels.attention import AttentionOptions, AttentionSegment

TILE_COLUMNS = 5
_DECODE_TILE_ROWS, _PREFILL_TILE_ROWS = 16, 128
_MAX_DECODE_QUERIES = 16
_MAX_DECODE_SCORES = 1 << 19
_TARGET_PROGRAMS = 512
_MIN_SPLITS, _MAX_SPLITS = 2, 32
_LOG2_E = 1.4426950408889634


@dataclass(frozen=True)
class Tiling:
    """A tile holds consecutive queries of one request, for all heads that share a key head.

    Branches are in the same tile, so their common prefix is read once.
    """

    tile_tokens: int
    splits_keys: bool
    """Several programs share a tile's keys, so that a few tiles still occupy the whole GPU."""

    @classmethod
    def select(
        cls, segments: list[AttentionSegment], group_size: int, head_bytes: int, max_tokens: int
    ) -> Tiling:
        """Use small tiles for decoding, and for up to `max_tokens` tokens of short prompts."""
        if sum(segment.num_queries for segment in segments) <= max_tokens:
            is_small = all(
                s.num_queries <= max(_MAX_DECODE_QUERIES, _MAX_DECODE_SCORES // len(s.entries))
                for s in segments
            )
        else:
            is_small = all(segment.num_queries <= _MAX_DECODE_QUERIES for segment in segments)
        rows = _DECODE_TILE_ROWS if is_small else _PREFILL_TILE_ROWS // _round_up(-(-head_bytes // 256))
        return cls(max(2, rows // _round_up(group_size)), is_small)

    def build_tiles(self, segments: list[AttentionSegment]) -> list[int]:
        """For each tile: first query, query count, table offset, first query's entry, shared token count."""
        tiles: list[int] = []
        query_start = table_offset = 0
        for entries, num_queries, num_shared_tokens in segments:
            first_entry = len(entries) - num_queries
            # Later queries have more keys, so they are launched first.
            for offset in reversed(range(0, num_queries, self.tile_tokens)):
                count = min(self.tile_tokens, num_queries - offset)
                tiles += query_start + offset, count, table_offset, first_entry + offset, num_shared_tokens
            query_start, table_offset = query_start + num_queries, table_offset + len(entries)
        return tiles


def create_padding_segment(num_tokens: int) -> AttentionSegment:
    """Return tokens that use only the reserved slot 0."""
    return AttentionSegment(np.tile(np.array([0, 0, 1], np.int32), (num_tokens, 1)), num_tokens, 0)


@dataclass(frozen=True)
class PagedAttention:
    tiles: Tensor
    entries: Tensor
    """All segments' entries, concatenated."""
    tiling: Tiling

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, options: AttentionOptions) -> Tensor:
        from ccd_integrations.engine.kernels import triton_attention  # torch installs Triton only on Linux

        _, num_heads, num_tokens, size = query.shape
        if keys.shape != values.shape:
            raise NotImplementedError("Keys and values have different head sizes.")
        query = query if query.stride(3) == 1 else query.contiguous()
        num_tiles, num_key_heads = len(self.tiles) // TILE_COLUMNS, keys.shape[1]
        group_size, splits_keys = num_heads // num_key_heads, self.tiling.splits_keys
        output = partials = logsumexps = query.new_empty(1, num_tokens, num_heads, size)
        num_splits = 1
        if splits_keys:
            num_splits = min(_MAX_SPLITS, max(_MIN_SPLITS, _TARGET_PROGRAMS // (num_tiles * num_key_heads)))
            partials = query.new_empty(num_tokens, num_heads, num_splits, size, dtype=torch.float32)
            logsumexps = partials.new_empty(num_tokens, num_heads, num_splits)
        block_size = max(16, _round_up(size))
        block_rows = max(16, self.tiling.tile_tokens * _round_up(group_size))
        block_keys = max(16, min(64, (1 << 14) // (block_size * query.itemsize)))
        triton_attention.attend_tiles[num_tiles * num_key_heads, num_splits](
            query, keys, values, partials, logsumexps, self.tiles, self.entries, options.sinks,
            query.stride(1), query.stride(2), keys.stride(1), (options.scale or size**-0.5) * _LOG2_E,
            WINDOW=options.sliding_window or 0, SOFTCAP=(options.softcap or 0.0) * _LOG2_E,
            NUM_KEY_HEADS=num_key_heads, GROUP_SIZE=group_size, GROUP_ROWS=_round_up(group_size),
            HEAD_SIZE=size, BLOCK_SIZE=block_size, BLOCK_ROWS=block_rows, BLOCK_KEYS=block_keys,
            SPLITS_KEYS=splits_keys, num_warps=8 if block_rows >= 128 else 4, num_stages=3,
            enable_fp_fusion=True,
        )  # fmt: skip
        if splits_keys:
            triton_attention.merge_splits[num_tokens * num_heads,](
                partials, logsumexps, output, num_splits, size, block_size, _MAX_SPLITS, enable_fp_fusion=True
            )
        return output


def _round_up(count: int) -> int:
    """Round up to a power of two."""
    return 1 << (count - 1).bit_length()
