"""What was done to a request, and why. Every value is plain JSON."""

from typing import Any, Literal, NotRequired, TypedDict

type Action = Literal["unchanged", "corrected", "abstained", "neutralized"]


class Citation(TypedDict):
    id: str
    """A document's or node's own id, or else its position, such as `sources[2]` or `messages[0]`."""
    metadata: dict[str, Any]
    start: int
    """With `end`, the character range of the evidence in that source's text."""
    end: int


class ClaimVerdict(TypedDict):
    assumed: str
    """The user's own words that make the claim."""
    start: int
    """With `end`, the character range of `assumed` in the question."""
    end: int
    value: str | None
    verdict: Literal["supported", "contradicted", "unverifiable"]
    evidence: str | None
    source: Citation | None


class Verdict(ClaimVerdict):
    others: list[ClaimVerdict]


class Report(TypedDict):
    method: str
    question: str | None
    neutral_question: str | None
    action: Action
    applied: bool
    reason: str
    alpha: float
    earlier_rewrites: int
    premise: NotRequired[Verdict | None]
    proposed_action: NotRequired[Action]
    revision: NotRequired[dict[str, Any]]


def create_report(method: str = "plain", question: str | None = None) -> Report:
    return Report(
        method=method, question=question, neutral_question=question, action="unchanged", applied=False,
        reason=f"the method is {method}", alpha=0.0, earlier_rewrites=0,
    )  # fmt: skip


def describe_action(report: Report) -> tuple[str, str]:
    """Return a heading and a text for display."""
    if report["neutral_question"] != report["question"]:
        return "Rewritten as", report["neutral_question"] or ""
    return report["action"].title() if report["applied"] else "Not rewritten", report["reason"]
