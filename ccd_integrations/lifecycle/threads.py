"""Thread pools whose threads end when they have no work.

`ThreadPoolExecutor` keeps idle threads, blocks exit on running work, and rejects work once the main
thread ends.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from ccd_integrations.errors import OverloadedError
from ccd_integrations.lifecycle import limits
from ccd_integrations.lifecycle.cancellation import CancellationToken
from ccd_integrations.lifecycle.native import release_openmp_threads
from ccd_integrations.lifecycle.process import create_lock, start_thread


class WorkerPool:
    def __init__(self, name: str, max_threads: int) -> None:
        self._name, self._max_threads = name, max_threads
        self._queue: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._thread_count = 0
        self._lock = create_lock()

    @property
    def queue_length(self) -> int:
        return len(self._queue)

    def submit[T](self, function: Callable[[], T]) -> Future[T]:
        future = Future[T]()
        with self._lock:
            if self._thread_count < self._max_threads:
                start_thread(self._name, self._run_queue)
                self._thread_count += 1
            self._queue.append((future, function))
        return future

    def _run_queue(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._thread_count -= 1
                    return
                future, function = self._queue.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except BaseException as error:
                    future.set_exception(error)


_blocking_pool = WorkerPool("ccd-worker", max_threads=32)


async def run_in_thread[T](function: Callable[[], T], token: CancellationToken) -> T:
    """Run a blocking step of an async call on the shared pool. `token` bounds the wait for a thread."""
    if _blocking_pool.queue_length >= limits.MAX_QUEUED_REQUESTS:
        raise OverloadedError(f"{_blocking_pool.queue_length} async requests are already waiting.")
    release_openmp_threads()
    future = _blocking_pool.submit(function)
    result = asyncio.wrap_future(future)
    try:
        while not (future.running() or future.done()):
            token.raise_if_cancelled_or_expired()
            await asyncio.wait([result], timeout=token.remaining_seconds)
        return await result
    finally:
        result.cancel()


def map_in_threads[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    max_threads: int,
    on_error: Callable[[], None] | None = None,
) -> list[R]:
    """On an error or interrupt, call `on_error`, drop the queued items and wait for the running ones."""
    pool = WorkerPool("ccd-worker", max_threads)
    release_openmp_threads()
    futures = [pool.submit(partial(function, item)) for item in items]
    try:
        return [future.result() for future in futures]
    except BaseException:
        running = [future for future in futures if not future.cancel()]
        if on_error is not None:
            on_error()
        wait(running)
        raise
