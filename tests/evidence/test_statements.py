import pytest

from ccd_integrations.evidence.statements import build_statements
from ccd_integrations.text.sentences import split_sentences


@pytest.mark.parametrize(
    ("answer", "statements"),
    [
        ("Two hours.", ["How long is a firing? Two hours."]),
        (
            "No. It takes all day. Bring lunch.",
            ["No. It takes all day.", "It takes all day.", "Bring lunch."],
        ),
        ("Bring:\n- Clay\n- An apron", ["Bring: Clay", "Bring: Clay", "Bring: An apron"]),
    ],
)
def test_fragment_is_prefixed_with_context_without_user_claim(answer, statements):
    assert build_statements(split_sentences(answer), "I say ten hours. How long is a firing?") == statements
