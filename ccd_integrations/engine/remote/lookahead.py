"""Lets the server generate ahead, and consumes its stream until the reply diverges."""

import random
from collections.abc import AsyncGenerator
from dataclasses import replace

from ccd_integrations.engine.remote.protocol import Position, Server, ServerSampling


class Lookahead:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._stream: AsyncGenerator[Position] | None = None
        self._sampling = ServerSampling()
        self._num_logprobs = 0
        self._streamed_token_ids: list[int] = []
        """The stream's prompt, and the tokens consumed from it."""

    async def fetch_position(
        self, token_ids: list[int], sampling: ServerSampling, num_logprobs: int, max_tokens: int
    ) -> Position | None:
        """Return the position after `token_ids`, from a new stream if the open one cannot provide it."""
        is_reusable = sampling == self._sampling and num_logprobs <= self._num_logprobs
        if is_reusable and (position := await self._advance_to(token_ids)):
            return position
        await self.aclose()
        # A stream with an earlier one's seed would repeat its random numbers.
        seed = random.Random(f"{sampling.seed} {len(token_ids)} {len(sampling.suppress_tokens)}").getrandbits(
            31
        )
        self._stream = self._server.generate(
            token_ids, max_tokens, num_logprobs, replace(sampling, seed=seed)
        )
        self._sampling, self._num_logprobs, self._streamed_token_ids = sampling, num_logprobs, list(token_ids)
        return await self._advance_to(token_ids)

    def has_diverged(self, token_ids: list[int]) -> bool:
        return self._streamed_token_ids != token_ids[: len(self._streamed_token_ids)]

    async def aclose(self) -> None:
        if self._stream:
            await self._stream.aclose()

    async def _advance_to(self, token_ids: list[int]) -> Position | None:
        while self._stream and not self.has_diverged(token_ids):
            if (position := await anext(self._stream, None)) is None:
                break
            self._streamed_token_ids.append(position.token_id)
            if len(self._streamed_token_ids) > len(token_ids):
                return position
        return None
