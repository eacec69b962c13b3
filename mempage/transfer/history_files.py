"""The chats in a file, a zip or an unpacked export, read as a stream."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, groupby, islice
from pathlib import Path, PurePosixPath
from typing import IO, Any

from mempage.documents.files import MEGABYTE, checked_encoding, encoding_of, misencoded, opened
from mempage.documents.json_text import JsonStream
from mempage.errors import InputError
from mempage.transfer.chats import Chat, chat_in
from mempage.transfer.chats.plain import messages_in

MAX_UNPACKED = 20_000 * MEGABYTE
MAX_PACKING = 200
_HISTORY = re.compile(r"conversations(-\d+)?\.json")
_WRAPPERS = ("conversations", "chats", "sessions", "threads", "results", "memories", "data")


class HistoryFile:
    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self._path, self._encoding = path, checked_encoding(encoding)
        self.size = self.done = 0
        """In bytes."""

    def chats(self) -> Iterator[Chat]:
        """Each must be read before the next is asked for."""
        values = self._unwrapped()
        start = list(islice(values, 2))
        alone = len(start) == 1 and not start[0][1]
        read = ((value, chat_in(value)) for value, _ in chain(start, values))
        for loose, run in groupby(read, key=lambda pair: pair[1] is None):
            if loose:
                yield Chat(messages_in(value for value, _ in run), apart=False)
                continue
            for value, chat in run:
                assert chat
                chat.apart &= not alone or "mapping" in value or "chat_messages" in value
                yield chat

    def _unwrapped(self) -> Iterator[tuple[Any, bool]]:
        for value, listed in self.values():
            lists = (value.get(key) for key in _WRAPPERS) if isinstance(value, dict) and not listed else ()
            inner = next((items for items in lists if isinstance(items, list) and items and chat_in(items[0])), None)
            if inner or value == []:
                yield from ((item, True) for item in inner or ())
            else:
                yield value, listed

    def first(self) -> Any:
        with closing(self.values()) as values:
            for value, _ in values:
                return value
        raise InputError("It is empty.")

    def values(self) -> Generator[tuple[Any, bool]]:
        before = 0
        try:
            for raw in self._members():
                encoding = self._encoding or encoding_of(raw.read(MEGABYTE))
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

    def _members(self) -> Iterator[IO[bytes]]:
        # Some browsers unpack a download.
        paths = [path for path in sorted(self._path.glob("*.json")) if _HISTORY.fullmatch(path.name)] or [self._path]
        for path in paths:
            with opened(path) as file:
                self.size = sum(map(os.path.getsize, paths))
                is_zip = file.read(4) == b"PK\3\4"
                file.seek(0)
                yield from self._zipped(file) if is_zip else [file]

    def _zipped(self, file: IO[bytes]) -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(file) as archive:
            names = [name for name in sorted(archive.namelist()) if not PurePosixPath(name).name.startswith(".")]
            wanted = [name for name in names if _HISTORY.fullmatch(PurePosixPath(name).name)]
            if not wanted and len(wanted := [name for name in names if name.endswith((".json", ".jsonl"))]) != 1:
                raise InputError("It is a zip with no conversations.json. Unpack it, and import the history in it.")
            members = list(map(archive.getinfo, wanted))
            # zipfile never unpacks more than a member declares.
            limit = min(MAX_UNPACKED, max(50 * MEGABYTE, MAX_PACKING * self.size))
            self.size = sum(member.file_size for member in members)
            if self.size > limit:
                raise InputError(
                    f"It is too large: it unpacks to {self.size // MEGABYTE:,} MB, and the limit for a zip of its "
                    f"size is {limit // MEGABYTE:,} MB. Unpack it, and import the history in it."
                )
            if any(member.flag_bits & 1 for member in members):
                raise InputError("It is encrypted. Unpack it, and import the history in it.")
            yield from map(archive.open, members)
