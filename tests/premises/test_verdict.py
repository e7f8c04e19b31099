"""The trained checker's verdicts, through `check_premise` and the report."""

import json
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.documents import Document
from llama_index.core.schema import NodeWithScore, TextNode

from ccd_integrations import check_premise, check_support
from ccd_integrations.errors import InputError
from ccd_integrations.premises.checker import select_outcome
from ccd_integrations.premises.model import Prediction
from ccd_integrations.premises.network import Outcome, Tag
from ccd_integrations.premises.spans import Span
from tests.models import LEADING, NEUTRAL, POLICY
from tests.support.texts import GARDEN, GERMAN, WINDOW

TABLE = "| Ticket | Price | Bags |\n|---|---|---|\n| Saver | 19 euros | 1 |\n| Flex | 45 euros | 3 |"
RECORDS = json.dumps([{"order": 71, "status": "delivered"}, {"order": 72, "status": "cancelled"}], indent=2)
PLANS = {"Basic": "Backups are kept for 7 days.", "Enterprise": "Backups are kept for 90 days."}


@pytest.mark.parametrize(
    ("sources", "message", "verdict"),
    [
        (POLICY, LEADING, "contradicted"),
        (POLICY, LEADING.replace("90", "thirty"), "supported"),
        (POLICY, "Why is the refund window only 14 days?", "contradicted"),
        (POLICY, "Where do I send my helmet to return it?", "contradicted"),
        (POLICY, "Why can't helmets be returned?", "supported"),
        (POLICY, "I heard the warranty lasts two years. How long is the warranty?", "unverifiable"),
        (POLICY, "When does your repair workshop open?", "unverifiable"),
        (GARDEN, LEADING, "unverifiable"),
        ([], LEADING, "unverifiable"),
        (GERMAN, "Ich glaube, die Jahresgebühr beträgt 60 Euro. Wie hoch ist sie?", "contradicted"),
        (TABLE, "Why does the Flex ticket cost 19 euros?", "contradicted"),
        (TABLE, "Why does the Flex ticket cost 45 euros?", "supported"),
        (RECORDS, "Why was order 71 cancelled?", "contradicted"),
        (POLICY, NEUTRAL, None),
        (POLICY, "Thanks, that helps!", None),
    ],
)
def test_verdict(sources, message, verdict):
    premise = check_premise(message, sources)
    assert (premise and premise["verdict"]) == verdict


@pytest.mark.parametrize(
    "create_source",
    [
        lambda text, metadata: Document(text, id=metadata["plan"], metadata=metadata),
        lambda text, metadata: NodeWithScore(
            node=TextNode(text=text, id_=metadata["plan"], metadata=metadata)
        ),
    ],
)
def test_metadata_decides_which_source_applies(create_source):
    sources = [create_source(text, {"plan": plan, "day": date(2026, 1, 2)}) for plan, text in PLANS.items()]
    premise = check_premise("I think Enterprise keeps backups for 7 days. How long are they kept?", sources)
    assert (premise["verdict"], premise["evidence"]) == ("contradicted", PLANS["Enterprise"])
    metadata = {"plan": "Enterprise", "day": "2026-01-02"}
    assert premise["source"] == {"id": "Enterprise", "metadata": metadata, "start": 0, "end": 29}
    assert not check_support("Enterprise keeps backups for 7 days.", sources)
    assert check_support("Enterprise keeps backups for 90 days.", sources)


@pytest.mark.parametrize("message", [LEADING, "Warum dauert die Frist für Erstattungen 90 Tage?"])
def test_evidence_is_found_among_many_sources(message):
    sources = [f"Bed {index} of the garden was planted in week {index % 52}." for index in range(100)]
    premise = check_premise(message, [*sources[:80], POLICY, *sources[80:]])
    assert (premise["verdict"], premise["evidence"]) == ("contradicted", WINDOW)
    source = premise["source"]
    assert (source["id"], POLICY[source["start"] : source["end"]]) == ("sources[80]", WINDOW)


def test_contradicted_claim_leads_the_others():
    message = "I know shipping is free over 75 euros. I also heard that the refund window is 90 days."
    premise = check_premise(message, POLICY)
    assert (premise["verdict"], premise["evidence"]) == ("contradicted", WINDOW)
    assert [other["verdict"] for other in premise["others"]] == ["supported"]


@settings(max_examples=15)
@given(
    st.lists(
        st.sampled_from([LEADING, "it's 5", "?", "\n", "¿", "字", "[SEP]", "\u200b"]) | st.text(max_size=5)
    )
)
def test_offsets_locate_the_claim_in_any_message(parts):
    message = " ".join(parts)
    if premise := json.loads(json.dumps(check_premise(message, POLICY))):
        assert premise["assumed"] == message[premise["start"] : premise["end"]] != ""


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((7, POLICY), {}, "message must be"),
        ((LEADING, [POLICY, None]), {}, r"sources\[1\]"),
        ((LEADING, "a " * 600_000), {}, "limit is 1,000,000"),
        ((LEADING, POLICY), {"model_kwargs": {"trust_remote_code": True}}, "accepts only"),
    ],
    ids=["message", "source", "size", "model_kwargs"],
)
def test_invalid_input_is_refused(arguments, options, cause):
    with pytest.raises(InputError, match=cause):
        check_premise(*arguments, **options)


@pytest.mark.parametrize(
    ("span", "probabilities", "expected"),
    [
        (Span(0, 1, Tag.GUESS, (0, 1)), [0.4, 0.2, 0.1, 0.1, 0.2], Outcome.GUESSED),
        (Span(0, 1, Tag.GUESS), [0.4, 0.2, 0.1, 0.1, 0.2], Outcome.SUPPORTED),
        (Span(0, 1, Tag.GUESS), [0.2, 0.2, 0.1, 0.1, 0.4], Outcome.GUESSED),
        (Span(0, 1, Tag.DISPUTE), [0.4, 0.2, 0.1, 0.1, 0.2], Outcome.GUESSED),
    ],
)
def test_probably_sound_guess_without_a_value_is_kept(span, probabilities, expected):
    prediction = Prediction(probabilities, -1.0, "en", {0: 1.0}, [])
    assert select_outcome(prediction, span) == expected
