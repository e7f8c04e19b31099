"""Fetches, in few requests, every log-probability that one sampling step depends on."""

from dataclasses import replace

import torch
from torch import Tensor

from ccd_integrations.engine.remote.distribution import Distribution
from ccd_integrations.engine.remote.lookahead import Lookahead
from ccd_integrations.engine.remote.protocol import (
    MAX_SUPPRESSED_TOKENS,
    MAX_TOKEN_IDS_PER_REQUEST,
    Server,
    ServerSampling,
)
from ccd_integrations.engine.sampler import SamplingRequest
from ccd_integrations.errors import ServerLimitError

_NUM_LOOKAHEAD_LOGPROBS = 20
# A server with no free slot finishes the stream before it scores another branch.
_MAX_CONTRASTED_LOOKAHEAD = 32
_MAX_RESAMPLES = 32
_ROUNDING_TOLERANCE = 1e-3
_UNDERFLOW_LOGPROB = -1e30


class LogprobsFetcher:
    def __init__(self, server: Server) -> None:
        self._server, self._lookahead = server, Lookahead(server)

    async def fetch_logits(self, request: SamplingRequest) -> tuple[SamplingRequest, Tensor]:
        """Return logits [branch, vocabulary], exact wherever they affect the sample.

        The returned request has a `token_id` if the server sampled one.
        """
        if request.params.repetition_penalty != 1:
            raise ServerLimitError(
                "repetition_penalty scales raw logits, and a server gives only log-probabilities. "
                "Leave it at 1 with base_url."
            )
        branches, allowed = request.sequence.get_all_token_ids(), request.allowed
        if allowed is None:
            allowed = torch.ones(self._server.vocabulary_size, dtype=torch.bool)
        elif allowed.sum() == 1:
            return request, torch.zeros(len(branches), len(allowed))
        if request.processor.contrast is not None:
            return request, await self._fetch_contrasted(branches, allowed, request)
        distribution = Distribution(self._server, branches[request.branch])
        if request.max_lookahead_tokens:
            request = replace(request, token_id=await self._sample_on_server(distribution, allowed, request))
        await _fetch_uncontrasted(distribution, allowed, request)
        logits = distribution.compute_logits()
        if request.token_id is not None and request.num_top_logprobs is None:
            logits[request.token_id] = 0
        return request, logits.expand(len(branches), -1)

    async def aclose(self) -> None:
        await self._lookahead.aclose()

    async def _fetch_contrasted(
        self, branches: list[list[int]], allowed: Tensor, request: SamplingRequest
    ) -> Tensor:
        first, *others = (Distribution(self._server, token_ids) for token_ids in branches)
        processor = request.processor
        is_bounded = (
            processor.only_penalizes and not request.params.temperature and request.num_top_logprobs is None
        )

        def compute_candidates() -> Tensor:
            """Return the tokens that could be selected, including unknown ones below the upper bound."""
            best = first.logprobs.masked_fill(~allowed, -torch.inf).max()
            threshold = best + torch.tensor(processor.beta).log()
            if is_bounded:
                threshold = threshold.maximum(best * (1 + processor.alpha) - _ROUNDING_TOLERANCE)
            return allowed & (first.logprobs.where(first.known, first.logprob_upper_bound) >= threshold)

        if processor.beta or is_bounded:
            if self._server.caches_by_slot and self._lookahead.has_diverged(first.token_ids):
                # The closed stream frees its slot while this branch catches up. A new stream sent at once
                # would take this branch's slot instead, and both would be prefilled again.
                await self._lookahead.aclose()
                await others[0].fetch_top_logprobs()
            max_tokens = min(request.max_lookahead_tokens, _MAX_CONTRASTED_LOOKAHEAD)
            await self._fetch_lookahead_token(first, ServerSampling(), _NUM_LOOKAHEAD_LOGPROBS, max_tokens)
            await first.fetch_candidates(compute_candidates)
        else:
            await first.fetch_logprobs(allowed)
        plausible = compute_candidates() & first.logprobs.isfinite()
        if plausible.sum() == 1:  # no contrast can change the selection
            return first.compute_logits().expand(len(branches), -1)
        for other in others:
            await other.fetch_logprobs(plausible)
            if other.logprobs[plausible].min() < _UNDERFLOW_LOGPROB:
                raise ServerLimitError(
                    "The server's log-probability for a candidate token underflowed. "
                    f"Increase beta (now {processor.beta})."
                )
        return torch.stack([distribution.compute_logits() for distribution in (first, *others)])

    async def _sample_on_server(
        self, distribution: Distribution, allowed: Tensor, request: SamplingRequest
    ) -> int | None:
        """Return an allowed token, if the server can sample one exactly."""
        sampling = _get_server_sampling(request)
        needs_logprobs = not sampling or request.allowed is not None or request.num_top_logprobs is not None
        count = max(_NUM_LOOKAHEAD_LOGPROBS, request.num_top_logprobs or 0) if needs_logprobs else 0
        token_id = await self._fetch_lookahead_token(
            distribution, sampling or ServerSampling(), count, request.max_lookahead_tokens
        )
        if sampling is None:
            return None
        # Rejection sampling gives each allowed token its exact probability.
        attempts = _MAX_RESAMPLES if sampling.temperature and allowed.sum() > MAX_TOKEN_IDS_PER_REQUEST else 0
        while token_id is not None and not allowed[token_id] and attempts:
            disallowed = (distribution.known & ~allowed).nonzero()[:_NUM_LOOKAHEAD_LOGPROBS, 0].tolist()
            sampling = replace(
                sampling, suppress_tokens=(*(sampling.suppress_tokens or disallowed), token_id)
            )
            token_id, attempts = await self._fetch_lookahead_token(distribution, sampling, 0, 1), attempts - 1
        return token_id if token_id is not None and allowed[token_id] else None

    async def _fetch_lookahead_token(
        self, distribution: Distribution, sampling: ServerSampling, num_logprobs: int, max_tokens: int
    ) -> int | None:
        num_logprobs, size = min(num_logprobs, self._server.max_logprobs), self._server.vocabulary_size
        position = await self._lookahead.fetch_position(
            distribution.token_ids, sampling, num_logprobs, max_tokens
        )
        if position is None:
            return None
        if not 0 <= position.token_id < size:
            raise ServerLimitError(f"The server generated a token outside the vocabulary of {size}.")
        distribution.add_top_logprobs(position.top_logprobs)
        return position.token_id


def _get_server_sampling(request: SamplingRequest) -> ServerSampling | None:
    """Top-k and top-p count only allowed tokens, so with either the server must know all disallowed ones."""
    params, allowed = request.params, request.allowed
    sampling = ServerSampling(
        params.temperature, params.top_k, params.top_p, request.seed if params.temperature else 0
    )
    if allowed is None or (not params.top_k and params.top_p == 1):
        return sampling
    disallowed = (~allowed).nonzero()[:, 0]
    if len(disallowed) > MAX_SUPPRESSED_TOKENS:
        return None
    return replace(sampling, suppress_tokens=tuple(disallowed.tolist()))


async def _fetch_uncontrasted(distribution: Distribution, allowed: Tensor, request: SamplingRequest) -> None:
    async def fetch_best(count: int) -> None:
        def compute_candidates() -> Tensor:
            is_ranked = distribution.known & (distribution.logprobs >= distribution.logprob_upper_bound)
            return allowed & ((allowed & is_ranked).sum() < count)

        await distribution.fetch_candidates(compute_candidates)

    params, token_id = request.params, request.token_id
    if token_id is None and params.temperature and not params.top_k:
        await distribution.fetch_logprobs(allowed)
    elif token_id is None:
        await fetch_best(params.top_k or 1)
    if request.num_top_logprobs is not None:
        await fetch_best(request.num_top_logprobs)
        if token_id is not None:
            await distribution.fetch_logprobs(torch.arange(len(allowed)) == token_id)
        # The mass of the allowed tokens follows from either side of the mask.
        smaller_side = min(allowed, ~allowed, key=lambda side: int((side & ~distribution.known).sum()))
        await distribution.fetch_logprobs(smaller_side)
