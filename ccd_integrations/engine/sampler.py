"""Contrasts and samples a whole batch on its device, with one host synchronization."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import RepetitionPenaltyLogitsProcessor, TopKLogitsWarper, TopPLogitsWarper

from ccd_integrations.engine.kernels.transfer import upload_array
from ccd_integrations.engine.logits_processor import NO_CONTRAST, ContrastiveLogitsProcessor
from ccd_integrations.engine.sequence import Sequence

_MIN_TEMPERATURE = 1e-5


@dataclass(frozen=True)
class SamplingParams:
    """Applied in this order. The default is greedy."""

    repetition_penalty: float = 1.0
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0


@dataclass(frozen=True)
class SamplingRequest:
    """How to select one request's next token."""

    sequence: Sequence
    processor: ContrastiveLogitsProcessor = NO_CONTRAST
    params: SamplingParams = SamplingParams()
    branch: int = 0
    """With -1, only the last branch is used."""
    allowed: Tensor | None = None
    """A boolean mask over the vocabulary, on the CPU."""
    quantile: float = 0.0
    """A uniform random number from the request's own generator, so that batching cannot change a sample."""
    token_id: int | None = None
    """The token, if it is already determined."""
    num_top_logprobs: int | None = None
    """If set, the token's log-probability is returned with this many alternatives."""
    seed: int = 0
    max_lookahead_tokens: int = 0
    """How many tokens a server may sample ahead, from `seed`."""


@dataclass(frozen=True)
class Sample:
    token_id: int
    is_finite: bool
    """False if a branch has a NaN or infinite maximum logit."""
    logprob: float = 0.0
    top_logprobs: tuple[tuple[int, float], ...] = ()


def sample_tokens(requests: list[SamplingRequest], logits: list[Tensor]) -> list[Sample]:
    """`logits` holds a float32 tensor shaped [branch, vocabulary] for each request."""
    groups = defaultdict(list)
    for index, (request, rows) in enumerate(zip(requests, logits, strict=True)):
        key = request.processor, request.params, request.branch, request.num_top_logprobs, len(rows)
        groups[*key, request.token_id is None].append(index)
    results = [
        _sample_group([requests[index] for index in group], [logits[index] for index in group])
        for group in groups.values()
    ]
    values = iter(torch.cat([result.flatten() for result in results]).tolist())
    samples = {
        index: _parse_sample(*islice(values, result.shape[1]))
        for group, result in zip(groups.values(), results, strict=True)
        for index in group
    }
    return [samples[index] for index in range(len(requests))]


def _sample_group(requests: list[SamplingRequest], rows: list[Tensor]) -> Tensor:
    """Return a float32 row for each request: token id, finiteness, then any log-probabilities."""
    first, device = requests[0], rows[0].device
    logits = torch.stack(rows, 1) if len(rows) > 1 else rows[0][:, None]
    allowed = None
    if any(request.allowed is not None for request in requests):
        unconstrained = np.ones(logits.shape[2], bool)
        masks = [
            unconstrained if request.allowed is None else request.allowed.numpy() for request in requests
        ]
        allowed = upload_array(np.stack(masks), device)
    scores = first.processor.compute_scores(logits[first.branch :], allowed)
    if first.token_id is None:
        token_ids = _select_tokens(requests, scores)
    else:
        token_ids = upload_array(np.array([[request.token_id] for request in requests]), device)
    columns = [token_ids.float(), logits.amax(-1).isfinite().all(0)[:, None]]
    if first.num_top_logprobs is not None:
        logprobs = scores.log_softmax(-1)
        top = logprobs.topk(min(first.num_top_logprobs, logprobs.shape[1]))
        columns += [logprobs.gather(1, token_ids), top.indices, top.values]
    return torch.cat(columns, 1)


def _select_tokens(requests: list[SamplingRequest], scores: Any) -> Tensor:
    params, device = requests[0].params, scores.device
    no_history: Any = None
    if params.repetition_penalty != 1:
        penalize: Any = RepetitionPenaltyLogitsProcessor(float(params.repetition_penalty))
        histories = [upload_array(np.array([r.sequence.get_token_ids()]), device) for r in requests]
        scores = torch.cat(list(map(penalize, histories, scores.split(1), strict=True)))
    if params.temperature == 0:
        # NumPy's argmax is vectorized, and torch's is not on a CPU.
        return (torch.from_numpy(scores.numpy().argmax(-1)) if scores.is_cpu else scores.argmax(-1))[:, None]
    if params.temperature != 1:
        scores = scores / max(params.temperature, _MIN_TEMPERATURE)
    if params.top_k:
        scores = TopKLogitsWarper(params.top_k)(no_history, scores)
    if params.top_p < 1:
        scores = TopPLogitsWarper(params.top_p)(no_history, scores)
    probabilities = scores.softmax(-1)
    cumulative = (probabilities.cpu() if scores.is_mps else probabilities).cumsum(-1, dtype=torch.float64)
    quantiles = upload_array(np.array([[request.quantile] for request in requests]), cumulative.device)
    token_ids = torch.searchsorted(cumulative, cumulative[:, -1:] * quantiles, right=True)
    return token_ids.clamp_(max=scores.shape[1] - 1).to(device)  # NaN sorts past the end


def _parse_sample(token_id: float, is_finite: float, logprob: float = 0.0, *top: float) -> Sample:
    pairs = zip(map(int, top[: len(top) // 2]), top[len(top) // 2 :], strict=True)
    return Sample(int(token_id), bool(is_finite), logprob, tuple(pair for pair in pairs if pair[1] > -np.inf))
