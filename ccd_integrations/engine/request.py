"""The interface of every engine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from ccd_integrations.engine.hook_config import HookConfig
from ccd_integrations.engine.sampler import Sample, SamplingRequest
from ccd_integrations.engine.sequence import Sequence
from ccd_integrations.errors import CCDError, DecodingError, format_error


@dataclass(frozen=True)
class StepOutput[T]:
    output: T
    is_finished: bool


class Decoder[T](Protocol):
    """The per-request logic around sampling. The engine calls it on its own thread."""

    def propose_tokens(self, draft_token_budget: int, batch_size: int) -> list[int]:
        """Return draft tokens. Verifying up to `draft_token_budget` of them is nearly free."""

    def get_sampling_request(self, vocabulary_size: int) -> SamplingRequest: ...

    def accept_sample(self, sample: Sample) -> StepOutput[T]:
        """Called after the sampled token is appended to the sequence."""

    def free_cache(self) -> None:
        """Free any draft model's cache. Called when the request finishes or is requeued."""


class AuxiliaryLogits(Protocol):
    def compute_logits(self, token_ids: list[int]) -> Tensor: ...

    def free_cache(self) -> None: ...


@dataclass(frozen=True, eq=False)
class EngineRequest[T]:
    sequence: Sequence
    decoder: Decoder[T]
    hook_config: HookConfig | None = None
    amateur: AuxiliaryLogits | None = None
    """A second model, whose logits for the first branch form an additional branch."""

    def accept_sample(self, sample: Sample) -> StepOutput[T]:
        if not sample.is_finite:
            raise DecodingError("The model produced non-finite logits (NaN or infinity). Try a wider dtype.")
        self.sequence.output_token_ids.append(sample.token_id)
        return self.decoder.accept_sample(sample)


type OutputCallback[T] = Callable[[StepOutput[T] | CCDError], None]


class Engine(Protocol):
    def submit_request[T](self, request: EngineRequest[T], deliver: OutputCallback[T]) -> None:
        """Return at once. The engine's thread calls `deliver` until a finished output or an error."""

    def abort_request(self, request: EngineRequest[object]) -> None:
        """Stop the request within one step. Does nothing if it has finished."""


def convert_error(error: Exception) -> CCDError:
    if isinstance(error, CCDError):
        return error
    wrapped = DecodingError(f"The model failed: {format_error(error)}")
    wrapped.__cause__ = error
    return wrapped
