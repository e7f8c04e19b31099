"""Renders an explanation for a terminal."""

from collections.abc import Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from ccd_integrations.chat.report import describe_action
from ccd_integrations.cli.terminal import escape_control_characters
from ccd_integrations.explanation import Explanation
from ccd_integrations.explanation.tokens import Token, diff_question

_POSITIVE_COLORS = ("#ffe0c2", "#ffb877", "#f58a2b")
_NEGATIVE_COLORS = ("#d3e6ff", "#9cc6ff", "#5fa3fa")
_MIN_INTENSITY = 0.1


def render_table(explanation: Explanation) -> Table:
    report = explanation.report
    question = Text()
    for text, kept in diff_question(report["question"] or "", report["neutral_question"] or ""):
        question.append(escape_control_characters(text), "" if kept else "strike dim")
    heading, description = describe_action(report)
    caption = "Orange: the premise made the token likelier. Blue: less likely."
    table = Table(show_header=False, show_lines=True, box=box.ROUNDED, caption=caption, expand=True)
    for _ in range(2):
        table.add_column(ratio=1, overflow="fold")
    table.add_row(
        _render_cell("Question", question),
        _render_cell(heading, Text(escape_control_characters(description))),
    )
    table.add_row(
        _render_cell("Plain answer", _render_tokens(explanation.plain_tokens)),
        _render_cell(f"Answer ({report['method']})", _render_tokens(explanation.tokens)),
    )
    return table


def _render_cell(label: str, content: Text) -> Text:
    return Text.assemble((label, "bold"), "\n", content)


def _render_tokens(tokens: Sequence[Token]) -> Text:
    text = Text()
    for token in tokens:
        colors = _POSITIVE_COLORS if token.push > 0 else _NEGATIVE_COLORS
        color = colors[min(len(colors) - 1, int(token.intensity * len(colors)))]
        text.append(
            escape_control_characters(token.text),
            f"black on {color}" if token.intensity >= _MIN_INTENSITY else "",
        )
    most_affected = max(tokens, key=lambda token: abs(token.push))
    if most_affected.intensity >= _MIN_INTENSITY:  # also readable without colours
        text.append(
            escape_control_characters(
                f'\n\nPushed hardest: "{most_affected.text.strip()}" ({most_affected.probability_label})'
            ),
            "dim",
        )
    return text
