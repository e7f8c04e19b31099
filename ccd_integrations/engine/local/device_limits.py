"""Batch sizes, cache sizes and cost estimates for a model on its device."""

from typing import Any

import torch

from ccd_integrations.engine.kernels import linear
from ccd_integrations.engine.local.cache_manager import CacheLimits
from ccd_integrations.engine.local.runner import BatchLimits
from ccd_integrations.model_loader.options import get_free_memory

MAX_GPU_REQUESTS, MAX_CPU_REQUESTS = 256, 32
_HOST_IDLE_BYTES, _HOST_MAX_BYTES = 768 << 20, 4 << 30
_CUDA_MEMORY_FRACTION = 0.7
_LAYER_COST_CPU, _LAYER_COST_GPU = 5e6, 1e8  # one layer's overhead, as the bytes read in that time


def get_batch_limits(device: torch.device, kernel: linear.LinearKernel | None) -> BatchLimits:
    if device.type != "cpu":
        max_requests = MAX_GPU_REQUESTS if device.type == "cuda" else MAX_CPU_REQUESTS
        return BatchLimits(max_requests, 1024, 8192, max_memory_bound_tokens=16)
    if kernel is linear.Bfloat16Linear:
        memory_bound_tokens = 12
    elif kernel and linear.has_float16_kernel():
        memory_bound_tokens = 8 if linear.has_avx512() else 6  # the rows in one tile of that kernel
    else:
        memory_bound_tokens = 0
    return BatchLimits(MAX_CPU_REQUESTS, 256, 512, memory_bound_tokens)


def get_attention_shape(config: Any) -> tuple[int, int, int]:
    """Return the number of query heads, the number of key heads, and the head size."""
    num_heads = config.num_attention_heads
    num_key_heads = getattr(config, "num_key_value_heads", None) or num_heads
    return num_heads, num_key_heads, getattr(config, "head_dim", None) or config.hidden_size // num_heads


def get_cache_limits(config: Any, device: torch.device, dtype: torch.dtype) -> CacheLimits:
    _, num_key_heads, head_size = get_attention_shape(config)
    slot_bytes = 2 * config.num_hidden_layers * num_key_heads * head_size * dtype.itemsize
    free_bytes = get_free_memory(device)
    if device.type != "cuda":
        return CacheLimits(
            0, _HOST_IDLE_BYTES // slot_bytes, min(free_bytes // 2, _HOST_MAX_BYTES) // slot_bytes
        )
    max_slots = int(_CUDA_MEMORY_FRACTION * free_bytes) // slot_bytes
    # Growing recaptures the CUDA graphs, so the initial size serves most applications.
    return CacheLimits(min(max_slots // 4, 1 << 16), max_slots // 2 + 16, max_slots)


def estimate_step_cost(model: Any, kernel: linear.LinearKernel | None) -> float:
    """An estimate, not a timing, so that the same call always makes the same passes."""
    weight_cost = 1.0 if kernel is linear.Int8Linear else 2.0
    if kernel is linear.create_int4_linear:
        weight_cost = 0.625 if linear.has_avx512() else 1.6  # on AVX2, unpacking takes longer than reading
    num_layers = getattr(model.config.get_text_config(), "num_hidden_layers", 0)
    layer_cost = _LAYER_COST_CPU if model.device.type == "cpu" else _LAYER_COST_GPU
    return model.num_parameters() * weight_cost + num_layers * layer_cost
