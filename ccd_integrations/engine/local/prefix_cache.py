"""Finds the cached slots that hold the longest prefix of a prompt."""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable

import numpy as np

_MAX_ENTRIES = 1024
_NAMESPACE_WORDS = 2


class PrefixCache:
    """Keys are sorted, so the longest common prefix is with a neighbour of the prompt.

    Only entries with the same `namespace` object match. An intervention changes every key and value.
    """

    def __init__(self, add_references: Callable[[np.ndarray, int], None]) -> None:
        self._add_references = add_references
        self._sorted_keys: list[bytes] = []
        # Least recently used first. An entry references its namespace, whose id is in the key.
        self._entries: OrderedDict[bytes, tuple[np.ndarray, object]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def find_slots(self, token_ids: list[int], namespace: object) -> np.ndarray:
        key = _build_key(np.array(token_ids, np.int32), namespace)
        index = bisect_left(self._sorted_keys, key)
        matches = [
            self._entries[neighbour][0][: _count_common_tokens(key, neighbour)]
            for neighbour in self._sorted_keys[max(0, index - 1) : index + 1]
        ]
        return max(matches, key=len, default=np.empty(0, np.int32))

    def insert(self, token_ids: np.ndarray, slots: np.ndarray, namespace: object) -> None:
        if not len(slots):
            return
        key, keys = _build_key(token_ids, namespace), self._sorted_keys
        index = bisect_left(keys, key)
        if index < len(keys) and keys[index].startswith(key):
            self._entries.move_to_end(keys[index])
            return
        keys.insert(index, key)
        self._entries[key] = slots, namespace
        self._add_references(slots, 1)
        if index and key.startswith(keys[index - 1]):
            self._remove(keys[index - 1])
        if len(keys) > _MAX_ENTRIES:
            self.evict_oldest()

    def get_oldest_length(self) -> int:
        return len(next(iter(self._entries.values()))[0])

    def evict_oldest(self) -> None:
        self._remove(next(iter(self._entries)))

    def _remove(self, key: bytes) -> None:
        del self._sorted_keys[bisect_left(self._sorted_keys, key)]
        self._add_references(self._entries.pop(key)[0], -1)


def _build_key(token_ids: np.ndarray, namespace: object) -> bytes:
    return id(namespace).to_bytes(4 * _NAMESPACE_WORDS) + token_ids.tobytes()


def _count_common_tokens(first: bytes, second: bytes) -> int:
    length = min(len(first), len(second)) // 4
    differences = np.flatnonzero(
        np.frombuffer(first, np.int32, length) != np.frombuffer(second, np.int32, length)
    )
    return max(0, (int(differences[0]) if len(differences) else length) - _NAMESPACE_WORDS)
