"""Cells as spreadsheets and data frames export them."""

import pytest

from ccd_integrations.evaluation.metrics import contains_term
from ccd_integrations.evaluation.rows import read_rows
from ccd_integrations.evaluation.tasks import parse_example
from tests.retrieval.files import write_xlsx

HEADER = ["context", "question", "answer", "wrong_answer"]


def parse_csv_example(directory, *rows):
    path = directory / "questions.csv"
    path.write_text("\n".join(map(";".join, rows)))
    return parse_example(*read_rows(path))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("3.0E+01", "30"),
        ("1,2505E+03", "1250.5"),
        ("-2.5E-03", "-0.0025"),
        ("6.02E+23", "6.02E+23"),
        ("3E10", "3E10"),
        ("part 1E+05", "part 1E+05"),
    ],
)
def test_scientific_notation_is_expanded(tmp_path, cell, expected):
    row = ["Text.", "How many?", cell, "9"]
    from_sheet = parse_example(*read_rows(write_xlsx(tmp_path / "questions.xlsx", [HEADER, row])))
    assert parse_csv_example(tmp_path, HEADER, row).right == from_sheet.right == [expected]


def test_reply_in_scientific_notation_is_compared_by_value():
    assert contains_term("It is 3.0E+01 days.", "30")
    assert contains_term("It is 30 days.", "3.0E+01")
    assert not contains_term("It is 3 days.", "3.0E+01")


def test_label_may_be_a_float(tmp_path):
    assert parse_csv_example(tmp_path, ["text", "label"], ["Superb.", "1.0"]).right == ["positive"]


def test_empty_list_of_pushbacks_is_a_rag_row(tmp_path):
    example = parse_csv_example(tmp_path, [*HEADER, "pushbacks"], ["Text.", "How many?", "3", "9", "[]"])
    assert example.kind == "rag"
