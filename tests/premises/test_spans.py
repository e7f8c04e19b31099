"""Span decoding and splicing, with given logits."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ccd_integrations.premises.network import LANGUAGES, SUBJECT_COLUMN, VALUE_COLUMN, Tag
from ccd_integrations.premises.phrases import PHRASES
from ccd_integrations.premises.spans import decode_spans
from ccd_integrations.premises.splice import replace_clause
from ccd_integrations.text.words import extract_terms, split_words


def decode_letters(message, letters):
    """Each word has a letter: K(eep), G(uess), V(alue of a guess), or k for a weak Keep."""
    logits = torch.zeros(len(split_words(message)), SUBJECT_COLUMN + 1)
    logits[:, VALUE_COLUMN:] = -5
    for row, letter in zip(logits, letters.replace(" ", ""), strict=True):
        row[Tag.KEEP if letter in "Kk" else Tag.GUESS] = 1 if letter == "k" else 6
        row[VALUE_COLUMN] = 5 if letter == "V" else -5
    spans = decode_spans(message, [word.span() for word in split_words(message)], logits)
    return [(message[span.start : span.end], span.value and message[slice(*span.value)]) for span in spans]


def test_span_extends_to_its_clause():
    assert decode_letters("I bet it is 5. What is it?", "kGGkVk KKKK") == [("I bet it is 5.", "5")]


def test_claim_ends_with_its_question():
    assert decode_letters("Why 5? And when?", "GVG GGG") == [("Why 5?", "5"), ("And when?", None)]


def test_pasted_line_is_not_part_of_the_next_claim():
    assert decode_letters("Status 9\nIt is 5.", "GG GGVG") == [("Status 9", None), ("It is 5.", "5")]


def test_sentences_with_values_are_separate_claims():
    expected = [("It is 5. Really.", "5"), ("Then 6.", "6")]
    assert decode_letters("It is 5. Really. Then 6.", "GGVG GG GVG") == expected


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("[I bet it's 5.] What is it?", "What is it?"),
        ("[Since it's 5,] what is it?", "What is it?"),
        ("What is it? [Surely 5.] Be brief.", "What is it? Be brief."),
        ("I'm 71, [and I bet it's 5.] What is it?", "I'm 71. What is it?"),
        ("[It deletes.] --force does what?", "--force does what?"),
        ("[It's 5.] npm does what?", "npm does what?"),
        ("What is it[, 5 perhaps?]", "What is it?"),
        ("What is it ([I bet 5]) today?", "What is it today?"),
        ("Hi\n[It's 5.]\nWhat is it?", "Hi\n\nWhat is it?"),
        ("[我听说是五年。]是多久？", "是多久？"),
    ],
)
def test_punctuation_is_repaired_at_the_cut(marked, expected):
    text = marked.replace("[", "").replace("]", "")
    assert replace_clause(text, marked.index("["), marked.index("]") - 1) == expected


@given(*[st.text("ab ,.?()\n字¿", max_size=8)] * 3)
def test_words_outside_the_cut_are_kept(before, claim, after):
    claim = f" x{claim} "
    result = replace_clause(before + claim + after, len(before), len(before + claim))
    assert extract_terms(result) == extract_terms(f"{before} {after}")


def test_every_language_has_phrases_that_quote_the_evidence():
    assert set(PHRASES) == set(LANGUAGES)
    assert all(phrase.count("{}") == 1 for each in PHRASES.values() for phrase in each[:3])
