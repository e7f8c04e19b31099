"""Finds a prompt's sources: its text other than instructions, and what the user or the assistant said."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ccd_integrations.chat.messages import Message, splice_text
from ccd_integrations.premises.question import Question, find_copies, list_user_turns
from ccd_integrations.text.documents import Document

# How LlamaIndex's memory blocks and both frameworks' flattened histories mark earlier turns.
_EARLIER_TURN = re.compile(
    r"<fact>[^<]*+</fact>|<message\b[^<>]*+>(?:[^<]++|<(?!/?message\b))*+</message>"
    r"|^(?:[Uu]ser|Human|[Aa]ssistant|AI): .*",
    re.MULTILINE,
)
_MIN_INSTRUCTION_LENGTH = 25  # characters


def extract_instructions(messages: Sequence[Message], questions: Sequence[Question]) -> list[Document]:
    """Return what the application wrote, which in most prompts includes the documents."""
    return [
        _build_document(message, turn, questions)
        for turn, message in enumerate(messages)
        if message.role == "system" or turn == questions[-1].turn
    ]


def extract_sources(messages: Sequence[Message], questions: Sequence[Question]) -> list[Document]:
    """`questions` ends with the current one. Excluded text is blanked, which preserves the offsets."""
    question_turns = {question.turn for question in questions}
    user_turns = set(list_user_turns(messages))
    has_variables = any(message.source_spans for message in messages)
    documents = []
    for turn, message in enumerate(messages):
        is_tool_result = message.role in ("tool", "user") and turn not in user_turns
        if message.source_spans:
            edges = [0, *(edge for span in message.source_spans for edge in span), len(message.text)]
            text = _blank_spans(message.text, zip(edges[::2], edges[1::2], strict=True))
            documents.append(Document(text, f"messages[{turn}]"))
        elif is_tool_result or (not has_variables and (message.role == "system" or turn in question_turns)):
            document = _build_document(message, turn, questions)
            spans = [span for each in questions if each.turn == turn for span in each.instructions]
            # A short one may be a document's title or metadata.
            spans = [(start, end) for start, end in spans if end - start >= _MIN_INSTRUCTION_LENGTH]
            documents.append(replace(document, text=_blank_spans(document.text, spans)))
    return [document for document in documents if document.text.strip()]


def _build_document(message: Message, turn: int, questions: Sequence[Question]) -> Document:
    text = _blank_spans(message.text, [(each.start, each.end) for each in questions if each.turn == turn])
    text = _blank_spans(text, [match.span() for match in _EARLIER_TURN.finditer(text)])
    text = _blank_spans(text, find_copies(message, questions[-1]))
    return Document(text, f"messages[{turn}]")


def _blank_spans(text: str, spans: Iterable[tuple[int, int]]) -> str:
    return splice_text(text, {(start, end): "\n" * (end - start) for start, end in spans})
