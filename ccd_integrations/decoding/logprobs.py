"""A generated token's log-probability."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TokenLogprob:
    token: str
    logprob: float
    top_logprobs: tuple[TokenLogprob, ...] = ()
