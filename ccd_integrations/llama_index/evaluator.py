"""The support check, as an evaluator."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from llama_index.core.evaluation import BaseEvaluator, EvaluationResult

from ccd_integrations.errors import InputError
from ccd_integrations.lifecycle.cancellation import CancellationToken
from ccd_integrations.lifecycle.threads import run_in_thread
from ccd_integrations.support.checker import SupportChecker


class CCDSupportEvaluator(BaseEvaluator):
    """Passes a response if its contexts support every sentence. Takes `check_support`'s options."""

    def __init__(self, **options: Any) -> None:
        self._checker = SupportChecker(**options)

    async def aevaluate(
        self,
        query: str | None = None,
        response: str | None = None,
        contexts: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> EvaluationResult:
        if response is None or (contexts is None and self._checker.requires_sources):
            raise InputError("The support evaluator needs response= and, without retriever=, contexts=.")
        inputs: dict[str, Any] = {"query": query, "response": response, "contexts": contexts}
        try:
            check = partial(self._checker.check, response, contexts, query)
            support = await run_in_thread(check, CancellationToken())
        except InputError as error:  # one blank or oversized row must not end a batch
            return EvaluationResult(**inputs, passing=False, invalid_result=True, invalid_reason=str(error))
        return EvaluationResult(
            **inputs, passing=support.supported, score=support.score, feedback=str(support)
        )

    def _get_prompts(self) -> dict[str, Any]:
        return {}

    def _update_prompts(self, prompts_dict: dict[str, Any]) -> None:
        """There are no prompts to replace."""
