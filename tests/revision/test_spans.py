"""Span-level refinement, with the real support check and scripted replacements."""

import pytest
from langchain_core.language_models import FakeListChatModel

from ccd_integrations import CCDChatModel
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.revision.spans import refine_spans
from ccd_integrations.text.documents import Document
from tests.models import NEUTRAL, POLICY
from tests.support.texts import FALSE, TRUE, WINDOW

HELMETS = "Helmets cannot be returned."


def refine_draft(draft, replacement, source=POLICY):
    prompts = []

    def generate_text(messages):
        prompts.append(messages[-1].text)
        return replacement

    return *refine_spans(draft, [Document(source, "policy")], NEUTRAL, generate_text, LoadOptions()), prompts


def test_only_unsupported_span_is_regenerated():
    template = f"- {HELMETS}\n- {{}}\n\n```\nrefund_window = 90\n```\nHope that helps!"
    draft = template.format(FALSE)
    revised, spans, (prompt,) = refine_draft(draft, f"{TRUE} An extra sentence.")
    assert revised == template.format(TRUE)
    start = draft.index(FALSE)
    assert spans == [
        {"start": start, "end": start + len(FALSE), "label": "contradicted", "replacement": TRUE}
    ]
    assert WINDOW in prompt and prompt.endswith("The refund window is ___ days.")


def test_unsupported_span_is_masked_even_if_evidence_has_its_words():
    source = "The refund window is 30 days, and the warranty lasts 90 days."
    _, _, (prompt,) = refine_draft(FALSE, TRUE, source)
    assert "Sentence: The refund window is ___" in prompt and prompt.count("90") == 1


def test_replacement_inherits_missing_terminator():
    assert refine_draft(FALSE, "30 days")[0] == "30 days."


@pytest.mark.parametrize("replacement", ["The refund window is 60 days.", ""])
def test_span_is_kept_without_supported_replacement(replacement):
    revised, (span,), _ = refine_draft(FALSE, replacement)
    assert (revised, span["replacement"]) == (FALSE, None)


@pytest.mark.parametrize("draft", [f"- {FALSE}\n- {TRUE}", f"- {TRUE}\n- {FALSE}"])
def test_span_is_deleted_if_replacement_repeats_another_sentence(draft):
    assert refine_draft(draft, TRUE)[0] == f"- {TRUE}"


def test_span_is_not_replaced_from_irrelevant_source():
    instruction = "You are a helpful assistant."
    revised, _, prompts = refine_draft(FALSE, instruction, source=instruction)
    assert (revised, prompts) == (FALSE, [])


@pytest.mark.parametrize(
    ("messages", "arguments"),
    [([("system", POLICY), ("user", NEUTRAL)], {}), ([("user", NEUTRAL)], {"sources": [POLICY]})],
    ids=["sources in the prompt", "sources argument"],
)
def test_adapter_reports_refined_draft(scripted, scripted_model, messages, arguments):
    def select_script(step, _):
        """The scripts share their first token, which is decoded before this runs."""
        if step == 1:
            is_draft = scripted_model.prompt.count("<|im_start|>assistant") == 1
            scripted_model.set_script(FALSE if is_draft else TRUE, before_step=select_script)

    scripted_model.set_script(FALSE, before_step=select_script)
    reply = scripted.invoke(messages, revise="span-refinement", **arguments)
    revision = reply.report["revision"]
    assert (revision["draft"], revision["revised"], reply.text) == (FALSE, TRUE, TRUE)
    assert FALSE not in scripted_model.prompt
    assert reply.output_tokens == 3 * len(scripted_model.script)


def test_wrapped_model_draft_is_refined():
    model = FakeListChatModel(responses=[FALSE, TRUE, "The final reply."])
    llm = CCDChatModel(model=model, method="plain", revise="span-refinement")
    reply = llm.invoke([("system", POLICY), ("user", NEUTRAL)])
    assert (reply.response_metadata["ccd"]["revision"]["revised"], reply.text) == (TRUE, "The final reply.")


def test_draft_without_sources_is_unchanged(scripted):
    revision = scripted.invoke(NEUTRAL, revise="span-refinement").report["revision"]
    assert revision == {"kind": "span-refinement", "draft": "Fine.", "revised": "Fine.", "spans": []}
