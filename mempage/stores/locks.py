"""Named locks between threads and processes, which die with their holder."""

import asyncio
import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from mempage.errors import StorageError, ThreadBusyError
from mempage.flow import in_thread

Release = Callable[[], None]
_POLL_SECONDS = 0.01
_BUSY = "Another turn is running on this thread. Wait for it, or use Agent, which queues turns."


class Locks(ABC):
    @abstractmethod
    def try_acquire(self, name: str) -> Release | None:
        """Not re-entrant. Any thread may release."""

    def fence(self, name: str) -> None:  # noqa: B027 - only a lock on a server can be lost
        """Call this in a transaction. It fails if this process took the lock and has lost it since."""

    @contextmanager
    def hold(self, name: str, patience: float | None = None) -> Iterator[None]:
        """Waits for as long as it takes, or for `patience` seconds."""
        start = time.monotonic()
        while (release := self.try_acquire(name)) is None:
            if patience is not None and time.monotonic() - start > patience:
                raise ThreadBusyError(_BUSY)
            time.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            release()

    @asynccontextmanager
    async def ahold(self, name: str, patience: float | None = None) -> AsyncIterator[None]:
        start = time.monotonic()
        # Polls, because waiters blocked in the loop's threads would starve the holder of them.
        held: list[Release | None] = [None]

        def attempt() -> bool:
            held[0] = self.try_acquire(name)
            return held[0] is not None

        try:
            while not await in_thread(attempt):
                if patience is not None and time.monotonic() - start > patience:
                    raise ThreadBusyError(_BUSY)
                await asyncio.sleep(_POLL_SECONDS)
            yield
        finally:
            if held[0]:
                await in_thread(held[0])


def turn_lock(thread_id: str) -> str:
    return f"turn:{thread_id}"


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
