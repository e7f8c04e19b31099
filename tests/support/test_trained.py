"""The default scorer: spans, structured sources, and the cases that it passes to `nli`."""

import json

import pytest
from langchain_core.documents import Document

from ccd_integrations import check_support
from ccd_integrations.evidence.classifier import ENGLISH_MODEL
from ccd_integrations.support.scoring.trained import compute_threshold, decode_spans
from tests.models import POLICY
from tests.support.texts import FALSE, GERMAN, TRUE

PLANS = [{"plan": "Basic", "backup_days": 7}, {"plan": "Enterprise", "backup_days": 90}]


def test_spans_locate_unsupported_words_in_answer():
    answer = f"{TRUE} {FALSE} Helmets cannot be returned, and the founder was a pilot."
    findings = check_support(answer, POLICY).findings
    right, wrong, partial = ([answer[slice(*span)] for span in finding.spans] for finding in findings)
    assert (right, wrong) == ([], ["90 days"])
    assert partial[-1] == "the founder was a pilot" and "Helmets" not in " ".join(partial)


def test_threshold_decreases_with_sentence_count_to_minimum():
    assert [compute_threshold(count) for count in (1, 4, 200)] == [0.5, 0.25, 0.2]


def test_decoded_spans_are_runs_of_whole_words():
    offsets = [(0, 3), (3, 6), (6, 9), (9, 10), (10, 14), (14, 18), (18, 21), (21, 22)]
    probabilities = [0.1, 0.1, 0.8, 0.1, 0.5, 0.3, 0.6, 0.7]
    assert decode_spans("Use kilns, not old 42.", offsets, probabilities) == ((4, 14), (19, 21))


@pytest.mark.parametrize(
    "sources",
    [
        json.dumps(PLANS),
        "| Plan | Backup days |\n|---|---|\n| Basic | 7 |\n| Enterprise | 90 |",
        [
            Document(f"Backups are kept for {each['backup_days']} days.", metadata={"plan": each["plan"]})
            for each in PLANS
        ],
    ],
    ids=["JSON", "table", "metadata"],
)
def test_value_of_another_record_is_contradicted(sources):
    answer = "The Enterprise plan keeps backups for 90 days. The Enterprise plan keeps backups for 7 days."
    right, wrong = check_support(answer, sources).findings
    assert (right.label, wrong.label) == ("supported", "contradicted")
    assert "90" in right.evidence and wrong.evidence == right.evidence


@pytest.mark.parametrize(
    ("answer", "source", "options"),
    [("Hunde sind erlaubt.", GERMAN, {}), (FALSE, POLICY, {"nli_model": ENGLISH_MODEL})],
)
def test_other_language_or_nli_model_selects_nli_scorer(answer, source, options):
    result = check_support(answer, source, **options)
    assert result == check_support(answer, source, scorer="nli", **options)
    assert result.findings[0].spans == ((0, len(answer)),)
