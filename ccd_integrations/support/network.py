"""The support network: a cross-encoder that labels a sentence of an answer, and each of its tokens."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ccd_integrations.evidence.classifier import ENGLISH_MODEL
from ccd_integrations.evidence.cross_encoder import (
    MESSAGE_SEGMENT,
    CrossEncoder,
    EncodedInput,
    NetworkSpec,
    pool_mean,
)
from ccd_integrations.evidence.lexical import extract_search_keys
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.text.words import split_words

SUPPORT = NetworkSpec(Path(__file__).with_name("support.safetensors"), ENGLISH_MODEL, 4, rank=16)


class Outcome(IntEnum):
    """The first three have the order of the base model's NLI labels."""

    SUPPORTED = 0
    UNVERIFIABLE = 1
    CONTRADICTED = 2
    NO_CLAIM = 3  # a pleasantry, or a refusal that the passages do not contradict


@dataclass(frozen=True)
class EncodedSentence(EncodedInput):
    is_novel: list[bool]
    """For each of the sentence's tokens, whether no source has its word. The passages are only an excerpt."""


class Logits(NamedTuple):
    outcome: Tensor
    tokens: list[Tensor]
    """For each input, the logit that each of the sentence's tokens is unsupported."""


class SupportNetwork(CrossEncoder):
    def __init__(self, options: LoadOptions) -> None:
        super().__init__(SUPPORT, options)
        size = self.encoder.config.hidden_size
        self.add_heads({"outcome": (3 * size, len(Outcome)), "tokens": (2 * size, 1)})

    def encode_sentence(
        self, evidence: Sequence[str], context: str, sentence: str, source_keys: Set[str]
    ) -> EncodedSentence:
        """`context` is a question or a list header. `source_keys` are the search keys of all sources."""
        encoded = self.encode_input(evidence, [context] if context else [], sentence)
        novel_words = [
            word for word in split_words(sentence) if not extract_search_keys(word[0]) <= source_keys
        ]
        novel_indices = {index for word in novel_words for index in range(*word.span())}
        is_novel = [end - 1 in novel_indices for _, end in encoded.message_offsets]
        return EncodedSentence(encoded.token_ids, encoded.segments, encoded.message_offsets, is_novel)

    def forward(self, inputs: Sequence[EncodedSentence]) -> Logits:
        _, segments, states = self.compute_states(inputs)
        is_sentence = segments == MESSAGE_SEGMENT
        is_novel = torch.zeros_like(is_sentence)
        is_novel[is_sentence] = is_novel.new_tensor([flag for each in inputs for flag in each.is_novel])
        features = torch.cat([states, states * is_novel[..., None]], -1)
        return Logits(
            self.heads["outcome"](torch.cat([self.pooler(states), pool_mean(features, is_sentence)], -1)),
            [row[mask, 0] for row, mask in zip(self.heads["tokens"](features), is_sentence, strict=True)],
        )


def load_support_network(options: LoadOptions) -> SupportNetwork:
    return SUPPORT.load_shared(lambda: SupportNetwork(options).load_trained_weights(), options)
