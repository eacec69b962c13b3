"""Reads an export line by line, and refuses one that is not whole."""

import io
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from mempage.documents.files import encoding_of, opened
from mempage.documents.json_text import json_values
from mempage.entries.convert import plain_json
from mempage.errors import InputError
from mempage.transfer.export_format import (
    FORMAT,
    VERSION,
    BlockLine,
    Carried,
    End,
    Header,
    MessageLine,
    Part,
    PassageLine,
    ReminderLine,
    ThreadLine,
)

MAX_LINE_CHARS = 500_000_000
_HEADER_CHARS = 10_000
# A line wraps a tool's arguments in this many levels, which must not count against their limit.
_WRAPPING = 4

T = TypeVar("T")
Values = Iterable[tuple[int, Any]]
_header = TypeAdapter(Header)
_line: TypeAdapter[Part | End] = TypeAdapter(Annotated[Part | End, Field(discriminator="type")])


def is_header(value: Any) -> bool:
    return isinstance(value, dict) and value.get("format") == FORMAT


def starts_as_export(path: Path) -> bool:
    try:
        return is_header(next(streamed(path, _HEADER_CHARS), (0, None))[1])
    except InputError:
        return False


def streamed(path: Path, limit: int = MAX_LINE_CHARS) -> Iterator[tuple[int, Any]]:
    with opened(path) as raw:
        encoding = encoding_of(raw.read(_HEADER_CHARS))
        raw.seek(0)
        number = 0
        try:
            with io.TextIOWrapper(raw, encoding, errors="surrogateescape") as file:
                while line := file.readline(limit):
                    number += 1
                    if len(line) == limit:
                        raise InputError(f"Line {number} is over the limit of {limit:,} characters.")
                    line.encode()
                    yield from json_values(line, number)
        except UnicodeError:
            raise InputError(f"Line {number} is damaged, cut short or not {encoding.upper()}.") from None


def read_export(values: Callable[[], Values]) -> Carried:
    number, first = next(iter(values()))
    if type(version := first.get("version")) is not int or version < 1:
        raise InputError("Its first line has no version.")
    if version > VERSION:
        raise InputError(
            f"It has format {version}, from a newer mempage; this one reads up to {VERSION}. Upgrade mempage."
        )
    return Carried(checked(_header, first, f"Line {number}").agent, lambda: _parts(values()))


def checked(kind: TypeAdapter[T], value: Any, where: str) -> T:
    try:
        return kind.validate_python(plain_json(value, -_WRAPPING))
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
        raise InputError(f"{where}, {field}: {cause}." if field else f"{where}: {cause}.") from None


def _parts(values: Values) -> Iterator[Part]:
    remaining = iter(values)
    next(remaining, None)
    names: set[tuple[str, str]] = set()
    position: int | None = None
    for count, (number, value) in enumerate(remaining):
        part = checked(_line, value, f"Line {number}")
        if isinstance(part, End):
            if part.lines != count:
                raise InputError(f"It should have {part.lines:,} lines of memory, and has {count:,}.")
            if more := next(remaining, None):
                raise InputError(f"Line {more[0]} comes after the end of the export.")
            return
        if isinstance(part, MessageLine):
            if position is None:
                raise InputError(f"Line {number} is a message outside any thread.")
            position += 1
            if not all(0 <= at <= position + 1 for at in (part.message.get("start", 0), part.message.get("anchor", 0))):
                raise InputError(f"Line {number} is a summary that points past its own position.")
        else:
            position = 0 if isinstance(part, ThreadLine) else None
            if name := _unique_name(part):
                if (part.type, name) in names:
                    raise InputError(f"Line {number} repeats the {part.type} {name!r}.")
                names.add((part.type, name))
        yield part
    raise InputError("It is cut short: its last line is missing. Copy or export it again.")


def _unique_name(part: Part) -> str | None:
    if isinstance(part, BlockLine):
        return part.label
    if isinstance(part, ThreadLine):
        return part.name
    return part.id if isinstance(part, PassageLine | ReminderLine) else None
