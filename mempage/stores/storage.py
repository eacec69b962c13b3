"""A data folder or a pair of servers, opened once per process however many agents use it."""

import atexit
import os
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

from mempage.errors import ConfigError, StorageError
from mempage.runtime.background import Background
from mempage.runtime.forks import register_at_fork
from mempage.runtime.lru import Lru
from mempage.runtime.workers import before_exit
from mempage.settings import MemorySettings
from mempage.stores.checkpoints.compact import CompactSaver
from mempage.stores.locks import FileLocks, Locks
from mempage.stores.sql.database import Database, Sqlite, check_sqlite, sync_path
from mempage.stores.sql.keywords import keywords_in
from mempage.stores.sql.migrations import MIGRATIONS, migrate, stored_version
from mempage.stores.vectors import Vectors
from mempage.stores.vectors.chroma import Chroma
from mempage.stores.vectors.embedded import EmbeddedChroma

_opened: dict[tuple[Any, ...], "Storage"] = {}
_abandoned: list["Storage"] = []
_opening = threading.RLock()
_folders: WeakSet[Sqlite] = WeakSet()
_forking = ExitStack()
_pid = os.getpid()

LINGER_SECONDS = 60.0
"""Servers stay open this long after their last user, since a web app opens an `Agent` per request."""
FINISH_SECONDS = 2.0
"""How long closing goes on with work that is owed. The rest stays noted in the store."""


class Storage:
    db: Database
    locks: Locks
    saver: CompactSaver

    def __init__(self, settings: MemorySettings, key: tuple[Any, ...]) -> None:
        self._key = key
        self._users = 0
        self._linger = LINGER_SECONDS if settings.database_url else 0
        self._idle_until = 0.0
        self.windows: Lru[int, Any] = Lru(64)
        self.background = Background("mempage-embed", patience=10)
        self._closer = Background("mempage-close")
        with ExitStack() as closing:
            if settings.database_url:
                self._open_postgres(settings, closing)
            else:
                self._open_folder(settings.data_dir.resolve(), closing)
            self.keywords = keywords_in(self.db)
            self.vectors = Vectors(self._chroma(settings), self.db, self.locks)
            self.saver.place = {
                "data_dir": settings.data_dir.resolve(),
                "database_url": settings.database_url or "",
                "chroma_url": settings.chroma_url or "",
                "chroma_headers": settings.chroma_headers,
            }
            closing.callback(self.vectors.chroma.close)
            closing.callback(self.background.close)
            self._closing = closing.pop_all()

    def _chroma(self, settings: MemorySettings) -> Chroma:
        if not settings.chroma_url:
            return EmbeddedChroma(settings.data_dir.resolve() / "chroma", self.locks)
        from mempage.stores.vectors.server import server_at

        return server_at(settings.chroma_url, tuple(settings.chroma_headers.items()))

    def _open_folder(self, folder: Path, closing: ExitStack) -> None:
        check_sqlite()
        path = folder / "mempage.sqlite3"
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():
                if not any(folder.iterdir()) and folder.stat().st_uid == getattr(os, "getuid", int)():
                    folder.chmod(0o700)
                # Not opened as a file if it exists: closing it would drop SQLite's locks in this process.
                path.touch(mode=0o600)
                # One may be allowed to enter a folder and not to read it.
                with suppress(PermissionError):
                    sync_path(folder.parent)
            self.db = db = Sqlite(path, len(MIGRATIONS))
            closing.callback(db.close)
            closing.callback(db.sync)
            _folders.add(db)
            version = stored_version(db, str(folder))
            (folder / "locks").mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise StorageError(
                f"Cannot write to the data folder {folder}: {error.strerror}. "
                "Choose another with data_dir, --data-dir or MEMPAGE_HOME."
            ) from error
        self.locks = FileLocks(folder / "locks", db)
        with self.locks.hold("migrate"):
            # Only now, because it writes, and a newer version's folder must stay untouched.
            db.run("PRAGMA journal_mode=WAL")
            if version == 1 == stored_version(db, str(folder)):
                # Format 1 left deleted text in free pages, which no erasure looks at any more.
                db.run("VACUUM")
            if version < len(MIGRATIONS):
                migrate(db, str(folder))
        self.saver = CompactSaver(db, self.locks)
        self._identity: tuple[Path, int] | None = (path, path.stat().st_ino)

    def _open_postgres(self, settings: MemorySettings, closing: ExitStack) -> None:
        assert settings.database_url
        if not settings.chroma_url:
            raise ConfigError("With a database_url, set chroma_url (MEMPAGE_CHROMA_URL) too: workers keep no files.")
        try:
            from mempage.stores.postgres import open_postgres
        except ImportError as error:
            raise ConfigError("A database_url needs the extra `postgres`: pip install '.[postgres]'.") from error
        self.db, self.locks, self.saver = open_postgres(settings.database_url, closing)
        self._identity = None

    def _was_replaced(self) -> bool:
        """The folder was deleted or restored under us, as when a notebook cell starts afresh."""
        if not self._identity:
            return False
        path, inode = self._identity
        return not path.exists() or path.stat().st_ino != inode

    @classmethod
    def open(cls, settings: MemorySettings) -> "Storage":
        """Pair each call with `release`."""
        check_process()
        place = settings.database_url or settings.data_dir.resolve()
        key = (place, settings.chroma_url or None, tuple(settings.chroma_headers.items()))
        with _opening:
            while _abandoned:
                _abandoned.pop()._release()
            if key not in _opened or _opened[key]._was_replaced():
                _opened[key] = cls(settings, key)
            _opened[key]._users += 1
            return _opened[key]

    def release(self) -> None:
        with _opening:
            if self._users > 1 or self._linger:
                self._release()
                return
        try:
            self._finish()
        finally:
            self._release()

    def _finish(self) -> None:
        if not self._was_replaced():
            self.background.finish(FINISH_SECONDS)

    def _release(self) -> None:
        with _opening:
            self._users -= 1
            self._idle_until = time.monotonic() + self._linger
            self._close_if_idle()

    def _close_if_idle(self) -> bool:
        with _opening:
            if self._users:
                return False
            if (left := self._idle_until - time.monotonic()) > 0:
                self._closer.submit(Storage, self._close_if_idle, left)
                return False
            if _opened.get(self._key) is self:
                del _opened[self._key]
            self._closing.close()
            return False

    def release_later(self) -> None:
        """For the garbage collector, which may strike in a thread that holds one of our locks."""
        _abandoned.append(self)


@before_exit
def _finish_all() -> None:
    for storage in list(_opened.values()) if _pid == os.getpid() else ():
        storage._finish()


@atexit.register
def _close_all() -> None:
    for storage in list(_opened.values()) if _pid == os.getpid() else ():
        storage._closing.close()


def check_process() -> None:
    global _pid
    if _pid != os.getpid() and _opened:
        raise StorageError(
            "This process was forked behind Python's back while a memory was open. Open memories after the fork, "
            "or have the server run Python's fork hooks."
        )
    _pid = os.getpid()


def _before_fork() -> None:
    _opening.acquire()
    for db in _folders:
        _forking.enter_context(db.disconnected())


def _after_fork() -> None:
    global _pid
    _pid = os.getpid()
    _forking.close()
    _opening.release()


register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
