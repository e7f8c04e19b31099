"""Extracts numbers written as digits or English words."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal

_BELOW_TWENTY = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = dict(zip(f"{_BELOW_TWENTY} {_TENS}".split(), [*range(20), *range(20, 100, 10)], strict=True))
_SCALES = {"hundred": 100, "thousand": 1000, "million": 1_000_000}
_WORD = rf"(?:{'|'.join(_VALUES | _SCALES)})\b"
_SPELLED = re.compile(rf"\b{_WORD}(?:(?:(?<=hundred) and |[- ]){_WORD}){{0,11}}")
_DIGITS = re.compile(r"(?P<grouped>[1-9]\d{0,2}(?:[,. ]\d{3}(?!\d))+)(?P<fraction>[.,]\d+)?|\d+(?:[.,]\d+)?")
# As a spreadsheet writes it. From 1E+11 it does so unasked and drops digits, so such a number stays as typed.
SCIENTIFIC_NUMBER = re.compile(r"(?<![\w.,])-?\d(?:[.,]\d{1,15})?[eE][+-](?:0\d|10)(?!\w)")


def extract_numbers(text: str) -> set[float]:
    """A lone "one" is excluded, since it is often a pronoun."""
    text = unicodedata.normalize("NFKC", text).casefold()
    numbers = set()
    for match in _DIGITS.finditer(text):
        digits = (
            re.sub(r"\D", "", match["grouped"]) + (match["fraction"] or "") if match["grouped"] else match[0]
        )
        numbers.add(float(digits.replace(",", ".")))
    return numbers | {number for words in _SPELLED.findall(text) for number in _parse_words(words)}


def replace_number(text: str, number: float, replacement: str) -> str:
    """Replace each occurrence of `number` that is written in digits."""
    return _DIGITS.sub(lambda match: replacement if extract_numbers(match[0]) == {number} else match[0], text)


def expand_scientific_notation(text: str) -> str:
    """Rewrite "3.0E+01" as "30"."""
    return SCIENTIFIC_NUMBER.sub(lambda match: f"{Decimal(match[0].replace(',', '.')).normalize():f}", text)


def _parse_words(words: str) -> Iterator[int]:
    total = group = 0
    for word in re.findall(_WORD, words):
        if word == "hundred":
            group = 100 * (group or 1)
        elif word in _SCALES:
            total, group = total + _SCALES[word] * (group or 1), 0
        elif group % 100 == 0 or (group % 100 >= 20 and group % 10 == 0 and _VALUES[word] < 10):
            group += _VALUES[word]
        else:  # another number starts, as in "two three-day passes"
            yield total + group
            total, group = 0, _VALUES[word]
    if words != "one":
        yield total + group
