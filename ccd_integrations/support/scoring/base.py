"""The scorer interface."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ccd_integrations.chat.messages import Message, build_document_messages
from ccd_integrations.evidence.sources import Sources
from ccd_integrations.text.sentences import Sentence

MAX_ANSWER_CHARACTERS = 20_000
_MAX_CONTEXT_BYTES = 4000  # an upper bound on tokens, since each is at least one byte
_DEFAULT_QUESTION = "Summarize the documents in a sentence or two."


@dataclass(frozen=True)
class ScorerInput:
    sentences: Sequence[Sentence]
    statements: Sequence[str]
    """Each sentence, with the context that makes it self-contained."""
    sources: Sources
    question: str | None

    @property
    def user_message(self) -> Message:
        """The user turn that the answer is scored as a reply to."""
        return Message("user", self.question or _DEFAULT_QUESTION)


class ScorerOutput(NamedTuple):
    score: float
    """From 0 to 1, and above a half if the statement is supported."""
    contradicted: bool = False
    evidence: int | None = None
    """The index of the source sentence that determined the score."""
    spans: tuple[tuple[int, int], ...] = ()
    """The character ranges of the sentence that are least supported, if the scorer locates them."""
    is_claim: bool = True


type Scorer = Callable[[ScorerInput], list[ScorerOutput]]


class LanguageModel(Protocol):
    @property
    def context_window(self) -> int: ...

    def generate_texts(
        self, conversations: Sequence[Sequence[Message]], max_tokens: int, temperature: float = 0.0
    ) -> list[str]:
        """Return a reply to each conversation. Samples use distinct, fixed seeds."""

    def compute_logprobs(self, conversation: Sequence[Message], reply: str) -> list[float]:
        """Return the log-probability of each token of `reply`."""


def build_grounded_prompt(
    message: Message, query: str, sources: Sources, model: LanguageModel
) -> list[Message]:
    """Return `message` after the source sentences closest to `query` that fit the context window."""
    context = sources.select_context(query, min(_MAX_CONTEXT_BYTES, model.context_window // 2))
    return [*build_document_messages([context]), message]


def normalize_score(raw_score: float, threshold: float) -> ScorerOutput:
    """Rescale `raw_score` piecewise linearly so that `threshold` maps to 0.5, for blending."""
    span = threshold if raw_score < threshold else 1 - threshold
    return ScorerOutput(0.5 + (raw_score - threshold) / span / 2)
