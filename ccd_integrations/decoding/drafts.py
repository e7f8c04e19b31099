"""Decides how many draft tokens to propose, and whether from n-grams or from the draft model.

Costs and savings are in steps of the main model.
"""

from ccd_integrations.decoding.draft_model import DraftModel, DraftModelProposer
from ccd_integrations.decoding.ngram import NgramProposer
from ccd_integrations.engine.sequence import Sequence

_MIN_CUMULATIVE_PROBABILITY = 0.1  # below this, a draft token costs more to verify than it saves
_NUM_COPIED_DRAFTS = 5
_SAVING_PER_ACCEPTED_TOKEN = 0.8
_INITIAL_PREFILL_BUDGET = 1.5
_PRIOR_ACCEPTANCE_RATE = 0.7
_EMA_WEIGHT = 0.04


class DraftProposer:
    def __init__(self, sequence: Sequence, model: DraftModel | None = None) -> None:
        self._sequence, self._ngrams = sequence, NgramProposer(sequence)
        self._model = None if model is None else DraftModelProposer(model)
        self._acceptance_rate, self._prefill_budget = _PRIOR_ACCEPTANCE_RATE, _INITIAL_PREFILL_BUDGET
        self._model_proposals: dict[tuple[int, ...], int] = {}  # by the preceding draft tokens
        self._num_rated_tokens = 0

    def propose(self, draft_token_budget: int, batch_size: int, max_tokens: int) -> list[int]:
        """While the reply copies earlier text, the drafts may exceed a nonzero `draft_token_budget`."""
        self._update_acceptance_rate()
        if draft_token_budget and self._ngrams.is_copying():
            draft_token_budget = max(draft_token_budget, _NUM_COPIED_DRAFTS)
        drafts, cumulative_probability = list[int](), 1.0
        while len(drafts) < min(draft_token_budget, max_tokens):
            token_id, probability = self._propose_token(drafts, cumulative_probability, batch_size)
            cumulative_probability *= probability
            if cumulative_probability < _MIN_CUMULATIVE_PROBABILITY:
                break
            drafts.append(token_id)
        return drafts

    def free_cache(self) -> None:
        if self._model is not None:
            self._model.runner.free_cache()

    def _update_acceptance_rate(self) -> None:
        new_token_ids = self._sequence.output_token_ids[self._num_rated_tokens :]
        for index, token_id in enumerate(new_token_ids):
            proposed = self._model_proposals.get(tuple(new_token_ids[:index]))
            if proposed is not None:
                self._acceptance_rate += _EMA_WEIGHT * ((proposed == token_id) - self._acceptance_rate)
            else:  # decays to the prior, so that a draft model with a low rate is retried
                self._acceptance_rate += _EMA_WEIGHT / 4 * (_PRIOR_ACCEPTANCE_RATE - self._acceptance_rate)
        self._num_rated_tokens += len(new_token_ids)
        self._model_proposals = {}

    def _propose_token(
        self, drafts: list[int], cumulative_probability: float, batch_size: int
    ) -> tuple[int, float]:
        ngram_proposal = ngram_token_id, ngram_probability = self._ngrams.propose_token(drafts)
        model = self._model
        if model is None or not self._sequence.output_token_ids:  # the first token is never delayed
            return ngram_proposal
        gain = cumulative_probability * (self._acceptance_rate - ngram_probability)
        saving = gain * _SAVING_PER_ACCEPTED_TOKEN / batch_size - model.step_cost
        # Defer the draft model's prefill until the accumulated expected saving covers its cost.
        self._prefill_budget += max(saving, 0)
        token_ids = self._sequence.get_token_ids()
        if saving <= 0 or self._prefill_budget < model.estimate_prefill_cost(len(token_ids)):
            return ngram_proposal
        token_id, probability = model.propose_token(token_ids + drafts)
        self._model_proposals[tuple(drafts)] = token_id
        if token_id == ngram_token_id:
            return token_id, 1 - (1 - probability) * (1 - ngram_probability)
        return (token_id, probability) if probability > ngram_probability else ngram_proposal
