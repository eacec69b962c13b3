"""Writes a file that holds memory."""

import codecs
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, TextIO, cast

from mempage.documents.files import checked_path, opened
from mempage.errors import InputError, StorageError

Destination = str | os.PathLike[str] | IO[str] | IO[bytes]


def destination(to: Destination, kind: str, opening: re.Pattern[bytes]) -> AbstractContextManager[IO[str]]:
    """A stream of text or bytes, which stays open, or a private file.

    It replaces an empty file, or an earlier one with this `opening`. Any other was named by mistake.
    """
    if hasattr(to, "write"):
        stream: Any = to if hasattr(to, "encoding") else codecs.getwriter("utf-8")(cast(IO[bytes], to))
        return nullcontext(stream)
    path = checked_path(cast(str, to))
    # "missing/../notes.txt" is notes.txt.
    target = Path(os.path.realpath(path))
    if os.path.isfile(target):
        with opened(target) as file:
            if (start := file.read(4096)) and not opening.match(start):
                raise InputError(f"{to} exists, and mempage did not write it as {kind}. Name another, or delete it.")
    elif os.path.exists(path):
        raise InputError(f"Cannot write {path}: it is a folder or a device. Name a file.")
    return _private_file(target)


@contextmanager
def _private_file(path: Path) -> Iterator[TextIO]:
    """Only its owner can read it, and it takes its name once it is whole."""
    try:
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".mempage-", suffix=".part")
        try:
            with open(descriptor, "w", encoding="utf-8", newline="\n") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}.") from error
