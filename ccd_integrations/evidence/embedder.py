"""Sentence embeddings that are similar for a paraphrase or a translation."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn.functional import normalize
from transformers import AutoModel

from ccd_integrations.evidence.encoders import HubEncoder, load_hub_encoder
from ccd_integrations.model_loader.options import LoadOptions

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ENCODER_REVISION = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"


def embed_texts(texts: Sequence[str], options: LoadOptions) -> Tensor:
    """Return a unit vector for each text."""
    return load_embedder(options).run_batches(_pool_mean, texts)


def load_embedder(options: LoadOptions) -> HubEncoder:
    return load_hub_encoder(AutoModel, ENCODER, options.pin_revision(ENCODER_REVISION))


def _pool_mean(output: Any, mask: Tensor) -> Tensor:
    return normalize((output.last_hidden_state.float() * mask[..., None]).sum(1), dim=-1)
