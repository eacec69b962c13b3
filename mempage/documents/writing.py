"""Writes a file that holds memory."""

import codecs
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, TextIO, cast

from mempage.documents.files import checked_path, opened
from mempage.errors import InputError, StorageError

Destination = str | os.PathLike[str] | IO[str] | IO[bytes]

_PAGE = re.compile(rb"(?s)<!doctype html>.*default-src 'none'; style-src 'sha.*<title>mempage</title>")


def destination(to: Destination, kind: str, is_own: Callable[[Path], bool]) -> AbstractContextManager[IO[str]]:
    """A stream of text or bytes, which stays open, or a private file."""
    if not hasattr(to, "write"):
        return _private_file(_replaceable(cast(str, to), kind, is_own))
    stream: Any = to if hasattr(to, "encoding") else codecs.getwriter("utf-8")(cast(IO[bytes], to))
    return nullcontext(stream)


def _replaceable(path: str | os.PathLike[str], kind: str, is_own: Callable[[Path], bool]) -> Path:
    """An empty file may be replaced, and an earlier one of the same kind. Any other was named by mistake."""
    target = checked_path(path)
    # As `_private_file` resolves it: "missing/../notes.txt" is notes.txt.
    real = Path(os.path.realpath(target))
    if os.path.isfile(real) and real.stat().st_size and not is_own(real):
        raise InputError(f"{path} exists, and mempage did not write it as {kind}. Name another file, or delete it.")
    return target


def is_page(path: Path) -> bool:
    with opened(path) as file:
        return bool(_PAGE.match(file.read(4096)))


@contextmanager
def _private_file(path: Path) -> Iterator[TextIO]:
    """Only its owner can read it, and it takes its name once it is whole."""
    if os.path.exists(path) and not path.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device. Name a file.")
    target = Path(os.path.realpath(path))
    try:
        descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".mempage-", suffix=".part")
        try:
            with open(descriptor, "w", encoding="utf-8", newline="\n") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, target)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from error
