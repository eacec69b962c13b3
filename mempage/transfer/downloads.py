"""The JSON values of the histories in a download: a file, a zip, zips within a zip, or a folder of any of these."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from mempage.documents.files import MEGABYTE, checked_encoding, encoding_of, misencoded, opened, walk
from mempage.documents.json_text import JsonStream, JsonValue
from mempage.entries import storable
from mempage.errors import InputError

MAX_UNPACKED = 20_000 * MEGABYTE
MAX_PACKING = 200
MAX_ZIP_DEPTH = 3
_HISTORY = re.compile(r"(?:^|/)(?:(?:conversations|memories|projects)(?:-\d+)?|(?:memories|projects)/[^/]+)\.json$")
_NOTES = re.compile(r"(?:^|/)(?:memories|projects)(?:-\d+|/[^/]+)?\.json$")
_PART = re.compile(r"(?i)(?:^|/)(?:conversations|memories|projects|takeout|data-.*-batch)[^/]*\.zip$")
# Takeout translates the names of its files, but not that of the product.
_ACTIVITY = re.compile(rb'\W*\[\s*\{\s*"header"\s*:\s*"[^"]*(?:Gemini|Bard)')
_NO_HISTORY = (
    "It has no conversations.json, and no other file that is known as a history. Name the file in it that has the "
    "chats. Google Takeout must be asked for JSON, not HTML."
)


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], AbstractContextManager[IO[bytes]]]

    def is_history(self) -> bool:
        if not self.name.endswith(".json") or _HISTORY.search(self.name):
            return self.name.endswith(".json")
        with self.open() as file:
            return bool(_ACTIVITY.match(file.read(300)))


class Download:
    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self._path, self._encoding = path, checked_encoding(encoding)
        self._packed = self._unpacked = 0
        self.size = 0
        """Of the histories that have been found so far, in bytes."""
        self.done = 0
        """How many of those bytes have been read."""
        self.passed_over: list[str] = []
        """The names of the other files."""

    def values(self, sample: int = MEGABYTE) -> Generator[JsonValue]:
        """Of one history after another. The first `sample` bytes of each tell its encoding."""
        before = 0
        try:
            for raw in self._histories():
                encoding = self._encoding or encoding_of(raw.read(sample))
                raw.seek(0)
                with io.TextIOWrapper(raw, encoding) as file:
                    if file.read(1) != "\ufeff":
                        file.seek(0)
                    for value in JsonStream(file):
                        self.done = before + raw.tell()
                        yield value
                    before += raw.tell()
        except UnicodeError as error:
            raise misencoded(error) from None
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
            raise InputError(f"It is a broken zip, perhaps cut short: {error}. Download it again.") from None

    def _histories(self) -> Iterator[IO[bytes]]:
        self._packed = self._unpacked = self.size = 0
        self.passed_over = []
        if self._path.is_dir():
            paths = (path for path, _ in walk(self._path, skip=self._path) if path.is_file())
            names = {path.relative_to(self._path).as_posix(): path for path in paths}
            members = self._chosen([_Member(name, p.stat().st_size, partial(opened, p)) for name, p in names.items()])
        else:
            with opened(self._path):
                members = [_Member(self._path.name, self._path.stat().st_size, partial(opened, self._path))]
        self._packed = sum(member.size for member in members)
        yield from self._opened(members, 0)

    def parts_beside(self) -> list[str]:
        """Where one part of an export was named, the other parts in its folder."""
        kinds = (kind for kind in (_HISTORY, _PART) if kind.search(self._path.name) and self._path.is_file())
        found = (path.name for kind in kinds for path in self._path.parent.glob("*") if kind.search(path.name))
        return sorted(name for name in found if name != self._path.name)

    def _chosen(self, members: list[_Member], in_zip: bool = False) -> list[_Member]:
        chosen = [member for member in members if member.is_history()]
        # Unpacked chats come before zips, which may hold the same.
        if all(_NOTES.search(member.name) for member in chosen):
            chosen += [member for member in members if _PART.search(member.name)]
        if in_zip and not chosen:
            chosen = [member for member in members if member.name.lower().endswith(".zip")]
        if not chosen and len(chosen := [m for m in members if m.name.endswith((".json", ".jsonl", ".zip"))]) != 1:
            raise InputError(_NO_HISTORY)
        names = {member.name for member in chosen}
        self.passed_over += (storable(member.name) for member in members if member.name not in names)
        return sorted(chosen, key=lambda member: member.name)

    def _opened(self, members: list[_Member], depth: int) -> Iterator[IO[bytes]]:
        self.size += sum(member.size for member in members)
        for member in members:
            with member.open() as file:
                is_zip = file.read(4) in (b"PK\3\4", b"PK\5\6")
                file.seek(0)
                if not is_zip:
                    yield file
                    continue
                self.size -= member.size
                with zipfile.ZipFile(file) as archive:
                    yield from self._opened(self._within(archive, depth), depth + 1)

    def _within(self, archive: zipfile.ZipFile, depth: int) -> list[_Member]:
        if depth == MAX_ZIP_DEPTH:
            raise InputError(f"It has zips within zips, over {MAX_ZIP_DEPTH} deep. Unpack it, and import the folder.")
        files = [
            info for info in archive.infolist() if not (info.is_dir() or PurePosixPath(info.filename).name[0] == ".")
        ]
        if any(info.flag_bits & 1 for info in files):
            raise InputError("It is encrypted. Unpack it, and import the folder.")
        members = [_Member(info.filename, info.file_size, partial(archive.open, info)) for info in files]
        try:
            members = self._chosen(members, in_zip=True)
        except InputError:
            # One part of an export may have only pictures, or nothing.
            if self._path.is_file() and not depth:
                raise
            self.passed_over += (storable(member.name) for member in members)
            return []
        # zipfile never unpacks more than a member declares.
        self._unpacked += sum(member.size for member in members)
        if self._unpacked > (limit := min(MAX_UNPACKED, max(50 * MEGABYTE, MAX_PACKING * self._packed))):
            raise InputError(
                f"It is too large: it unpacks to {self._unpacked // MEGABYTE:,} MB, and the limit for a zip of its "
                f"size is {limit // MEGABYTE:,} MB. Unpack it, and import the folder."
            )
        return members
