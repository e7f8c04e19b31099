"""Natural language inference (NLI): whether a passage entails or contradicts a statement."""

from collections.abc import Sequence, Set
from typing import Literal, NamedTuple

from transformers import AutoModelForSequenceClassification

from ccd_integrations.errors import ModelLoadError
from ccd_integrations.evidence.encoders import load_hub_encoder
from ccd_integrations.evidence.lexical import extract_search_keys
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.text.words import extract_terms

ENGLISH_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
MULTILINGUAL_MODEL = "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7"
LARGE_MODEL = "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli"
REVISIONS = {
    LARGE_MODEL: "b3546ea6b0346eb6f8d5d68b13c7dc6d0376b3d7",
    ENGLISH_MODEL: "6f5cf0a2b59cabb106aca4c287eed12e357e90eb",
    MULTILINGUAL_MODEL: "b5113eb38ab63efdd7f280f8c144ea8b13f978ce",
}
# Frequent in English and rare in related languages, which excludes "in", "a", "an" and "was".
_ENGLISH_STOPWORD_TEXT = (
    "the and of to is are were be been has have had it its this that with for from by at on or not can "
    "cannot may must you your we our they their he she his what how which when where who does yes there"
)
_ENGLISH_STOPWORDS = frozenset(_ENGLISH_STOPWORD_TEXT.split())
_MIN_STOPWORD_FRACTION = 0.1
_MAX_SAMPLE_CHARACTERS = 20_000  # characters
_CONTRADICTION_THRESHOLDS = ((0.5, 0.28), (0.9, 0.22))  # (contradiction, minimum relevance)

type Label = Literal["supported", "contradicted", "unverifiable"]


class NLIScores(NamedTuple):
    entailment: float
    contradiction: float

    def is_contradiction(self, relevance: float) -> bool:
        """Require `relevance` too: NLI models also predict contradiction for unrelated passages."""
        return any(
            self.contradiction > threshold and relevance >= min_relevance
            for threshold, min_relevance in _CONTRADICTION_THRESHOLDS
        )


class NLIClassifier:
    def __init__(self, name: str, options: LoadOptions) -> None:
        options = options.pin_revision(REVISIONS.get(name))
        self._encoder = load_hub_encoder(AutoModelForSequenceClassification, name, options)
        labels = {label.lower(): index for index, label in self._encoder.config.id2label.items()}
        if not set(NLIScores._fields) <= set(labels):
            raise ModelLoadError(f"{name!r} is not an NLI model: it lacks the labels {NLIScores._fields}.")
        self._columns = [labels[field] for field in NLIScores._fields]

    def classify(self, passage: str, statement: str) -> NLIScores:
        probabilities = self._encoder.run_batches(
            lambda out, _: out.logits.float().softmax(-1), [passage], [statement]
        )
        return NLIScores(*probabilities[0, self._columns].tolist())


def select_nli_model(text: str, documents: Sequence[str]) -> str:
    """Prefer the more accurate English model if both `text` and `documents` are in English."""
    source_terms = extract_terms(" ".join(documents)[:_MAX_SAMPLE_CHARACTERS])
    terms = extract_terms(text)
    shares_source_terms = 2 * sum(map(set(source_terms).__contains__, terms)) >= len(terms)
    is_english = _is_english(source_terms) and (_is_english(terms) or shares_source_terms)
    return ENGLISH_MODEL if is_english else MULTILINGUAL_MODEL


def is_english_restatement(text: str, source_keys: Set[str]) -> bool:
    """Whether `text` is English and mostly uses the sources' words. Tables and JSON have few stopwords."""
    terms = extract_terms(text)
    keys = extract_search_keys(
        " ".join(term for term in terms if term.isalpha() and term not in _ENGLISH_STOPWORDS)
    )
    return _is_english(terms) and 2 * sum(key in source_keys for key in keys) >= max(1, len(keys))


def _is_english(terms: Sequence[str]) -> bool:
    return sum(word in _ENGLISH_STOPWORDS for word in terms) >= _MIN_STOPWORD_FRACTION * len(terms)
