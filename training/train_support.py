"""Trains the support network's low-rank updates and heads. See README.md beside this file."""

import argparse
import random
from pathlib import Path

import torch
from low_rank import Batch, attach_updates, batch_by_length, initialize_heads, run_training
from public_data import read_rows
from support_data import Example, convert_claims, convert_ragtruth
from support_written_data import build_written_examples
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.support.network import SUPPORT, Logits, Outcome, SupportNetwork

LEARNING_RATE = 7e-4
CLAIM_COUNT = 150
TOKEN_LOSS_WEIGHT = 1.5


def compute_loss(logits: Logits, batch: Batch[Example]) -> Tensor:
    loss = torch.zeros((), device=logits.outcome.device)
    for outcome, tokens, (example, encoded) in zip(logits.outcome, logits.tokens, batch, strict=True):
        loss -= outcome.log_softmax(0)[list(example.outcomes)].logsumexp(0)
        if example.spans is not None:
            targets = [
                any(start < offset <= end for start, end in example.spans)
                for _, offset in encoded.message_offsets
            ]
            loss += TOKEN_LOSS_WEIGHT * binary_cross_entropy_with_logits(tokens, tokens.new_tensor(targets))
    return loss / len(batch)


def build_examples(directory: Path, rng: random.Random) -> list[Example]:
    return [
        *convert_ragtruth(read_rows(directory / "train_ragtruth.jsonl", rng), rng),
        *convert_claims(read_rows(directory / "train_fm2.jsonl", rng)[:CLAIM_COUNT]),
        *build_written_examples(rng),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("public_directory", type=Path, help="has the train_*.jsonl files")
    parser.add_argument("--output", type=Path, default=SUPPORT.weights_path)
    options, rng = parser.parse_args(), random.Random(0)
    torch.manual_seed(0)
    network = SupportNetwork(LoadOptions())
    initialize_heads(
        network, [Outcome.UNVERIFIABLE if each is Outcome.NO_CLAIM else each for each in Outcome]
    )
    # Supported RAGTruth sentences accept either outcome, and would otherwise drift to `NO_CLAIM`.
    network.heads["outcome"].bias.data[Outcome.NO_CLAIM] -= 3
    trained = attach_updates(network, None)
    pairs = [
        (each, network.encode_sentence(each.evidence, each.context, each.sentence, each.get_source_keys()))
        for each in build_examples(options.public_directory, rng)
    ]
    run_training(network, trained, batch_by_length(pairs, rng), compute_loss, LEARNING_RATE, options.output)


if __name__ == "__main__":
    main()
