"""JSON, JSON Lines and anything between."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from mempage.errors import InputError

MAX_VALUE_CHARS = 500_000_000
_READ_CHARS = 1_000_000
_VALUE = re.compile(r"\S")
# Between values: the fence that a chat puts around code, or a comment.
_ASIDE = re.compile(r"```\w*|//.*")
_LONG_LIST = re.compile(r"\[\s*[\[{]")
# People paste line breaks and tabs into strings.
_decoder = json.JSONDecoder(strict=False)


def json_values(text: str, line: int = 1) -> Iterator[tuple[int, Any]]:
    """Each top-level value with the number of its first line. `line` is where `text` starts in its file."""
    first, start, end = line, 0, 0
    while found := _VALUE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        if aside := _ASIDE.match(text, start):
            end = aside.end()
            continue
        try:
            value, end = _decoder.raw_decode(text, start)
        except (RecursionError, ValueError) as error:
            raise _invalid(error, line, first) from None
        yield line, value


def _invalid(error: Exception, line: int, first_line: int, first_column: int = 0) -> InputError:
    if not isinstance(error, json.JSONDecodeError):
        return InputError(f"Line {line} is nested too deeply, or has a number that is too long.")
    cut = error.msg.startswith("Unterminated") or not _VALUE.search(error.doc, error.pos)
    cause = "It is cut short" if cut else error.msg.removesuffix(" at")
    rest = error.doc[error.pos : error.pos + 2]
    if rest.startswith(("]", "}")) and error.doc[max(error.pos - 200, 0) : error.pos].rstrip().endswith(","):
        cause = "Remove the comma before it"
    elif rest in ("//", "/*"):
        cause = "Remove the comment"
    column = error.colno + first_column * (error.lineno == 1)
    return InputError(f"Line {first_line + error.lineno - 1}, column {column} is not valid JSON. {cause}.")


class JsonStream:
    """The values of a file, one in memory at a time. A top-level list of objects or lists gives its items.

    Streaming parsers refuse the NaN, raw line breaks and half surrogates that real exports have.
    """

    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._at = file, "", 0
        self._line, self._column = 1, 0

    def __iter__(self) -> Iterator[tuple[Any, bool]]:
        """Each with whether it stands in such a list."""
        while self._next_sign():
            if len(self._text) - self._at < 1000:
                self._read_on()
            if aside := _ASIDE.match(self._text, self._at):
                self._at = aside.end()
                continue
            if not _LONG_LIST.match(self._text, self._at):
                yield self._value(), False
                continue
            sign = ","
            while sign == ",":
                self._at += 1
                yield self._value(), True
                sign = self._next_sign()
            if sign != "]":
                raise self._invalid(json.JSONDecodeError("Expecting ',' delimiter", self._text, self._at))
            self._at += 1

    def _next_sign(self) -> str:
        while not (found := _VALUE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_on():
                return ""
        self._at = found.start()
        return found[0]

    def _value(self) -> Any:
        self._next_sign()
        while True:
            try:
                value, self._at = _decoder.raw_decode(self._text, self._at)
                return value
            except json.JSONDecodeError as error:
                unfinished = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 20
                if not (unfinished and self._read_on()):
                    raise self._invalid(error) from None
            except (RecursionError, ValueError) as error:
                raise self._invalid(error) from None

    def _read_on(self) -> bool:
        if (held := len(self._text) - self._at) >= MAX_VALUE_CHARS:
            raise InputError(f"One JSON value in it is over the limit of {MAX_VALUE_CHARS:,} characters. Split it.")
        if not (more := self._file.read(min(max(_READ_CHARS, 3 * held), MAX_VALUE_CHARS - held))):
            return False
        breaks = self._text.count("\n", 0, self._at)
        self._line += breaks
        self._column = self._at - self._text.rfind("\n", 0, self._at) - 1 + (0 if breaks else self._column)
        self._text, self._at = self._text[self._at :] + more, 0
        return True

    def _invalid(self, error: Exception) -> InputError:
        return _invalid(error, self._line + self._text.count("\n", 0, self._at), self._line, self._column)
