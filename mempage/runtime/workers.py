"""Threads for blocking work, as many as there is work for.

With a fixed number, such as the event loop's own, callers that wait could take the threads that they wait for.
"""

import concurrent.futures.thread  # noqa: F401 - so that its exit hook is older than ours, and runs later
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from mempage.runtime.forks import register_at_fork

T = TypeVar("T")
_IDLE_SECONDS = 5.0
_Inbox = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]
# The newest is used first, so the spare ones of a busy moment end.
_idle: list[_Inbox] = []
register_at_fork(after_in_child=_idle.clear)


def start(function: Callable[..., T], *args: Any) -> Future[T]:
    """It starts at once, in a copy of the caller's context."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="mempage-worker", daemon=True).start()
    inbox.put((partial(contextvars.copy_context().run, function, *args), result))
    return result


def before_exit(function: Callable[[], None]) -> Callable[[], None]:
    """Like `atexit`, but while executors still take work. Importing Chroma and embedding both need one."""
    with suppress(AttributeError, RuntimeError):
        threading._register_atexit(function)  # type: ignore[attr-defined]
    return function


def _serve(inbox: _Inbox) -> None:
    while True:
        try:
            _do(*inbox.get(timeout=_IDLE_SECONDS), inbox)
        except Empty:
            # If it is not there, someone has just taken it.
            with suppress(ValueError):
                _idle.remove(inbox)
                return


def _do(work: Callable[[], T], result: Future[T], inbox: _Inbox) -> None:
    try:
        settle = partial(result.set_result, work())
    except BaseException as error:  # noqa: BLE001 - handed to the caller
        settle = partial(result.set_exception, error)
    _idle.append(inbox)
    settle()
