"""A thread-safe cache of a model's results, so that later turns of a conversation do not repeat work."""

from collections.abc import Callable
from typing import Any

from cachetools import RRCache

from ccd_integrations.lifecycle.process import create_lock
from ccd_integrations.model_loader.identity import compute_digest

_MAX_CACHE_SIZE, _MAX_RESULT_SIZE = 1 << 23, 8000  # characters of `repr`


class ResultCache:
    def __init__(self) -> None:
        # Random replacement: conversations in rotation would miss on every turn of a full LRU cache.
        self._results: RRCache[str, tuple[Any, int]] = RRCache(
            _MAX_CACHE_SIZE, getsizeof=lambda entry: entry[1]
        )
        self._lock = create_lock()

    def get_or_compute[T](self, key: object, compute: Callable[[], T]) -> T:
        digest = compute_digest(key)
        with self._lock:
            if digest in self._results:
                return self._results[digest][0]
        result = compute()
        if (size := len(repr(result))) <= _MAX_RESULT_SIZE:
            with self._lock:
                self._results[digest] = result, size
        return result

    def clear(self) -> None:
        with self._lock:
            self._results.clear()
