"""Runs transformers' own forward pass on a packed batch, by replacing only its attention."""

from typing import Any

from torch import Tensor
from transformers import AttentionInterface
from transformers.cache_utils import DynamicCache

from ccd_integrations.engine.kernels.attention import AttentionOptions
from ccd_integrations.engine.local.batch import PackedBatch
from ccd_integrations.engine.local.hooks import register_forward_hooks

_ATTENTION_NAME = "ccd_packed"


def get_sliding_windows(model: Any) -> list[int | None]:
    """Return each layer's window, or `None` for full attention."""
    return [getattr(layer, "sliding_window", None) for layer in DynamicCache(config=model.config).layers]


class TransformersForward:
    def __init__(self, model: Any) -> None:
        AttentionInterface.register(_ATTENTION_NAME, _attend)
        self._model, self._windows = model, dict(enumerate(get_sliding_windows(model)))

    def __call__(self, batch: PackedBatch) -> Tensor:
        config = self._model.config
        original, config._attn_implementation = config._attn_implementation, _ATTENTION_NAME
        try:
            with register_forward_hooks(self._model, batch.hooks, batch.logits_indices):
                return self._model(
                    input_ids=batch.token_ids[None],
                    position_ids=batch.positions[None],
                    use_cache=False,
                    packed_batch=batch,
                    layer_windows=self._windows,
                ).logits[0]
        finally:
            config._attn_implementation = original


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    packed_batch: PackedBatch,
    layer_windows: dict[int, int | None],
    scaling: float | None = None,
    **arguments: Any,
) -> tuple[Tensor, None]:
    if attention_mask is not None or arguments.get("position_bias") is not None:
        raise NotImplementedError("The model passes its own attention mask or position bias.")
    # Some models leave the window to their mask, and layers that share keys have no cache layer.
    window = layer_windows.get(module.layer_idx, arguments.get("sliding_window"))
    options = AttentionOptions(scaling, window, arguments.get("softcap"), arguments.get("s_aux"))
    return packed_batch.attend(module.layer_idx, query, key, value, options).contiguous(), None
