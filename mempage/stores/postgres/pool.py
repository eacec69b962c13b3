"""Connections to lend.

psycopg_pool connects in the background. With it, a caller would wait out a timeout and not learn the cause,
and a server that is back would be tried again only after a growing delay.
"""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from psycopg.pq import TransactionStatus

from mempage.errors import StorageError
from mempage.runtime.forks import in_each_child
from mempage.stores.postgres.server import Connection, Server, is_alive

_SIZE = 8
_PATIENCE_SECONDS = 60


class Pool:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._closed = False
        self._start()
        in_each_child(self._start)

    def _start(self) -> None:
        self._idle: list[Connection] = []
        self._free = _SIZE
        self._waiting: deque[threading.Lock] = deque()
        self._counting = threading.RLock()

    def _enter(self) -> None:
        """In order. A semaphore goes back to the thread that has just left it, while others wait for a minute."""
        with self._counting:
            if self._free:
                self._free -= 1
                return
            (gate := threading.Lock()).acquire()
            self._waiting.append(gate)
        try:
            if not gate.acquire(timeout=_PATIENCE_SECONDS):
                raise StorageError(
                    f"All {_SIZE} connections to {self._server.name} stayed busy for {_PATIENCE_SECONDS} s."
                )
        except BaseException:
            with self._counting:
                self._waiting.remove(gate) if gate in self._waiting else self._leave()
            raise

    def _leave(self) -> None:
        with self._counting:
            if self._waiting:
                self._waiting.popleft().release()
            else:
                self._free += 1

    @contextmanager
    def lend(self) -> Iterator[Connection]:
        if self._closed:
            raise StorageError("This memory is closed. Open it again.")
        self._enter()
        try:
            connection = self._take()
            try:
                with self._server.using(connection):
                    yield connection
            finally:
                if self._closed or connection.pgconn.transaction_status != TransactionStatus.IDLE:
                    connection.close()
                else:
                    self._idle.append(connection)
        finally:
            self._leave()

    def _take(self) -> Connection:
        while connection := self._pop():
            if is_alive(connection):
                return connection
            connection.close()
        return self._server.connect()

    def _pop(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def close(self) -> None:
        self._closed = True
        while connection := self._pop():
            connection.close()
