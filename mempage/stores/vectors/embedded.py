"""Chroma collections in the data folder.

Each collection is a Chroma database of its own. Deleting its folder then really deletes it, writes
to one never make another reopen, and a damaged file harms one collection only.
"""

import ctypes
import os
import secrets
import shutil
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mempage.errors import MempageError, StorageError
from mempage.runtime.background import Background
from mempage.stores.locks import Locks
from mempage.stores.sql.database import sync_path
from mempage.stores.vectors.chroma import CONFIGURATION, POOL_PREFIX, Chroma, T

if TYPE_CHECKING:
    from chromadb import Collection

# Each takes about ten descriptors and six threads. A pool is small, and so quick to open again.
_MAX_OPEN, _MAX_OPEN_POOLS = 12, 3
_COLLECTION = "memory"
_WATCH_SECONDS, _DELETE_SECONDS = 0.5, 10
# Chroma starts threads once in a process. A forked child would wait for them for ever.
_started_in: set[int] = set()


class _Open(NamedTuple):
    client: Any
    collection: "Collection"
    stamp: bytes
    blanked: bool = False

    def close(self) -> None:
        self.client.close()
        # Each client has threads of its own, and glibc would keep what they have freed: about 1 MB a client.
        if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)


class EmbeddedChroma(Chroma):
    """Embedded Chroma corrupts vectors when two processes write, and misses another's writes.

    So each use holds a lock, each write changes a stamp, and a client with an old stamp is reopened.
    """

    page = 1000
    is_local = True

    def __init__(self, folder: Path, locks: Locks) -> None:
        self._folder = folder
        self._locks = locks
        self._idle: OrderedDict[str, _Open] = OrderedDict()
        self._guard = threading.Lock()
        self._watcher = Background("mempage-chroma")

    def use(self, name: str, action: "Callable[[Collection], T]", *, writing: bool = False) -> T | None:
        _refuse_after_fork()
        path = self._folder / name
        with self._locks.hold(f"chroma:{name}"):
            opened = self._take(name)
            try:
                stamp = (path / "stamp").read_bytes() if (path / "stamp").exists() else None
                if opened and opened.stamp != stamp:
                    opened.close()
                    opened = None
                if stamp is None and not writing:
                    return None
                opened = opened or _open(path, stamp)
                if writing:
                    opened = opened._replace(stamp=_new_stamp(path))
                    # Chroma syncs its own writes, but a folder that has lost its stamp counts as empty.
                    for made in (path / "stamp", path, self._folder) if stamp is None else ():
                        sync_path(made)
                result = action(opened.collection)
                if not opened.blanked:
                    opened = opened._replace(blanked=_blank_empty_index(path))
            except BaseException as error:
                if opened:
                    opened.close()
                # Chroma's Rust core can panic, which Python sees as a bare BaseException.
                if isinstance(error, MempageError | KeyboardInterrupt | SystemExit):
                    raise
                raise StorageError(
                    f"Cannot use the vectors in {path}: {error}. If the disk is full, free some space; "
                    "if the folder is damaged, `mempage reindex` rebuilds it."
                ) from error
            with self._guard:
                self._idle[name] = opened
        self._close_surplus()
        self._watcher.submit("watch", self._close_dropped, _WATCH_SECONDS)
        return result

    def _close_dropped(self) -> None:
        """Another process that drops a collection removes its stamp first. Windows deletes no file that is open."""
        with self._guard:
            for name in [name for name in self._idle if not (self._folder / name / "stamp").exists()]:
                self._idle.pop(name).close()
            if self._idle:
                self._watcher.submit("watch", self._close_dropped, _WATCH_SECONDS)

    def _take(self, name: str) -> _Open | None:
        with self._guard:
            return self._idle.pop(name, None)

    def _close_surplus(self) -> None:
        with self._guard:
            pools = [name for name in self._idle if name.startswith(POOL_PREFIX)]
            surplus = pools[:-_MAX_OPEN_POOLS] + [name for name in self._idle if name not in pools][:-_MAX_OPEN]
        for name in surplus:
            with self._locks.hold(f"chroma:{name}"):
                if opened := self._take(name):
                    opened.close()

    def drop(self, name: str) -> None:
        path = self._folder / name
        if not path.exists():
            return
        _refuse_after_fork()
        with self._locks.hold(f"chroma:{name}"):
            if opened := self._take(name):
                opened.close()
            try:
                (path / "stamp").unlink(missing_ok=True)
                _remove(path)
            except FileNotFoundError:
                pass
            except OSError as error:
                raise StorageError(
                    f"Cannot delete {path}: {error.strerror}. Close other programs that use it and try again."
                ) from error

    def close(self) -> None:
        if _started_in - {os.getpid()}:
            return
        self._watcher.close()
        with self._guard:
            while self._idle:
                self._idle.popitem()[1].close()


def _remove(path: Path) -> None:
    """Gives other processes the time to close it."""
    deadline = time.monotonic() + _DELETE_SECONDS
    while path.exists():
        try:
            shutil.rmtree(path)
        except PermissionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
    sync_path(path.parent)


def _refuse_after_fork() -> None:
    if _started_in - {os.getpid()}:
        raise StorageError(
            "Embedded Chroma cannot run in a process forked from one that has used it. "
            "Use archival memory only after the fork, start workers with `spawn`, or set chroma_url."
        )


def _open(path: Path, stamp: bytes | None) -> _Open:
    import chromadb
    from chromadb.config import Settings

    if stamp is None:
        # Without a stamp nothing was ever stored: at most, a process died while it made the folder.
        shutil.rmtree(path, ignore_errors=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.mkdir(mode=0o700)
    _started_in.add(os.getpid())
    client: Any = chromadb.PersistentClient(path, Settings(anonymized_telemetry=False))
    try:
        collection = client.get_or_create_collection(_COLLECTION, configuration=CONFIGURATION, embedding_function=None)
    except BaseException:
        client.close()
        raise
    if stamp is None:
        (path / "chroma.sqlite3").chmod(0o600)
    return _Open(client, collection, stamp or b"")


def _blank_empty_index(path: Path) -> bool:
    """Says whether the index has been loaded, which Chroma does on first use.

    Until its first thousand writes, Chroma fills the index files from uninitialised memory each time
    it loads them. That would put other agents' text, erased text or a key on the disk.
    """
    links = next(path.glob("*/link_lists.bin"), None)
    if links and not links.stat().st_size and not links.with_name("index_metadata.pickle").exists():
        for name in ("data_level0.bin", "length.bin"):
            with links.with_name(name).open("r+b") as file:
                file.write(bytes(os.fstat(file.fileno()).st_size))
    return links is not None


def _new_stamp(path: Path) -> bytes:
    """Written before the data, so that a writer that dies halfway still makes the others reopen."""
    stamp = secrets.token_hex(8).encode()
    with os.fdopen(os.open(path / "stamp", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(stamp)
    return stamp
