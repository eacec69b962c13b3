"""Blanks the unused middle of SQLite's pages (sqlite.org/fileformat.html, "B-tree Pages").

`secure_delete` overwrites a deleted row. But when SQLite rebuilds a page it can leave old copies of rows between the
page's pointers and its cells, where no statement reaches them, short of a VACUUM that stops everyone. Nothing says
which pages those are, so all are read. SQLite never reads a gap, so neither a reader nor a crash sees half a change.
"""

import errno
import os
import struct
import threading
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mempage.runtime.forks import register_at_fork

# By a page's first byte.
_HEADER_BYTES = np.array([{2: 12, 5: 12, 10: 8, 13: 8}.get(kind, 0) for kind in range(256)])
# Any other page starts with a page number, whose first byte tells it from these only in a file of up to this many.
# Not so the pointer maps of a file with `auto_vacuum`.
MAX_PAGES = 2 << 24
_CHUNK_PAGES = 512
# By device and inode. Closing any descriptor of a file drops all of this process's SQLite locks on it. So there is one
# for all who have the file open, and the last of them closes it.
_users: dict[tuple[int, int], set["Pages"]] = {}
_descriptors: dict[tuple[int, int], int] = {}
_opening = threading.RLock()
register_at_fork(before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_opening.release)


def _unclean_gaps(chunk: bytes, size: int) -> list[list[int]]:
    """The start and end of each gap that is not blank."""
    flat = np.frombuffer(chunk, np.uint8, len(chunk) // size * size)
    kind, _, _, cells_high, cells, content_high, content = flat.reshape(-1, size)[:, :7].astype(np.int64).T
    start, end = _HEADER_BYTES[kind] + 2 * (cells_high << 8 | cells), content_high << 8 | content
    end[end == 0] = 65536
    gaps = np.c_[start, end] + np.arange(0, len(flat), size)[:, None]
    gaps = gaps[(_HEADER_BYTES[kind] > 0) & (start < end) & (end <= size)]
    edges = gaps.ravel()
    return gaps[np.maximum.reduceat(flat, edges[edges < len(flat)])[::2] > 0].tolist() if len(gaps) else []


def _is_sound(page: bytes, start: int, end: int) -> bool:
    """A damaged header could put rows inside the gap, which a repair would still find."""
    pointers = struct.iter_unpack(">H", page[_HEADER_BYTES[page[0]] : start])
    return all(end <= cell < len(page) for (cell,) in pointers)


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


class Pages:
    """Make it before connecting to the file, and close it afterwards."""

    def __init__(self, path: Path) -> None:
        self._path, self._identity = path, _identity(path)
        with _opening:
            _users.setdefault(self._identity, set()).add(self)

    def is_replaced(self) -> bool:
        return self._identity != _identity(self._path)

    @property
    def _file(self) -> int:
        with _opening:
            if self not in _users.get(self._identity, ()):
                raise OSError(errno.EBADF, "It was closed meanwhile")
            if self._identity not in _descriptors:
                _descriptors[self._identity] = os.open(self._path, os.O_RDWR)
            return _descriptors[self._identity]

    def unclean(self, size: int) -> list[int]:
        """Offsets of pages. It only reads, so others may write meanwhile. The first page holds only the schema."""
        found, offset = [], size
        while chunk := os.pread(self._file, size * _CHUNK_PAGES, offset):
            found += [offset + start // size * size for start, _ in _unclean_gaps(chunk, size)]
            offset += size * _CHUNK_PAGES
        return found

    def blank(self, offsets: Iterable[int], size: int) -> None:
        """The caller holds the write lock, and the write-ahead log has nothing newer than the file."""
        for offset in offsets:
            page = os.pread(self._file, size, offset)
            for start, end in _unclean_gaps(page, size):
                if _is_sound(page, start, end):
                    os.pwrite(self._file, bytes(end - start), offset + start)

    def close(self) -> None:
        with _opening:
            if others := _users.pop(self._identity, set()) - {self}:
                _users[self._identity] = others
            elif self._identity in _descriptors:
                os.close(_descriptors.pop(self._identity))
