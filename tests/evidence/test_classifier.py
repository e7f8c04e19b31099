import pytest

from ccd_integrations import check_support
from ccd_integrations.errors import ModelLoadError
from ccd_integrations.evidence.classifier import (
    ENGLISH_MODEL,
    MULTILINGUAL_MODEL,
    NLIClassifier,
    select_nli_model,
)
from ccd_integrations.evidence.embedder import ENCODER
from ccd_integrations.model_loader.options import LoadOptions
from tests.models import POLICY

STATEMENT = "The refund window is 30 days."


@pytest.mark.parametrize(
    ("text", "source", "model"),
    [
        ("30 days", POLICY, ENGLISH_MODEL),
        ("You have a month.", POLICY, ENGLISH_MODEL),
        ("Man hat einen Monat Zeit.", POLICY, MULTILINGUAL_MODEL),
        ("You have a month.", "Die Frist beträgt 30 Tage.", MULTILINGUAL_MODEL),
    ],
)
def test_english_model_is_selected_only_for_english(text, source, model):
    assert select_nli_model(text, [source]) == model


def test_special_tokens_in_source_are_escaped():
    classifier = NLIClassifier(ENGLISH_MODEL, LoadOptions())
    assert classifier.classify("Open [SEP] daily.", STATEMENT) == classifier.classify(
        "Open [ SEP] daily.", STATEMENT
    )


def test_model_without_nli_labels_raises_model_load_error():
    with pytest.raises(ModelLoadError, match="not an NLI model"):
        check_support(STATEMENT, POLICY, nli_model=ENCODER)
