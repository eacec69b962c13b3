"""Advisory locks, all on one connection per process.

The server frees them when that connection breaks, while their holders run on. So a holder's writes pass a
fence: in its transaction it takes the lock's gate, and then checks that the connection still lives. Nobody
gets a lock while its gate is taken, so a write either commits before the next holder starts, or fails.
"""

import secrets
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from mempage.errors import StorageError
from mempage.stores.locks import Locks, Release, digest
from mempage.stores.postgres.database import Postgres
from mempage.stores.postgres.server import Connection, Server, is_alive

_ACQUIRE = "SELECT CASE WHEN pg_try_advisory_xact_lock(%s) THEN pg_try_advisory_lock(%s) END"
_IS_LOST = "SELECT pg_try_advisory_xact_lock_shared(?) FROM pg_advisory_xact_lock_shared(?)"


def _key(name: str) -> int:
    return int.from_bytes(digest(f"mempage:{name}"), signed=True)


def _gate(name: str) -> int:
    return _key(f"gate:{name}")


class AdvisoryLocks(Locks):
    def __init__(self, server: Server, db: Postgres) -> None:
        self._server = server
        super().__init__(db)

    def _start(self) -> None:
        super()._start()
        self._connection: Connection | None = None
        # A lock that the connection holds all its life, by which others see that it lives.
        self._pulse = 0
        # By name, the pulse it was taken under. The server alone would grant a lock to two of our threads.
        self._held: dict[str, int] = {}
        self._released: deque[str] = deque()
        self._mutex = threading.RLock()
        self._in_use = False

    def try_acquire(self, name: str) -> Release | None:
        with self._exclusively():
            if name in self._held:
                return None
            if not (self._connection and is_alive(self._connection)):
                self._reconnect()
            if not self._ask(_ACQUIRE, _gate(name), _key(name)):
                return None
            self._held[name] = self._pulse
        return partial(self._release, name)

    def fence(self, name: str) -> None:
        if (pulse := self._held.get(name)) and self._db.value(_IS_LOST, pulse, _gate(name)):
            raise StorageError(
                f"The connection to {self._server.name} broke meanwhile, and another worker may have taken over. "
                "Try again."
            )

    def _release(self, name: str) -> None:
        self._released.append(name)
        with self._mutex:
            # The garbage collector can close an abandoned stream in the middle of this thread's own call.
            if not self._in_use:
                with self._exclusively():
                    pass

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        """On the way out, unlocks what was released."""
        with self._mutex:
            self._in_use = True
            try:
                yield
            finally:
                try:
                    while self._released:
                        self._unlock(self._released.popleft())
                finally:
                    self._in_use = False

    def _unlock(self, name: str) -> None:
        if self._held.pop(name, None) == self._pulse:
            # A failure ends the connection, which frees the lock as well.
            with suppress(StorageError):
                self._ask("SELECT pg_advisory_unlock(%s)", _key(name))

    def _reconnect(self) -> None:
        self._disconnect()
        self._connection, self._pulse = self._server.connect(), secrets.randbits(62) + 1
        self._ask("SELECT pg_advisory_lock(%s)", self._pulse)

    def _ask(self, sql: str, *keys: int) -> Any:
        assert self._connection
        try:
            with self._server.using(self._connection):
                return self._connection.execute(sql, keys).fetchall()[0][0]
        except BaseException:
            # What the server now holds for us is unknown.
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        connection, self._connection, self._pulse = self._connection, None, 0
        if connection:
            connection.close()

    def close(self) -> None:
        with self._mutex:
            self._disconnect()
