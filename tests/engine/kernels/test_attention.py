"""Both attention implementations against a direct computation for each branch."""

import os
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
import torch

from ccd_integrations.engine.kernels.attention import SLOT, AttentionOptions
from ccd_integrations.engine.kernels.paged_attention import Tiling
from ccd_integrations.engine.local import selection
from ccd_integrations.engine.local.batch import BatchInputs
from ccd_integrations.engine.local.cache_manager import CacheLimits, KVCacheManager
from ccd_integrations.engine.local.cuda_graphs import GraphedForward
from tests.engine.local.reference import (
    assert_matches_reference,
    create_engine,
    create_prompts,
    create_request,
    decode_together,
)
from tests.models import count_passes, create_tiny_model

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1" and find_spec("triton") is not None
NO_INTERPRETER = "needs Triton and TRITON_INTERPRET=1, which conftest.py sets if there is no CUDA device"
TILINGS = {"dense": None, "decode": Tiling(4, splits_keys=True), "prefill": Tiling(16, splits_keys=False)}


def compute_reference(query, keys, values, options):
    """One query [head, size] over its visible keys [head, token, size]."""
    window = slice(-(options.sliding_window or keys.shape[1]), None)
    keys, values = (
        tensor[:, window].repeat_interleave(len(query) // len(tensor), 0) for tensor in (keys, values)
    )
    scores = (keys @ query[..., None])[..., 0] * options.scale
    scores = scores if options.softcap is None else options.softcap * (scores / options.softcap).tanh()
    sinks = 0 if options.sinks is None else options.sinks.exp()[:, None]
    return ((scores.exp() / (scores.exp().sum(1, keepdim=True) + sinks))[:, None] @ values)[:, 0]


@pytest.mark.parametrize("kernel", TILINGS)
@pytest.mark.parametrize("feature", ["plain", "sliding_window", "softcap", "sinks"])
def test_attention_matches_reference(kernel, feature, device, monkeypatch):
    if kernel != "dense" and device == "cpu" and not IS_INTERPRETED:
        pytest.skip(NO_INTERPRETER)
    if IS_INTERPRETED:  # the interpreter runs the programs one at a time
        monkeypatch.setattr("ccd_integrations.engine.kernels.paged_attention._TARGET_PROGRAMS", 128)
    torch.manual_seed(0)
    features = {"sliding_window": 37, "softcap": 1.5, "sinks": torch.randn(6, device=device)}
    options = AttentionOptions(0.2, **{name: value for name, value in features.items() if name == feature})
    manager = KVCacheManager(CacheLimits(2048, 2048, 2048), is_contiguous=kernel == "dense")
    tables = [
        manager.allocate_slots(prompts, 2, None)
        for prompts in (create_prompts(1, 150), [[3] * 70], [[], [4]])
    ]
    for table, num_queries in zip(tables, (23, 2, 5), strict=True):
        table.append_positions([[5] * table.num_branches] * 2)
        table.num_computed_tokens = len(table.token_ids) - num_queries
    segments = [table.get_segment(table.num_pending_tokens) for table in tables]
    batch = BatchInputs([0] * 30, [0], segments, TILINGS[kernel]).upload_batch(
        torch.device(device), manager.cache
    )
    query, (keys, values) = (
        torch.randn(1, 6, 30, 24, device=device),
        torch.randn(2, 1, 2, 2048, 24, device=device),
    )

    actual = batch.attention(query, keys, values, options)[0]
    expected = []
    for table in tables:
        for index in range(table.num_computed_tokens, len(table.token_ids)):
            slot = table.entries[index, SLOT]
            slots = next(slots for _, slots in table.get_branches(index + 1) if slot in slots).tolist()
            expected.append(
                compute_reference(query[0, :, len(expected)], keys[0][:, slots], values[0][:, slots], options)
            )
    torch.testing.assert_close(actual, torch.stack(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(not IS_INTERPRETED, reason=NO_INTERPRETER)
@pytest.mark.parametrize("request_count", [1, 6])
def test_paged_step_launches_attention_once_per_layer(request_count, monkeypatch):
    from ccd_integrations.engine.kernels.triton_attention import attend_tiles

    monkeypatch.setattr(selection, "supports_paged_attention", lambda model: True)
    monkeypatch.setattr("ccd_integrations.engine.kernels.paged_attention._TARGET_PROGRAMS", 1)
    model, launches, run = create_tiny_model(), [], attend_tiles.run
    engine = create_engine(model)
    monkeypatch.setattr(
        attend_tiles, "run", lambda *args, **kwargs: launches.append(1) or run(*args, **kwargs)
    )
    sizes, batch = count_passes(engine.runner), [create_prompts(seed, 3) for seed in range(request_count)]
    outputs = decode_together(engine, [create_request(prompts, 2) for prompts in batch])
    assert len(launches) == len(sizes) * model.config.num_hidden_layers == 4
    for prompts, samples in zip(batch, outputs, strict=True):
        assert_matches_reference(model, prompts, samples)


@pytest.mark.skipif(not IS_INTERPRETED, reason=NO_INTERPRETER)
def test_padded_steps_from_static_buffers_match_reference(monkeypatch):
    """All of `GraphedForward` except CUDA's capture, in whose place the first call's closure is repeated."""
    monkeypatch.setattr(selection, "supports_paged_attention", lambda model: True)
    monkeypatch.setattr("ccd_integrations.engine.kernels.paged_attention._TARGET_PROGRAMS", 1)
    for name in ("Stream", "graph_pool_handle"):
        monkeypatch.setattr(torch.cuda, name, lambda *args: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(GraphedForward, "_capture", lambda self, forward: SimpleNamespace(replay=forward))
    model = create_tiny_model("mistral", num_hidden_layers=1)
    runner = (engine := create_engine(model)).runner
    runner.graphs = GraphedForward(runner.model_forward, runner.cache_manager.cache, runner.device)
    for seed in (0, 1):  # the second round replays the first one's graphs on other prompts
        batch = [create_prompts(seed, 4 + seed), create_prompts(seed, 2)[:1]]
        outputs = decode_together(engine, [create_request(prompts, 3) for prompts in batch])
        for prompts, samples in zip(batch, outputs, strict=True):
            assert_matches_reference(model, prompts, samples)
    assert {4, 32} <= runner.graphs._graphs.keys()
