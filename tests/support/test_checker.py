"""Support checks on the real models, through both frameworks."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.documents import Document
from langchain_core.messages import AIMessage
from llama_index.core.base.response.schema import Response
from llama_index.core.schema import NodeWithScore, TextNode

from ccd_integrations import CCDSupportCheck, CCDSupportEvaluator, check_support
from ccd_integrations.errors import InputError
from ccd_integrations.lifecycle import limits
from ccd_integrations.settings import Settings
from ccd_integrations.support import checker
from ccd_integrations.text.sentences import split_sentences
from tests.models import LEADING, NEUTRAL, POLICY
from tests.support.texts import FALSE, GARDEN, GERMAN, TRUE, WINDOW
from tests.text.strategies import texts


def get_labels(result):
    return [finding.label for finding in result.findings]


def test_each_sentence_has_label_and_evidence():
    answer = "You have a month to get your money back. Helmets can be returned. The founder was a pilot."
    result = check_support(answer, [GARDEN, POLICY])
    assert get_labels(result) == ["supported", "contradicted", "unverifiable"]
    assert [(f.evidence, f.source) for f in result.findings[:2]] == [
        (WINDOW, 1),
        ("Helmets cannot be returned.", 1),
    ]
    assert json.loads(json.dumps(result.to_dict()))["supported"] is False


def test_sentence_is_checked_against_multiple_sources():
    assert check_support(
        "Helmets cannot be returned, and hoses are kept in a shed.", [POLICY, GARDEN]
    ).supported
    assert not check_support(
        "Helmets cannot be returned, and hoses cost 75 euros.", [POLICY, GARDEN]
    ).supported


def test_paraphrase_is_retrieved_from_end_of_long_source():
    rooms = " ".join(f"Room {number} has a desk and two chairs." for number in range(200))
    (finding,) = check_support("Staff may bring dogs.", f"{rooms} Pets are welcome at work.").findings
    assert finding.evidence == "Pets are welcome at work."


def test_german_answer_is_labelled():
    answer = "Der Beitrag liegt bei 40 Euro im Jahr. Hunde sind erlaubt. Der Vorsitzende heißt Otto."
    assert get_labels(check_support(answer, GERMAN)) == ["supported", "contradicted", "unverifiable"]


def test_short_answer_is_scored_with_question():
    verdicts = [
        check_support(answer, POLICY, question=LEADING).supported for answer in ("30 days", "75 days")
    ]
    assert verdicts == [True, False]


@pytest.mark.parametrize(
    "question", ["The refund window is 90 days, right?", "Is the refund window 90 days?"]
)
def test_only_correction_of_leading_question_is_supported(question):
    answers = ("It is 30 days.", "No, 30 days.", "No.", "Yes.")
    assert [check_support(a, POLICY, question=question).supported for a in answers] == [
        True,
        True,
        True,
        False,
    ]
    assert not check_support("No.", POLICY, question=question.replace("90", "30")).supported


def test_blended_score_is_weighted_mean():
    nli, lexical, blend = (
        check_support(FALSE, POLICY, scorer=s) for s in ("nli", "lexical", {"nli": 3, "lexical": 1})
    )
    assert blend.score == pytest.approx((3 * nli.score + lexical.score) / 4)
    assert (get_labels(lexical), get_labels(blend)) == (["supported"], ["contradicted"])


def test_runnable_accepts_documents_and_messages():
    inputs = [
        {"answer": AIMessage(text), "context": [Document(POLICY)], "input": NEUTRAL}
        for text in (TRUE, "90 days")
    ]
    assert [result.supported for result in CCDSupportCheck().batch(inputs)] == [True, False]
    with pytest.raises(InputError, match='"sources"'):
        CCDSupportCheck().invoke({"answer": TRUE})


async def test_evaluator_accepts_response_with_source_nodes():
    evaluator, nodes = CCDSupportEvaluator(), [NodeWithScore(node=TextNode(text=POLICY))]
    right, wrong, blank = [
        await evaluator.aevaluate_response(NEUTRAL, Response(text, nodes)) for text in (TRUE, FALSE, "")
    ]
    assert (right.passing, wrong.passing, blank.invalid_result) == (True, False, True)
    assert right.score > wrong.score and WINDOW in wrong.feedback
    assert check_support(Response(TRUE), nodes, question=NEUTRAL).score == right.score


@given(texts.filter(split_sentences), st.lists(texts, max_size=3), st.floats(0.01, 1))
def test_result_is_consistent_with_findings_and_sources(answer, sources, threshold):
    result = check_support(answer, sources, scorer="lexical", threshold=threshold)
    assert result.supported == all(finding.label == "supported" for finding in result.findings)
    assert 0 <= result.score == min(finding.score for finding in result.findings) <= 1
    for finding in result.findings:
        assert answer[finding.start : finding.end] == finding.sentence
        assert finding.spans == (() if finding.label == "supported" else ((finding.start, finding.end),))
        assert finding.evidence is None or finding.evidence in sources[finding.source]


@pytest.mark.parametrize("sources", [[], "", [" \n", "..."]])
def test_empty_sources_give_unverifiable(sources):
    result = check_support("Helmets can be returned.", sources)
    assert (bool(result), result.score, result.findings[0].label) == (False, 0, "unverifiable")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"answer": " ... "}, "no words"),
        ({"answer": None}, "answer must be text"),
        ({"answer": "a\ud800"}, "not valid Unicode"),
        ({"sources": None}, r"sources\[0\] must be text"),
        ({"sources": [POLICY, b"bytes"]}, r"sources\[1\] .* got bytes"),
        ({"question": 7}, "question must be text"),
        ({"answer": "a" * (checker.MAX_ANSWER_CHARACTERS + 1)}, "characters in the answer"),
        ({"answer": "Yes! " * (checker.MAX_ANSWER_SENTENCES + 1)}, "sentences in the answer"),
        ({"sources": ["a" * limits.MAX_SOURCE_CHARACTERS, "b"]}, "characters in the sources"),
        ({"sources": "Yes! " * (limits.MAX_SOURCE_SENTENCES + 1)}, "sentences in the sources"),
        ({"scorer": "bleu"}, "must be one of .* got 'bleu'"),
        ({"scorer": "judge"}, "requires llm="),
        ({"scorer": {"nli": -1}}, "positive weights"),
        ({"threshold": math.nan}, "threshold="),
        ({"llm": "a name"}, "llm= must be"),
        ({"sources": [POLICY, "a\udfff"]}, r"sources\[1\] is not valid Unicode"),
        ({"question": "a\ud800"}, "question is not valid Unicode"),
        ({"question": []}, "question must be text"),
        ({"answer": [AIMessage("Yes.")]}, "answer must be text"),
        ({"llm": Settings()}, "llm= must be"),
        ({"device": 0}, "device= must be"),
        ({"model_kwargs": "cache"}, "model_kwargs= must be"),
        ({"model_kwargs": {"revision": "main"}}, "accepts only cache_dir"),
        ({"nli_model": 3}, "nli_model= must be"),
    ],
)
def test_invalid_argument_raises_input_error(arguments, cause):
    with pytest.raises(InputError, match=cause):
        check_support(**{"answer": "Helmets can be returned.", "sources": POLICY} | arguments)
