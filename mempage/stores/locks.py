"""Named locks between threads and processes, which die with their holder and go to whoever asked first."""

import asyncio
import hashlib
import os
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout
from langchain_core.runnables.config import ensure_config

from mempage.errors import StorageError, ThreadBusyError
from mempage.runtime.flow import in_thread
from mempage.runtime.forks import in_each_child
from mempage.stores.sql.database import Database

Release = Callable[[], None]
HELD_TURNS = "__mempage_held"
MAX_WAIT_SECONDS = 600.0
_TURN = "turn:"
_POLL_SECONDS = 0.005
_LONGEST_POLL_SECONDS = 0.1
_SELF_WAIT_SECONDS = 0.5
# A waiter that has not asked for this long has died, or its event loop has stopped. It holds up nobody.
_SILENT_SECONDS = 3.0
_BUSY = "Another turn is running on this thread. Wait for it, or use Agent, which queues turns."


@dataclass(eq=False)
class _Waiter:
    name: str
    wake: Callable[[], object]
    since: float = field(default_factory=time.monotonic)
    asked: float = field(default_factory=time.monotonic)
    sent: float = field(default_factory=time.time)
    token: str = ""
    """Of its row in `waiters`, by which other processes know of it."""
    posted: float = 0
    pause: float = _POLL_SECONDS
    release: Release | None = None
    pid: int = field(default_factory=os.getpid)


class Locks(ABC):
    """Each process keeps its waiters in line. For a turn, the first of each line also queues in the database."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._start()
        in_each_child(self._start)

    def _start(self) -> None:
        self._lines: dict[str, tuple[_Waiter, ...]] = {}
        self._lining_up = threading.RLock()
        self._held_by_main_thread: set[str] = set()

    @abstractmethod
    def try_acquire(self, name: str) -> Release | None:
        """Not re-entrant. Any thread may release."""

    def fence(self, name: str) -> None:  # noqa: B027 - only a lock on a server can be lost
        """Call this in a transaction. It fails if this process took the lock and has lost it since."""

    def is_free(self, name: str) -> bool:
        if release := self.try_acquire(name):
            release()
        return bool(release)

    @contextmanager
    def hold(self, name: str, patience: float | None = None) -> Iterator[None]:
        """Waits for `patience` seconds or ten minutes, but not for the caller itself."""
        woken = threading.Event()
        waiter = self._join(_Waiter(name, woken.set))
        try:
            while not (self._is_first(waiter) and self._attempt(waiter)):
                woken.wait(self._pause(waiter, patience, blocking=True))
                woken.clear()
            with self._noting_holder(name):
                yield
        finally:
            self._leave(waiter)

    @asynccontextmanager
    async def ahold(self, name: str, patience: float | None = None) -> AsyncIterator[None]:
        woken, loop = asyncio.Event(), asyncio.get_running_loop()
        waiter = self._join(_Waiter(name, lambda: loop.call_soon_threadsafe(woken.set)))
        try:
            while not (self._is_first(waiter) and await in_thread(self._attempt, waiter)):
                alarm = loop.call_later(self._pause(waiter, patience, blocking=False), woken.set)
                await woken.wait()
                alarm.cancel()
                woken.clear()
            with self._noting_holder(name):
                yield
        finally:
            await in_thread(self._leave, waiter)

    def _join(self, waiter: _Waiter) -> _Waiter:
        with self._lining_up:
            self._lines[waiter.name] = (*self._lines.get(waiter.name, ()), waiter)
        return waiter

    def _is_first(self, waiter: _Waiter) -> bool:
        now = waiter.asked = time.monotonic()
        return waiter is next(other for other in self._lines[waiter.name] if now - other.asked < _SILENT_SECONDS)

    def _attempt(self, waiter: _Waiter) -> bool:
        now, key, is_turn = time.time(), digest(waiter.name).hex(), waiter.name.startswith(_TURN)
        earlier = "SELECT 1 FROM waiters WHERE name = ? AND sent < ? AND abs(posted - ?) < ? LIMIT 1"
        if not (is_turn and self._db.row(earlier, key, waiter.sent, now, _SILENT_SECONDS)):
            waiter.release = self.try_acquire(waiter.name)
        if waiter.release:
            self._stop_waiting(waiter)
        elif is_turn and abs(now - waiter.posted) > _SILENT_SECONDS / 3:
            waiter.token, waiter.posted = waiter.token or secrets.token_hex(8), now
            self._db.run(
                "INSERT INTO waiters VALUES (?, ?, ?, ?) ON CONFLICT (name, token) DO UPDATE SET posted = ?",
                *(key, waiter.token, waiter.sent, now, now),
            )
        return bool(waiter.release)

    def _stop_waiting(self, waiter: _Waiter) -> None:
        with self._lining_up:
            if rest := tuple(other for other in self._lines.get(waiter.name, ()) if other is not waiter):
                self._lines[waiter.name] = rest
            else:
                self._lines.pop(waiter.name, None)
        self._wake_next(waiter.name)
        if token := waiter.token:
            waiter.token = ""
            with suppress(StorageError):
                self._db.run("DELETE FROM waiters WHERE token = ? OR posted < ?", token, time.time() - 60)

    def _wake_next(self, name: str) -> None:
        for following in self._lines.get(name, ())[:1]:
            # Its event loop may be closed.
            with suppress(RuntimeError):
                following.wake()

    def _leave(self, waiter: _Waiter) -> None:
        if waiter.pid == os.getpid():
            try:
                if waiter.release:
                    waiter.release()
            finally:
                self._stop_waiting(waiter)

    def _pause(self, waiter: _Waiter, patience: float | None, *, blocking: bool) -> float:
        name, waited = waiter.name, time.monotonic() - waiter.since
        if name in turns_in_hand():
            raise ThreadBusyError("A tool cannot use the thread whose turn called it. Use another thread.")
        if blocking and waited > _SELF_WAIT_SECONDS and name in self._held_by_main_thread and _on_main_thread():
            raise ThreadBusyError(
                "This program has a turn in hand on the thread, which cannot end while this call waits. "
                "Finish or close its stream, or use `await agent.asend(...)` beside async turns."
            )
        if patience is not None and waited > patience:
            raise ThreadBusyError(_BUSY)
        if waited > MAX_WAIT_SECONDS:
            if name.startswith(_TURN):
                raise ThreadBusyError(f"Other turns have kept this thread busy for {waited:.0f} s. Try again later.")
            raise StorageError(f"Another call has held the lock {name!r} for {waited:.0f} s. Try again later.")
        waiter.pause = min(waiter.pause * 1.2, _LONGEST_POLL_SECONDS)
        return waiter.pause

    @contextmanager
    def _noting_holder(self, name: str) -> Iterator[None]:
        if _on_main_thread():
            self._held_by_main_thread.add(name)
        try:
            yield
        finally:
            self._held_by_main_thread.discard(name)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def turn_lock(thread_id: str) -> str:
    return _TURN + thread_id


def consolidation_lock(agent_id: str) -> str:
    return f"consolidate:{agent_id}"


def turns_in_hand() -> tuple[str, ...]:
    """The locks of the turns whose tools have led to this call."""
    held: tuple[str, ...] = ensure_config()["configurable"].get(HELD_TURNS, ())
    return held


def digest(name: str) -> bytes:
    return hashlib.blake2b(name.encode(), digest_size=8).digest()


class FileLocks(Locks):
    def __init__(self, folder: Path, db: Database) -> None:
        super().__init__(db)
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
