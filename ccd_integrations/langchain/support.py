"""The support check, as a Runnable."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from ccd_integrations.errors import InputError
from ccd_integrations.support.checker import SupportChecker
from ccd_integrations.support.findings import Support

_SOURCES_KEYS = ("sources", "context")
_QUESTION_KEYS = ("question", "input")


class CCDSupportCheck(Runnable[Mapping[str, Any], Support]):
    """Checks `answer` against `sources` (or `context`), for an optional `question` (or `input`).

    Takes `check_support`'s options. With `retriever=`, the sources are optional.
    """

    def __init__(self, **options: Any) -> None:
        self._checker = SupportChecker(**options)

    def invoke(
        self, input: Mapping[str, Any], config: RunnableConfig | None = None, **kwargs: Any
    ) -> Support:
        return self._call_with_config(self._check_support, input, config)

    def _check_support(self, values: Mapping[str, Any]) -> Support:
        if (
            not isinstance(values, Mapping)
            or "answer" not in values
            or (self._checker.requires_sources and values.keys().isdisjoint(_SOURCES_KEYS))
        ):
            given = list(values) if isinstance(values, Mapping) else type(values).__name__
            raise InputError(
                f'The input needs "answer" and, without retriever=, "sources" or "context", not {given}.'
            )
        sources, question = (
            next((values[key] for key in keys if key in values), None)
            for keys in (_SOURCES_KEYS, _QUESTION_KEYS)
        )
        return self._checker.check(values["answer"], sources, question)
