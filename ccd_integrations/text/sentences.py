"""Splits text in any script into sentences with character offsets."""

import re
from dataclasses import dataclass

MAX_SENTENCE_LENGTH = 400  # characters; longer sentences are split into chunks

_CLOSERS = r"""["'”’»)\]」』）*_]*"""
# The lookbehind keeps a long run of terminators from being rescanned at each of its characters.
_END = re.compile(rf"(?<![.!?…])[.!?…]++{_CLOSERS}(?=\s)|[。！？؟۔।॥።։။។]+{_CLOSERS}|\n")
_MARKER = re.compile(r"\s*(?:(?:[-*•>]|#+|\d{1,2}[.)])\s+)*")
_TITLES = "Mr|Mrs|Ms|Dr|Dra|Prof|St|Mt|Sr|Sra|Mme|Gen|Gov|Sen|Rep|Rev|Lt|Col|Sgt|Capt|vs|bzw|vgl|ggf|inkl"
_ABBREVIATED = re.compile(rf"(?<![\w'’°-])(?:{_TITLES}|[A-ZА-Я]|(?:[^\W\d]\. ?)+[^\W\d])\.\Z")
_BEFORE_NUMBER = re.compile(r"\b(?:No|Nr|Art|Fig|Abs|[Aa]pprox|ca|pp?|Jan|Feb|Aug|Sept?|Oct|Nov|Dec)\.\Z")
_GERMAN_MONTH = re.compile(r"(?:Januar|Februar|März|April|Mai|Ju[nl]i|August|\w+[mo]ber|Jahrhunderts?)\b")
_CONTEXT_LENGTH = 16  # characters inspected on each side of a terminator


@dataclass(frozen=True)
class Sentence:
    text: str
    start: int
    end: int


def split_sentences(text: str) -> list[Sentence]:
    """Every word is in exactly one sentence, except list item numbers."""
    sentences: list[Sentence] = []
    start = _skip_list_marker(text, 0)
    for end in _END.finditer(text):
        if end.end() > start and _ends_sentence(text, end, start):
            sentences += _split_span(text, start, end.end())
            start = _skip_list_marker(text, end.end()) if end[0] == "\n" else end.end()
    return sentences + _split_span(text, start, len(text))


def _skip_list_marker(text: str, line_start: int) -> int:
    marker = _MARKER.match(text, line_start)
    return marker.end() if marker else line_start


def _ends_sentence(text: str, end: re.Match[str], start: int) -> bool:
    before, after = (
        text[max(0, end.start() - _CONTEXT_LENGTH) : end.end()],
        text[end.end() : end.end() + _CONTEXT_LENGTH],
    )
    following = after.lstrip(" \t")
    if end[0] == "\n":  # a wrapped line continues in lower case
        return not following[:1].islower() or end.start() - start < 40 or ":" in after
    if end[0][0] not in ".!?…":
        return True
    if following[:1].islower():  # an abbreviation or a quotation, unless the writer uses no capitals
        return end[0] == "." and bool(re.search(r"(?:\w{5}|\d|\s)\.\Z", before))
    if _ABBREVIATED.search(before) or (following[:1].isdigit() and _BEFORE_NUMBER.search(before)):
        return False
    return not (re.search(r"(?<![\d.,])\d\d?\.\Z", before) and _GERMAN_MONTH.match(following))


def _split_span(text: str, start: int, end: int) -> list[Sentence]:
    chunks = []
    while start < end:
        stop = end if end - start <= MAX_SENTENCE_LENGTH else _find_last_break(text, start)
        chunk = text[start:stop]
        if any(map(str.isalnum, chunk)):
            first = stop - len(chunk.lstrip())
            chunks.append(Sentence(chunk.strip(), first, first + len(chunk.strip())))
        start = stop
    return chunks


def _find_last_break(text: str, start: int) -> int:
    min_index, max_index = start + MAX_SENTENCE_LENGTH // 2, start + MAX_SENTENCE_LENGTH
    for separators in (("; ", "；"), (", ", "，", "、"), (" ",)):
        if (index := max(text.rfind(separator, min_index, max_index) for separator in separators)) >= 0:
            return index + 1
    return max_index
