"""Whether other answers sampled from the same sources agree, as in SelfCheckGPT (Manakul et al., 2023)."""

from statistics import fmean

from ccd_integrations.evidence.classifier import NLIScores
from ccd_integrations.support.scoring.base import (
    LanguageModel,
    ScorerInput,
    ScorerOutput,
    build_grounded_prompt,
    normalize_score,
)
from ccd_integrations.support.scoring.entailment import load_classifier

_SAMPLE_COUNT = 4
_THRESHOLD = 0.5


def score_consistency(inputs: ScorerInput, model: LanguageModel, nli_model: str | None) -> list[ScorerOutput]:
    classifier = load_classifier(inputs, nli_model)
    prompt = build_grounded_prompt(inputs.user_message, " ".join(inputs.statements), inputs.sources, model)
    samples = model.generate_texts([prompt] * _SAMPLE_COUNT, max_tokens=64, temperature=1.0)
    return [
        normalize_score(
            fmean(_compute_agreement(classifier.classify(sample, statement)) for sample in samples),
            _THRESHOLD,
        )
        for statement in inputs.statements
    ]


def _compute_agreement(scores: NLIScores) -> float:
    return scores.entailment / max(sum(scores), 1e-9)
