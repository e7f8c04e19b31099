"""Token scores and the question diff, for both the HTML and the terminal view."""

import math
import re
from dataclasses import dataclass
from difflib import SequenceMatcher

_SATURATION_NATS = 4.0  # nats: about 55 times as likely
_MAX_DIFF_WORDS = 1000  # words; matching takes quadratic time


@dataclass(frozen=True)
class Token:
    text: str
    typed: float = 0.0
    """The log-probability given the original question."""
    neutral: float = 0.0
    """The log-probability given the neutral question."""

    @property
    def push(self) -> float:
        """Positive if the premise made the token likelier."""
        return self.typed - self.neutral

    @property
    def intensity(self) -> float:
        """The shading intensity, from 0 to 1."""
        return min(1.0, abs(self.push) / _SATURATION_NATS)

    @property
    def probability_label(self) -> str:
        return f"{math.exp(self.neutral):.0%} if neutral, {math.exp(self.typed):.0%} as typed"


def diff_question(question: str, rewrite: str) -> list[tuple[str, bool]]:
    """Return (text, is_kept) segments of `question`. Above `_MAX_DIFF_WORDS`, return one segment."""
    old, new = (re.findall(r"\S+\s*|\s+", text) for text in (question, rewrite))
    if max(len(old), len(new)) > _MAX_DIFF_WORDS:
        return [(question, True)]
    matcher = SequenceMatcher(None, [word.strip() for word in old], [word.strip() for word in new], False)
    return [
        ("".join(old[start:end]), kind == "equal")
        for kind, start, end, _, _ in matcher.get_opcodes()
        if start < end
    ]
