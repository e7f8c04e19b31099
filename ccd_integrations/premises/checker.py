"""Decides from the sources what a message assumes, and whether it is right. It changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ccd_integrations.evidence.passages import Passage, split_passages
from ccd_integrations.evidence.retrieval import retrieve_passages
from ccd_integrations.lifecycle.cancellation import CancellationToken
from ccd_integrations.model_loader.identity import compute_digest
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.premises.model import Prediction, load_checker_model
from ccd_integrations.premises.network import GROUNDING_CLAIM, Outcome, Tag
from ccd_integrations.premises.spans import Span
from ccd_integrations.premises.verification import verify_prediction
from ccd_integrations.text.documents import Document, format_labels

_PASSAGE_COUNT = 4
_MAX_CLAIM_COUNT = 4
_GROUNDING_QUERY = "Answer the question using only the provided context or documents."


@dataclass(frozen=True)
class Thresholds:
    """The minimum probabilities for each outcome. A missed claim costs less than a false alarm."""

    contradicted: float = 0.65
    answer_is_no: float = 0.75
    """Higher, since the networks compare numbers poorly, and a wrong "No" turns a user away."""
    absent: float = 0.55
    sound_guess: float = 0.8
    """Below this a guess is removed, which costs a right user little."""


THRESHOLDS = Thresholds()


@dataclass(frozen=True)
class Finding:
    outcome: Outcome
    span: Span
    """Tagged `KEEP` if the message only asks, as a neutral yes-or-no question does."""
    language: str
    is_polar: bool = False
    is_confident: bool = True
    """False for a claim that reached no threshold, which is reported as `ABSENT` and left alone."""
    passage: Passage | None = None
    label: str = ""
    """The passage's metadata, where the message refers to it."""


class PremiseChecker:
    def __init__(self, documents: Sequence[Document], options: LoadOptions, token: CancellationToken) -> None:
        self._documents, self._options, self._token = documents, options, token

    @cached_property
    def _passages(self) -> list[Passage]:
        return [passage for document in self._documents for passage in split_passages(document)]

    @cached_property
    def _digest(self) -> str:
        return compute_digest([[document.text, document.metadata] for document in self._documents])

    def check_message(self, message: str, history: Sequence[str] = ()) -> list[Finding]:
        """Return a finding for each claim. `history` is the previous question and its answer."""
        if not any(map(str.isalnum, message)):
            return []
        prediction = self.predict(message, history)
        spans = prediction.spans[:_MAX_CLAIM_COUNT]
        if len(spans) <= 1:
            span = spans[0] if spans else Span(0, len(message), Tag.KEEP)
            findings = [self._build_finding(prediction, span, message)]
        else:
            findings = [
                self._build_finding(
                    self.predict(_isolate_span(message, span, prediction.spans), history), span, message
                )
                for span in spans
            ]
        return [finding for finding in findings if finding.outcome != Outcome.NOTHING_ASSUMED]

    def is_grounded(self) -> bool:
        """Return whether the documents, read as instructions, say to answer from the sources."""
        prediction = self.predict(GROUNDING_CLAIM, query=_GROUNDING_QUERY)
        return bool(self._passages) and prediction.probabilities[Outcome.SUPPORTED] > 0.5

    def predict(self, message: str, history: Sequence[str] = (), query: str | None = None) -> Prediction:
        """The result's passage indices count all passages, not only the retrieved ones."""
        model = load_checker_model(self._options)

        def compute() -> Prediction:
            labels = self._format_labels(message)
            texts = [label + passage.text for label, passage in zip(labels, self._passages, strict=True)]
            search = query or " ".join([*history[:1], message])
            indices = retrieve_passages(search, texts, _PASSAGE_COUNT, self._options, self._token)
            self._token.raise_if_cancelled_or_expired()
            passages = [texts[index] for index in indices]
            prediction = model.predict(passages, history, message)
            if query is None:
                prediction = verify_prediction(prediction, passages, history, message, self._options)
            return replace(prediction, evidence=dict(zip(indices, prediction.evidence.values(), strict=True)))

        return model.cache.get_or_compute([self._digest, list(history), message, query], compute)

    def _format_labels(self, message: str) -> list[str]:
        return format_labels([passage.metadata for passage in self._passages], message)

    def _build_finding(self, prediction: Prediction, span: Span, message: str) -> Finding:
        outcome, index = select_outcome(prediction, span), prediction.evidence_index
        if outcome is None:
            return Finding(Outcome.ABSENT, span, prediction.language, is_confident=False)
        finding = Finding(outcome, span, prediction.language, prediction.is_polar)
        if index is None or outcome not in (Outcome.SUPPORTED, Outcome.CONTRADICTED):
            return finding
        return replace(finding, passage=self._passages[index], label=self._format_labels(message)[index])


def select_outcome(prediction: Prediction, span: Span, thresholds: Thresholds = THRESHOLDS) -> Outcome | None:
    """Return `None` for a claim that reaches no threshold."""
    supported, nothing_assumed, contradicted, absent, guessed = prediction.probabilities
    has_sources, is_claim = (
        prediction.evidence_index is not None,
        span.tag != Tag.KEEP and nothing_assumed < 0.5,
    )
    if is_claim and span.tag in (Tag.GUESS, Tag.DISPUTE):
        # A guess without a value is often the user's own fact, so it stays if it is probably sound.
        min_soundness = thresholds.sound_guess if span.value or span.tag == Tag.DISPUTE else 0.5
        if has_sources and supported + nothing_assumed > min_soundness:
            return Outcome.SUPPORTED if supported > nothing_assumed else Outcome.NOTHING_ASSUMED
        return Outcome.CONTRADICTED if has_sources and contradicted > 0.5 else Outcome.GUESSED
    if has_sources:
        if contradicted > (thresholds.answer_is_no if prediction.is_polar else thresholds.contradicted):
            return Outcome.CONTRADICTED
        if absent > thresholds.absent:
            return Outcome.ABSENT
        if is_claim and supported > 0.5:
            return Outcome.SUPPORTED
    if is_claim and guessed > 0.5:
        return Outcome.GUESSED
    return None if is_claim else Outcome.NOTHING_ASSUMED


def _isolate_span(message: str, kept: Span, spans: Sequence[Span]) -> str:
    for span in reversed(spans):
        if span != kept:
            message = message[: span.start] + message[span.end :]
    return message
