"""Reads an export line by line, and refuses one that is not whole."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from mempage.documents.json_text import JsonValue
from mempage.entries.convert import plain_json
from mempage.errors import InputError
from mempage.transfer import export_format as lines
from mempage.transfer.export_format import FORMAT, VERSION, Carried, End, Header, Part

# A line wraps a tool's arguments in this many levels, which must not count against their limit.
_WRAPPING = 4

T = TypeVar("T")
_header = TypeAdapter(Header)
_line: TypeAdapter[Part | End] = TypeAdapter(Annotated[Part | End, Field(discriminator="type")])


def is_header(value: Any) -> bool:
    return isinstance(value, dict) and value.get("format") == FORMAT


def read_export(header: dict[str, Any], values: Callable[[], Iterator[JsonValue]]) -> Carried:
    """`values` reads the file anew, from its header on."""
    if type(version := header.get("version")) is not int or version < 1:
        raise InputError("Its first line has no version.")
    if version > VERSION:
        raise InputError(
            f"It has format {version}, from a newer mempage; this one reads up to {VERSION}. Upgrade mempage."
        )
    return Carried(checked(_header, header, "Its first line").agent, lambda: _parts(values()))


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


def _parts(remaining: Iterator[JsonValue]) -> Iterator[Part]:
    next(remaining, None)
    names: set[tuple[str, str]] = set()
    position: int | None = None
    for count, (value, number, _) in enumerate(remaining):
        part = checked(_line, value, f"Line {number}")
        if isinstance(part, End):
            if part.lines != count:
                raise InputError(f"It should have {part.lines:,} lines of memory, and has {count:,}.")
            if more := next(remaining, None):
                raise InputError(f"Line {more.line} comes after the end of the export.")
            return
        if isinstance(part, lines.MessageLine):
            if position is None:
                raise InputError(f"Line {number} is a message outside any thread.")
            position += 1
            if not all(0 <= at <= position + 1 for at in (part.message.get("start", 0), part.message.get("anchor", 0))):
                raise InputError(f"Line {number} is a summary that points past its own position.")
        else:
            position = 0 if isinstance(part, lines.ThreadLine) else None
            if name := _unique_name(part):
                if (part.type, name) in names:
                    raise InputError(f"Line {number} repeats the {part.type} {name!r}.")
                names.add((part.type, name))
        yield part
    raise InputError("It is cut short: its last line is missing. Copy or export it again.")


def _unique_name(part: Part) -> str | None:
    if isinstance(part, lines.BlockLine):
        return part.label
    if isinstance(part, lines.ThreadLine):
        return part.name
    return part.id if isinstance(part, lines.PassageLine | lines.ReminderLine) else None
