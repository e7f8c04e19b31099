"""A background event loop, for network I/O that any thread can cancel at once."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from functools import partial
from typing import Any

from ccd_integrations.lifecycle.process import create_lock
from ccd_integrations.lifecycle.threads import WorkerPool

_IDLE_CHECK_SECONDS = 0.25  # long enough for consecutive calls to reuse connections

_resolver_pool = WorkerPool("ccd-resolver", max_threads=4)


class _EventLoop(asyncio.SelectorEventLoop):
    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        """Run host name lookups, which the default executor rejects once the main thread ends."""
        return asyncio.wrap_future(_resolver_pool.submit(partial(func, *args)), loop=self)


class BackgroundLoop:
    """Starts a loop on demand. When it is idle, awaits `on_close` and ends it."""

    def __init__(self, name: str, on_close: Callable[[], Awaitable[None]]) -> None:
        self._pool = WorkerPool(name, max_threads=1)
        self._on_close = on_close
        self._loop: asyncio.AbstractEventLoop | None = None
        self._has_new_task = False
        self._lock = create_lock()

    def submit[T](self, function: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
        """Cancelling the future cancels the coroutine."""
        with self._lock:
            if self._loop is None:
                loop = _EventLoop()
                self._pool.submit(lambda: asyncio.run(self._wait_until_idle(), loop_factory=lambda: loop))
                self._loop = loop
            self._has_new_task = True
            return asyncio.run_coroutine_threadsafe(function(), self._loop)

    async def _wait_until_idle(self) -> None:
        while True:
            await asyncio.sleep(_IDLE_CHECK_SECONDS)
            with self._lock:
                if not self._has_new_task and len(asyncio.all_tasks()) == 1:
                    self._loop = None
                    break
                self._has_new_task = False
        await self._on_close()
