"""The premise checker's network: one cross-encoder over passages, the previous turn and the message."""

from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ccd_integrations.evidence.classifier import LARGE_MODEL, MULTILINGUAL_MODEL
from ccd_integrations.evidence.cross_encoder import (
    MESSAGE_SEGMENT,
    CrossEncoder,
    EncodedInput,
    NetworkSpec,
    pool_mean,
)
from ccd_integrations.model_loader.options import LoadOptions

LANGUAGES = ("en", "de", "es", "fr", "it", "pt", "nl", "pl", "ru", "sv", "tr", "ar", "hi", "zh", "ja", "ko")
GROUNDING_CLAIM = "The assistant is told to answer from the given documents."
TEXT_TASK_CLAIM = "The task is to translate, summarize, classify, grade or edit a text."
SEARCH_CLAIM = "The tool searches documents or the web."
ACTION_CLAIM = "The tool changes something, or sends, books or pays."
"""These are checked like a message, against a prompt's instructions or a tool's description."""

_DIRECTORY = Path(__file__).parent
CHECKER = NetworkSpec(_DIRECTORY / "checker.safetensors", MULTILINGUAL_MODEL, frozen_layer_count=4, rank=16)
VERIFIER = NetworkSpec(_DIRECTORY / "verifier.safetensors", LARGE_MODEL, frozen_layer_count=12, rank=8)
"""Decides the cases that `CHECKER` is unsure of. Its span and language heads are untrained."""
CLASSIFIER = NetworkSpec(
    _DIRECTORY / "classifier.safetensors", MULTILINGUAL_MODEL, frozen_layer_count=4, rank=16
)
"""Tells text tasks and kinds of tools apart. Teaching `CHECKER` this made it worse at messages."""


class Outcome(IntEnum):
    """The first three have the order of the base model's NLI labels."""

    SUPPORTED = 0
    NOTHING_ASSUMED = 1
    CONTRADICTED = 2
    ABSENT = 3  # asks about something that the passages lack
    GUESSED = 4  # guesses its own answer, and the passages do not decide it


class Tag(IntEnum):
    KEEP = 0
    CLAIM = 1  # a claim, with any request that depends on it
    GUESS = 2  # a guess at what the rest of the message asks
    DISPUTE = 3  # of the previous answer


VALUE_COLUMN, SUBJECT_COLUMN = len(Tag), len(Tag) + 1


class Logits(NamedTuple):
    """Each is batched over inputs."""

    outcome: Tensor
    is_polar: Tensor
    """Whether the right reply starts with yes or no."""
    language: Tensor
    evidence: list[Tensor]
    """One for each passage."""
    tags: list[Tensor]
    """For each of the message's tokens: the `Tag` logits, then `VALUE_COLUMN` and `SUBJECT_COLUMN`."""


class CheckerNetwork(CrossEncoder):
    def __init__(self, spec: NetworkSpec, options: LoadOptions) -> None:
        super().__init__(spec, options)
        size = self.encoder.config.hidden_size
        shapes = {
            "outcome": (2 * size, len(Outcome)),
            "is_polar": (size, 1),
            "language": (2 * size, len(LANGUAGES)),
            "evidence": (size, 1),
            "tags": (size, SUBJECT_COLUMN + 1),
        }
        self.add_heads(shapes)

    def forward(self, inputs: Sequence[EncodedInput]) -> Logits:
        token_ids, segments, states = self.compute_states(inputs)
        device = states.device
        is_message = segments == MESSAGE_SEGMENT
        message = pool_mean(states, is_message)
        # Word embeddings retain the language, which the upper layers abstract from.
        words = pool_mean(self.encoder.embed_tokens(token_ids).float(), is_message)
        evidence = [
            pool_mean(scores, row == torch.arange(max(-1, *each.segments) + 1, device=device)[:, None])[:, 0]
            for scores, row, each in zip(self.heads["evidence"](states), segments, inputs, strict=True)
        ]
        return Logits(
            self.heads["outcome"](torch.cat([self.pooler(states), message], -1)),
            self.heads["is_polar"](message)[:, 0],
            self.heads["language"](torch.cat([words, message], -1)),
            evidence,
            [row[mask] for row, mask in zip(self.heads["tags"](states), is_message, strict=True)],
        )
