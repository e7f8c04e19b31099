"""Splits text in any script into words with character offsets."""

import re

_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_PUNCTUATION = (
    r"!-/:-@\[-`{-~¡-¿\u060c\u061b\u061f\u0964"
    r"\u2010-\u205e\u20a0-\u20bf\u3001-\u303f\uff01-\uff0f\uff1a-\uff20"
)
_LETTERS = rf"[^\s{_PUNCTUATION}{_UNSPACED}]+"
_WORD = re.compile(rf"{_LETTERS}(?:(?:['’_-]|(?<=\d)[.,:/](?=\d)){_LETTERS})*|\S")

QUESTION_MARK = re.compile("[?？؟]")
UNSPACED = re.compile(f"[{_UNSPACED}]")


def split_words(text: str) -> list[re.Match[str]]:
    """Each punctuation mark, and each character of a script without spaces, is a word of its own."""
    return list(_WORD.finditer(text))


def extract_terms(text: str) -> list[str]:
    """Return the case-folded words, without punctuation."""
    return [word for word in _WORD.findall(text.casefold()) if word[0].isalnum()]


def extract_stems(text: str) -> set[str]:
    """Return the 4-character prefixes of words over 3 characters, so that inflections compare equal."""
    return {
        word[:4] for word in extract_terms(text) if len(re.split("['’]", word)[0]) > 3 or UNSPACED.match(word)
    }


def contains_phrase(text: str, phrase: str) -> bool:
    """Return whether `phrase` occurs in `text` as whole words, ignoring case and punctuation."""
    phrase_terms = extract_terms(phrase)
    return bool(phrase_terms) and f" {' '.join(phrase_terms)} " in f" {' '.join(extract_terms(text))} "


def split_around(text: str, phrase: str) -> tuple[str, str]:
    """Return the text before and after the first occurrence of `phrase` at word boundaries."""
    words = split_words(text)
    ends = {word.end() for word in words}
    for start in (word.start() for word in words):
        if text.startswith(phrase, start) and start + len(phrase) in ends:
            return text[:start], text[start + len(phrase) :]
    return text, ""
