"""Applies each request's `HookConfig` during a forward pass."""

from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ccd_integrations.engine.hook_config import HookConfig
from ccd_integrations.errors import InputError

_OUTPUT_PROJECTIONS = ("o_proj", "out_proj", "c_proj", "dense", "wo")


@dataclass
class RequestHook:
    config: HookConfig
    tokens: slice
    """The request's tokens in the pass."""
    logits_to_keep: int
    early_states: list[Tensor] = field(default_factory=list)


class BatchHooks:
    """A forward pass calls these at each layer, with tensors shaped [token, width]."""

    def __init__(self, hooks: list[RequestHook]) -> None:
        self._hooks = hooks

    def record_early_states(self, layer: int, hidden: Tensor) -> None:
        for hook in self._hooks:
            if layer in hook.config.early_layers:
                hook.early_states.append(
                    hidden[hook.tokens.stop - hook.logits_to_keep : hook.tokens.stop].clone()
                )

    def process_heads(self, layer: int, outputs: Tensor) -> Tensor:
        for hook in self._hooks:
            shift, record_heads = hook.config.head_shift, hook.config.record_heads
            if shift is not None:
                if shift.shape[1] != outputs.shape[1]:
                    raise InputError("The intervention was fitted on a model with other attention heads.")
                outputs[hook.tokens] += shift[layer].to(outputs)
            if record_heads is not None and hook.logits_to_keep:
                record_heads(layer, outputs[hook.tokens.stop - 1].to("cpu", torch.float32, copy=True))
        return outputs

    def append_early_states(self, final: Tensor) -> Tensor:
        """Return the output layer's input: the final states, then each request's early states by layer."""
        return torch.cat([final, *(state.to(final) for hook in self._hooks for state in hook.early_states)])


@contextmanager
def register_forward_hooks(
    model: Any, hooks: BatchHooks | None, logits_indices: Tensor | None = None
) -> Generator[None]:
    """Attach `hooks` to a transformers model, and restrict its output layer to `logits_indices`."""
    with ExitStack() as handles:

        def transform_input(module: nn.Module, transform: Callable[[Tensor], Tensor | None]) -> None:
            def hook(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
                transformed = transform(inputs[0][0])  # without the batch dimension
                return None if transformed is None else (transformed[None], *inputs[1:])

            handles.enter_context(module.register_forward_pre_hook(hook))

        head = model.get_output_embeddings()
        if logits_indices is not None:  # `logits_to_keep` would stay on the first device of a `device_map`
            transform_input(head, lambda hidden: hidden[logits_indices.to(hidden.device)])
        if hooks is not None:
            # Before the output layer, early states get any rescaling that the model applies after it.
            transform_input(head, hooks.append_early_states)
            for index, layer in enumerate(_find_layers(model)):
                transform_input(layer, partial(hooks.record_early_states, index))
                if projection := _find_attention_output(layer):
                    transform_input(projection, partial(hooks.process_heads, index))
        yield


def _find_layers(model: Any) -> nn.ModuleList:
    count = model.config.get_text_config().num_hidden_layers
    for module in model.get_decoder().modules():
        if isinstance(module, nn.ModuleList) and len(module) == count:
            return module
    raise InputError(f"{type(model).__name__} has no list of {count} layers to attach hooks to.")


def _find_attention_output(layer: nn.Module) -> nn.Module | None:
    """Return `None` for a hybrid model's layers without attention."""
    for path, module in layer.named_modules():
        parent, _, name = path.rpartition(".")
        if name in _OUTPUT_PROJECTIONS and ("attn" in parent or "attention" in parent):
            return module
    return None
