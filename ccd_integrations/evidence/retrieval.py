"""Finds the passages that bear on a message: a lexical and an embedding shortlist, then a reranker."""

from collections.abc import Iterator, Sequence
from itertools import batched

import torch
from cachetools import RRCache
from torch import Tensor
from transformers import AutoModelForSequenceClassification

from ccd_integrations.evidence.embedder import embed_texts, load_embedder
from ccd_integrations.evidence.encoders import HubEncoder, load_hub_encoder
from ccd_integrations.evidence.lexical import LexicalIndex
from ccd_integrations.lifecycle.cancellation import CancellationToken
from ccd_integrations.lifecycle.process import create_lock
from ccd_integrations.model_loader.options import LoadOptions
from ccd_integrations.model_loader.registry import load_shared_encoder

RERANKER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
RERANKER_REVISION = "1427fd652930e4ba29e8149678df786c240d8825"

_BATCH_SIZE = 12
_SHORTLIST_SIZE = 36
_RELEVANT_LOGIT = 0.0
_MAX_QUERY_LENGTH = 400  # characters
_MIN_EMBEDDED_CHARACTERS = 4000
_MAX_CACHED_EMBEDDINGS = 20_000
_EMBEDDING_BATCH_SIZE = 128


def load_reranker(options: LoadOptions) -> HubEncoder:
    return load_hub_encoder(
        AutoModelForSequenceClassification, RERANKER, options.pin_revision(RERANKER_REVISION)
    )


def load_retrieval_models(character_count: int, options: LoadOptions) -> None:
    """Load ahead of a request, so that its timeout need not cover a download."""
    load_reranker(options)
    if character_count >= _MIN_EMBEDDED_CHARACTERS:
        load_embedder(options)


def retrieve_passages(
    query: str, texts: Sequence[str], count: int, options: LoadOptions, token: CancellationToken
) -> list[int]:
    """Return the indices of the `count` most relevant distinct `texts`, in their original order."""
    indices = dict(zip(reversed(texts), reversed(range(len(texts))), strict=True))
    distinct = list(dict.fromkeys(texts))
    if len(distinct) <= count:
        return sorted(indices.values())
    if len(query) > _MAX_QUERY_LENGTH:
        query = f"{query[: _MAX_QUERY_LENGTH // 2]} {query[-_MAX_QUERY_LENGTH // 2 :]}"
    scores: dict[str, float] = {}
    for batch in batched(_generate_candidates(query, distinct, options, token), _BATCH_SIZE, strict=False):
        token.raise_if_cancelled_or_expired()
        logits = load_reranker(options).run_batches(
            lambda output, _: output.logits[:, 0].float(), [query] * len(batch), batch
        )
        scores |= zip(batch, logits.tolist(), strict=True)
        if max(scores.values()) > _RELEVANT_LOGIT:
            break
    # The reranker scores a sentence that denies the premise as irrelevant, so the best lexical match stays.
    selected = dict.fromkeys([next(iter(scores)), *sorted(scores, key=lambda text: -scores[text])])
    return sorted(indices[text] for text in list(selected)[:count])


def _generate_candidates(
    query: str, texts: list[str], options: LoadOptions, token: CancellationToken
) -> Iterator[str]:
    """Embeddings find paraphrases and translations, and are computed only if shared terms found nothing."""
    ranked = [texts[index] for index in LexicalIndex(texts).rank_texts(query)]
    yield from ranked[:_SHORTLIST_SIZE]
    remaining = ranked[_SHORTLIST_SIZE:]
    if len(remaining) > _SHORTLIST_SIZE and sum(map(len, texts)) >= _MIN_EMBEDDED_CHARACTERS:
        cache = load_shared_encoder(["embeddings", options.resolve_device()], _EmbeddingCache)
        similarities = cache.embed_texts(remaining, options, token) @ embed_texts([query], options)[0]
        remaining = [remaining[index] for index in similarities.topk(_SHORTLIST_SIZE).indices]
    yield from remaining


class _EmbeddingCache:
    def __init__(self) -> None:
        self._embeddings: RRCache[str, Tensor] = RRCache(_MAX_CACHED_EMBEDDINGS)
        self._lock = create_lock()

    def embed_texts(self, texts: list[str], options: LoadOptions, token: CancellationToken) -> Tensor:
        with self._lock:
            found = {text: self._embeddings[text] for text in texts if text in self._embeddings}
        missing = sorted((text for text in texts if text not in found), key=len)
        for batch in batched(missing, _EMBEDDING_BATCH_SIZE, strict=False):
            token.raise_if_cancelled_or_expired()
            computed = dict(zip(batch, map(torch.clone, embed_texts(batch, options)), strict=True))
            found |= computed
            with self._lock:
                self._embeddings.update(computed)
        return torch.stack([found[text] for text in texts])
