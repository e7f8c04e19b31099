"""Maps one request's tokens, in all of its branches, to slots of the KV cache."""

import numpy as np
from torch import Tensor

from ccd_integrations.engine.hook_config import HookConfig
from ccd_integrations.engine.kernels.attention import BRANCH_MASK, POSITION, SLOT, AttentionSegment
from ccd_integrations.engine.sequence import count_common_prefix


class SlotTable:
    """Entries are ordered `[cached | common prefix | tail A | tail B | token A, token B | ...]`.

    A token that several branches share has one entry. Each entry follows those that it attends to, so any
    leading part can be computed alone.
    """

    def __init__(
        self,
        prompts: list[list[int]],
        cached_slots: list[np.ndarray],
        num_free_positions: int,
        hook_config: HookConfig | None,
    ) -> None:
        """`cached_slots` hold a prefix of each prompt. The cache manager assigns all other slots."""
        self.hook_config, self.num_branches = hook_config, len(prompts)
        self.owned_slots = np.empty(0, np.int32)
        cached, uncached = [], []
        cached_token_ids: list[int] = []
        uncached_token_ids: list[int] = []
        for branch, (prompt, slots) in enumerate(zip(prompts, cached_slots, strict=True)):
            common_lengths = [count_common_prefix(prompt, other) for other in prompts]
            entries = np.zeros((len(prompt), 3), np.int32)
            entries[: len(slots), SLOT], entries[:, POSITION] = slots, np.arange(len(prompt))
            for other, length in enumerate(common_lengths):
                entries[:length, BRANCH_MASK] |= 1 << other
            start = max(common_lengths[:branch], default=0)
            boundary = max(start, len(slots))
            cached.append(entries[start:boundary])
            uncached.append(entries[boundary:])
            cached_token_ids += prompt[start:boundary]
            uncached_token_ids += prompt[boundary:]
        reserved = np.zeros((num_free_positions, self.num_branches, 3), np.int32)
        reserved[..., POSITION] = np.add.outer(np.arange(num_free_positions), list(map(len, prompts)))
        reserved[..., BRANCH_MASK] = 1 << np.arange(self.num_branches)
        self.entries = np.concatenate([*cached, *uncached, reserved.reshape(-1, 3)])
        self.token_ids = cached_token_ids + uncached_token_ids
        self.num_computed_tokens, self.num_prompt_tokens = len(cached_token_ids), len(self.token_ids)
        self._num_shared_tokens = int((self.entries[:, BRANCH_MASK] == (1 << self.num_branches) - 1).sum())

    @property
    def num_pending_tokens(self) -> int:
        return len(self.token_ids) - self.num_computed_tokens

    @property
    def num_free_positions(self) -> int:
        return (len(self.entries) - len(self.token_ids)) // self.num_branches

    @property
    def head_shift(self) -> Tensor | None:
        return None if self.hook_config is None else self.hook_config.head_shift

    def append_positions(self, positions: list[list[int]]) -> None:
        for token_ids in positions:
            self.token_ids += token_ids

    def crop(self, num_positions: int) -> None:
        self.num_computed_tokens -= num_positions * self.num_branches
        del self.token_ids[self.num_computed_tokens :]

    def get_segment(self, num_tokens: int) -> AttentionSegment:
        """Return the attention input for the next `num_tokens` pending tokens."""
        entries = self.entries[: self.num_computed_tokens + num_tokens]
        return AttentionSegment(entries, num_tokens, self._num_shared_tokens)

    def get_branches(self, num_tokens: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each branch's token ids and slots among the first `num_tokens` entries."""
        entries, token_ids = self.entries[:num_tokens], np.array(self.token_ids[:num_tokens], np.int32)
        selections = [entries[:, BRANCH_MASK] >> branch & 1 == 1 for branch in range(self.num_branches)]
        return [(token_ids[selected], entries[selected, SLOT]) for selected in selections]
