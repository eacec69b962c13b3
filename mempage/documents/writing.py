"""Writes a file that holds memory."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from mempage.errors import InputError, StorageError


@contextmanager
def private_file(path: Path) -> Iterator[TextIO]:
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
