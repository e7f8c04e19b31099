"""Loads and runs the trained checker network."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ccd_integrations.evidence.cross_encoder import NetworkSpec
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.model_loader.result_cache import ResultCache
from ccd_integrations.premises.network import CHECKER, LANGUAGES, CheckerNetwork, Outcome
from ccd_integrations.premises.spans import Span, decode_spans


@dataclass(frozen=True)
class Prediction:
    probabilities: list[float]
    """For each `Outcome`."""
    polar_logit: float
    language: str
    evidence: dict[int, float]
    """By passage index, the probability that it is the deciding one."""
    spans: list[Span]

    @property
    def is_polar(self) -> bool:
        return self.polar_logit > 0

    @property
    def evidence_index(self) -> int | None:
        return max(self.evidence, key=self.evidence.__getitem__, default=None)


class CheckerModel:
    def __init__(self, spec: NetworkSpec, options: LoadOptions) -> None:
        self._network = CheckerNetwork(spec, options).load_trained_weights()
        self.cache = ResultCache()

    def predict(self, passages: Sequence[str], history: Sequence[str], message: str) -> Prediction:
        key = [list(passages), list(history), message]
        return self.cache.get_or_compute(key, lambda: self._run_network(passages, history, message))

    @torch.inference_mode()
    def _run_network(self, passages: Sequence[str], history: Sequence[str], message: str) -> Prediction:
        encoded = self._network.encode_input(passages, history, message)
        logits = self._network([encoded])
        return Prediction(
            logits.outcome[0].softmax(0).tolist(),
            float(logits.is_polar[0]),
            LANGUAGES[int(logits.language[0].argmax())],
            dict(enumerate(logits.evidence[0].softmax(0).tolist())),
            decode_spans(message, encoded.message_offsets, logits.tags[0].cpu()),
        )

    def supports_claim(self, text: str, claim: str) -> bool:
        """`claim` is one of the trained statements about a prompt or a tool, which `text` is part of."""
        return self.predict([text], (), claim).probabilities[Outcome.SUPPORTED] > 0.5


def load_checker_model(options: LoadOptions, spec: NetworkSpec = CHECKER) -> CheckerModel:
    return spec.load_shared(lambda: CheckerModel(spec, options), options)
