"""Trains the low-rank updates and the heads of a `CrossEncoder`."""

import random
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from frozen_linear import accelerate_frozen_layers
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ccd_integrations.evidence.cross_encoder import CrossEncoder, EncodedInput

BATCH_SIZE = 12
HEAD_LEARNING_RATE_FACTOR = 3

type Batch[Example] = list[tuple[Example, EncodedInput]]


class LowRankUpdate(nn.Module):
    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.up = nn.Parameter(torch.zeros(layer.out_features, rank))
        self.down = nn.Parameter(torch.randn(rank, layer.in_features) / layer.in_features**0.5)
        layer.register_forward_hook(self.add_update)

    def add_update(self, layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return output + inputs[0] @ self.down.T @ self.up.T


@torch.no_grad()
def initialize_heads(network: CrossEncoder, nli_labels: list[int]) -> None:
    """Start from the base model's NLI decision. `nli_labels` has its label index for each outcome."""
    for parameter in network.heads.parameters():
        parameter.zero_()
    head, base = network.heads["outcome"], network.nli_classifier
    head.weight[:, : base.in_features], head.bias[:] = base.weight[nli_labels] / 2, base.bias[nli_labels] / 2


def attach_updates(network: CrossEncoder, resume_path: Path | None) -> nn.ModuleDict:
    """Freeze the base model, and return the modules to train."""
    network.requires_grad_(False).eval()
    accelerate_frozen_layers(network.encoder)
    updates = nn.ModuleList(LowRankUpdate(layer, network.spec.rank) for layer in network.get_adapted_layers())
    trained = nn.ModuleDict({"heads": network.heads, "updates": updates}).requires_grad_()
    trained.to(network.encoder.position_keys.device)
    if resume_path:
        trained.load_state_dict(load_file(resume_path))
    return trained


def batch_by_length[Example](
    pairs: Iterable[tuple[Example, EncodedInput]], rng: random.Random
) -> list[Batch[Example]]:
    ordered = sorted(pairs, key=lambda pair: len(pair[1].token_ids) + 4 * rng.random())
    batches = [ordered[start : start + BATCH_SIZE] for start in range(0, len(ordered), BATCH_SIZE)]
    return rng.sample(batches, len(batches))


def run_training[Example](
    network: CrossEncoder,
    trained: nn.ModuleDict,
    batches: list[Batch[Example]],
    compute_loss: Callable[[Any, Batch[Example]], Tensor],
    learning_rate: float,
    output_path: Path,
) -> None:
    token_count = sum(len(encoded.token_ids) for batch in batches for _, encoded in batch)
    print(f"{sum(map(len, batches))} examples, {token_count} tokens", flush=True)

    groups = [{"params": module.parameters()} for module in trained.values()]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.01, fused=True)
    rates = [HEAD_LEARNING_RATE_FACTOR * learning_rate, learning_rate]
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, rates, len(batches), pct_start=0.05, anneal_strategy="linear", cycle_momentum=False
    )
    started, losses = time.monotonic(), []
    for step, batch in enumerate(batches, 1):
        optimizer.zero_grad()
        loss = compute_loss(network([encoded for _, encoded in batch]), batch)
        loss.backward()
        nn.utils.clip_grad_norm_(trained.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        if step % 25 == 0 or step == len(batches):
            seconds = time.monotonic() - started
            print(
                f"step {step}/{len(batches)}: loss {sum(losses[-25:]) / 25:.3f}, {seconds:.0f} s", flush=True
            )
            save_file({name: value.half() for name, value in trained.state_dict().items()}, output_path)
