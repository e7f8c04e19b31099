"""The decoder that scores a given continuation."""

from dataclasses import replace

from ccd_integrations.engine.logits_processor import ContrastiveLogitsProcessor
from ccd_integrations.engine.request import StepOutput
from ccd_integrations.engine.sampler import Sample, SamplingRequest
from ccd_integrations.engine.sequence import Sequence

_MAX_TOKENS_PER_STEP = 64  # bounds the logits held at once


class ScoringDecoder:
    """Outputs each token's log-probability. `beta` is ignored, since it would mask most continuations."""

    def __init__(
        self, sequence: Sequence, continuation: list[int], processor: ContrastiveLogitsProcessor
    ) -> None:
        self._sequence, self._continuation = sequence, continuation
        self._processor = replace(processor, beta=0.0)

    def propose_tokens(self, draft_token_budget: int, batch_size: int) -> list[int]:
        return self._continuation[len(self._sequence.output_token_ids) : -1][:_MAX_TOKENS_PER_STEP]

    def get_sampling_request(self, vocabulary_size: int) -> SamplingRequest:
        token_id = self._continuation[len(self._sequence.output_token_ids)]
        return SamplingRequest(self._sequence, self._processor, token_id=token_id, num_top_logprobs=0)

    def accept_sample(self, sample: Sample) -> StepOutput[float]:
        return StepOutput(sample.logprob, len(self._sequence.output_token_ids) == len(self._continuation))

    def free_cache(self) -> None:
        """Scoring uses no draft model."""
