"""CUDA graphs and paged attention on a real device."""

import random
from dataclasses import replace

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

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

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")

SHAPE = {"hidden_size": 512, "head_dim": 128, "num_key_value_heads": 1, "max_position_embeddings": 32_768}


@pytest.mark.parametrize("uses_graphs", [True, False])
@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma2", "gemma3_text"])
def test_cuda_tokens_match_reference_with_and_without_graphs(family, uses_graphs, tmp_path):
    model = create_tiny_model(family, max_position_embeddings=4096)
    model.save_pretrained(tmp_path)
    engine = create_engine(str(tmp_path), "cuda", "float32")
    assert engine.runner.graphs is not None
    if not uses_graphs:
        engine.runner.graphs = None
    batch = [create_prompts(seed, 7 * seed**2)[: 1 + seed % 2] for seed in range(20)]
    outputs = decode_together(
        engine, [create_request(prompts, 5 + index) for index, prompts in enumerate(batch)]
    )
    for prompts, samples in zip(batch, outputs, strict=True):
        assert_matches_reference(model.cuda(), prompts, samples)


def test_cuda_graphs_are_recaptured_after_the_cache_grows():
    model = create_tiny_model(max_position_embeddings=4096).cuda()
    engine = create_engine(model)
    engine.runner.release_memory()
    engine.runner.cache_manager.limits = replace(engine.runner.cache_manager.limits, initial_slots=0)
    for length in (10, 800, 3000):
        prompts = create_prompts(length, length)
        assert_matches_reference(model, prompts, decode(engine, prompts))


@pytest.mark.parametrize("request_count", [1, 32])
def test_cuda_step_has_one_attention_kernel_per_layer_and_one_synchronization(request_count):
    runner = create_engine(create_tiny_model().cuda()).runner
    runner.limits = replace(runner.limits, max_memory_bound_tokens=0)
    engine, sizes = LocalEngine(runner), count_passes(runner)
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        decode_together(engine, [create_request(create_prompts(seed), 10) for seed in range(request_count)])
    names = [event.name for event in profiler.events()]
    assert len(sizes) == 10
    assert names.count("attend_tiles") == 2 * len(sizes)
    assert names.count("cudaStreamSynchronize") == len(sizes)


def test_cuda_bfloat16_is_finite_for_10_000_steps(tmp_path):
    create_tiny_model(**SHAPE).bfloat16().save_pretrained(tmp_path)
    runner, rng = create_engine(str(tmp_path), "cuda").runner, random.Random(0)
    runner.limits = replace(runner.limits, max_memory_bound_tokens=0)
    engine, sizes = LocalEngine(runner), count_passes(runner)
    step_counts = [10_000, *(rng.randrange(1, 4000) for _ in range(7))]
    requests = [create_request(create_prompts(count, rng.randrange(5000)), count) for count in step_counts]
    assert [len(samples) for samples in decode_together(engine, requests)] == step_counts
    assert len(sizes) >= 10_000


def test_cuda_out_of_memory_fails_only_the_request_that_cannot_fit(tmp_path):
    create_tiny_model(
        **SHAPE | {"num_key_value_heads": 4, "num_hidden_layers": 16}
    ).bfloat16().save_pretrained(tmp_path)
    engine = create_engine(str(tmp_path), "cuda")
    engine.runner.release_memory()
    engine.runner.cache_manager.limits = replace(engine.runner.cache_manager.limits, initial_slots=0)
    available = torch.cuda.memory_reserved() + (500 << 20)  # about 14,000 slots
    torch.cuda.set_per_process_memory_fraction(available / torch.cuda.mem_get_info()[1])
    try:
        lengths = [2000] * 5 + [30_000] + [2000] * 5
        requests = [create_request(create_prompts(seed, length), 4) for seed, length in enumerate(lengths)]
        outputs = decode_together(engine, requests)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    (error,) = outputs.pop(5)
    assert isinstance(error, DecodingError) and "out of memory" in str(error)
    assert [len(samples) for samples in outputs] == [4] * 10
