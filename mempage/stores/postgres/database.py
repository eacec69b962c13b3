"""The stores' SQL interface on Postgres."""

import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from typing import Any

from psycopg.pq import TransactionStatus

from mempage.entries import storable
from mempage.errors import StorageError
from mempage.runtime.forks import in_each_child
from mempage.stores.postgres.pool import Pool
from mempage.stores.postgres.server import Connection, Server
from mempage.stores.sql.database import Database, Row


@lru_cache(maxsize=512)
def _translated(sql: str) -> str:
    return sql.replace("%", "%%").replace("NOT IN (*)", "<> ALL (?)").replace("IN (*)", "= ANY (?)").replace("?", "%s")


def _accepted(param: Any) -> Any:
    """Texts are made storable before they are stored, but an id to look up can be anything."""
    if isinstance(param, list) and param and isinstance(param[0], str):
        return list(map(storable, param))
    return storable(param) if isinstance(param, str) else param


class _Borrowed(threading.local):
    connection: Connection | None = None


class Postgres(Database):
    """A thread holds a connection for one statement or transaction, so never during a model call."""

    dialect = "postgres"

    def __init__(self, server: Server) -> None:
        self._server = server
        self._pool = Pool(server)
        self._borrowed = _Borrowed()
        self._start()
        in_each_child(self._start)

    def _start(self) -> None:
        self._turns = [threading.RLock() for _ in range(256)]

    @property
    def current(self) -> Connection:
        """Inside `connection` or `transaction`."""
        assert self._borrowed.connection
        return self._borrowed.connection

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        if self._borrowed.connection:
            yield self._borrowed.connection
            return
        with self._pool.lend() as connection:
            self._borrowed.connection = connection
            try:
                yield connection
            finally:
                self._borrowed.connection = None

    def rows(self, sql: str, *params: Any) -> list[Row]:
        with nullcontext(held) if (held := self._borrowed.connection) else self._pool.lend() as connection:
            cursor = connection.execute(_translated(sql), list(map(_accepted, params)))
            return cursor.fetchall() if cursor.rownumber is not None else []

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        if len(accepted := [list(map(_accepted, row)) for row in rows]) == 1:
            # A pipeline costs as much as three statements.
            self.run(sql, *accepted[0])
        elif accepted:
            with self.transaction():
                self.current.cursor().executemany(_translated(sql), accepted)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.connection() as connection:
            if connection.pgconn.transaction_status != TransactionStatus.IDLE:
                yield
                return
            with connection.transaction():
                yield
                # Postgres would answer the commit with a silent rollback.
                if connection.pgconn.transaction_status == TransactionStatus.INERROR:
                    raise StorageError(f"A statement failed on {self._server.name}. Nothing was changed.")

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self.connection() as connection:
            if connection.pgconn.transaction_status != TransactionStatus.IDLE:
                yield
                return
            with connection.transaction():
                connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                yield

    @contextmanager
    def alone(self, key: Hashable) -> Iterator[None]:
        # The connection comes first, so that whoever has the lock never waits for the pool.
        with self.connection(), self._turns[hash(key) % len(self._turns)]:
            yield

    def close(self) -> None:
        self._pool.close()
