"""The small SQL interface that the stores are written against, and its SQLite form."""

import json
import os
import sqlite3
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from mempage.errors import ConfigError, StorageError
from mempage.stores.sql.gaps import MAX_PAGES, Pages

Row = tuple[Any, ...]
T = TypeVar("T")
_OLDEST_SQLITE = (3, 38)
# A commit reaches the operating system at once, and survives the process's death. Only `sync` waits for the disk.
_SETTINGS = ("synchronous=NORMAL", "secure_delete=ON", "journal_size_limit=4194304", "trusted_schema=ON")
_BUSY_SECONDS = 120
# SQLite's own waits grow to 100 ms, and would miss the pauses of a long job.
_POLL = "PRAGMA busy_timeout = 1"
_PAUSE_SECONDS = 0.003


def piecemeal(items: list[T], size: int = 100) -> Iterator[list[T]]:
    """For a long job that writes a piece in each transaction. Between two pieces, others get their turn."""
    for start in range(0, len(items), size):
        time.sleep(_PAUSE_SECONDS if start else 0)
        yield items[start : start + size]


def sync_path(path: Path) -> None:
    """Waits until a file, or a folder's list of files, is on the disk. Windows has no way to ask that of a folder."""
    if os.name != "nt" or path.is_file():
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def fence_name(version: int) -> str:
    """Of the SQL function that a program needs in order to write. One that lacks it shows the name as its error."""
    return f"this folder now has format {version}. Restart this program with the mempage that upgraded it"


class Database(ABC):
    """Statements mark a parameter with `?`, and a list parameter with `IN (*)`."""

    dialect: Literal["sqlite", "postgres"]

    @abstractmethod
    def rows(self, sql: str, *params: Any) -> list[Row]: ...

    @abstractmethod
    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """A nested transaction joins the outer one."""

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[None]:
        """Several reads of one state, without keeping other processes from writing."""

    @abstractmethod
    def alone(self, key: Hashable) -> AbstractContextManager[object]:
        """Keeps out this process's other threads that give the same key."""

    def sync(self) -> None:  # noqa: B027 - a server's commit has waited for its disk
        """Makes all that is committed survive a power cut."""

    def scrub(self) -> None:  # noqa: B027 - a server's dead rows are for its own vacuum
        """Gets deleted data out of the files."""

    @abstractmethod
    def close(self) -> None: ...

    def run(self, sql: str, *params: Any) -> None:
        self.rows(sql, *params)

    def row(self, sql: str, *params: Any) -> Row | None:
        rows = self.rows(sql, *params)
        return rows[0] if rows else None

    def value(self, sql: str, *params: Any) -> Any:
        rows = self.rows(sql, *params)
        return rows[0][0] if rows else None

    def column(self, sql: str, *params: Any) -> list[Any]:
        return [row[0] for row in self.rows(sql, *params)]


class Sqlite(Database):
    """One connection per process and folder, shared by its threads."""

    dialect = "sqlite"

    def __init__(self, path: Path, version: int = 0) -> None:
        self.path, self._version = path, version
        self.lock = threading.RLock()
        self._closed = False
        self._pages = Pages(path)
        try:
            self._open: sqlite3.Connection | None = self.connect()
        except StorageError:
            self._pages.close()
            raise

    def connect(self) -> sqlite3.Connection:
        try:
            uri = f"{self.path.as_uri()}?mode=rw"
            connection = sqlite3.connect(
                uri, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
            for setting in _SETTINGS:
                connection.execute(f"PRAGMA {setting}")
            connection.execute(_POLL)
            connection.create_function(fence_name(self._version), 0, int)
        except sqlite3.Error as error:
            raise self._explained(error) from error
        return connection

    @property
    def _connection(self) -> sqlite3.Connection:
        if self._closed:
            raise StorageError("This memory is closed. Open it again.")
        self._open = self._open or self.connect()
        return self._open

    @contextmanager
    def disconnected(self) -> Iterator[None]:
        """For a fork. A child would believe that it holds its parent's file locks, and lose what it writes."""
        with self.lock:
            if self._open and not self._closed:
                self._open.close()
                self._open = None
            yield

    def rows(self, sql: str, *params: Any) -> list[Row]:
        if "IN (*)" in sql:
            sql = sql.replace("IN (*)", "IN (SELECT value FROM json_each(?))")
            params = tuple(json.dumps(param) if isinstance(param, list) else param for param in params)
        with self.lock:
            deadline = time.monotonic() + _BUSY_SECONDS
            while True:
                try:
                    return self._connection.execute(sql, params).fetchall()
                except sqlite3.Error as error:
                    if _code(error) not in ("SQLITE_BUSY", "SQLITE_BUSY_RECOVERY") or time.monotonic() > deadline:
                        raise self._explained(error) from error
                time.sleep(0.001)

    def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        with self.transaction():
            try:
                self._connection.executemany(sql, rows)
            except sqlite3.Error as error:
                raise self._explained(error) from error

    def transaction(self) -> AbstractContextManager[None]:
        return self._within("BEGIN IMMEDIATE")

    def snapshot(self) -> AbstractContextManager[None]:
        return self._within("BEGIN")

    def alone(self, key: Hashable) -> AbstractContextManager[object]:
        return self.lock

    @contextmanager
    def _within(self, begin: str) -> Iterator[None]:
        with self.lock:
            try:
                nested = self._connection.in_transaction
            except sqlite3.Error as error:
                raise self._explained(error) from error
            if nested:
                yield
                return
            try:
                self.run(begin)
                yield
                self.run("COMMIT")
            except BaseException:
                self._connection.rollback()
                raise

    def sync(self) -> None:
        """Commits are in the log, or were synced on leaving it. SQLite's locks are not on it, so it can be opened."""
        with self.lock:
            if self._closed or (self._open and self._open.in_transaction):
                return
        try:
            with suppress(FileNotFoundError):
                sync_path(Path(f"{self.path}-wal"))
        except OSError as error:
            raise StorageError(f"Cannot write {self.path} to the disk: {error.strerror}.") from error

    def scrub(self) -> None:
        try:
            if self._may_blank():
                self._patiently(self._empty_log)
                size = self.value("PRAGMA page_size")
                for unclean in piecemeal(self._pages.unclean(size), 50):
                    self._patiently(partial(self._blank, unclean, size))
            else:
                self.run("VACUUM")
        except OSError as error:
            raise StorageError(f"Cannot use {self.path}: {error.strerror}.") from error
        self._patiently(self._empty_log)

    def _may_blank(self) -> bool:
        if self._pages.is_replaced():
            # Our locks are on the old file, so they would keep nobody from writing to the new one.
            raise StorageError(f"{self.path} was replaced while it was open. Open the memory again.")
        with self.snapshot():
            is_small = self.value("PRAGMA page_count") < MAX_PAGES
            return hasattr(os, "pread") and is_small and not self.value("PRAGMA auto_vacuum")

    def _empty_log(self) -> bool:
        """While it waits for a reader, such as a backup, nobody can write. So it waits only for a moment."""
        with self.lock:
            self.run("PRAGMA busy_timeout = 50")
            try:
                return not self.value("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                self.run(_POLL)

    def _blank(self, unclean: list[int], size: int) -> bool:
        with self.transaction():
            if not self._may_blank():
                raise StorageError(f"Another program has rebuilt {self.path} meanwhile. Try again.")
            with closing(self.connect()) as other:
                try:
                    busy, logged, copied = other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
                except sqlite3.Error as error:
                    raise self._explained(error) from error
            if busy or logged != copied:
                return False
            self._pages.blank(unclean, size)
            # No connection may write back a page that it has cached. Any commit makes the others drop theirs.
            self.run("PRAGMA shrink_memory")
            self.run(f"PRAGMA user_version = {self.value('PRAGMA user_version')}")
        return True

    def _patiently(self, attempt: Callable[[], bool]) -> None:
        start = time.monotonic()
        while not attempt():
            if (waited := time.monotonic() - start) > _BUSY_SECONDS:
                raise StorageError(f"Another process keeps reading {self.path}. Close it and try again.")
            time.sleep(min(0.02 + waited / 4, 0.5))

    def close(self) -> None:
        with self.lock:
            self._closed = True
            if self._open:
                self._open.close()
            self._pages.close()

    def _explained(self, error: sqlite3.Error) -> StorageError:
        code = _code(error)
        if code.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            advice = "The disk may be full: free some space and try again. Nothing stored before is lost."
        elif code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            advice = "The file is damaged: restore the data folder from a backup."
        elif code.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_PERM")):
            advice = "Make the folder writable, or choose another with data_dir or MEMPAGE_HOME."
        else:
            advice = ""
        return StorageError(f"Cannot use {self.path}: {str(error).rstrip('.')}. {advice}".strip())


def _code(error: sqlite3.Error) -> str:
    return getattr(error, "sqlite_errorname", "")


def check_sqlite() -> None:
    with closing(sqlite3.connect(":memory:")) as probe:
        has_fts5 = probe.execute("SELECT sqlite_compileoption_used('ENABLE_FTS5')").fetchone()[0]
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE or not has_fts5:
        raise ConfigError(
            f"This Python has SQLite {sqlite3.sqlite_version}{'' if has_fts5 else ' without FTS5'}, and a data folder "
            f"needs SQLite {'.'.join(map(str, _OLDEST_SQLITE))} or later with FTS5. Use a Python that brings its own, "
            "such as those of uv, conda or python.org, or set database_url."
        )
