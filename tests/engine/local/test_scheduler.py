"""Admission, the token budget, and recovery from failed steps."""

from dataclasses import replace

import pytest
import torch
from torch.overrides import TorchFunctionMode

from ccd_integrations.engine.local.cache_manager import CacheLimits
from ccd_integrations.engine.local.engine import LocalEngine
from ccd_integrations.errors import DecodingError
from tests.engine.local.reference import (
    assert_matches_reference,
    create_engine,
    create_prompts,
    create_request,
    decode,
    decode_together,
)
from tests.models import count_passes, create_tiny_model


@pytest.fixture
def model(device):
    return create_tiny_model(max_position_embeddings=8192).to(device)


@pytest.fixture
def engine(model):
    runner = create_engine(model).runner
    runner.limits = replace(
        runner.limits, prefill_chunk_size=256, max_prefill_tokens=512, max_memory_bound_tokens=0
    )
    return LocalEngine(runner)


def assert_all_match(model, batch, outputs):
    for prompts, samples in zip(batch, outputs, strict=True):
        assert_matches_reference(model, prompts, samples)


def test_prefix_is_computed_once_within_and_across_requests(engine):
    sizes, prompts = count_passes(engine.runner), create_prompts(10, 100)
    decode(engine, prompts, 1)
    decode(engine, [[*prompts[1], 8, 9]], 1)
    assert sizes == [100 + 5 + 11, 2]


def test_concurrent_requests_compute_their_common_prefix_once(model, engine):
    sizes, document = count_passes(engine.runner), create_prompts(1, 1000)[0]
    batch = [[[*document, question, 9]] for question in range(10, 18)]
    assert_all_match(model, batch, decode_together(engine, [create_request(prompts, 1) for prompts in batch]))
    assert sum(sizes) == len(document) + 2 * len(batch)


def test_short_request_is_not_blocked_by_a_long_prompt(engine):
    sizes = count_passes(engine.runner)
    decode_together(engine, [create_request(create_prompts(1, 4000), 1), create_request([[3, 4, 5]], 1)])
    assert sizes[:2] == [3, 256]


def test_prompt_tokens_per_step_stay_within_budget(model, engine):
    sizes, batch = count_passes(engine.runner), [create_prompts(seed, 700) for seed in range(6)]
    assert_all_match(model, batch, decode_together(engine, [create_request(prompts, 3) for prompts in batch]))
    assert 512 <= max(sizes) <= 512 + 2 * len(batch)


def test_replies_and_branches_count_against_the_cache_limit(model, engine):
    manager, capacities = engine.runner.cache_manager, []
    engine.runner.release_memory()
    manager.limits = CacheLimits(0, 1200, 1200)
    forward = engine.runner.forward
    engine.runner.forward = lambda batch: (
        capacities.append((manager.cache.capacity, len(batch))) or forward(batch)
    )
    batch = [create_prompts(seed) for seed in range(6)]
    assert_all_match(
        model, batch, decode_together(engine, [create_request(prompts, 100) for prompts in batch])
    )
    assert max(capacities) <= (1200, 6)
    assert 1 < max(batch_size for _, batch_size in capacities) < 6


def test_preempted_requests_resume_with_the_same_tokens(model, engine):
    engine.runner.release_memory()
    engine.runner.cache_manager.limits = CacheLimits(0, 1200, 1200)
    batch = [create_prompts(seed) for seed in range(5)]
    assert_all_match(
        model, batch, decode_together(engine, [create_request(prompts, 270) for prompts in batch])
    )


def test_out_of_memory_requeues_requests_and_fails_only_one_that_cannot_run_alone(model, engine):
    forward, batch_sizes = engine.runner.forward, []

    def forward_with_little_memory(batch):
        if sum(len(request.cache.token_ids) for request in batch) > 200:
            raise torch.OutOfMemoryError("injected")
        batch_sizes.append(len(batch))
        return forward(batch)

    engine.runner.forward = forward_with_little_memory
    batch = [create_prompts(seed) for seed in range(8)]
    requests = [create_request(prompts, 6) for prompts in batch]
    requests.insert(3, create_request(create_prompts(9, 220)))
    outputs = decode_together(engine, requests)
    (error,) = outputs.pop(3)
    assert isinstance(error, DecodingError) and "injected" in str(error)
    assert_all_match(model, batch, outputs)
    assert max(batch_sizes) > 1


def test_non_finite_request_does_not_corrupt_later_ones(device):
    model, prompts = (
        create_tiny_model(tie_word_embeddings=False, vocab_size=98).to(device),
        create_prompts(1, 40),
    )
    model.model.embed_tokens.weight.data[97] = torch.nan
    model.lm_head.weight.data[97] = 0
    engine = create_engine(model)
    expected = decode(engine, prompts)
    with pytest.raises(DecodingError, match="non-finite"):
        decode(engine, [[*prompts[0][:30], 97, 5]])
    assert [sample.token_id for sample in decode(engine, prompts)] == [sample.token_id for sample in expected]


@pytest.mark.parametrize("request_count", [1, 16])
def test_step_reads_from_the_device_once(engine, request_count):
    reads = []

    class RecordReads(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func.__name__ in (
                "tolist",
                "item",
                "cpu",
                "nonzero",
                "__bool__",
                "__int__",
                "__float__",
                "__index__",
            ):
                reads.append(func.__name__)
            return func(*args, **kwargs or {})

    sizes = count_passes(engine.runner)
    with RecordReads():
        decode_together(engine, [create_request(create_prompts(seed, 5), 5) for seed in range(request_count)])
    assert reads == ["tolist"] * len(sizes) == ["tolist"] * 5


def test_unusable_device_fails_every_request(engine):
    def raise_device_error(*args, only_excess=False):
        if not only_excess:
            raise RuntimeError("illegal memory access")

    engine.runner.forward = engine.runner.release_memory = raise_device_error
    outputs = decode_together(engine, [create_request(create_prompts(seed)) for seed in range(5)])
    assert [type(error) for (error,) in outputs] == [DecodingError] * 5
