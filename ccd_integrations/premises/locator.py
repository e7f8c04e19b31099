"""A small network that finds the user's own words among a message's instructions, documents and markup."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from itertools import accumulate, compress
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ccd_integrations.model_loader.result_cache import ResultCache
from ccd_integrations.premises.sections import Range
from ccd_integrations.premises.segments import FEATURE_COUNT, Segment, split_segments

WEIGHTS_PATH = Path(__file__).with_name("locator.safetensors")

_SYSTEM_EDGE_COUNT, _MESSAGE_EDGE_COUNT = 20, 150
_EMBEDDING_SIZE, _HIDDEN_SIZE = 32, 64
_INSTRUCTION_THRESHOLD = 0.8

_locations = ResultCache()


class Role(IntEnum):
    INSTRUCTION = 0  # or any other wording of the application's template
    SOURCE = 1
    USER = 2


class Logits(NamedTuple):
    """Each is batched over prompts. Segment indices count the system prompt's segments first."""

    spans: Tensor
    """For each [first, last] pair of segments. A message without the user's words has logit 0."""
    is_task: Tensor
    roles: Tensor


@dataclass(frozen=True)
class Location:
    span: Range
    """The likeliest character range of the user's words."""
    probability: float
    """That the message has any. Documents and tool results have none."""
    source_probability: float
    """The highest that any segment outside `span` has of being a source."""
    task_probability: float
    """That the prompt has a text to translate, summarize or grade."""
    system_instructions: list[Range]
    instructions: list[Range]
    """The segments of the message, outside `span`, that are the application's wording."""


@dataclass(frozen=True)
class SegmentedPrompt:
    system: list[Segment]
    message: list[Segment]


def segment_prompt(system_text: str, text: str) -> SegmentedPrompt:
    return SegmentedPrompt(
        split_segments(system_text, _SYSTEM_EDGE_COUNT), split_segments(text, _MESSAGE_EDGE_COUNT)
    )


class LocatorNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.EmbeddingBag(FEATURE_COUNT, _EMBEDDING_SIZE, mode="sum")
        self.projection = nn.Linear(2 * _EMBEDDING_SIZE + 1, _HIDDEN_SIZE)
        self.dropout = nn.Dropout(0.1)
        self.encoder = nn.LSTM(_HIDDEN_SIZE, _HIDDEN_SIZE, 2, batch_first=True, bidirectional=True)
        self.mixer = nn.Linear(3 * _HIDDEN_SIZE, 2 * _HIDDEN_SIZE)
        self.output = nn.Linear(2 * _HIDDEN_SIZE, 3 + len(Role))
        self.task_output = nn.Linear(2 * _HIDDEN_SIZE, 1)

    def forward(self, prompts: Sequence[SegmentedPrompt]) -> Logits:
        segments = [segment for prompt in prompts for segment in (*prompt.system, *prompt.message)]
        flags = [
            torch.tensor([False] * len(each.system) + [True] * len(each.message), device="cpu")
            for each in prompts
        ]
        features = [
            self._embed_bags([segment.word_ids for segment in segments]),
            self._embed_bags([segment.shape_ids for segment in segments]),
            torch.cat(flags)[:, None],
        ]
        rows = self.dropout(self.projection(torch.cat(features, 1)).relu()).split(list(map(len, flags)))
        inputs, is_message = pad_sequence(list(rows), True), pad_sequence(flags, True)
        # Packed sequences train far slower. So the encoder reads the padding, and every prompt gets some.
        encoded = self.encoder(nn.functional.pad(inputs, (0, 0, 0, 1)))[0][:, :-1]
        states = self.mixer(torch.cat([encoded, inputs], 2)).relu() * inputs.any(2, keepdim=True)
        scores = self.output(states)
        first, inside, last = scores[..., :3].unbind(2)
        sums = inside.cumsum(1)
        spans = (first + inside - sums)[:, :, None] + (last + sums)[:, None]
        is_valid = (is_message[:, :, None] & is_message[:, None]).triu()
        return Logits(
            spans.masked_fill(~is_valid, -torch.inf), self.task_output(states.amax(1))[:, 0], scores[..., 3:]
        )

    def _embed_bags(self, bags: list[list[int]]) -> Tensor:
        ids = torch.tensor([each for bag in bags for each in bag], device="cpu")
        sizes = [len(bag) for bag in bags]
        sums = self.embedding(ids, ids.new_tensor([0, *accumulate(sizes[:-1])]))
        return sums * sums.new_tensor(sizes).clamp(min=1).rsqrt()[:, None]


@cache
def _load_network() -> LocatorNetwork:
    with torch.device("meta"):  # leaves the program's random state alone
        network = LocatorNetwork()
    weights = {name: value.float() for name, value in load_file(WEIGHTS_PATH).items()}
    network.load_state_dict(weights, assign=True)
    return network.eval()


def locate_question(system_text: str, text: str, excluded_starts: Sequence[Range] = ()) -> Location:
    """`system_text` shows what the task is, and whether the documents are outside `text`."""
    key = [system_text, text, list(excluded_starts)]
    return _locations.get_or_compute(key, lambda: _run_network(system_text, text, excluded_starts))


@torch.inference_mode()
def _run_network(system_text: str, text: str, excluded_starts: Sequence[Range]) -> Location:
    prompt = segment_prompt(system_text, text)
    if not prompt.message:
        return Location((0, 0), 0.0, 0.0, 0.0, [], [])
    logits, offset = _load_network()([prompt]), len(prompt.system)
    spans, roles = logits.spans[0, offset:, offset:], logits.roles[0].softmax(1)
    for index, segment in enumerate(prompt.message):
        if any(start <= segment.start < end for start, end in excluded_starts):
            spans[index] = -torch.inf
    first, last = divmod(int(spans.argmax()), len(prompt.message))
    roles[offset + first : offset + last + 1] = 0
    is_instruction = (roles[:, Role.INSTRUCTION] > _INSTRUCTION_THRESHOLD).tolist()
    return Location(
        (prompt.message[first].start, prompt.message[last].end),
        float(spans.logsumexp((0, 1)).sigmoid()),
        float(roles[offset:, Role.SOURCE].max()),
        float(logits.is_task.sigmoid()),
        [(each.start, each.end) for each in compress(prompt.system, is_instruction)],
        [(each.start, each.end) for each in compress(prompt.message, is_instruction[offset:])],
    )
