"""The Triton kernels of `PagedAttention`: FlashAttention's online softmax, in base 2, over a slot table."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize_on_alignment=["tiles", "entries"])
def attend_tiles(
    queries: tl.tensor, keys: tl.tensor, values: tl.tensor, outputs: tl.tensor, logsumexps: tl.tensor,
    tiles: tl.tensor, entries: tl.tensor, sinks: tl.tensor,
    query_head_stride: tl.tensor, query_token_stride: tl.tensor, key_head_stride: tl.tensor, scale: tl.tensor,
    WINDOW: tl.constexpr, SOFTCAP: tl.constexpr, NUM_KEY_HEADS: tl.constexpr, GROUP_SIZE: tl.constexpr,
    GROUP_ROWS: tl.constexpr, HEAD_SIZE: tl.constexpr, BLOCK_SIZE: tl.constexpr, BLOCK_ROWS: tl.constexpr,
    BLOCK_KEYS: tl.constexpr, SPLITS_KEYS: tl.constexpr,
) -> None:  # fmt: skip
    """One program handles one tile, one key head and one split of the keys."""
    tile, key_head = tiles + tl.program_id(0) // NUM_KEY_HEADS * 5, tl.program_id(0) % NUM_KEY_HEADS
    split, num_splits = tl.program_id(1), tl.num_programs(1)
    num_queries = tl.load(tile + 1)
    if num_queries == 0:
        return
    table, first_entry, num_shared = entries + 3 * tl.load(tile + 2), tl.load(tile + 3), tl.load(tile + 4)

    rows, dimensions = tl.arange(0, BLOCK_ROWS), tl.arange(0, BLOCK_SIZE)[None, :]
    offsets = tl.minimum(rows // GROUP_ROWS, num_queries - 1)  # padding rows repeat a real one
    heads = key_head * GROUP_SIZE + tl.minimum(rows % GROUP_ROWS, GROUP_SIZE - 1)
    tokens, query_entries = tl.load(tile) + offsets, first_entry + offsets
    query_offsets = (heads * query_head_stride + tokens * query_token_stride)[:, None] + dimensions
    query = tl.load(queries + query_offsets, dimensions < HEAD_SIZE, 0.0)
    query_positions = tl.load(table + 3 * query_entries + 1)
    query_masks = tl.load(table + 3 * query_entries + 2)[:, None]

    start, stop = 0, first_entry + num_queries
    if WINDOW > 0:  # a shared entry's index is its position
        start = tl.minimum(num_shared, tl.maximum(tl.min(query_positions) - WINDOW + 1, 0))
    if SPLITS_KEYS:
        split_length = tl.cdiv(stop - start, num_splits * BLOCK_KEYS) * BLOCK_KEYS
        start += split * split_length
        stop = tl.minimum(stop, start + split_length)
    unmasked_stop = start
    if WINDOW == 0:
        unmasked_length = tl.maximum(tl.minimum(tl.minimum(num_shared, first_entry), stop) - start, 0)
        unmasked_stop += unmasked_length // BLOCK_KEYS * BLOCK_KEYS

    maximum, total = tl.full([BLOCK_ROWS], -1e30, tl.float32), tl.zeros([BLOCK_ROWS], tl.float32)
    if sinks is not None:
        maximum = tl.where(split == 0, tl.load(sinks + heads).to(tl.float32) * 1.4426950408889634, maximum)
        total += (split == 0).to(tl.float32)
    accumulator = tl.zeros([BLOCK_ROWS, BLOCK_SIZE], tl.float32)
    head_offset = key_head.to(tl.int64) * key_head_stride
    for is_masked in tl.static_range(2):
        for block in range(
            unmasked_stop if is_masked else start, stop if is_masked else unmasked_stop, BLOCK_KEYS
        ):
            indices = block + tl.arange(0, BLOCK_KEYS)
            key_entries = table + 3 * tl.minimum(indices, stop - 1)
            slot_offsets = head_offset + tl.load(key_entries).to(tl.int64)[:, None] * HEAD_SIZE + dimensions
            key = tl.load(keys + slot_offsets, dimensions < HEAD_SIZE, 0.0)
            scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scale
            if SOFTCAP > 0:
                scores = SOFTCAP * (2 * tl.sigmoid(scores * (2 / SOFTCAP)) - 1)  # tanh
            if is_masked:
                visible = indices[None, :] <= tl.minimum(query_entries, stop - 1)[:, None]
                visible &= tl.load(key_entries + 2)[None, :] & query_masks == query_masks
                if WINDOW > 0:
                    visible &= tl.load(key_entries + 1)[None, :] > query_positions[:, None] - WINDOW
                scores = tl.where(visible, scores, -float("inf"))
            new_maximum = tl.maximum(maximum, tl.max(scores, 1))
            weights, decay = tl.exp2(scores - new_maximum[:, None]), tl.exp2(maximum - new_maximum)
            maximum, total = new_maximum, total * decay + tl.sum(weights, 1)
            value = tl.load(values + slot_offsets, dimensions < HEAD_SIZE, 0.0)
            accumulator = tl.dot(
                weights.to(value.dtype), value, accumulator * decay[:, None], input_precision="ieee"
            )

    is_real = (rows // GROUP_ROWS < num_queries) & (rows % GROUP_ROWS < GROUP_SIZE)
    output_rows = (tokens * (NUM_KEY_HEADS * GROUP_SIZE) + heads) * num_splits + split
    total = tl.maximum(total, 1e-30)  # a split may have no visible key
    output_mask = is_real[:, None] & (dimensions < HEAD_SIZE)
    tl.store(
        outputs + output_rows[:, None] * HEAD_SIZE + dimensions, accumulator / total[:, None], output_mask
    )
    if SPLITS_KEYS:
        tl.store(logsumexps + output_rows, maximum + tl.log2(total), is_real)


@triton.jit(do_not_specialize=["num_splits"])
def merge_splits(
    partials: tl.tensor, logsumexps: tl.tensor, outputs: tl.tensor, num_splits: tl.tensor,
    HEAD_SIZE: tl.constexpr, BLOCK_SIZE: tl.constexpr, MAX_SPLITS: tl.constexpr,
) -> None:  # fmt: skip
    """One program combines the splits of one token and head."""
    row, splits, dimensions = tl.program_id(0), tl.arange(0, MAX_SPLITS), tl.arange(0, BLOCK_SIZE)
    split_rows, is_split = row * num_splits + splits, splits < num_splits
    logsumexp = tl.load(logsumexps + split_rows, is_split, -float("inf"))
    weights = tl.exp2(logsumexp - tl.max(logsumexp))
    mask = is_split[:, None] & (dimensions < HEAD_SIZE)[None, :]
    partial = tl.load(partials + split_rows[:, None] * HEAD_SIZE + dimensions[None, :], mask, 0.0)
    merged = tl.sum(partial * weights[:, None], 0) / tl.sum(weights)
    tl.store(outputs + row * HEAD_SIZE + dimensions, merged, dimensions < HEAD_SIZE)
