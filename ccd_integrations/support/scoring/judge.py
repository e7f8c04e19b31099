"""A judge model's factuality rating from 1 to 10, as in the CCD paper."""

import math

from ccd_integrations.chat.messages import Message
from ccd_integrations.support.scoring.base import (
    LanguageModel,
    ScorerInput,
    ScorerOutput,
    build_grounded_prompt,
    normalize_score,
)

_THRESHOLD = 0.5
_RATING_PROMPT = (
    "Statement: {statement}\n\nHow factual is that statement, going by the documents alone? Reply with one "
    "number, from 1 (they contradict it or do not say) to 10 (they say all of it)."
)


def score_judge_rating(inputs: ScorerInput, model: LanguageModel) -> list[ScorerOutput]:
    prompts = [
        build_grounded_prompt(
            Message("user", _RATING_PROMPT.format(statement=statement)), statement, inputs.sources, model
        )
        for statement in inputs.statements
    ]
    return [
        normalize_score((_compute_expected_rating(prompt, model) - 1) / 9, _THRESHOLD) for prompt in prompts
    ]


def _compute_expected_rating(prompt: list[Message], model: LanguageModel) -> float:
    """Use the expectation: a small model's most probable rating is nearly constant."""
    logprobs = {rating: model.compute_logprobs(prompt, str(rating)) for rating in range(1, 11)}
    max_logprob = max(map(sum, logprobs.values()))
    probabilities = {rating: math.exp(sum(tokens) - max_logprob) for rating, tokens in logprobs.items()}
    if len(logprobs[10]) > len(logprobs[1]):  # "1" is a prefix of "10"
        probabilities[1] = max(0.0, probabilities[1] - probabilities[10])
    return sum(rating * probability for rating, probability in probabilities.items()) / sum(
        probabilities.values()
    )
