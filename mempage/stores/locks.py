"""Named locks between threads and processes, which die with their holder."""

import asyncio
import hashlib
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout
from langchain_core.runnables.config import ensure_config

from mempage.errors import StorageError, ThreadBusyError
from mempage.flow import in_thread

Release = Callable[[], None]
HELD_TURNS = "__mempage_held"
_POLL_SECONDS = 0.01
_LONGEST_POLL_SECONDS = 0.1
_SELF_WAIT_SECONDS = 0.5
_BUSY = "Another turn is running on this thread. Wait for it, or use Agent, which queues turns."


class Locks(ABC):
    @abstractmethod
    def try_acquire(self, name: str) -> Release | None:
        """Not re-entrant. Any thread may release."""

    def fence(self, name: str) -> None:  # noqa: B027 - only a lock on a server can be lost
        """Call this in a transaction. It fails if this process took the lock and has lost it since."""

    @cached_property
    def _held_by_main_thread(self) -> set[str]:
        return set()

    def _check_waiting(self, name: str, since: float, patience: float | None, *, blocking: bool) -> None:
        waited = time.monotonic() - since
        if name in turns_in_hand():
            raise ThreadBusyError("A tool cannot use the thread whose turn called it. Use another thread.")
        if blocking and waited > _SELF_WAIT_SECONDS and name in self._held_by_main_thread and _on_main_thread():
            raise ThreadBusyError(
                "This program has a turn in hand on the thread, which cannot end while this call waits. "
                "Finish or close its stream, or use `await agent.asend(...)` beside async turns."
            )
        if patience is not None and waited > patience:
            raise ThreadBusyError(_BUSY)

    @contextmanager
    def _noting_holder(self, name: str) -> Iterator[None]:
        if _on_main_thread():
            self._held_by_main_thread.add(name)
        try:
            yield
        finally:
            self._held_by_main_thread.discard(name)

    @contextmanager
    def hold(self, name: str, patience: float | None = None) -> Iterator[None]:
        """Waits for as long as it takes, or for `patience` seconds, but not for the caller itself."""
        start = time.monotonic()
        while (release := self.try_acquire(name)) is None:
            self._check_waiting(name, start, patience, blocking=True)
            time.sleep(_POLL_SECONDS)
        try:
            with self._noting_holder(name):
                yield
        finally:
            release()

    @asynccontextmanager
    async def ahold(self, name: str, patience: float | None = None) -> AsyncIterator[None]:
        start, pause = time.monotonic(), _POLL_SECONDS
        # Polls, because waiters blocked in the loop's threads would starve the holder of them.
        held: list[Release | None] = [None]

        def attempt() -> bool:
            held[0] = self.try_acquire(name)
            return held[0] is not None

        try:
            while not await in_thread(attempt):
                self._check_waiting(name, start, patience, blocking=False)
                await asyncio.sleep(pause := min(pause * 1.3, _LONGEST_POLL_SECONDS))
            with self._noting_holder(name):
                yield
        finally:
            if held[0]:
                await in_thread(held[0])


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def turn_lock(thread_id: str) -> str:
    return f"turn:{thread_id}"


def consolidation_lock(agent_id: str) -> str:
    return f"consolidate:{agent_id}"


def turns_in_hand() -> tuple[str, ...]:
    """The locks of the turns whose tools have led to this call."""
    held: tuple[str, ...] = ensure_config()["configurable"].get(HELD_TURNS, ())
    return held


def digest(name: str) -> bytes:
    return hashlib.blake2b(name.encode(), digest_size=8).digest()


class FileLocks(Locks):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def try_acquire(self, name: str) -> Release | None:
        lock = FileLock(self._folder / digest(name).hex(), thread_local=False, mode=0o600)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return None
        except OSError as error:
            raise StorageError(f"Cannot write to {self._folder}: {error.strerror}.") from error
        return lock.release
