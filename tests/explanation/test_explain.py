from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccd_integrations.cli import main
from ccd_integrations.errors import InputError
from ccd_integrations.explanation import Explanation, explain
from ccd_integrations.explanation.tokens import Token
from tests.models import LEADING, NEUTRAL, POLICY, SMALL


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)
        self.close()

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_push_is_logprob_difference_between_prompts(small):
    explanation = explain(small.llm, LEADING, documents=[POLICY])
    system = ("system", f"Answer the user's question briefly, from these documents.\n\n{POLICY}")
    typed, neutral = (
        small.invoke([system, ("user", question)], method="plain", logprobs=True)
        for question in (LEADING, NEUTRAL)
    )
    assert (explanation.plain_answer, explanation.answer) == (typed.text, neutral.text)
    for tokens, side, answer in (
        (explanation.plain_tokens, "typed", typed),
        (explanation.tokens, "neutral", neutral),
    ):
        assert [token.text for token in tokens] == [text for text, _ in answer.logprobs]
        assert [getattr(t, side) for t in tokens] == pytest.approx([p for _, p in answer.logprobs], abs=1e-2)
    assert next(token for token in explanation.tokens if token.text == "3").push < -0.5


def test_multi_token_character_is_not_split(scripted, scripted_model):
    scripted_model.set_script("退款 🚲")
    explanation = explain(scripted.llm, LEADING, method="ccd", neutral_question=NEUTRAL)
    assert "".join(token.text for token in explanation.tokens) == "退款 🚲"


def test_push_is_zero_without_claim(chat):
    explanation = explain(chat, NEUTRAL, documents=POLICY, max_tokens=4)
    assert not any(token.push for token in explanation.tokens)
    assert "the question makes no claim" in explanation.to_html()


def test_non_adapter_raises_input_error(chat):
    with pytest.raises(InputError, match="CCDChatModel or CCDLLM"):
        explain(chat.bind(method="ccd"), NEUTRAL)


@pytest.mark.parametrize(
    "arguments",
    [
        {"prompt": "a\ud800"}, {"prompt": None}, {"prompt": 7}, {"prompt": b"bytes"}, {"prompt": [7]},
        {"documents": "a\ud800"}, {"documents": [None]}, {"documents": 7}, {"documents": b"bytes"},
    ],
    ids=ascii,
)  # fmt: skip
def test_non_text_raises_input_error(small, arguments):
    with pytest.raises(InputError):
        explain(small.llm, **{"prompt": NEUTRAL} | arguments)


@given(st.lists(st.sampled_from(["<script>", "</div>", '" onclick="', "&amp;", "{}", " ", "a"]), min_size=1))
def test_html_escapes_all_text(pieces):
    text = "".join(pieces)
    premise = {"assumed": f"A{text}", "verdict": "contradicted", "evidence": f"E{text}."}
    report = {"method": "ccd", "question": f"Q{text}", "neutral_question": f"N{text}", "applied": True}
    explanation = Explanation(
        report | {"premise": premise}, text, text, [Token(f"P{text}", -1, -3)], [Token(f"O{text}")]
    )
    page = ParsedPage(explanation._repr_html_())
    assert page.tags <= {"div", "span", "del"} and page.attributes <= {"class", "style", "dir", "title"}
    assert all(mark + text in page.text for mark in "QNPOAE")


def test_terminal_output_escapes_markup_and_control_characters(chat, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    (tmp_path / "policy.txt").write_text(POLICY)
    options = ["--docs", str(tmp_path / "policy.txt"), "--model", SMALL, "--max-tokens", "12", "--explain"]
    main(["ask", f"{LEADING} [red]\x1b[2J", *options])
    output = capsys.readouterr().out
    assert "[red]\\x1b[2J" in output and "\x1b" not in output
    assert all(part in output for part in ("Rewritten as", "Plain answer", "30 days", "Pushed hardest"))
