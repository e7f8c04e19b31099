import pytest
from hypothesis import given

from ccd_integrations.text.sentences import MAX_SENTENCE_LENGTH, split_sentences
from tests.text.strategies import texts


@given(texts)
def test_sentence_offsets_cover_every_letter(text):
    sentences = split_sentences(text)
    assert all(text[s.start : s.end] == s.text and len(s.text) <= MAX_SENTENCE_LENGTH for s in sentences)
    assert [c for s in sentences for c in s.text if c.isalpha()] == [c for c in text if c.isalpha()]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Okoye paid $3.50 on Jan. 4.", "She left."],
        ["Der Kurs beginnt am 3. Mai.", "Er ist voll."],
        ["窑很热。", "门关着。"],
    ],
)
def test_split_occurs_only_at_sentence_boundaries(sentences):
    assert [sentence.text for sentence in split_sentences(" ".join(sentences))] == sentences


@pytest.mark.parametrize("character", ".!?…")
@pytest.mark.parametrize("separator", ["", " "])
def test_long_terminator_run_preserves_words(character, separator):
    sentences = split_sentences(f"Index{character * 20_000}{separator}Kilns are hot. Clay dries.")
    assert sentences[0].text.rstrip(character) == "Index"
    assert [s.text.lstrip(character) for s in sentences[1:]] == ["Kilns are hot.", "Clay dries."]
