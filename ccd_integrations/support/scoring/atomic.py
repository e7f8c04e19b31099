"""Entailment of each atomic claim in a statement, as in FActScore (Min et al., 2023)."""

from ccd_integrations.chat.messages import Message
from ccd_integrations.evidence.classifier import NLIClassifier
from ccd_integrations.evidence.lexical import compute_word_recall
from ccd_integrations.support.scoring.base import LanguageModel, ScorerInput, ScorerOutput
from ccd_integrations.support.scoring.entailment import load_classifier, score_statement
from ccd_integrations.text.numbers import extract_numbers
from ccd_integrations.text.sentences import split_sentences

_MAX_CLAIMS = 6
_MIN_WORD_RECALL = 0.8
_FEW_SHOT_MESSAGES = (
    Message("system", "Split the sentence into its separate facts, one on each line. Add nothing."),
    Message("user", "The bakery, which opened in 1998, sells rye bread and closes on Mondays."),
    Message(
        "assistant", "The bakery opened in 1998.\nThe bakery sells rye bread.\nThe bakery closes on Mondays."
    ),
    Message("user", "Two divers found the wreck off Malta."),
    Message("assistant", "Two divers found the wreck.\nThe wreck was off Malta."),
)


def score_atomic_claims(
    inputs: ScorerInput, model: LanguageModel, nli_model: str | None
) -> list[ScorerOutput]:
    classifier = load_classifier(inputs, nli_model)
    splits = model.generate_texts(
        [[*_FEW_SHOT_MESSAGES, Message("user", text)] for text in inputs.statements], max_tokens=96
    )
    return [
        min(
            score_statement(claim, inputs.sources, classifier)
            for claim in _select_claims(text, split, classifier)
        )
        for text, split in zip(inputs.statements, splits, strict=True)
    ]


def _select_claims(statement: str, split: str, classifier: NLIClassifier) -> list[str]:
    """Drop generated claims that `statement` does not entail. Add `statement` if the rest omit content."""
    generated = list(dict.fromkeys(sentence.text for sentence in split_sentences(split)))[:_MAX_CLAIMS]
    claims = [claim for claim in generated if classifier.classify(statement, claim).entailment > 0.5]
    joined = " ".join(claims)
    is_complete = compute_word_recall(statement, joined) >= _MIN_WORD_RECALL and extract_numbers(
        statement
    ) <= extract_numbers(joined)
    return claims if is_complete else [*claims, statement]
