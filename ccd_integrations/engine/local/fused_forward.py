"""A forward pass for Llama-shaped models, with fused projections and few calls per layer."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding, rms_norm, silu

from ccd_integrations.engine.kernels.attention import AttentionOptions
from ccd_integrations.engine.kernels.linear import (
    Bfloat16Linear,
    LinearKernel,
    create_plain_linear,
    get_head_kernel,
)
from ccd_integrations.engine.local.batch import PackedBatch
from ccd_integrations.engine.local.transformers_forward import get_sliding_windows
from ccd_integrations.lifecycle.native import discard_pages
from ccd_integrations.lifecycle.threads import map_in_threads

_FAMILIES = {"LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM"}
_PACKING_THREADS = 2  # each holds a float32 copy of a layer

type Projection = Callable[[Tensor], Tensor]


def can_fuse(model: Any) -> bool:
    return (
        type(model).__name__ in _FAMILIES
        and model.config.hidden_act == "silu"
        and len({parameter.device for parameter in model.parameters()}) == 1
    )


@dataclass(frozen=True)
class _Layer:
    attention_norm: Tensor
    query_key_value: Projection
    query_key_norm: Tensor | None
    output: Projection
    mlp_norm: Tensor
    gate_up: Projection
    down: Projection


class FusedForward:
    def __init__(self, model: Any, kernel: LinearKernel | None, frees_weights: bool) -> None:
        """`kernel` is for a CPU. `frees_weights` frees each original weight once it is copied."""
        config, body = model.config, model.model
        self._is_packed, self._frees_weights = kernel is not None, frees_weights
        self._kernel = kernel or create_plain_linear
        self._dtype = torch.float32 if kernel else model.dtype
        # The results of bfloat16 products would gain little from a float32 cache.
        self._layer_dtype = torch.bfloat16 if kernel is Bfloat16Linear else self._dtype
        self._num_heads, self._num_key_heads = config.num_attention_heads, config.num_key_value_heads
        self._epsilon = config.rms_norm_eps
        self._norm_floor = torch.tensor((self._epsilon * config.hidden_size) ** 0.5)
        self._embeddings = body.embed_tokens.weight.detach()
        self._frequencies = body.rotary_emb.inv_freq.float()
        self._head_size = 2 * len(self._frequencies)
        self._rotary_scale = body.rotary_emb.attention_scaling
        self._norm = self._get_norm_weight(body.norm)
        self._attention_options = [
            AttentionOptions(sliding_window=size) for size in get_sliding_windows(model)
        ]
        layers = body.layers[: config.num_hidden_layers]
        tasks: list[Callable[[], Any]] = [partial(self._convert_head, model.lm_head)]
        tasks += [partial(self._convert_layer, layer) for layer in layers]
        self._head, *self._layers = map_in_threads(operator.call, tasks, _PACKING_THREADS)

    def __call__(self, batch: PackedBatch) -> Tensor:
        hidden = embedding(batch.token_ids, self._embeddings).to(self._dtype)
        angles = batch.positions[:, None, None] * self._frequencies
        rotations, hooks = torch.polar(torch.full_like(angles, self._rotary_scale), angles), batch.hooks
        for index, layer in enumerate(self._layers):
            if hooks:
                hooks.record_early_states(index, hidden)
            query, key, value = self._project_heads(layer, hidden, rotations)
            attended = batch.attend(index, query, key, value, self._attention_options[index]).reshape(
                len(hidden), -1
            )
            if hooks:
                attended = hooks.process_heads(index, attended)
            if layer is self._layers[-1]:
                hidden, attended = hidden[batch.logits_indices], attended[batch.logits_indices]
            hidden += layer.output(attended)
            gate, up = layer.gate_up(self._normalize(hidden, layer.mlp_norm).to(self._layer_dtype)).chunk(
                2, 1
            )
            hidden += layer.down(silu(gate).mul_(up))
        hidden = self._normalize(hidden, self._norm)
        return self._head(hooks.append_early_states(hidden) if hooks else hidden)

    def _project_heads(self, layer: _Layer, hidden: Tensor, rotations: Tensor) -> tuple[Tensor, ...]:
        """Return rotated queries and keys, and values, each shaped [1, head, token, size]."""
        size, num_rotated = self._head_size, self._num_heads + self._num_key_heads
        projected = layer.query_key_value(self._normalize(hidden, layer.attention_norm).to(self._layer_dtype))
        heads = projected.view(1, len(hidden), -1, size)
        query_key = heads.narrow(2, 0, num_rotated)
        rotated = query_key.float()  # in float32 this is a view, and the rotation is one operation in place
        if layer.query_key_norm is not None:
            rotated = rms_norm(rotated, (size,), None, self._epsilon).mul_(layer.query_key_norm)
        rotated.view(torch.complex64).mul_(rotations)
        if rotated is not query_key:
            query_key.copy_(rotated)
        return heads.transpose(1, 2).split_with_sizes(
            [self._num_heads, self._num_key_heads, self._num_key_heads], 1
        )

    def _interleave_halves(self, tensor: Tensor) -> Tensor:
        """Make each rotary pair adjacent, as a complex number. Dot products of heads are unchanged."""
        return tensor.unflatten(0, (-1, 2, self._head_size // 2)).transpose(1, 2).flatten(0, 2)

    def _normalize(self, hidden: Tensor, weight: Tensor) -> Tensor:
        if not self._is_packed:
            return rms_norm(hidden, weight.shape, weight, self._epsilon)
        # On a CPU `rms_norm` is a dozen operations, and each has a fixed cost.
        length = torch.linalg.vector_norm(hidden, dim=1, keepdim=True).hypot_(self._norm_floor)
        return hidden.div(length).mul_(weight)

    def _convert_head(self, head: Any) -> Projection:
        """Its weight may be tied to the embeddings, so it is never freed."""
        weight = head.weight.detach()
        if weight.is_cuda and weight.dtype != torch.float32 and head.bias is None:
            # Logits rounded to 16 bits would often tie, and a contrast doubles their error.
            return partial(torch.mm, mat2=weight.T, out_dtype=torch.float32)
        return get_head_kernel(self._kernel)(weight, head.bias).forward

    def _convert_layer(self, layer: Any) -> _Layer:
        attention, mlp = layer.self_attn, layer.mlp
        query_key_norm = None
        if hasattr(attention, "q_norm"):
            weights = [attention.q_norm.weight] * self._num_heads + [
                attention.k_norm.weight
            ] * self._num_key_heads
            query_key_norm = (
                self._interleave_halves(torch.cat(weights).detach()).view(len(weights), -1).float()
            )
        return _Layer(
            self._get_norm_weight(layer.input_layernorm),
            self._fuse([attention.q_proj, attention.k_proj, attention.v_proj], num_rotated=2),
            query_key_norm,
            self._fuse([attention.o_proj]),
            self._get_norm_weight(layer.post_attention_layernorm),
            self._fuse([mlp.gate_proj, mlp.up_proj]),
            self._fuse([mlp.down_proj]),
        )

    def _get_norm_weight(self, norm: Any) -> Tensor:
        """On a CPU, `_normalize` divides by a row's length; this factor makes that its root mean square."""
        weight = norm.weight.detach().to(self._dtype, copy=True)
        return weight.mul_(len(weight) ** 0.5) if self._is_packed else weight

    def _fuse(self, parts: list[Any], num_rotated: int = 0) -> Projection:
        """Concatenate linear layers, of which the first `num_rotated` get rotary embeddings."""

        def concatenate(tensors: list[Tensor]) -> Tensor:
            tensors = [tensor.detach() for tensor in tensors]
            tensors[:num_rotated] = map(self._interleave_halves, tensors[:num_rotated])
            return torch.cat(tensors) if self._frees_weights or len(tensors) > 1 else tensors[0]

        weight = concatenate([part.weight for part in parts])
        bias = None if parts[0].bias is None else concatenate([part.bias for part in parts])
        for part in parts if self._frees_weights else ():
            discard_pages(part.weight)
            part.weight = None
        return self._kernel(weight, bias).forward
