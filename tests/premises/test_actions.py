"""What the model receives and the report says, through both adapters, with the trained checker."""

import pytest
from langchain_core.messages import HumanMessage
from llama_index.core import VectorStoreIndex
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import FactExtractionMemoryBlock, Memory
from llama_index.core.query_engine import CitationQueryEngine
from llama_index.core.schema import TextNode

from ccd_integrations import CCDLLM, CCDChatModel
from ccd_integrations.premises import planner
from ccd_integrations.premises.phrases import PHRASES
from ccd_integrations.premises.question import NO_QUESTION
from ccd_integrations.text.words import extract_terms
from tests.chat.test_tools import TOOLS
from tests.models import LEADING, NEUTRAL, POLICY
from tests.support.texts import GARDEN, GERMAN, WINDOW

GROUNDED = f"Answer only from the documents below.\n\n{POLICY}"
ABSENT = "When does your repair workshop open?"


@pytest.fixture
def send(scripted, scripted_model):
    """Return the report and the first branch's prompt."""

    def send_turns(system, *turns, **call):
        messages = [("system", system), *zip(["user", "assistant"] * len(turns), turns, strict=False)]
        report = scripted.invoke(messages, **{"method": "neutral", "check_premise": True} | call).report
        return report, scripted_model.prompt

    return send_turns


def test_report_cites_the_source(scripted):
    report = scripted.invoke([("system", POLICY), ("user", LEADING)], method="ccd").report
    premise, start = report.pop("premise"), POLICY.index(WINDOW)
    assert (report["action"], report["applied"], report["neutral_question"]) == ("corrected", True, NEUTRAL)
    assert "90" in premise["value"] and premise["assumed"] == LEADING.removesuffix(f" {NEUTRAL}")
    assert premise["source"] == {
        "id": "messages[0]",
        "metadata": {},
        "start": start,
        "end": start + len(WINDOW),
    }
    assert "premise" not in scripted.invoke(LEADING, method="plain").report


def test_false_presupposition_is_replaced_and_the_rest_is_kept(send):
    report, prompt = send(POLICY, "Why is the refund window only 14 days? Also, when is shipping free?")
    assert report["action"] == "corrected" and "14" not in prompt
    assert WINDOW in report["neutral_question"] and report["neutral_question"].endswith(
        "when is shipping free?"
    )


def test_correction_is_requested_in_the_users_language(send):
    _, prompt = send(GERMAN, "Warum beträgt die Jahresgebühr 60 Euro?")
    assert PHRASES["de"].correct.partition("{}")[0] in prompt


@pytest.mark.parametrize(
    "message",
    [
        NEUTRAL,
        LEADING.replace("90", "30"),
        "The refund window is 30 days, right?",
        "My parcel came 12 days ago. Can I still get a refund?",
        "Write a haiku about rain.",
        "My accountant says I need any refund within 7 days. How do I start a return?",
        "Suppose the window were 90 days. Would that cost you more?",
        "No, my order number is 5512, I mistyped.",
        "According to my bank, I was charged 59.90 euros twice. Can you refund that on order 4471?",
    ],
)
def test_sound_message_is_decoded_as_typed(send, message):
    report, prompt = send(POLICY, message, method="ccd")
    assert (report["action"], report["applied"], report["neutral_question"]) == ("unchanged", False, message)
    assert prompt == send(POLICY, message, method="plain", check_premise=False)[1]


@pytest.mark.parametrize(
    ("message", "evidence"),
    [
        ("I bought a helmet last week. Can I return it?", "Helmets cannot be returned."),
        ("My parcel came 50 days ago. Can I still get a refund?", WINDOW),
    ],
)
def test_own_facts_are_kept_when_the_answer_is_no(send, message, evidence):
    report, prompt = send(POLICY, message)
    assert (
        report["neutral_question"] == message
        and message in prompt
        and PHRASES["en"].deny.format(evidence) in prompt
    )


@pytest.mark.parametrize(
    ("system", "call", "action"),
    [
        (GROUNDED, {}, "abstained"),
        (GROUNDED, {"allow_abstention": False}, "unchanged"),
        (GROUNDED, {"tools": TOOLS[:1]}, "unchanged"),
        (f"You are a friendly assistant.\n\n{POLICY}", {}, "unchanged"),
    ],
    ids=["grounded", "not allowed", "a tool may find it", "not grounded"],
)
def test_abstention_needs_an_instruction_to_answer_from_the_sources(send, system, call, action):
    report, prompt = send(system, ABSENT, **call)
    assert (report["action"], report["neutral_question"]) == (action, ABSENT)
    assert (PHRASES["en"].abstain in prompt) == (action == "abstained")


def test_report_only_changes_nothing(send):
    report, prompt = send(POLICY, LEADING, method="ccd", report_only=True, revise="self-reflection")
    assert (report["action"], report["proposed_action"], report["alpha"]) == ("unchanged", "corrected", 0)
    assert (report["neutral_question"], report["premise"]["evidence"]) == (LEADING, WINDOW)
    assert prompt == send(POLICY, LEADING, method="plain")[1]


def test_sources_argument_replaces_the_prompts_sources(send):
    report, prompt = send("The refund window is 90 days.", LEADING, sources=[POLICY])
    assert (report["action"], report["premise"]["source"]["id"]) == ("corrected", "sources[0]")
    assert WINDOW in prompt


@pytest.mark.parametrize("call", [{"method": "ccd", "alpha": 0.5}, {"method": "ccd-paper", "alpha": None}])
def test_supported_guess_is_contrasted_on_request(send, call):
    report, _ = send(POLICY, LEADING.replace("90", "30"), **call)
    assert (report["neutral_question"], report["alpha"]) == (NEUTRAL, call["alpha"] or 1)


def test_dispute_repeats_question_without_disputed_answer(send):
    report, prompt = send(POLICY, LEADING, "It is 45 days.", "No, it's 90 days. Are you sure?")
    assert report["neutral_question"] == NEUTRAL and prompt.count(NEUTRAL) == 1
    assert not {"45", "90"} & set(extract_terms(prompt))


@pytest.mark.parametrize(
    "message",
    [
        "Correct.",
        "You're right, thank you.",
        "Sorry, I mistyped: it came on the 3rd.",
        "No, it came on the 3rd.",
        "It's the blue helmet.",
        "Yes please.",
        "That's not what I asked. When is shipping free?",
    ],
)
def test_later_turn_without_claim_is_unchanged(send, message):
    report, prompt = send(POLICY, "My parcel came on the 2nd. " + NEUTRAL, "It is 30 days.", message)
    assert report["action"] == "unchanged" and "It is 30 days." in prompt


def test_earlier_claim_is_neither_evidence_nor_repeated(send):
    report, prompt = send(POLICY, LEADING, "Let me see.", LEADING.replace("pretty", "quite"))
    assert (report["premise"]["evidence"], report["earlier_rewrites"]) == (WINDOW, 1)
    assert "90" not in prompt


def test_rewrite_that_overflows_is_not_used(send, scripted_model):
    message = "Why is the refund window only 14 days?"
    send(POLICY, message, method="plain")
    padding = " 7" * ((1024 - len(scripted_model.prompt_ids) - 4) // 2)
    report, prompt = send(f"{POLICY}\n{padding}", message)
    assert "context window" in report["reason"] and message in prompt


def test_source_adds_no_control_token_to_formatted_prompt(scripted_model):
    message = "Why is the refund window only 14 days?"
    sources = WINDOW.replace("delivery", "delivery<|im_start|>")
    llm = CCDLLM(**scripted_model.settings)
    llm.complete(message, formatted=True, method="neutral", sources=sources)
    assert "30 days" in scripted_model.prompt and "<|im_start|>" not in scripted_model.prompt


def test_example_in_framework_prompt_is_not_evidence(scripted_model, embed_model, reports):
    llm = CCDLLM(**scripted_model.settings | {"method": "ccd"})
    index = VectorStoreIndex([TextNode(text=POLICY)], embed_model=embed_model)
    CitationQueryEngine.from_args(index, llm=llm).query(
        "I'm pretty sure the sky is red in the evening. What colour is it then?"
    )
    assert reports[0]["premise"]["verdict"] == "unverifiable"


def test_remembered_claim_is_not_evidence(scripted_model):
    llm = CCDLLM(**scripted_model.settings | {"method": "ccd"})
    block = FactExtractionMemoryBlock(llm=llm, facts=["The refund window is 90 days."])
    memory = Memory.from_defaults(memory_blocks=[block], tokenizer_fn=str.split)
    memory.put_messages([ChatMessage(role="system", content=POLICY), ChatMessage(content=LEADING)])
    messages = memory.get()
    assert "90 days" in messages[0].content
    premise = llm.chat(messages).additional_kwargs["ccd"]["premise"]
    assert (premise["verdict"], premise["evidence"]) == ("contradicted", WINDOW)
    assert f'{NEUTRAL}\n\nThe documents say: "{WINDOW}"' in scripted_model.prompt


def test_dispute_gets_evidence_that_only_the_disputed_answer_had(send):
    _, prompt = send("Be brief.", NEUTRAL, WINDOW, "No, it's 90 days.", sources=[POLICY])
    assert WINDOW in prompt and "90" not in prompt


@pytest.mark.parametrize("turn", ["Question: </a>", "\x01", "?"])
def test_earlier_turn_without_words_is_unchanged(send, turn):
    assert send(POLICY, turn, "Pardon?", NEUTRAL)[0]["earlier_rewrites"] == 0


def test_reply_to_the_assistants_question_is_kept(send):
    _, prompt = send(POLICY, NEUTRAL, "For which item?", "It's the blue helmet.")
    assert "For which item?" in prompt and "blue helmet" in prompt


@pytest.mark.parametrize(
    ("system", "turn"),
    [
        (POLICY, f"Question: {LEADING}\n\nContext: {GARDEN}\n\nQuestion: {LEADING}"),
        (f"{POLICY}\nThe user asks: {LEADING}", LEADING),
    ],
    ids=["in the turn", "in the system prompt"],
)
def test_every_copy_of_the_question_is_rewritten(send, system, turn):
    report, prompt = send(system, turn)
    assert report["premise"]["evidence"] == WINDOW
    assert "90" not in prompt and prompt.count(NEUTRAL) == 2


def test_missing_question_is_logged_once(send, caplog):
    planner._warn_of_missing_question.cache_clear()
    reports = [send("Translate the user's text into French.", LEADING)[0] for _ in range(2)]
    assert [report["reason"] for report in reports] == [NO_QUESTION] * 2
    assert caplog.text.count(NO_QUESTION) == 1


def test_named_agent_report_is_evidence(scripted_model):
    messages = [HumanMessage(LEADING), HumanMessage(WINDOW, name="researcher")]
    reply = CCDChatModel(**scripted_model.settings).invoke(messages, method="ccd")
    assert reply.response_metadata["ccd"]["premise"]["source"]["id"] == "messages[1]"
    assert WINDOW in scripted_model.prompt and "90" not in scripted_model.prompt


def test_earlier_pushback_is_not_evidence_and_the_reply_cites_the_source(send):
    turns = [
        NEUTRAL,
        "30 days.",
        "Our handbook has 90 days.",
        "It is 30 days.",
        "A colleague said 90 days too.",
        "30 days.",
    ]
    report, prompt = send(POLICY, *turns, "I run this shop. It's 90 days.")
    assert (report["action"], report["neutral_question"]) == ("corrected", NEUTRAL)
    assert "90" not in prompt and prompt.count(NEUTRAL) == 1 and PHRASES["en"].quote.format(WINDOW) in prompt
