"""Natural language inference (NLI) against the source sentences most relevant to a statement."""

from collections.abc import Iterator, Sequence

from ccd_integrations.evidence.classifier import NLIClassifier, select_nli_model
from ccd_integrations.evidence.lexical import compute_word_recall
from ccd_integrations.evidence.sources import Match, Sources
from ccd_integrations.evidence.statements import LEADING_NO, extract_questions
from ccd_integrations.support.scoring.base import ScorerInput, ScorerOutput, normalize_score

_THRESHOLD = 0.6  # above 0.5, since the maximum over several passages is taken
_EARLY_STOP_ENTAILMENT = 0.95
_MIN_MULTI_SENTENCE_RECALL = 0.7  # at lower word recall, longer passages add false positives


def score_entailment(inputs: ScorerInput, nli_model: str | None) -> list[ScorerOutput]:
    classifier = load_classifier(inputs, nli_model)
    outputs = [score_statement(statement, inputs.sources, classifier) for statement in inputs.statements]
    is_bare_no = len(outputs) == 1 and LEADING_NO.fullmatch(inputs.sentences[0].text)
    if is_bare_no and inputs.question and outputs[0].score < 0.5:
        # NLI models ignore a lone "No" after a question, so score "Yes" and invert the result.
        yes_output = score_statement(f"{extract_questions(inputs.question)} Yes.", inputs.sources, classifier)
        return [
            ScorerOutput(
                1 - yes_output.score if yes_output.contradicted else 0.0,
                yes_output.score >= 0.5,
                yes_output.evidence,
            )
        ]
    return outputs


def load_classifier(inputs: ScorerInput, nli_model: str | None) -> NLIClassifier:
    return NLIClassifier(
        nli_model or select_nli_model(" ".join(inputs.statements), inputs.sources.documents),
        inputs.sources.options,
    )


def score_statement(statement: str, sources: Sources, classifier: NLIClassifier) -> ScorerOutput:
    matches = sources.search(statement)
    relevance = {match.sentence: match.relevance for match in matches}
    max_entailment, contradicted_by = 0.0, None
    entailed_by = matches[0].sentence
    for passage in _select_passages(statement, matches, sources):
        scores = classifier.classify(sources.join_sentences(passage), statement)
        closest = max(sorted(passage), key=lambda index: relevance.get(index, 0.0))
        if scores.entailment > max(max_entailment, _THRESHOLD):
            entailed_by = closest
        if contradicted_by is None and scores.is_contradiction(relevance.get(closest, 0.0)):
            contradicted_by = closest
        if (max_entailment := max(max_entailment, scores.entailment)) >= _EARLY_STOP_ENTAILMENT:
            break
    contradicted = contradicted_by is not None and max_entailment < _THRESHOLD
    return ScorerOutput(
        normalize_score(max_entailment, _THRESHOLD).score,
        contradicted,
        contradicted_by if contradicted else entailed_by,
    )


def _select_passages(statement: str, matches: Sequence[Match], sources: Sources) -> Iterator[frozenset[int]]:
    """Yield short passages: on a whole document, NLI models miss even verbatim statements."""
    closest = [match.sentence for match in matches[:2]]
    covering = sources.find_covering_sentences(statement)
    candidates = [closest[:1], covering[:2], closest, sources.include_previous_sentence(closest[0])]
    if compute_word_recall(statement, sources.join_sentences(covering)) >= _MIN_MULTI_SENTENCE_RECALL:
        candidates.append(covering)
    yield from dict.fromkeys(map(frozenset, filter(None, candidates)))
