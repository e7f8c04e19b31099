"""Renders a JSON document as short passages of `key: value` pairs, which a language model reads better."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ccd_integrations.evidence.passages import Passage
from ccd_integrations.text.documents import Document
from ccd_integrations.text.sentences import MAX_SENTENCE_LENGTH, split_sentences

_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+"|\[\]|[^\s"{}\[\],:]++)(\s*+:)?|[{}\[\]]')
_ENCODED_CHARACTER = re.compile(r"(?i)\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|.")
_WORD_BOUNDARY = re.compile(r"_|(?<=[a-z]{3})(?=[A-Z])")
_LITERALS = {"true": "yes", "false": "no", "null": "unknown", "[]": "none"}
_MAX_VALUE_LENGTH = 160  # characters; a longer string is split into sentences
_MAX_KEY_LENGTH = 80
_MAX_IDENTIFIED_DEPTH = 8  # bounds the size of a passage's metadata


@dataclass
class _Container:
    name: str
    metadata: dict[str, Any]
    """Includes the first field of each enclosing record, which usually identifies it."""
    is_identified: bool = False
    fields: list[tuple[int, int, str]] = field(default_factory=list)
    """The start, end and text of the consecutive scalar fields that are not yet in a passage."""


def split_json_fields(document: Document) -> Iterator[Passage]:
    """`document.text` must be valid JSON. `json.loads` is insufficient, since it reports no offsets."""
    stack, key, key_start = [_Container("", document.metadata)], "", None
    for token in _TOKEN.finditer(document.text):
        container = stack[-1]
        if token[2]:
            key, key_start = (
                _WORD_BOUNDARY.sub(" ", _decode_string(token[1]))[:_MAX_KEY_LENGTH],
                token.start(),
            )
            continue
        if token[1] and len(token[1]) <= _MAX_VALUE_LENGTH:
            value = _decode_string(token[1]) if token[1][0] == '"' else _LITERALS.get(token[1], token[1])
            if container.fields and token.end() - container.fields[0][0] > MAX_SENTENCE_LENGTH:
                yield from _flush_fields(document, container)
            container.fields.append(
                (key_start or token.start(), token.end(), f"{key}: {value}" if key else value)
            )
            if key and not container.is_identified and len(stack) <= _MAX_IDENTIFIED_DEPTH:
                container.metadata, container.is_identified = container.metadata | {key: value}, True
        else:
            yield from _flush_fields(document, container)
            if token[1]:
                yield from _split_string(document, token, container.metadata)
            elif token[0] in "{[":
                is_nested = container.is_identified and token[0] == "{"
                stack.append(_Container(key or container.name, container.metadata, is_nested))
            else:
                stack.pop()
        key, key_start = "", None


def _flush_fields(document: Document, container: _Container) -> Iterator[Passage]:
    if fields := container.fields:
        text = "; ".join(text for _, _, text in fields)
        text = " ".join((f"{container.name}: {text}." if container.name else f"{text}.").split())
        yield Passage(document, fields[0][0], fields[-1][1], text, container.metadata)
        container.fields = []


def _split_string(document: Document, token: re.Match[str], metadata: dict[str, Any]) -> Iterator[Passage]:
    if token[1][0] != '"':
        return
    characters = _ENCODED_CHARACTER.finditer(document.text, token.start() + 1, token.end())
    offsets = [character.start() for character in characters]
    for sentence in split_sentences(_decode_string(token[1])):
        text = " ".join(sentence.text.split())
        yield Passage(document, offsets[sentence.start], offsets[sentence.end], text, metadata)


def _decode_string(literal: str) -> str:
    """An escape may encode a lone surrogate, which tokenizers reject."""
    return json.loads(literal).encode(errors="replace").decode()
