"""A DeBERTa-v3 forward pass with cached position projections and fused attention."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers.models.deberta_v2.modeling_deberta_v2 import build_relative_position


class DebertaEncoder(nn.Module):
    """transformers projects all 512 relative positions in each call, which doubles a short input's time.

    The projections are computed here once, so later updates to the weights do not change them.
    """

    position_queries: Tensor
    position_keys: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.config = model.config
        self.embedding = model.embeddings.word_embeddings  # 69% of the weights, so it stays in 16 bits
        self.embedding_norm = model.embeddings.LayerNorm.float()
        self.layers = model.encoder.float().layer
        with torch.no_grad():
            positions = model.encoder.get_rel_embedding()
            attentions = [layer.attention.self for layer in self.layers]
            queries = torch.stack([attention.query_proj(positions) for attention in attentions])
            keys = torch.stack([attention.key_proj(positions) for attention in attentions])
        self.register_buffer("position_queries", self._split_heads(queries).contiguous(), persistent=False)
        self.register_buffer("position_keys", self._split_heads(keys).contiguous(), persistent=False)

    def embed_tokens(self, token_ids: Tensor) -> Tensor:
        return self.embedding_norm(self.embedding(token_ids).to(self.position_keys.dtype))

    def forward(self, token_ids: Tensor, mask: Tensor) -> Tensor:
        """Return the last hidden states. `mask` is false for padding."""
        states = self.embed_tokens(token_ids)
        bucket_count = self.config.position_buckets
        distances = build_relative_position(states, states, bucket_count, self.config.max_position_embeddings)
        buckets = (distances + bucket_count).clamp(0, 2 * bucket_count - 1)
        used = slice(int(buckets.min()), int(buckets.max()) + 1)
        indices = (buckets - used.start).expand(len(states), self.config.num_attention_heads, -1, -1)
        padding = torch.zeros_like(mask, dtype=states.dtype).masked_fill(~mask, -torch.inf)[:, None, None]
        for index, layer in enumerate(self.layers):
            attention = layer.attention.self
            query, key, value = (
                self._split_heads(projection(states))
                for projection in (attention.query_proj, attention.key_proj, attention.value_proj)
            )
            scale = (3 * query.shape[-1]) ** -0.5
            to_position = (query @ self.position_keys[index, :, used].mT).gather(-1, indices)
            from_position = (key @ self.position_queries[index, :, used].mT).gather(-1, indices.mT).mT
            bias = (to_position + from_position) * scale + padding
            attended = scaled_dot_product_attention(query, key, value, bias, scale=scale)
            states = layer.attention.output(attended.transpose(1, 2).flatten(2), states)
            states = layer.output(layer.intermediate(states), states)
        return states

    def _split_heads(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (self.config.num_attention_heads, -1)).transpose(-2, -3)
