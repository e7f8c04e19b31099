"""The reduced-precision CPU kernels stay within their rounding of a float32 layer."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ccd_integrations.engine.kernels import linear
from ccd_integrations.engine.local.runner import ScheduledRequest
from ccd_integrations.engine.local.selection import load_runner
from ccd_integrations.model_loader.options import LoadOptions, has_native_bfloat16
from tests.models import create_tiny_model

needs_bfloat16 = pytest.mark.skipif(not has_native_bfloat16("cpu"), reason="the CPU has no AVX-512 BF16")
SIZES = st.integers(1, 70)


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@pytest.mark.parametrize(
    "kernel", [linear.Int8Linear, pytest.param(linear.Bfloat16Linear, marks=needs_bfloat16)]
)
@given(rows=SIZES, width=SIZES, biased=st.booleans())
def test_kernel_matches_float32_for_any_shape(kernel, rows, width, biased):
    torch.manual_seed(0)
    weight, inputs = torch.randn(40, width).bfloat16(), torch.randn(1, rows, width)
    bias = torch.randn(40) if biased else None
    expected = torch.nn.functional.linear(inputs, weight.float(), bias)
    assert compute_relative_error(kernel(weight, bias)(inputs), expected) < 0.015


@given(
    rows=SIZES,
    outputs=st.sampled_from([16, 40, 48, 2112]),
    width=st.sampled_from([32, 50, 96]),
    biased=st.booleans(),
)
def test_int4_kernel_matches_float32_for_any_shape(rows, outputs, width, biased):
    torch.manual_seed(0)
    weight, inputs = (torch.randn(outputs, width) + 0.5).bfloat16(), torch.randn(1, width, rows).mT
    weight[0], weight[1] = 0, 3  # groups with no range
    bias = torch.randn(outputs) if biased else None
    expected = torch.nn.functional.linear(inputs, weight.float(), bias)
    assert compute_relative_error(linear.create_int4_linear(weight, bias)(inputs), expected) < 0.12


def test_int8_kernel_is_accurate_with_an_outlier_input():
    torch.manual_seed(0)
    weight, inputs = torch.randn(32, 64), torch.randn(3, 64)
    weight[:, 0], inputs[:, 0], inputs[2] = 0, 200, 0
    outputs = linear.Int8Linear(weight, None)(inputs)
    assert compute_relative_error(outputs, inputs @ weight.T) < 0.02
    assert not outputs[2].any()


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "phi", "gemma3_text"])
@pytest.mark.parametrize("dtype", ["int8", pytest.param("bfloat16", marks=needs_bfloat16)])
@torch.inference_mode()
def test_reduced_precision_model_is_close_to_float32(family, dtype):
    model, prompt = create_tiny_model(family), list(range(3, 30))
    runner = load_runner(model, LoadOptions(dtype=dtype))
    cache = runner.allocate_cache([prompt], 1)
    logits = runner.forward([ScheduledRequest(cache, cache.num_pending_tokens, 1)])[0][0, 0]
    assert 1e-4 < compute_relative_error(logits, model(torch.tensor([prompt])).logits[0, -1]) < 0.08
