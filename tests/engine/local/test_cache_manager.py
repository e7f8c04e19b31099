"""Slot accounting, in both the paged and the contiguous mode."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccd_integrations.engine.kernels.attention import SLOT
from ccd_integrations.engine.local.cache_manager import CacheLimits, KVCacheManager

PROMPTS = st.lists(st.lists(st.integers(1, 3), max_size=10), min_size=1, max_size=3)

pytestmark = pytest.mark.parametrize("is_contiguous", [False, True])


def prefill(manager, prompts, num_free_positions=2):
    table = manager.allocate_slots(prompts, num_free_positions, None)
    if table is not None:
        table.num_reused_tokens, table.num_computed_tokens = (
            table.num_computed_tokens,
            table.num_prompt_tokens,
        )
        manager.cache_prefixes(table, table.num_computed_tokens)
    return table


@given(operations=st.lists(PROMPTS | st.integers(0, 5), max_size=25))
def test_slots_are_never_overwritten_or_leaked(is_contiguous, operations):
    manager, running = KVCacheManager(CacheLimits(0, 20, 96), is_contiguous), []
    contents = {}  # the prefix whose keys and values each slot holds
    manager.cache.copy_slots = lambda sources, target: contents.update(
        {target + offset: contents[source] for offset, source in enumerate(sources)}
    )
    manager.cache.zero_slots = lambda slots: contents.update(dict.fromkeys(slots))
    for operation in operations:
        if isinstance(operation, int):
            if running:
                manager.free_slots(running.pop(operation % len(running))[0])
        elif table := prefill(manager, operation):
            written = set(table.entries[table.num_reused_tokens :, SLOT])
            contents.update(dict.fromkeys(written))
            for prompt, (_, slots) in zip(
                operation, table.get_branches(table.num_prompt_tokens), strict=True
            ):
                contents.update(
                    {slot: prompt[: index + 1] for index, slot in enumerate(slots) if slot in written}
                )
            running.append((table, operation))
        else:
            assert running, "a request that runs alone is always admitted"
        for table, prompts in running:
            assert 0 < table.entries[:, SLOT].min() <= table.entries[:, SLOT].max() < manager.cache.capacity
            for prompt, (_, slots) in zip(prompts, table.get_branches(table.num_prompt_tokens), strict=True):
                assert [contents[slot] for slot in slots] == [
                    prompt[: index + 1] for index in range(len(prompt))
                ]
    for table, _ in running:
        manager.free_slots(table)
    manager.reset_prefix_cache()
    assert manager.num_used_slots == 0


def test_follow_up_reuses_its_prefix_in_place(is_contiguous):
    manager, document = KVCacheManager(CacheLimits(0, 10_000, 10_000), is_contiguous), list(range(1000))
    manager.free_slots(first := prefill(manager, [[*document, 1, 2], [*document, 3]]))
    second = prefill(manager, [[*document, 4]])
    assert second.num_reused_tokens == 1000
    assert np.array_equal(second.entries[:1000, SLOT], first.entries[:1000, SLOT])


def test_running_requests_share_slots_only_when_paged(is_contiguous):
    manager, document = KVCacheManager(CacheLimits(0, 10_000, 10_000), is_contiguous), list(range(1000))
    tables = [prefill(manager, [[*document, question]]) for question in range(4)]
    assert [table.num_reused_tokens for table in tables] == [0, 1000, 1000, 1000]
    assert manager.num_used_slots == (4 * 1003 if is_contiguous else 1000 + 4 * 3)


def test_idle_prefixes_stay_within_their_budget(is_contiguous):
    manager = KVCacheManager(CacheLimits(0, 500, 100_000), is_contiguous)
    for first_token in range(200):
        manager.free_slots(prefill(manager, [[first_token] * 100]))
    assert 500 <= manager.cache.capacity <= 1300
    assert prefill(manager, [[198] * 100]).num_reused_tokens == 100
