"""An NLI model with low-rank updates and new heads, which reads passages, earlier turns and a message."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSequenceClassification

from ccd_integrations.evidence.classifier import REVISIONS
from ccd_integrations.evidence.deberta import DebertaEncoder
from ccd_integrations.evidence.encoders import pack_linear_layers
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.model_loader.pretrained import guard_encoder_load, load_encoder, resolve_file
from ccd_integrations.model_loader.registry import load_shared_encoder

_MAX_MESSAGE_TOKENS, _MAX_HISTORY_TOKENS, _MAX_PASSAGE_TOKENS = 256, 64, 192
_CLS, _SEP, _UNKNOWN = 1, 2, 3  # token ids; 0 is padding
MESSAGE_SEGMENT, _OTHER_SEGMENT = -1, -2


@dataclass(frozen=True)
class NetworkSpec:
    weights_path: Path
    base_model: str
    frozen_layer_count: int
    rank: int

    def load_shared[Model](self, create: Callable[[], Model], options: LoadOptions) -> Model:
        """Call `create` once for each device and set of file options."""

        def load() -> Model:
            with guard_encoder_load(self.base_model, options.pin_revision(REVISIONS[self.base_model])):
                return create()

        key = [self.weights_path.stem, options.resolve_device(), options.model_kwargs]
        return load_shared_encoder(key, load)


@dataclass(frozen=True)
class EncodedInput:
    token_ids: list[int]
    segments: list[int]
    """For each token, the index of its passage, or a negative constant."""
    message_offsets: list[tuple[int, int]]
    """The character range of each of the message's tokens."""


class CrossEncoder(nn.Module):
    def __init__(self, spec: NetworkSpec, options: LoadOptions) -> None:
        super().__init__()
        self.spec = spec
        options = options.pin_revision(REVISIONS[spec.base_model])
        base = load_encoder(AutoModelForSequenceClassification, spec.base_model, options, dtype="auto")
        self.tokenizer = Tokenizer.from_file(resolve_file(spec.base_model, "tokenizer.json", options))
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.encoder, self.pooler = DebertaEncoder(base.deberta), base.pooler.float()
        self.nli_classifier = base.classifier.float()
        self.heads = nn.ModuleDict()

    def add_heads(self, shapes: Mapping[str, tuple[int, int]]) -> None:
        device = self.encoder.position_keys.device
        for name, shape in shapes.items():
            # `skip_init` leaves the program's random state alone.
            self.heads[name] = nn.utils.skip_init(nn.Linear, *shape, device=device)

    def load_trained_weights(self) -> Self:
        """Load the heads and merge the low-rank updates, for inference."""
        self.eval().requires_grad_(False)
        # `to` takes the device and the dtype of that tensor.
        reference = self.encoder.position_keys
        weights = {name: value.to(reference) for name, value in load_file(self.spec.weights_path).items()}
        self.heads.load_state_dict({name: weights[f"heads.{name}"] for name in self.heads.state_dict()})
        for index, layer in enumerate(self.get_adapted_layers()):
            layer.weight.addmm_(weights[f"updates.{index}.up"], weights[f"updates.{index}.down"])
        pack_linear_layers(self.encoder)
        return self

    def get_adapted_layers(self) -> list[nn.Linear]:
        """Return the layers that have a low-rank update."""
        modules = self.encoder.layers[self.spec.frozen_layer_count :].modules()
        return [module for module in modules if isinstance(module, nn.Linear)]

    def encode_input(self, passages: Sequence[str], history: Sequence[str], message: str) -> EncodedInput:
        token_ids, segments = [_CLS], [_OTHER_SEGMENT]

        def append_text(text: str, segment: int, max_tokens: int) -> list[tuple[int, int]]:
            encoding = self.tokenizer.encode(text, add_special_tokens=False)
            tokens = list(zip(encoding.ids, encoding.offsets, strict=True))
            del tokens[max_tokens // 2 : -max_tokens // 2]
            token_ids.extend(max(token_id, _UNKNOWN) for token_id, _ in tokens)  # a typed "[SEP]" is text
            segments.extend([segment] * len(tokens))
            return [offsets for _, offsets in tokens]

        def append_separator() -> None:
            token_ids.append(_SEP)
            segments.append(_OTHER_SEGMENT)

        for index, passage in enumerate(passages):
            append_text(passage, index, _MAX_PASSAGE_TOKENS)
        append_separator()
        for turn in history:
            append_text(turn, _OTHER_SEGMENT, _MAX_HISTORY_TOKENS)
            append_separator()
        message_offsets = append_text(message, MESSAGE_SEGMENT, _MAX_MESSAGE_TOKENS)
        append_separator()
        return EncodedInput(token_ids, segments, message_offsets)

    def compute_states(self, inputs: Sequence[EncodedInput]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the padded token ids, segments and last hidden states."""
        device = self.encoder.position_keys.device
        token_ids = pad_sequence([torch.tensor(each.token_ids) for each in inputs], True).to(device)
        segments = pad_sequence([torch.tensor(each.segments) for each in inputs], True, _OTHER_SEGMENT)
        segments = segments.to(device)
        return token_ids, segments, self.encoder(token_ids, token_ids > 0).float()


def pool_mean(states: Tensor, mask: Tensor) -> Tensor:
    return (states * mask[..., None]).sum(-2) / mask.sum(-1, keepdim=True).clamp(min=1)
