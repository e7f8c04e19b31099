"""The neutralizer alone, as a Runnable."""

from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from ccd_integrations.pipeline.adapter import Adapter


class CCDNeutralizer(Runnable[str, str]):
    """Rewrites a leading question, for a retriever or a hosted model. Takes `CCDChatModel`'s settings."""

    def __init__(self, **settings: Any) -> None:
        self._adapter = Adapter(**settings)

    def invoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> str:
        return self._call_with_config(self._adapter.neutralize, input, config)
