"""Acts on the checker's findings: builds the text that replaces one user turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ccd_integrations.chat.messages import splice_text
from ccd_integrations.chat.report import Action
from ccd_integrations.premises.checker import Finding
from ccd_integrations.premises.network import Outcome, Tag
from ccd_integrations.premises.opening import GenerateLine, open_question
from ccd_integrations.premises.phrases import PHRASES
from ccd_integrations.premises.splice import replace_clause
from ccd_integrations.text.words import extract_stems, extract_terms

NO_CLAIM = "the question makes no claim"
_UNCHANGED_REASONS = {
    Outcome.SUPPORTED: "the sources support the premise",
    Outcome.ABSENT: "the sources do not decide it",
}


@dataclass(frozen=True)
class Rewrite:
    text: str
    """The user's words, with any claims removed or replaced."""
    action: Action = "unchanged"
    reason: str = NO_CLAIM
    note: str = ""
    """An instruction that follows `text`."""
    replaces_question: bool = False
    """An opening "Yes" would answer another question than the user's."""
    repeats_previous_question: bool = False

    @property
    def prompt_text(self) -> str:
        return f"{self.text}\n\n{self.note}" if self.note else self.text

    def add_note(self, note: str) -> Rewrite:
        return replace(self, note=f"{note} {self.note}".strip())


@dataclass(frozen=True)
class RewriteContext:
    generate_line: GenerateLine
    previous_question: str | None = None
    """The neutral question whose answer a dispute would be about."""
    is_structured: bool = False
    """The reply fills in a schema, so it needs all of the user's values and cannot hold a correction."""
    withholds_actions: bool = False
    """The tools that would do what the user asks are not offered."""
    removes_supported_guesses: bool = False
    needs_quotation: Callable[[Finding], bool] = bool
    escape_evidence: Callable[[str], str] = str
    can_abstain: Callable[[], bool] = bool


def rewrite_message(message: str, findings: Sequence[Finding], context: RewriteContext) -> Rewrite:
    rewrite = Rewrite(
        message, reason=_UNCHANGED_REASONS.get(findings[0].outcome, NO_CLAIM) if findings else NO_CLAIM
    )
    for finding in reversed(findings):  # from the end, which keeps the earlier offsets valid
        if finding.outcome == Outcome.CONTRADICTED:
            rewrite = _correct_claim(rewrite, finding, context)
        elif finding.outcome == Outcome.GUESSED or (
            finding.outcome == Outcome.SUPPORTED and context.removes_supported_guesses
        ):
            rewrite = _neutralize_guess(rewrite, finding, context)
    if rewrite.action != "unchanged":
        text, previous = rewrite.text.strip(), context.previous_question
        if previous and rewrite.repeats_previous_question:  # with any instruction that it lacks
            text = previous if text.casefold() in previous.casefold() else f"{text} {previous}"
        return replace(rewrite, text=text)
    if note := build_abstention_note(findings, context):
        return Rewrite(message, "abstained", "the sources do not mention it", note)
    return rewrite


def build_abstention_note(findings: Sequence[Finding], context: RewriteContext) -> str:
    """Return the request to abstain, or an empty string if none applies."""
    for finding in findings:
        if finding.outcome == Outcome.ABSENT and finding.is_confident:
            return PHRASES[finding.language].abstain if context.can_abstain() else ""
    return ""


def _correct_claim(rewrite: Rewrite, finding: Finding, context: RewriteContext) -> Rewrite:
    assert finding.passage is not None
    span, phrases = finding.span, PHRASES[finding.language]
    evidence = context.escape_evidence(finding.label + finding.passage.text)
    quotation = phrases.quote.format(evidence)
    rewrite = replace(rewrite, action="corrected", reason="the sources contradict the premise")
    # A question that stands without the claim finds its own evidence, even if the checker's is wrong.
    if removed := _remove_guess(rewrite, finding, context):
        if not context.is_structured and (context.withholds_actions or removed.repeats_previous_question):
            return removed.add_note(phrases.correct.format(quotation))
        return removed.add_note(quotation) if context.needs_quotation(finding) else removed
    if context.is_structured:
        # A yes-or-no field needs the value, to answer the question.
        blanks = {span.value: "…"} if span.value and not finding.is_polar else {}
        return replace(rewrite, text=splice_text(rewrite.text, blanks)).add_note(quotation)
    request = (phrases.deny if finding.is_polar else phrases.correct).format(evidence)
    # A yes-or-no question that follows the user's circumstances is about them, so it stays.
    if span.tag == Tag.KEEP or (finding.is_polar and span.start > 0 and span.value is None):
        return rewrite.add_note(request)
    text = replace_clause(rewrite.text, span.start, span.end, request)
    return replace(rewrite, text=text, replaces_question=not finding.is_polar)


def _neutralize_guess(rewrite: Rewrite, finding: Finding, context: RewriteContext) -> Rewrite:
    neutral = _remove_guess(rewrite, finding, context) or _open_claim(rewrite, finding, context)
    if rewrite.action != "unchanged":
        return neutral or rewrite
    if neutral is None:
        return replace(rewrite, reason="no question would be left without the guess")
    return replace(neutral, action="neutralized", reason="the question guesses its own answer")


def _remove_guess(rewrite: Rewrite, finding: Finding, context: RewriteContext) -> Rewrite | None:
    span = finding.span
    if span.tag == Tag.DISPUTE and context.previous_question:
        text = replace_clause(rewrite.text, span.start, span.end)
        return replace(rewrite, text=text, replaces_question=True, repeats_previous_question=True)
    rest = f"{rewrite.text[: span.start]} {rewrite.text[span.end :]}"
    if span.tag != Tag.GUESS or not extract_terms(rest):
        return None
    stems = extract_stems(span.subject)
    subject = f"({span.subject})" if stems and stems.isdisjoint(extract_stems(rest)) else ""
    return replace(rewrite, text=replace_clause(rewrite.text, span.start, span.end, subject))


def _open_claim(rewrite: Rewrite, finding: Finding, context: RewriteContext) -> Rewrite | None:
    span, text = finding.span, rewrite.text
    if span.value is None or span.tag == Tag.DISPUTE:
        return None
    start, end = span.value
    question = open_question(
        text[span.start : start], text[start:end], text[end : span.end], context.generate_line
    )
    if question is None:
        return None
    return replace(rewrite, text=replace_clause(text, span.start, span.end, question), replaces_question=True)
