"""Blanks the unused middle of SQLite's pages (sqlite.org/fileformat.html, "B-tree Pages").

`secure_delete` overwrites a deleted row. But when SQLite rebuilds a page it can leave old copies of rows between the
page's pointers and its cells, where no statement reaches them, short of a VACUUM that stops everyone.
"""

import os
import struct
import threading
from collections.abc import Iterable
from pathlib import Path

_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
# Any other page starts with a page number, whose first byte tells it from these only in a file of up to this many.
MAX_PAGES = 2 << 24
_CHUNK_PAGES = 256
# Never closed while the file exists: closing any descriptor would drop this process's SQLite locks on it.
_descriptors: set[int] = set()
_opening = threading.Lock()


def _gap(page: bytes | memoryview) -> tuple[int, int]:
    """Empty, if the page has none or it is blank."""
    kind, _, cells, content = struct.unpack_from(">BHHH", page)
    start, end = _HEADER_BYTES.get(kind, len(page)) + 2 * cells, content or 65536
    return (start, end) if start < end <= len(page) and bytes(page[start:end]) != bytes(end - start) else (0, 0)


class Pages:
    def __init__(self, path: Path, size: int) -> None:
        with _opening:
            for gone in [held for held in _descriptors if not os.fstat(held).st_nlink]:
                _descriptors.remove(gone)
                os.close(gone)
            known = [held for held in _descriptors if os.path.samestat(os.fstat(held), path.stat())]
            self._file, self._size = known[0] if known else os.open(path, os.O_RDWR), size
            _descriptors.add(self._file)

    def unclean(self) -> list[int]:
        """Offsets of pages. It only reads, so others may write meanwhile. The first page holds only the schema."""
        found, size, offset = [], self._size, self._size
        while len(chunk := memoryview(os.pread(self._file, size * _CHUNK_PAGES, offset))) >= size:
            found += [offset + at for at in range(0, len(chunk) - size + 1, size) if _gap(chunk[at : at + size])[1]]
            offset += size * _CHUNK_PAGES
        return found

    def blank(self, offsets: Iterable[int]) -> None:
        """The caller holds the write lock, and the write-ahead log has nothing newer than the file."""
        for offset in offsets:
            if len(page := os.pread(self._file, self._size, offset)) == self._size:
                start, end = _gap(page)
                os.pwrite(self._file, bytes(end - start), offset + start)
