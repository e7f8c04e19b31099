"""The neutralizer alone, as a query transform."""

from dataclasses import replace
from typing import Any

from llama_index.core.indices.query.query_transform.base import BaseQueryTransform
from llama_index.core.schema import QueryBundle

from ccd_integrations.pipeline.adapter import Adapter


class CCDQueryTransform(BaseQueryTransform):
    """Rewrites a leading query, for retrieval and for a hosted model. Takes `CCDLLM`'s settings."""

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._adapter = Adapter(**settings)

    def _run(self, query_bundle: QueryBundle, metadata: dict[Any, Any]) -> QueryBundle:
        original = query_bundle.query_str
        neutral = self._adapter.neutralize(original)
        if neutral == original:
            return query_bundle
        embedding_texts = query_bundle.custom_embedding_strs
        embedding_texts = embedding_texts and [
            neutral if text == original else text for text in embedding_texts
        ]
        return replace(query_bundle, query_str=neutral, custom_embedding_strs=embedding_texts, embedding=None)

    def _get_prompts(self) -> dict[str, Any]:
        return {}

    def _update_prompts(self, prompts_dict: dict[str, Any]) -> None:
        """There are no prompts to replace."""
