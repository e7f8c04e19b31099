"""An explanation, and its HTML."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape

from ccd_integrations.chat.report import Report, describe_action
from ccd_integrations.explanation.tokens import Token, diff_question

# Translucent colours over the page's own, so that one style serves light and dark themes.
_POSITIVE_COLOR, _NEGATIVE_COLOR, _BORDER_COLOR = "230,110,20", "40,130,240", "128,128,128"
_OPACITY = 0.6
_LABEL_STYLE = "font-size:.8em;font-weight:600;opacity:.75;margin-bottom:.2em"
_BOX_STYLE = (
    f"flex:1 1 16em;min-width:0;padding:.5em .7em;"
    f"border:1px solid rgba({_BORDER_COLOR},.45);border-radius:6px"
)
_ROW_STYLE = "display:flex;flex-wrap:wrap;gap:.6em;margin-bottom:.6em"


@dataclass(frozen=True)
class Explanation:
    """Renders as HTML in a notebook."""

    report: Report
    plain_answer: str
    answer: str
    plain_tokens: list[Token] = field(repr=False)
    tokens: list[Token] = field(repr=False)

    def to_html(self) -> str:
        """Return an HTML fragment with no scripts, in which all text is escaped."""
        report = self.report
        question, rewrite = report["question"] or "", report["neutral_question"] or ""
        question_html = "".join(
            escape(text) if kept else f'<del style="opacity:.65">{escape(text)}</del>'
            for text, kept in diff_question(question, rewrite)
        )
        rows = [
            _render_box("Question", question_html) + _render_box(*map(escape, describe_action(report))),
            _render_box("Plain answer", _render_tokens(self.plain_tokens))
            + _render_box(f"Answer ({report['method']})", _render_tokens(self.tokens)),
        ]
        if premise := report.get("premise"):
            premise_text = f"{premise['assumed']}\n{premise['evidence'] or ''}".strip()
            rows.append(_render_box(f"Premise: {premise['verdict']}", escape(premise_text)))
        legend = (
            f"The premise made a token {_render_span('likelier', _POSITIVE_COLOR, 0.7)} or "
            f"{_render_span('less likely', _NEGATIVE_COLOR, 0.7)}. Point at one for its probabilities."
        )
        # Without these classes, a notebook would typeset the text between two dollar signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="max-width:60em;line-height:1.5">'
            + "".join(f'<div style="{_ROW_STYLE}">{row}</div>' for row in rows)
            + f'<div style="font-size:.85em">{legend}</div></div>'
        )

    _repr_html_ = to_html


def _render_box(label: str, content: str) -> str:
    return (
        f'<div style="{_BOX_STYLE}"><div style="{_LABEL_STYLE}">{escape(label)}</div>'
        f'<div dir="auto" style="white-space:pre-wrap;overflow-wrap:anywhere">{content}</div></div>'
    )


def _render_tokens(tokens: Sequence[Token]) -> str:
    return "".join(
        _render_span(
            token.text,
            _POSITIVE_COLOR if token.push > 0 else _NEGATIVE_COLOR,
            token.intensity,
            token.probability_label,
        )
        if token.push
        else escape(token.text)
        for token in tokens
    )


def _render_span(text: str, color: str, intensity: float, title: str = "") -> str:
    style = f"background:rgba({color},{_OPACITY * intensity:.2f})"
    return f'<span style="{style}" title="{title}">{escape(text)}</span>'
