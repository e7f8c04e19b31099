"""Finding the user's question in a prompt."""

import json
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from llama_index.core.agent.workflow.prompts import DEFAULT_STATE_PROMPT

from ccd_integrations.chat.messages import Message
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.premises import question as question_module
from ccd_integrations.premises.prompt_sources import extract_sources
from ccd_integrations.premises.segments import split_segments
from ccd_integrations.premises.text_tasks import is_text_task
from tests.models import LEADING, POLICY

find_question = partial(question_module.find_question, is_text_task=partial(is_text_task, LoadOptions()))

FAQ = "Question: I think helmets are returnable, right?\nAnswer: No.\nReview: I'm sure it was 60 days."
EMAIL = f"Hi,\n\n{LEADING}\n\nRegards,\nSales"


@pytest.mark.parametrize(
    "layout",
    [
        "Use the context.\nQuestion: {q} \nContext: {d} \nAnswer:",
        "{d}\n\n{q}",
        "{q}\n\n{d}",
        "Kontext:\n{d}\n\nFrage: {q}\nAntwort:",
        "<documents>\n{d}\n</documents>\n<question>{q}</question>",
        "<documents>\n{d}\n</documents>\n\n{q}",
        "### Sources\n{d}\n\n### Question\n{q}\n\n### Answer\n",
        "Context:\n{d}\n\nQuestion: {q}\n\nRules:\n- Be brief.\n- Cite the context.",
        "Question: {q}\nThought:Search.\nObservation: {d}\nThought:",
        "<kaynak>{d}</kaynak>\n<istek>{q}</istek>",
    ],
)
def test_the_question_is_found_among_documents(layout):
    assert (
        find_question([Message("user", layout.format(q=LEADING, d=f"{POLICY}\n{FAQ}"))], None).text == LEADING
    )


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"question": LEADING, "context": POLICY}),
        DEFAULT_STATE_PROMPT.format(state={"cart": [], "step": 2}, msg=LEADING),
        f"Here is our policy: {POLICY} The customer asks: {LEADING}",
    ],
    ids=["json", "agent state", "one line"],
)
def test_the_question_is_found_among_fields(text):
    assert find_question([Message("user", text)], None).text == LEADING


@pytest.mark.parametrize(
    "turns",
    [
        [("user", f"Summarize this.\n\n{POLICY}\n\n{LEADING}")],
        [("user", f"{POLICY}\n{FAQ}")],
        [("user", f"Question: {LEADING}\nResponse: 90 days.\nScore:")],
        [("system", "Anonymize each message that you receive."), ("user", LEADING)],
        [("user", f"{LEADING}\n\nRewrite the text above in a formal tone.")],
        [("system", "Translate the user's text into French."), ("user", LEADING)],
        [("system", "You are a careful and strict teacher who will grade essays."), ("user", LEADING)],
    ],
)
def test_text_task_input_is_not_a_question(turns):
    assert find_question([Message(*turn) for turn in turns], None) is None


@pytest.mark.parametrize("padding", [" " * 40_000, "\n" + " " * 40_000 + "\n"], ids=["inline", "own line"])
def test_question_is_found_before_long_whitespace_run(padding):
    assert find_question([Message("user", LEADING + padding)], None).text == LEADING


@pytest.mark.parametrize(
    "instruction",
    [
        "The written exam counts for half of the grade.",
        "Keep your summary short.",
        "Store the vanilla bean extract in a cool place.",
        "You are a tutor for grade 5 students.",
        "Use the following extracts from our policy.",
    ],
)
def test_instruction_that_mentions_a_task_word_is_no_text_task(instruction):
    messages = [Message("system", f"{instruction}\n\n{POLICY}"), Message("user", LEADING)]
    assert find_question(messages, None).text == LEADING


def test_whole_turn_is_the_question_if_the_documents_are_elsewhere():
    assert find_question([Message("system", POLICY), Message("user", EMAIL)], None).text == EMAIL


@pytest.mark.parametrize(
    "later",
    [
        [Message("user", POLICY, name="researcher")],
        [
            Message("assistant", "Action: a"),
            Message("user", "Observation: 1"),
            Message("user", f"Observation: {POLICY}"),
        ],
        [Message("assistant", "Searching."), Message("user", f"Tool output:\n{POLICY}")],
    ],
    ids=["another agent", "two observations", "tool result"],
)
def test_text_that_the_user_did_not_send_is_a_source(later):
    messages = [Message("user", LEADING), *later]
    question = find_question(messages, None)
    assert (question.turn, question.text) == (0, LEADING)
    assert POLICY in extract_sources(messages, [question])[-1].text


def test_instructions_are_not_sources():
    messages = [Message("user", f"Answer the question from the context.\n\nContext:\n{POLICY}\n\n{LEADING}")]
    [source] = extract_sources(messages, [find_question(messages, None)])
    assert source.text.split() == ["Context:", *POLICY.split()]


def test_named_speakers_in_a_group_chat_are_users():
    assert (
        find_question([Message("user", "Hello", name="a"), Message("user", LEADING, name="b")], None).turn
        == 1
    )


@given(st.text(st.sampled_from('ab1.?:\n "<>[]字。\x1c\u200b_²'), max_size=40))
def test_segments_cover_the_text_in_order(text):
    parts = [text[segment.start : segment.end] for segment in split_segments(text, 40)]
    assert all(part == part.strip() != "" for part in parts)
    assert "".join("".join(parts).split()) == "".join(text.split())
