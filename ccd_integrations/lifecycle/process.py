"""The owner of interpreter exit and fork."""

import atexit
import os
import sys
import threading
import time
import traceback
import weakref
from _thread import RLock
from collections.abc import Callable
from typing import Protocol

from ccd_integrations.errors import CCDError, DecodingError
from ccd_integrations.lifecycle.native import release_openmp_threads

_EXIT_TIMEOUT_SECONDS = 10.0
_FORK_TIMEOUT_SECONDS = 1.0


class Cancellable(Protocol):
    def cancel(self, error: CCDError) -> None: ...


_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_running_threads: set[threading.Thread] = set()  # unlike `is_alive`, unchanged in a forked child
_locks: weakref.WeakSet[RLock] = weakref.WeakSet()
_calls: weakref.WeakSet[Cancellable] = weakref.WeakSet()
_unavailable_reason: str | None = None
_was_in_use_at_fork = False


def raise_if_unavailable() -> None:
    if _unavailable_reason is not None:
        raise DecodingError(_unavailable_reason)


def cancel_at_exit(call: Cancellable) -> None:
    _calls.add(call)
    raise_if_unavailable()


def create_lock() -> RLock:
    """Return a lock whose state is checked after a fork."""
    _locks.add(lock := RLock())
    return lock


def start_thread(name: str, target: Callable[[], None]) -> None:
    """Start a daemon thread. It is joined at exit, after all calls are cancelled."""
    raise_if_unavailable()

    def run() -> None:
        try:
            target()
        finally:
            _running_threads.discard(threading.current_thread())

    thread = threading.Thread(target=run, name=name, daemon=True)
    _threads.add(thread)
    _running_threads.add(thread)
    try:
        thread.start()
    except RuntimeError:  # the operating system's thread limit
        _running_threads.discard(thread)
        raise


def join_threads(timeout: float) -> bool:
    """Return whether all of the package's other threads ended within `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while threads := [t for t in _threads if t.is_alive() and t is not threading.current_thread()]:
        if (remaining := deadline - time.monotonic()) <= 0:
            return False
        threads[0].join(remaining)
    return True


@atexit.register
def _shut_down() -> None:
    """torch aborts the process if its libraries are unloaded while a thread is inside them."""
    global _unavailable_reason
    _unavailable_reason = "The interpreter is shutting down."
    for call in list(_calls):
        call.cancel(DecodingError(_unavailable_reason))
    join_threads(_EXIT_TIMEOUT_SECONDS)


def _is_in_use_by_other_thread() -> bool:
    """Callers' threads also run torch and tokenizers, whose internal locks a child would inherit."""
    prefix = __name__.partition(".")[0] + "."
    return any(
        str(frame.f_globals.get("__name__")).startswith(prefix)
        for thread_id, top_frame in sys._current_frames().items()
        if thread_id != threading.get_ident()
        for frame, _ in traceback.walk_stack(top_frame)
    )


def _prepare_fork() -> None:
    global _was_in_use_at_fork
    release_openmp_threads()  # the child would wait for them forever
    join_threads(_FORK_TIMEOUT_SECONDS)  # they outlive the last call briefly
    _was_in_use_at_fork = _is_in_use_by_other_thread()


def _check_forked_child() -> None:
    global _unavailable_reason
    if _was_in_use_at_fork or _running_threads or any(lock.locked() for lock in _locks):
        _unavailable_reason = (
            "This process was forked while another thread was using a model. "
            "Fork between calls, or use the 'forkserver' or 'spawn' start method."
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_prepare_fork, after_in_child=_check_forked_child)
