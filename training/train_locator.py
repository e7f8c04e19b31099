"""Trains the network that finds the user's question in a prompt. See README.md beside this file."""

import argparse
import random
import re
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path

import torch
from layout_data import Prompt, PromptSampler
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, softplus
from torch.nn.utils.rnn import pad_sequence

from ccd_integrations.premises.locator import (
    WEIGHTS_PATH,
    LocatorNetwork,
    Logits,
    Role,
    SegmentedPrompt,
    segment_prompt,
)
from ccd_integrations.premises.segments import FEATURE_COUNT, Segment

BATCH_SIZE = 32
SORTED_BATCH_COUNT = 20
WORD_DROPOUT = 0.15
USER_RUN = re.compile(bytes([Role.USER]) + b"+")
PADDING_ROLE = -100  # which `cross_entropy` ignores


@dataclass(frozen=True)
class Example:
    prompt: SegmentedPrompt
    roles: bytes
    """For each segment."""
    spans: list[tuple[int, int]]
    """The first and last segment of each copy of the user's words."""
    is_task: bool


def build_example(prompt: Prompt, rng: random.Random) -> Example:
    def corrupt_words(segments: list[Segment]) -> list[Segment]:
        """A word that training lacks has an arbitrary hash, so the network must tolerate those."""
        return [
            replace(
                each,
                word_ids=[
                    word if draw > WORD_DROPOUT else rng.randrange(FEATURE_COUNT)
                    for word in each.word_ids
                    if (draw := rng.random()) > WORD_DROPOUT / 2
                ],
            )
            for each in segments
        ]

    segmented = segment_prompt(prompt.system.text, prompt.user.text)
    roles = bytes(
        max(text.roles[segment.start : segment.end])
        for text, segments in [(prompt.system, segmented.system), (prompt.user, segmented.message)]
        for segment in segments
    )
    return Example(
        SegmentedPrompt(corrupt_words(segmented.system), corrupt_words(segmented.message)),
        roles,
        [(run.start(), run.end() - 1) for run in USER_RUN.finditer(roles, len(segmented.system))],
        prompt.is_task,
    )


def compute_loss(logits: Logits, batch: tuple[Example, ...]) -> Tensor:
    is_expected = torch.zeros_like(logits.spans, dtype=torch.bool)
    for index, example in enumerate(batch):
        for span in example.spans:
            is_expected[index, *span] = True
    has_span, is_task = is_expected.flatten(1).any(1), torch.tensor([each.is_task for each in batch])
    expected = torch.where(is_expected, logits.spans, -1e4).logsumexp((1, 2)) * has_span
    span_losses = softplus(logits.spans.logsumexp((1, 2))) - expected
    roles = pad_sequence([torch.tensor(list(each.roles)) for each in batch], True, PADDING_ROLE)
    return (
        (span_losses * (has_span | ~is_task)).mean()  # a document to process may count as either
        + binary_cross_entropy_with_logits(logits.is_task, is_task.float())
        + cross_entropy(logits.roles.flatten(0, 1), roles.flatten())
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("public_directory", type=Path)
    parser.add_argument("--output", type=Path, default=WEIGHTS_PATH)
    parser.add_argument("--steps", type=int, default=1600)
    options = parser.parse_args()
    rng = random.Random(0)
    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # the gradients of unlikely spans underflow, which is slow
    sampler, network = PromptSampler(options.public_directory, rng), LocatorNetwork()
    torch.nn.init.normal_(network.embedding.weight, std=0.05)  # an unseen word then adds little noise
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, options.steps, pct_start=0.05)
    for steps in batched(range(options.steps), SORTED_BATCH_COUNT, strict=False):
        examples = [build_example(sampler.sample_prompt(), rng) for _ in range(len(steps) * BATCH_SIZE)]
        # A batch takes as long as its longest prompt.
        examples.sort(key=lambda each: len(each.roles) * rng.uniform(1, 1.6))
        total_loss = 0.0
        for batch in rng.sample(list(batched(examples, BATCH_SIZE, strict=True)), len(steps)):
            optimizer.zero_grad()
            loss = compute_loss(network([each.prompt for each in batch]), batch)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            total_loss += loss.item()
        print(f"step {steps[-1] + 1}/{options.steps}: loss {total_loss / len(steps):.3f}", flush=True)
    save_file({name: value.half() for name, value in network.state_dict().items()}, options.output)


if __name__ == "__main__":
    main()
