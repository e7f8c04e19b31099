"""Delivers an engine's outputs to a blocking caller or to an event loop, without polling."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from ccd_integrations.engine.request import Engine, EngineRequest, StepOutput
from ccd_integrations.errors import CCDError
from ccd_integrations.lifecycle.cancellation import CancellationToken
from ccd_integrations.lifecycle.native import release_openmp_threads

type _Outputs = list[StepOutput[Any] | CCDError]


class OutputStream[T]:
    """Iterating submits the request, and closing the iterator aborts it."""

    def __init__(
        self,
        engine: Engine,
        request: EngineRequest[T],
        token: CancellationToken,
        is_incremental: bool = False,
    ) -> None:
        """Unless `is_incremental`, the caller is woken only once, which leaves the GIL to the engine."""
        self._engine, self._request, self._token = engine, request, token
        self._is_incremental = is_incremental

    def __iter__(self) -> Generator[T]:
        queue: SimpleQueue[_Outputs | None] = SimpleQueue()
        with self._submit(queue.put):
            while True:
                outputs = self._token.wait_for_item(queue)
                yield from map(_unwrap, outputs)
                if _is_last(outputs[-1]):
                    return

    async def __aiter__(self) -> AsyncGenerator[T]:
        loop, queue = asyncio.get_running_loop(), asyncio.Queue[_Outputs]()

        def put(outputs: _Outputs) -> None:
            try:
                loop.call_soon_threadsafe(queue.put_nowait, outputs)
            except RuntimeError:  # the loop is closed
                self._engine.abort_request(self._request)

        with self._token.call_on_cancel(partial(put, [])), self._submit(put):
            while True:
                outputs: _Outputs = []
                with suppress(TimeoutError):
                    outputs = await asyncio.wait_for(queue.get(), self._token.remaining_seconds)
                self._token.raise_if_cancelled_or_expired()
                for output in outputs:
                    yield _unwrap(output)
                    if _is_last(output):
                        return

    @contextmanager
    def _submit(self, put: Callable[[_Outputs], None]) -> Generator[None]:
        buffered: _Outputs = []

        def deliver(output: StepOutput[T] | CCDError) -> None:
            buffered.append(output)
            if self._is_incremental or _is_last(output):
                put(buffered.copy())
                buffered.clear()

        abort = partial(self._engine.abort_request, self._request)
        release_openmp_threads()
        self._token.raise_if_cancelled_or_expired()
        self._engine.submit_request(self._request, deliver)
        try:
            with self._token.call_on_cancel(abort):
                yield
        finally:
            abort()


def _is_last(output: StepOutput[Any] | CCDError) -> bool:
    return isinstance(output, CCDError) or output.is_finished


def _unwrap(output: StepOutput[Any] | CCDError) -> Any:
    if isinstance(output, CCDError):
        raise output
    return output.output
