"""Greedy two-branch decoding on an engine, and its check against an uncached forward pass."""

import random

import torch

from ccd_integrations.decoding.drafts import DraftProposer
from ccd_integrations.engine.local.engine import LocalEngine
from ccd_integrations.engine.local.selection import load_runner
from ccd_integrations.engine.logits_processor import NO_CONTRAST
from ccd_integrations.engine.request import EngineRequest, StepOutput
from ccd_integrations.engine.sampler import SamplingRequest
from ccd_integrations.engine.sequence import Sequence
from ccd_integrations.engine.streams import OutputStream
from ccd_integrations.lifecycle.cancellation import CancellationToken
from ccd_integrations.methods import ccd_paper
from ccd_integrations.model_loader.options import LoadOptions


class GreedyDecoder:
    """Outputs each sample, with the log-probabilities of all tokens that pass the cut."""

    def __init__(self, sequence, step_count):
        self.sequence, self.step_count, self.proposer = sequence, step_count, DraftProposer(sequence)

    def propose_tokens(self, budget, batch_size):
        return self.proposer.propose(
            budget, batch_size, self.step_count - len(self.sequence.output_token_ids) - 1
        )

    def get_sampling_request(self, vocabulary_size):
        processor = ccd_paper.DEFAULTS if len(self.sequence.prompts) > 1 else NO_CONTRAST
        return SamplingRequest(self.sequence, processor, num_top_logprobs=min(vocabulary_size, 97))

    def accept_sample(self, sample):
        return StepOutput(sample, len(self.sequence.output_token_ids) == self.step_count)

    def free_cache(self):
        self.proposer.free_cache()


def create_engine(model, device=None, dtype=None):
    return LocalEngine(load_runner(model, LoadOptions(device, dtype)))


def create_request(prompts, step_count=12):
    sequence = Sequence(prompts)
    return EngineRequest(sequence, GreedyDecoder(sequence, step_count))


def decode(engine, prompts, step_count=12):
    return list(OutputStream(engine, create_request(prompts, step_count), CancellationToken()))


def decode_together(engine, requests):
    """Run on the calling thread, with all requests waiting before the first step. Return their outputs."""
    outputs = [[] for _ in requests]
    worker, engine._worker = engine._worker, _IdleWorker()
    for request, collected in zip(requests, outputs, strict=True):
        engine.submit_request(
            request, lambda item, collected=collected: collected.append(getattr(item, "output", item))
        )
    engine._worker = worker
    engine._run_until_idle()
    return outputs


class _IdleWorker:
    queue_length = 1


@torch.no_grad()
def assert_matches_reference(model, prompts, samples):
    generated = [sample.token_id for sample in samples]
    assert generated
    rows = [
        model(torch.tensor([prompt + generated[:-1]], device=model.device), use_cache=False)
        .logits[0, len(prompt) - 1 :]
        .cpu()
        for prompt in prompts[:2]
    ]
    for sample, first, second in zip(samples, rows[0], rows[-1], strict=True):
        probabilities, scores = first.softmax(-1), first
        if len(prompts) > 1:
            scores = (2 * first - second).masked_fill(probabilities < 0.2 * probabilities.max(), -torch.inf)
        assert sample.token_id == scores.argmax()
        actual = torch.full_like(scores, -torch.inf)
        for token_id, logprob in sample.top_logprobs:
            actual[token_id] = logprob
        torch.testing.assert_close(actual, scores.log_softmax(-1), atol=4e-3, rtol=1e-3)


def create_prompts(seed, common_length=20):
    rng = random.Random(seed)
    prefix, *tails = ([rng.randrange(3, 97) for _ in range(size)] for size in (common_length, 5, 11))
    return [prefix + tail for tail in tails]
