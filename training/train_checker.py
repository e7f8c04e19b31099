"""Trains the premise checker's low-rank updates and heads. See README.md beside this file."""

import argparse
import random
from collections import Counter
from pathlib import Path

import torch
from low_rank import Batch, attach_updates, batch_by_length, initialize_heads, run_training
from public_data import build_public_examples
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from written_data import build_classifier_examples, build_written_examples

from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.premises.network import (
    CLASSIFIER,
    LANGUAGES,
    SUBJECT_COLUMN,
    VALUE_COLUMN,
    VERIFIER,
    CheckerNetwork,
    Logits,
    Outcome,
    Tag,
)
from examples import ROUNDS, Example, select_verifier_examples


def compute_loss(logits: Logits, batch: Batch[Example]) -> Tensor:
    loss = torch.zeros((), device=logits.outcome.device)
    for index, (example, encoded) in enumerate(batch):
        loss -= logits.outcome[index].log_softmax(0)[list(example.outcomes)].logsumexp(0)
        if example.is_polar is not None:
            loss += 0.3 * nn.functional.softplus(logits.is_polar[index] * (-1 if example.is_polar else 1))
        if example.language:
            loss -= 0.2 * logits.language[index].log_softmax(0)[LANGUAGES.index(example.language)]
        if example.evidence:
            loss -= 0.5 * logits.evidence[index].log_softmax(0)[example.passages.index(example.evidence)]
        tags, characters = logits.tags[index], [end - 1 for _, end in encoded.message_offsets]
        if example.tags:
            # A claim is removed only where it is wrong or a guess, so the span matters most there.
            weight = 1.0 if example.outcomes[0] in (Outcome.CONTRADICTED, Outcome.GUESSED) else 0.4
            targets = torch.tensor([example.tags[each] for each in characters], device=tags.device)
            loss += weight * cross_entropy(tags[:, : len(Tag)], targets)
        for column, mask in ((VALUE_COLUMN, example.value_mask), (SUBJECT_COLUMN, example.subject_mask)):
            if mask:
                targets = tags.new_tensor([mask[each] for each in characters])
                loss += (3 if any(mask) else 1) * binary_cross_entropy_with_logits(tags[:, column], targets)
    return loss / len(batch)


def build_batches(
    network: CheckerNetwork, examples: list[Example], rng: random.Random
) -> list[Batch[Example]]:
    pairs = [(each, network.encode_input(each.passages, each.history, each.message)) for each in examples]
    return batch_by_length(pairs, rng)


@torch.no_grad()
def print_confusion_matrix(network: CheckerNetwork, batches: list[Batch[Example]]) -> None:
    counts = Counter[tuple[int, int]]()
    for batch in batches:
        predictions = network([encoded for _, encoded in batch]).outcome.argmax(-1).tolist()
        counts.update(zip((example.outcomes[0] for example, _ in batch), predictions, strict=True))
    for expected in Outcome:
        print(f"{expected.name:>16}", *(f"{counts[expected, each]:4}" for each in Outcome), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("public_directory", type=Path, help="has the train_*.jsonl files")
    parser.add_argument("--output", type=Path, help="by default the package's weights")
    parser.add_argument("--resume", type=Path, help="weights to continue from")
    parser.add_argument("--round", choices=ROUNDS, default="1")
    options = parser.parse_args()
    training_round = ROUNDS[options.round]
    spec, rng = training_round.network, random.Random(training_round.number - 1)
    torch.manual_seed(training_round.number - 1)
    output_path = options.output or spec.weights_path

    network = CheckerNetwork(spec, LoadOptions())
    # The base model's "neutral" is shared among three outcomes.
    initialize_heads(
        network, [each if each < Outcome.ABSENT else Outcome.NOTHING_ASSUMED for each in Outcome]
    )
    trained = attach_updates(network, options.resume)
    if spec is CLASSIFIER:
        examples, validation = build_classifier_examples(), []
    else:
        examples, validation = build_written_examples(training_round, rng)
        examples += build_public_examples(options.public_directory, training_round, rng)
    if spec is VERIFIER:
        examples, validation = (select_verifier_examples(each, rng) for each in (examples, validation))
    batches = build_batches(network, examples, rng)[: training_round.max_steps]
    run_training(network, trained, batches, compute_loss, training_round.learning_rate, output_path)
    print_confusion_matrix(network, build_batches(network, validation, rng))


if __name__ == "__main__":
    main()
