"""The owner of timeouts and cancellation."""

import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue

from ccd_integrations.errors import CCDError, RequestCancelledError, RequestTimeoutError
from ccd_integrations.lifecycle.process import cancel_at_exit


class CancellationToken:
    """One call's deadline and cancellation state. Every wait in the call goes through it."""

    def __init__(self) -> None:
        self._start_time = time.monotonic()
        self._timeout: float | None = None
        self._get_not_before: Callable[[], float] = float
        self._error: CCDError | None = None
        self._callbacks: set[Callable[[], object]] = set()
        cancel_at_exit(self)

    def start_timeout(self, timeout: float | None, not_before: float | Callable[[], float] = 0.0) -> None:
        """Count `timeout` from the token's creation, or from the monotonic time `not_before` if later.

        A callable `not_before` is evaluated at each check.
        """
        self._get_not_before = not_before if callable(not_before) else lambda: not_before
        self._timeout = timeout

    @property
    def remaining_seconds(self) -> float | None:
        if self._timeout is None:
            return None
        return max(0, max(self._start_time, self._get_not_before()) + self._timeout - time.monotonic())

    def cancel(self, error: CCDError | None = None) -> None:
        self._error = self._error or error or RequestCancelledError("The call was cancelled.")
        for callback in self._callbacks.copy():
            callback()

    def raise_if_cancelled_or_expired(self) -> None:
        if self._error is not None:
            raise self._error
        if self.remaining_seconds == 0:
            raise RequestTimeoutError(f"The call exceeded timeout={self._timeout:g} seconds.")

    @contextmanager
    def call_on_cancel(self, callback: Callable[[], object]) -> Generator[None]:
        self._callbacks.add(callback)
        try:
            self.raise_if_cancelled_or_expired()
            yield
        finally:
            self._callbacks.discard(callback)

    def wait_for_item[T](self, queue: SimpleQueue[T | None]) -> T:
        """Return the next item that is not `None`, which only wakes the waiting thread."""
        with self.call_on_cancel(lambda: queue.put(None)):
            while True:
                with suppress(Empty):
                    if (item := queue.get(timeout=self.remaining_seconds)) is not None:
                        return item
                self.raise_if_cancelled_or_expired()

    def wait_for_result[T](self, future: Future[T]) -> T:
        """Return the result of `future`, or cancel it if this token is cancelled or expires first."""
        finished: SimpleQueue[Future[T] | None] = SimpleQueue()
        future.add_done_callback(finished.put)
        try:
            return self.wait_for_item(finished).result()
        finally:
            future.cancel()
