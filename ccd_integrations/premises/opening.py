"""Turns one claim into the open question that it answers."""

from collections.abc import Callable, Sequence

from ccd_integrations.chat.messages import Message
from ccd_integrations.evidence.lexical import compute_word_recall
from ccd_integrations.text.numbers import extract_numbers
from ccd_integrations.text.words import QUESTION_MARK, contains_phrase

type GenerateLine = Callable[[Sequence[Message]], str]

_INSTRUCTION = (
    "Write the question that the [bracketed] words answer, in the same language. Leave those words out."
)
_EXAMPLES = (
    ("The ferry leaves at [6:40], doesn't it?", "When does the ferry leave?"),
    ("So tenants get [three] spare keys?", "How many spare keys do tenants get?"),
    ("Der Kurs kostet [80 Euro], oder?", "Wie viel kostet der Kurs?"),
    ("the crane is certified for [12] tonnes", "How many tonnes is the crane certified for?"),
    ("El museo está en [Toledo], ¿verdad?", "¿Dónde está el museo?"),
    ("I take it [the harbour master] signs the permits.", "Who signs the permits?"),
    ("La garantie dure [deux ans], non ?", "Combien de temps dure la garantie ?"),
    ("Please confirm that you bake it in [a steel tin].", "What do you bake it in?"),
)
_PREAMBLE = (
    Message("system", _INSTRUCTION),
    *(
        turn
        for claim, question in _EXAMPLES
        for turn in (Message("user", claim), Message("assistant", question))
    ),
)


def open_question(before: str, value: str, after: str, generate_line: GenerateLine) -> str | None:
    """Return the question that `value` answers, or `None` if the model did not write one."""
    question = generate_line([*_PREAMBLE, Message("user", f"{before}[{value}]{after}")]).strip()
    topic = f"{before} {after}"
    is_faithful = (
        [mark.end() for mark in QUESTION_MARK.finditer(question)] == [len(question)]
        and not contains_phrase(question, value)
        and extract_numbers(question) == extract_numbers(topic)
        and compute_word_recall(question, topic) >= 0.5  # otherwise it changed the subject or the language
    )
    return question if is_faithful else None
