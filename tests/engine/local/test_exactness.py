"""Every runner gives the logits of an uncached forward pass, whatever was batched, drafted or reused."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ccd_integrations.decoding.scoring import ScoringDecoder
from ccd_integrations.engine.kernels import linear
from ccd_integrations.engine.local import fused_forward
from ccd_integrations.engine.request import EngineRequest
from ccd_integrations.engine.sequence import Sequence, count_common_prefix
from ccd_integrations.engine.streams import OutputStream
from ccd_integrations.errors import ModelLoadError
from ccd_integrations.lifecycle.cancellation import CancellationToken
from ccd_integrations.methods import ccd_paper
from tests.engine.local.reference import assert_matches_reference, create_engine, create_prompts, decode
from tests.models import FAMILIES, create_tiny_model

FEW_TOKENS = st.lists(st.integers(3, 5), min_size=1, max_size=12)


@pytest.mark.smoke
@pytest.mark.parametrize("family", FAMILIES)
def test_tokens_match_uncached_reference(family, device):
    model = create_tiny_model(family).to(device)
    engine = create_engine(model)
    for prompts in (
        create_prompts(1),
        create_prompts(2, 0),
        create_prompts(3, 300),
        create_prompts(3, 290)[:1],
        [[7], [7]],
        [[3, *create_prompts(seed, 300)[0]] for seed in (4, 5)],
    ):
        assert_matches_reference(model, prompts, decode(engine, prompts))


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "mistral", "gpt2", "gemma3_text"])
def test_model_loaded_from_directory_matches_reference(family, device, tmp_path):
    model = create_tiny_model(
        family, tie_word_embeddings=True, **({} if family == "gpt2" else {"intermediate_size": 256})
    )
    copy.deepcopy(model).bfloat16().save_pretrained(tmp_path)
    prompts = create_prompts(4)
    samples = decode(create_engine(str(tmp_path), device, "float32"), prompts)
    assert_matches_reference(model.to(device), prompts, samples)


@pytest.mark.parametrize(
    ("path", "families"),
    [
        ("FusedForward", ["llama", "qwen3", "mistral"]),
        ("TransformersForward", ["gpt2", "phi", "gemma2", "gemma3_text", "gpt_oss"]),
        ("NoneType", ["lfm2", "bloom"]),
    ],
)
def test_each_family_selects_the_fastest_exact_path(path, families):
    for family in families:
        assert (
            type(getattr(create_engine(create_tiny_model(family)).runner, "model_forward", None)).__name__
            == path
        ), family


def test_inexact_fused_forward_is_rejected_at_load(monkeypatch, caplog):
    monkeypatch.setattr(fused_forward, "silu", torch.relu)
    model, prompts = create_tiny_model(), create_prompts(5)
    assert_matches_reference(model, prompts, decode(create_engine(model), prompts))
    assert "logits differ" in caplog.text


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256},
        {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    ],
)
def test_scaled_rotary_positions_match_reference(rope):
    model, prompts = create_tiny_model(rope_parameters={"rope_theta": 1e4, **rope}), create_prompts(5)
    assert_matches_reference(model, prompts, decode(create_engine(model), prompts))


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma3_text"])
@pytest.mark.parametrize("dtype", [None, "bfloat16"])
def test_callers_model_is_not_altered(family, dtype):
    model = create_tiny_model(family).half().train()
    state, description = copy.deepcopy(model.state_dict()), (repr(model), model.config.to_dict())
    decode(create_engine(model, dtype=dtype), create_prompts(6))
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)
    assert (repr(model), model.config.to_dict()) == description
    assert model.training


def test_hooks_on_callers_model_still_run(device):
    model, prompts = create_tiny_model().to(device), create_prompts(7)
    model.model.layers[0].mlp.down_proj.register_forward_hook(lambda module, inputs, output: output * 3)
    assert_matches_reference(model, prompts, decode(create_engine(model), prompts))


def test_narrow_model_is_exact_without_float16_kernel(monkeypatch):
    monkeypatch.setattr(linear, "has_float16_kernel", lambda: False)
    model, prompts = create_tiny_model(), create_prompts(8)
    assert_matches_reference(model, prompts, decode(create_engine(model), prompts))


def test_wide_model_keeps_16_bit_weights_without_float16_kernel(monkeypatch):
    monkeypatch.setattr(linear, "has_float16_kernel", lambda: False)
    runner = create_engine(create_tiny_model(hidden_size=1024, num_hidden_layers=1).half()).runner
    assert {parameter.dtype for parameter in runner.model_forward._model.parameters()} == {torch.float16}


def test_int8_without_its_kernel_is_refused(monkeypatch):
    monkeypatch.setattr(linear, "has_int8_kernel", lambda: False)
    with pytest.raises(ModelLoadError, match="int8' needs an x86 CPU"):
        create_engine(create_tiny_model(), dtype="int8")


def test_experts_and_embeddings_keep_their_stored_dtype():
    engine = create_engine(create_tiny_model("gpt_oss").bfloat16())
    model = engine.runner.model_forward._model
    assert (
        model.model.embed_tokens.weight.dtype
        == model.model.layers[0].mlp.experts.down_proj.dtype
        == torch.bfloat16
    )
    assert len(decode(engine, create_prompts(8))) == 12


@pytest.mark.parametrize("weight", [torch.full((4, 4), 1 / 3), torch.full((4, 4), 1e6).bfloat16()])
def test_weights_that_float16_would_change_are_not_packed(weight):
    inputs = torch.ones(2, 4)
    torch.testing.assert_close(linear.create_float32_linear(weight, None)(inputs), inputs @ weight.float().T)


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma3_text", "lfm2"])
def test_concurrent_requests_match_reference(family, device):
    model = create_tiny_model(family).to(device)
    engine = create_engine(model)
    batch = [create_prompts(seed % 5, 40 * (seed % 9))[: 1 + seed % 2] for seed in range(20)]
    with ThreadPoolExecutor(20) as pool:
        outputs = list(pool.map(lambda prompts: decode(engine, prompts), batch))
    for prompts, samples in zip(batch, outputs, strict=True):
        assert_matches_reference(model, prompts, samples)


@cache
def get_shared_engine(family, device):
    model = create_tiny_model(family).to(device)
    return model, create_engine(model)


@pytest.mark.parametrize("family", ["llama", "mistral"])
@given(batch=st.lists(st.lists(FEW_TOKENS, min_size=1, max_size=3), min_size=2, max_size=4))
def test_any_overlap_with_earlier_prompts_matches_reference(family, device, batch):
    model, engine = get_shared_engine(family, device)
    for prompts in batch:
        assert_matches_reference(model, prompts, decode(engine, prompts, 4))


def test_reply_longer_than_its_reserved_slots_matches_reference(device):
    model, prompts = create_tiny_model().to(device), create_prompts(9)
    assert_matches_reference(model, prompts, decode(create_engine(model), prompts, 300))


@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_continuation_scores_match_reference(family, device):
    model, prompts = create_tiny_model(family).to(device), create_prompts(11)
    continuation, sequence = [random.Random(seed).randrange(97) for seed in range(150)], Sequence(prompts)
    request = EngineRequest(sequence, ScoringDecoder(sequence, continuation, ccd_paper.DEFAULTS))
    scores = list(OutputStream(create_engine(model), request, CancellationToken()))
    neutral, induced = (
        model(torch.tensor([p + continuation], device=device)).logits[0, len(p) - 1 : -1].detach().cpu()
        for p in prompts
    )
    expected = (2 * neutral - induced).log_softmax(-1)[range(150), continuation]
    torch.testing.assert_close(torch.tensor(scores), expected, atol=2e-3, rtol=1e-3)


@given(FEW_TOKENS, FEW_TOKENS)
def test_count_common_prefix(first, second):
    size = count_common_prefix(first, second)
    assert first[:size] == second[:size]
    assert size == min(len(first), len(second)) or first[size] != second[size]
