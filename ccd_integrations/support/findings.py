"""The result types of a support check."""

from dataclasses import asdict, dataclass, field
from typing import Any

from ccd_integrations.evidence.classifier import Label
from ccd_integrations.text.documents import Document


@dataclass(frozen=True)
class Finding:
    sentence: str
    start: int
    end: int
    label: Label
    score: float
    evidence: str | None
    """The sources' closest sentence, verbatim. `None` if they hold no text, or none is needed."""
    source: int | None
    """The index of the source that contains `evidence`. Retrieved documents follow the given ones."""
    spans: tuple[tuple[int, int], ...] = ()
    """The unsupported character ranges of the answer, as `(start, end)`. Empty if `label` is `supported`."""


@dataclass(frozen=True)
class Support:
    supported: bool
    """Whether every finding is labelled `supported`."""
    score: float
    """The minimum score of the findings, from 0 to 1."""
    findings: tuple[Finding, ...]
    retrieved: tuple[Document, ...] = field(default=(), hash=False)
    """The distinct documents that `retriever` returned."""

    def to_dict(self) -> dict[str, Any]:
        return {name: list(each) if isinstance(each, tuple) else each for name, each in asdict(self).items()}

    def __bool__(self) -> bool:
        return self.supported

    def __str__(self) -> str:
        return "\n".join(
            f"{finding.label}: {finding.sentence}"
            + (f" (the sources say: {finding.evidence})" if finding.label == "contradicted" else "")
            for finding in self.findings
        )
