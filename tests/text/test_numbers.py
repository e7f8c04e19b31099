import pytest

from ccd_integrations.text.numbers import extract_numbers


def test_extract_numbers_normalizes_notation():
    assert extract_numbers("$1,400, forty-five kg, 2,5 m, the one for １２") == {1400, 45, 2.5, 12}
    assert extract_numbers("two three-day passes, twenty-four seven") == {2, 3, 24, 7}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.125 mg", 0.125),
        ("1,250.50", 1250.5),
        ("two hundred", 200),
        ("three thousand one hundred and sixty-five", 3165),
    ],
)
def test_number_has_its_real_value(text, expected):
    assert extract_numbers(text) == {expected}
