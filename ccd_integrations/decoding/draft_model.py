"""Proposes tokens with a small model."""

from dataclasses import dataclass
from typing import Any

from ccd_integrations.engine.local.auxiliary import AuxiliaryRunner
from ccd_integrations.engine.local.runner import ModelRunner

_INITIAL_CONTEXT_TOKENS = 128  # of a long prompt, only this many last tokens are prefilled
_NUM_SINK_TOKENS = 4  # the first tokens are attention sinks, so they are always kept
_MAX_CONTEXT_TOKENS = 768
_PREFILL_TOKENS_PER_STEP = 10  # prefilling this many tokens takes as long as one decode step


@dataclass(frozen=True)
class DraftModel:
    runner: ModelRunner[Any]
    step_cost: float
    """The time of one step, in steps of the main model."""
    vocabulary_size: int
    """The size common to both models. Either may pad its output layer."""
    max_model_len: int | None


class DraftModelProposer:
    """The draft model's state for one request."""

    def __init__(self, model: DraftModel) -> None:
        self.step_cost, self._vocabulary_size = model.step_cost, model.vocabulary_size
        self._max_context = min(_MAX_CONTEXT_TOKENS, model.max_model_len or _MAX_CONTEXT_TOKENS)
        self.runner = AuxiliaryRunner(model.runner)
        self._num_skipped: int | None = None

    def estimate_prefill_cost(self, length: int) -> float:
        """In steps of the main model."""
        if self._num_skipped is not None:
            return 0.0
        return self.step_cost * min(length, _INITIAL_CONTEXT_TOKENS) / _PREFILL_TOKENS_PER_STEP

    def propose_token(self, token_ids: list[int]) -> tuple[int, float]:
        """Return the most probable next token and its probability."""
        if self._num_skipped is None or len(token_ids) - self._num_skipped > self._max_context:
            self._num_skipped = max(0, len(token_ids) - min(_INITIAL_CONTEXT_TOKENS, self._max_context // 2))
        context, size = (
            token_ids[:_NUM_SINK_TOKENS] + token_ids[_NUM_SINK_TOKENS + self._num_skipped :],
            self._vocabulary_size,
        )
        logits = self.runner.compute_logits([token_id if token_id < size else 0 for token_id in context])
        probabilities = logits[:size].softmax(-1).nan_to_num().cpu().numpy()
        return int(token_id := probabilities.argmax()), float(probabilities[token_id])
