"""Splits documents into passages that can be read alone: sentences, table rows and JSON records."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ccd_integrations.text.documents import Document
from ccd_integrations.text.sentences import MAX_SENTENCE_LENGTH, split_sentences

_TABLE_RULE = re.compile(r"[ \t]*+\|?(?:[ \t]*+:?-++:?[ \t]*+\|)++(?:[ \t]*+:?-++:?)?\s*")
_HEADING = re.compile(r"#{1,6} +(\S.*)")
_METADATA_LINE = re.compile(r"([\w-]{1,30}): (\S.{0,200})(?<![.!?。])")
_CLAUSE_NUMBER = re.compile(r"\d{1,2}\.")
_MAX_HEADER_LINES = 16
_RECORD_BOUNDARY = re.compile(r"(?<=\})\s*+,\s*+(?=\{)")


@dataclass(frozen=True)
class Passage:
    document: Document
    start: int
    end: int
    text: str
    """Unlike the quotation, a table row's text names its columns."""
    metadata: dict[str, Any]
    """The document's, and any heading or `key: value` lines above the passage."""

    @property
    def quotation(self) -> str:
        return self.document.text[self.start : self.end]


def split_passages(document: Document) -> Iterator[Passage]:
    if is_json(document.text):
        yield from _split_records(document)
        return
    metadata = document.metadata
    for block in _group_lines(document.text):
        texts = [line[0].strip() for line in block]
        if heading := _HEADING.fullmatch(texts[0]):
            metadata = metadata | {"section": heading[1]}
        elif len(texts) <= _MAX_HEADER_LINES and all(fields := list(map(_METADATA_LINE.fullmatch, texts))):
            # LlamaIndex writes a node's metadata as such a block above its text.
            metadata = document.metadata | {field[1]: field[2] for field in fields if field}
            yield from _split_prose(document, block[0].start(), block[-1].end(), document.metadata)
            continue
        yield from _split_block(document, block, metadata)


def _group_lines(text: str) -> Iterator[list[re.Match[str]]]:
    """Yield blocks of lines, which end at a blank line or before a heading."""
    block: list[re.Match[str]] = []
    for line in re.finditer(r".*\n?", text):  # the last match is empty
        if block and (not line[0].strip() or _HEADING.match(line[0])):
            yield block
            block = []
        if line[0].strip():
            block.append(line)


def _split_block(
    document: Document, lines: list[re.Match[str]], metadata: dict[str, Any]
) -> Iterator[Passage]:
    rule = next((index for index, line in enumerate(lines) if index and _TABLE_RULE.fullmatch(line[0])), None)
    if rule is None:
        yield from _split_prose(document, lines[0].start(), lines[-1].end(), metadata)
        return
    yield from _split_prose(document, lines[0].start(), lines[rule - 1].start(), metadata)
    columns = _split_cells(lines[rule - 1][0])
    for line in lines[rule + 1 :]:
        cells = _split_cells(line[0])
        if len(cells) == len(columns):
            text = "; ".join(f"{column}: {cell}" for column, cell in zip(columns, cells, strict=True))
            yield Passage(document, line.start(), line.start() + len(line[0].rstrip()), text, metadata)
        else:
            yield from _split_prose(document, *line.span(), metadata)


def _split_prose(document: Document, start: int, end: int, metadata: dict[str, Any]) -> Iterator[Passage]:
    for sentence in split_sentences(document.text[start:end]):
        text = " ".join(sentence.text.split())
        if not _CLAUSE_NUMBER.fullmatch(text):
            yield Passage(document, start + sentence.start, start + sentence.end, text, metadata)


def _split_records(document: Document) -> Iterator[Passage]:
    boundaries = [(0, 0), *(each.span() for each in _RECORD_BOUNDARY.finditer(document.text))]
    for (_, start), (end, _) in pairwise([*boundaries, (len(document.text), 0)]):
        text = " ".join(document.text[start:end].split())
        if len(text) <= MAX_SENTENCE_LENGTH:
            yield Passage(document, start, end, text, document.metadata)
        else:
            yield from _split_prose(document, start, end, document.metadata)


def _split_cells(row: str) -> list[str]:
    return [cell.strip()[:MAX_SENTENCE_LENGTH] for cell in row.strip().strip("|").split("|")]


def is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), list | dict)
    except ValueError, RecursionError:
        return False
