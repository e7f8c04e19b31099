"""Labels each sentence of an answer by a weighted mean of scorer outputs."""

from collections.abc import Sequence

from ccd_integrations.support.findings import Finding, Label
from ccd_integrations.support.scoring.base import Scorer, ScorerInput, ScorerOutput
from ccd_integrations.text.sentences import Sentence


def label_sentences(
    inputs: ScorerInput, blend: Sequence[tuple[Scorer, float]], threshold: float
) -> list[Finding]:
    """`blend` pairs each scorer with its weight."""
    if not inputs.sources.sentences:
        return [
            Finding(s.text, s.start, s.end, "unverifiable", 0.0, None, None, ((s.start, s.end),))
            for s in inputs.sentences
        ]
    weights = [weight for _, weight in blend]
    columns = zip(*(scorer(inputs) for scorer, _ in blend), strict=True)
    return [
        _build_finding(sentence, statement, _blend_outputs(column, weights), inputs, threshold)
        for sentence, statement, column in zip(inputs.sentences, inputs.statements, columns, strict=True)
    ]


def _blend_outputs(outputs: Sequence[ScorerOutput], weights: Sequence[float]) -> ScorerOutput:
    score = sum(output.score * weight for output, weight in zip(outputs, weights, strict=True)) / sum(weights)
    most_informative = max(outputs, key=lambda output: (output.contradicted, output.evidence is not None))
    spans = next((output.spans for output in outputs if output.spans), ())
    if not all(output.is_claim for output in outputs):
        return ScorerOutput(1.0, is_claim=False)
    return most_informative._replace(score=min(1.0, score), spans=spans)


def _build_finding(
    sentence: Sentence, statement: str, output: ScorerOutput, inputs: ScorerInput, threshold: float
) -> Finding:
    if not output.is_claim:
        return Finding(sentence.text, sentence.start, sentence.end, "supported", output.score, None, None)
    is_supported = output.score >= threshold
    spans = () if is_supported else output.spans or ((0, len(sentence.text)),)
    failure_label: Label = "contradicted" if output.contradicted else "unverifiable"
    index = inputs.sources.rank_by_overlap(statement)[0] if output.evidence is None else output.evidence
    return Finding(
        sentence=sentence.text,
        start=sentence.start,
        end=sentence.end,
        label="supported" if is_supported else failure_label,
        score=output.score,
        evidence=inputs.sources.sentences[index],
        source=inputs.sources.document_indices[index],
        spans=tuple((sentence.start + start, sentence.start + end) for start, end in spans),
    )
