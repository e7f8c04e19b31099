"""Converts an answer's sentences into self-contained statements."""

import re
from collections.abc import Sequence
from itertools import pairwise

from ccd_integrations.text.sentences import Sentence, split_sentences
from ccd_integrations.text.words import QUESTION_MARK, UNSPACED, extract_terms

LEADING_NO = re.compile(r"(?i)(?:no|nope|nein|non|não|nee|нет|不是?|いいえ)(?:[,，、]\s*|[.!。！]?$)")
_MAX_FRAGMENT_WORDS = 4  # words
_OPEN_QUESTION = re.compile(r"(?i)\b(?:wh(?:at|ich|o|om|ose|en|ere|y)|how|or \w+)\b")
_YES_NO_QUESTION = re.compile(
    r"(?i)^(?:is|are|was|were|do|does|did|can|could|will|would|has|have|should)(?:n?['’]t)?\b"
    r"|,(?: [\w'’]+){1,3} ?\?$|吗[?？]$"
)
_TERMINATORS = ".!?。！？"


def build_statements(sentences: Sequence[Sentence], question: str | None) -> list[str]:
    """Return one statement per sentence. Fragments are prefixed with `question` or their list header."""
    statements: list[str] = []
    prefix = extract_questions(question or "")
    if (
        _YES_NO_QUESTION.search(prefix)
        and not _OPEN_QUESTION.search(prefix)
        and sum(_count_words(s.text) for s in sentences) > 1
    ):
        prefix = ""  # as a prefix, "It is 90 days, right?" would become part of the statement
    for text, following in pairwise([*(sentence.text for sentence in sentences), ""]):
        last_character, is_first = text.rstrip("*_")[-1], not statements
        is_list_header = last_character in ":："
        if is_list_header and following:
            statements.append(f"{text} {following}")
        elif _count_words(text) <= _MAX_FRAGMENT_WORDS and (is_first or last_character not in _TERMINATORS):
            statements.append(f"{prefix} {text}" if prefix else _strip_leading_no(text))
        else:
            statements.append(text)
        prefix = text if is_list_header else prefix
    first_sentence = sentences[0].text
    if (
        len(statements) > 1 and first_sentence[-1] in _TERMINATORS and _count_words(first_sentence) <= 1
    ):  # "No." or "Sure!"
        statements[0] = f"{first_sentence} {statements[1]}"
    return statements


def build_contexts(sentences: Sequence[Sentence], question: str | None) -> list[str]:
    """Return the text that each sentence continues, if any: `question`, or a fragment's list header."""
    pairs = zip(sentences, build_statements(sentences, question), strict=True)
    prefixes = [statement.rpartition(sentence.text)[0].strip() for sentence, statement in pairs]
    return [extract_questions(question or ""), *prefixes[1:]]


def extract_questions(message: str) -> str:
    """Return the last two interrogative sentences of `message`, or else its last sentence."""
    sentences = [sentence.text for sentence in split_sentences(message)]
    questions = [text for text in sentences if QUESTION_MARK.search(text)]
    return " ".join(questions[-2:] or sentences[-1:])


def _strip_leading_no(fragment: str) -> str:
    """Without its question, "No, 30 days" would be classified as a negation of "30 days"."""
    match = LEADING_NO.match(fragment)
    return fragment[match.end() :] if match and extract_terms(fragment[match.end() :]) else fragment


def _count_words(text: str) -> float:
    return sum(0.5 if UNSPACED.match(word) else 1 for word in extract_terms(text))
