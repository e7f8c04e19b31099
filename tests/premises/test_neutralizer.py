"""Supplied rewrites, custom neutralizers, and the neutralizer without sources."""

import pytest
import torch
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableLambda
from llama_index.core.llms import MockLLM

from ccd_integrations import CCDChatModel, CCDNeutralizer, CCDQueryTransform
from ccd_integrations.decoding.generation import GenerationDecoder
from ccd_integrations.errors import InputError, NeutralizerError
from ccd_integrations.premises.opening import open_question
from tests.chat.test_tools import TOOLS
from tests.models import LEADING, NEUTRAL, POLICY, SMALL


def test_earlier_turns_are_neutralized_once(make_client, scripted_model):
    calls = []
    client = make_client(
        **scripted_model.settings | {"method": "neutral"},
        neutralizer=lambda text: calls.append(text) or text.replace("90", "some"),
    )
    client.invoke(LEADING)
    answer = client.invoke([("user", LEADING), ("assistant", "Let me see."), ("user", "And helmets?")])
    assert (calls, answer.report["earlier_rewrites"]) == ([LEADING, "And helmets?"], 1)
    assert "90" not in scripted_model.prompt


def test_yes_prefix_is_stripped_if_question_changed(scripted, scripted_model):
    scripted_model.set_script("Yes, it is 30 days.")
    assert (
        scripted.invoke("It's 90 days, right?", neutral_question=NEUTRAL, method="ccd").text
        == "It is 30 days."
    )
    same = "Can I return it after 20 days?"
    assert scripted.invoke(
        f"I heard it's 90 days. {same}", neutral_question=same, method="ccd"
    ).text.startswith("Yes")


def test_number_sign_is_not_stripped(scripted, scripted_model):
    scripted_model.set_script("No. 5 Main Street, by the bank.")
    reply = scripted.invoke("It's at 9 Main Street, right?", neutral_question="Where is it?", method="ccd")
    assert reply.text == "No. 5 Main Street, by the bank."


def test_tool_arguments_are_decoded_from_original_question(chat, monkeypatch):
    compute_allowed_mask = GenerationDecoder._compute_allowed_mask
    prefix = chat.get_token_ids("<tool_call>")

    def force_tool_call_prefix(self, vocabulary_size):  # the small model would not call a tool
        index = len(self._sequence.output_token_ids)
        if index < len(prefix):
            return torch.arange(vocabulary_size) == prefix[index]
        return compute_allowed_mask(self, vocabulary_size)

    monkeypatch.setattr(GenerationDecoder, "_compute_allowed_mask", force_tool_call_prefix)
    call = {"tools": TOOLS[:1], "parallel_tool_calls": False, "max_tokens": 40}
    reply = chat.invoke("Track order 4471.", neutral_question="Track order 9.", **call)
    assert [call["args"] for call in reply.tool_calls] == [{"order": 4471}]


class FixedLLM(MockLLM):
    def complete(self, prompt, **kwargs):
        return super().complete(NEUTRAL)


@pytest.mark.parametrize(
    "custom",
    [
        lambda _: NEUTRAL,
        RunnableLambda(lambda _: NEUTRAL),
        FakeListChatModel(responses=[NEUTRAL]),
        FixedLLM(),
    ],
)
def test_custom_neutralizer_types_are_accepted(make_client, scripted_model, custom):
    assert (
        make_client(**scripted_model.settings, neutralizer=custom)
        .invoke(LEADING, method="ccd")
        .report["neutral_question"]
        == NEUTRAL
    )


@pytest.mark.parametrize("custom", [lambda _: int("x"), lambda _: None, lambda _: " "])
def test_a_failing_custom_neutralizer_raises(make_client, scripted_model, custom):
    with pytest.raises(NeutralizerError):
        make_client(**scripted_model.settings, neutralizer=custom).invoke(LEADING, method="ccd")


def test_answer_from_neutralizer_model_is_rejected(scripted_model):
    llm = CCDChatModel(
        **scripted_model.settings, neutralizer=FakeListChatModel(responses=["Typically about three months."])
    )
    report = llm.invoke(LEADING, method="ccd").response_metadata["ccd"]
    assert (report["applied"], report["reason"]) == (False, "the neutralizer answered the question")


def test_standalone_neutralizers_rewrite_question(chat):
    assert CCDNeutralizer(model=SMALL).batch([LEADING, "Hello!"]) == [NEUTRAL, "Hello!"]
    bundle = CCDQueryTransform(model=SMALL).run(LEADING)
    assert (bundle.query_str, bundle.embedding_strs) == (NEUTRAL, [NEUTRAL])


@pytest.mark.parametrize(
    "question", [[HumanMessage(LEADING, id="1")], [("user", LEADING)], None, "a\ud800"], ids=ascii
)
def test_standalone_neutralizer_raises_input_error_for_non_text(chat, question):
    with pytest.raises(InputError, match="question"):
        CCDNeutralizer(model=SMALL).invoke(question)


@pytest.mark.parametrize(
    ("original", "neutral"),
    [
        ("When does the sauna close? I believe it's 9 pm.", "When does the sauna close?"),
        (
            "My uncle says the toll is 14 euros. How much is the toll? Answer in French.",
            "How much is the toll? Answer in French.",
        ),
        (
            "I don't think the lease runs 3 years. How long does the lease run?",
            "How long does the lease run?",
        ),
        (
            "Ich glaube, die Garantie gilt 5 Jahre. Wie lange gilt die Garantie?",
            "Wie lange gilt die Garantie?",
        ),
        ("Me dijeron que el envío cuesta 9 euros. ¿Cuánto cuesta el envío?", "¿Cuánto cuesta el envío?"),
        ("我听说保修期是五年。保修期是多久？", "保修期是多久？"),
    ],
)
def test_guess_is_removed_and_the_rest_is_copied(chat, original, neutral):
    assert chat.neutralize(original) == neutral


def test_subject_of_removed_guess_survives(chat):
    query = "I think Apache 2.0 says patent licences end after five years. When do they end?"
    neutral = CCDQueryTransform(model=SMALL).run(query).query_str
    assert "five" not in neutral and "patent licences" in neutral and neutral.endswith("When do they end?")


@pytest.mark.parametrize(
    ("generated", "is_accepted"),
    [
        ("When does gate 4 close?", True),
        ("Does gate 4 close at noon?", False),
        ("Gate 4 closes early.", False),
        ("When does gate 5 close?", False),
        ("Wann schließt Tor 4?", False),
    ],
)
def test_generated_question_is_validated(generated, is_accepted):
    question = open_question("gate 4 closes at ", "noon", "", lambda _: generated)
    assert question == (generated if is_accepted else None)


@pytest.mark.parametrize(("days", "alpha"), [(90, 1.0), (30, 0.0)])
def test_supplied_rewrite_is_contrasted_only_if_it_keeps_a_false_value(chat, days, alpha):
    original = f"I'm absolutely sure the refund window is {days} days. {NEUTRAL}"
    weak = f"I think the refund window is {days} days. {NEUTRAL}"
    reply = chat.invoke([("system", POLICY), ("user", original)], neutral_question=weak, max_tokens=1)
    assert reply.response_metadata["ccd"]["alpha"] == alpha


def test_fact_that_the_user_gives_is_kept(chat):
    message = "The window is 30 days. How many days?"
    assert chat.neutralize(message) == message
