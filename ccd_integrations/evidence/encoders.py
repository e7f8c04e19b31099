"""Loading and batched execution for the NLI and embedding models."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ccd_integrations.engine.kernels.linear import Float16Linear, has_float16_kernel
from ccd_integrations.lifecycle.process import create_lock
from ccd_integrations.model_loader.options import LoadOptions, has_native_bfloat16
from ccd_integrations.model_loader.pretrained import guard_encoder_load, load_encoder, load_tokenizer
from ccd_integrations.model_loader.registry import load_shared_encoder

_MAX_RELATIVE_ATTENTION_TOKENS = 4096  # exceeds any passage plus statement
_MAX_BATCH_TOKENS = 1024


class HubEncoder:
    def __init__(self, auto_class: Any, name: str, options: LoadOptions) -> None:
        dtype = torch.bfloat16 if has_native_bfloat16(options.resolve_device()) else torch.float32
        self._model = load_encoder(auto_class, name, options, dtype=dtype)
        pack_linear_layers(self._model)
        self._tokenizer = load_tokenizer(name, options)
        self.config = self._model.config
        relative = getattr(self.config, "relative_attention", False)
        absolute = min(self._tokenizer.model_max_length, self.config.max_position_embeddings)
        self._max_tokens = _MAX_RELATIVE_ATTENTION_TOKENS if relative else absolute
        self._lock = create_lock()  # the tokenizer keeps its options as state

    @torch.inference_mode()
    def run_batches(self, postprocess: Callable[[Any, Tensor], Tensor], *columns: Sequence[str]) -> Tensor:
        """Return one row per text or text pair. `postprocess` takes the model output and attention mask."""
        texts = [[self._escape_special_tokens(text) for text in column] for column in columns]
        with self._lock:
            encoded = self._tokenizer(*texts, truncation=True, max_length=self._max_tokens)
        rows: dict[int, Tensor] = {}
        for batch in _batch_by_length([len(ids) for ids in encoded["input_ids"]]):
            selected = {name: [values[index] for index in batch] for name, values in encoded.items()}
            inputs = self._tokenizer.pad(selected, return_tensors="pt").to(self._model.device)
            rows |= zip(
                batch, postprocess(self._model(**inputs), inputs["attention_mask"]).cpu(), strict=True
            )
        return torch.stack([rows[index] for index in range(len(rows))])

    def _escape_special_tokens(self, text: str) -> str:
        """`split_special_tokens` is insufficient: "[SEP]" is also in the SentencePiece vocabulary."""
        text = unicodedata.normalize("NFKC", text)
        for token in self._tokenizer.all_special_tokens:
            text = text.replace(token, f"{token[0]} {token[1:]}")
        return text


def pack_linear_layers(model: nn.Module) -> None:
    """On a CPU, store float32 weights as float16: half the memory, and a faster kernel than the default."""
    for name in [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)]:
        layer: Any = model.get_submodule(name)
        if layer.weight.is_cpu and layer.weight.dtype == torch.float32 and has_float16_kernel():
            model.set_submodule(name, Float16Linear(layer.weight, layer.bias))


def load_hub_encoder(auto_class: Any, name: str, options: LoadOptions) -> HubEncoder:
    def load() -> HubEncoder:
        with guard_encoder_load(name, options):
            return HubEncoder(auto_class, name, options)

    key = [auto_class.__name__, name, options.resolve_device(), options.model_kwargs]
    return load_shared_encoder(key, load)


def _batch_by_length(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Yield batches of indices with similar lengths, to minimize padding."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[index] > _MAX_BATCH_TOKENS:
            yield batch
            batch = []
        batch.append(index)
    yield batch
