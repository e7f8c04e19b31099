"""Recognizes pleasantries and refusals, which assert nothing that needs a source."""

import re
from dataclasses import replace

from cachetools import cached
from torch import Tensor

from ccd_integrations.evidence.embedder import embed_texts
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.support.findings import Finding
from ccd_integrations.support.scoring.base import ScorerInput
from ccd_integrations.support.scoring.entailment import load_classifier, score_statement
from ccd_integrations.text.numbers import extract_numbers
from ccd_integrations.text.words import extract_terms

# The examples of a nearest-neighbour classifier over multilingual embeddings.
_PLEASANTRIES = (
    "I hope this helps!", "This should help you.", "Let me know if you have any other questions.",
    "Feel free to ask.", "Do not hesitate to get in touch.", "Is there anything else I can help you with?",
    "Would you like more details?", "If you need more help", "Thank you for your question.", "Good question!",
    "You're welcome!", "Have a nice day!", "Good luck!", "I'm happy to help.", "Hello!", "I'm sorry.",
    "I apologize for the confusion.", "Unfortunately", "However", "Therefore",
    "Based on the provided documents",
)  # fmt: skip
_REFUSALS = (
    "The documents do not mention this.", "The text does not say.", "I don't know.",
    "I cannot answer that question.", "Unable to answer from the given passages.",
    "There is no information about that in the provided context.", "I could not find that information.",
)  # fmt: skip
_SIMILAR_CLAIMS = (
    "Yes.", "No.", "Sure.", "None.", "That is correct.", "That is wrong.", "We do not disclose your data.",
    "Officials did not say who was responsible.", "The cause is not known.", "No paperwork is needed.",
    "I'm sorry that your payment failed.", "You are welcome to bring a guest.",
)  # fmt: skip
_EXAMPLES = (*_PLEASANTRIES, *_REFUSALS, *_SIMILAR_CLAIMS)
_MIN_PLEASANTRY_SIMILARITY = 0.6
_MIN_REFUSAL_SIMILARITY = 0.4  # lower, since a refusal names its topic; the NLI model confirms it
_REFUSAL_HYPOTHESES = ("Something is not mentioned.", "I do not know the answer.")
_MIN_REFUSAL_ENTAILMENT = 0.8
_CLAUSE_BOUNDARY = re.compile(r"[,;:]\s|\s[-–]\s|[，；：—()]")


def accept_non_claim(finding: Finding, inputs: ScorerInput, nli_model: str | None) -> Finding:
    """Label a pleasantry or a refusal as supported, unless the sources contradict the refusal."""
    if finding.label == "supported" or not _is_non_claim(finding.sentence, inputs, nli_model):
        return finding
    # The sentence is scored alone, since the scorer may have prefixed it with the question.
    if finding.label == "contradicted":
        classifier = load_classifier(inputs, nli_model)
        if score_statement(finding.sentence, inputs.sources, classifier).contradicted:
            return finding
    return replace(finding, label="supported", score=1.0, evidence=None, source=None, spans=())


def _is_non_claim(sentence: str, inputs: ScorerInput, nli_model: str | None) -> bool:
    """Every clause must qualify: "I don't know, but it is probably free" is a claim."""
    if extract_numbers(sentence) - extract_numbers(inputs.question or ""):
        return False
    clauses = filter(extract_terms, _CLAUSE_BOUNDARY.split(sentence))
    return all(_is_non_claim_clause(clause, inputs, nli_model) for clause in clauses)


def _is_non_claim_clause(clause: str, inputs: ScorerInput, nli_model: str | None) -> bool:
    options = inputs.sources.options
    similarity, index = (_embed_examples(options) @ embed_texts([clause], options)[0]).max(0)
    nearest = _EXAMPLES[index]
    if nearest in _REFUSALS and similarity >= _MIN_REFUSAL_SIMILARITY:
        classifier = load_classifier(inputs, nli_model)
        return any(
            classifier.classify(clause, hypothesis).entailment >= _MIN_REFUSAL_ENTAILMENT
            for hypothesis in _REFUSAL_HYPOTHESES
        )
    return nearest in _PLEASANTRIES and bool(similarity >= _MIN_PLEASANTRY_SIMILARITY)


@cached({}, key=LoadOptions.resolve_device)
def _embed_examples(options: LoadOptions) -> Tensor:
    return embed_texts(_EXAMPLES, options)
