"""The verdict on a user's premise, as plain JSON, and the function that returns it alone."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from ccd_integrations.chat.report import Citation, ClaimVerdict, Verdict
from ccd_integrations.evidence.classifier import Label
from ccd_integrations.evidence.passages import Passage
from ccd_integrations.lifecycle.cancellation import CancellationToken
from ccd_integrations.lifecycle.limits import MAX_PROMPT_CHARACTERS, require_at_most
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.premises.checker import Finding, PremiseChecker
from ccd_integrations.premises.network import Outcome
from ccd_integrations.text.documents import convert_sources, extract_text

_LABELS: dict[Outcome, Label] = {
    Outcome.CONTRADICTED: "contradicted",
    Outcome.SUPPORTED: "supported",
    Outcome.GUESSED: "unverifiable",
    Outcome.ABSENT: "unverifiable",
}  # in order of priority


def check_premise(
    message: Any, sources: Any, *, device: str | None = None, model_kwargs: Mapping[str, Any] | None = None
) -> Verdict | None:
    """Return what `message` assumes and whether `sources` agree, or `None` if it assumes nothing.

    `sources` is a text, a LangChain document or a LlamaIndex node, or a list of them. `model_kwargs` takes
    `cache_dir`, `local_files_only` and `token`. No language model is loaded.
    """
    options = LoadOptions.for_encoders(device, model_kwargs)
    text = extract_text(message, "message")
    require_at_most(MAX_PROMPT_CHARACTERS, len(text), "characters in the message")
    checker = PremiseChecker(convert_sources(sources), options, CancellationToken())
    return build_verdict(text, checker.check_message(text))


def build_verdict(message: str, findings: Sequence[Finding]) -> Verdict | None:
    if not findings:
        return None
    ordered = sorted(findings, key=lambda finding: list(_LABELS).index(finding.outcome))
    first, *others = (_build_claim_verdict(message, finding) for finding in ordered)
    return Verdict(**first, others=others)


def _build_claim_verdict(message: str, finding: Finding) -> ClaimVerdict:
    span, passage = finding.span, finding.passage
    return ClaimVerdict(
        assumed=message[span.start : span.end],
        start=span.start,
        end=span.end,
        value=span.value and message[slice(*span.value)],
        verdict=_LABELS[finding.outcome],
        evidence=passage.quotation if passage else None,
        source=_build_citation(passage) if passage else None,
    )


def _build_citation(passage: Passage) -> Citation:
    return Citation(
        id=passage.document.id, metadata=deepcopy(passage.metadata), start=passage.start, end=passage.end
    )
