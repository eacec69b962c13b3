"""JSON, JSON Lines and anything between."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

from mempage.errors import InputError

MAX_VALUE_CHARS = 500_000_000
_READ_CHARS = 1_000_000
# Between values: space, the fence that a chat puts around code, or a comment.
_ASIDE = re.compile(r"\s+|```\w*|//.*")
_LONG_LIST = re.compile(r"\[\s*[\[{]")
# People paste line breaks and tabs into strings.
_decoder = json.JSONDecoder(strict=False)


class JsonValue(NamedTuple):
    content: Any
    line: int
    """On which it starts."""
    is_item: bool
    """Of a list at the top level."""


class JsonStream:
    """The values of a file, one in memory at a time. A top-level list of objects or lists gives its items.

    Streaming parsers refuse the NaN, raw line breaks and half surrogates that real exports have.
    """

    def __init__(self, source: TextIO | str) -> None:
        self._file = None if isinstance(source, str) else source
        self._text = source if isinstance(source, str) else ""
        self._line, self._at, self._counted, self._column = 1, 0, 0, 0

    def __iter__(self) -> Iterator[JsonValue]:
        while self._next_sign():
            if not _LONG_LIST.match(self._text, self._at):
                yield self._value(is_item=False)
                continue
            sign = ","
            while sign == ",":
                self._at += 1
                self._next_sign()
                yield self._value(is_item=True)
                sign = self._next_sign()
            if sign != "]":
                raise self._invalid(json.JSONDecodeError("Expecting ',' delimiter", self._text, self._at))
            self._at += 1

    def _line_now(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def _next_sign(self) -> str:
        while True:
            if len(self._text) - self._at < 1000 and self._read_on():
                continue
            if not (aside := _ASIDE.match(self._text, self._at)):
                return self._text[self._at : self._at + 1]
            self._at = aside.end()

    def _value(self, is_item: bool) -> JsonValue:
        line = self._line_now()
        while True:
            try:
                content, self._at = _decoder.raw_decode(self._text, self._at)
                return JsonValue(content, line, is_item)
            except json.JSONDecodeError as error:
                unfinished = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 20
                if not (unfinished and self._read_on()):
                    raise self._invalid(error) from None
            except (RecursionError, ValueError):
                raise InputError(f"Line {line} is nested too deeply, or has a number that is too long.") from None

    def _read_on(self) -> bool:
        if (held := len(self._text) - self._at) >= MAX_VALUE_CHARS:
            raise InputError(f"One JSON value in it is over the limit of {MAX_VALUE_CHARS:,} characters. Split it.")
        if more := self._file and self._file.read(min(max(_READ_CHARS, 3 * held), MAX_VALUE_CHARS - held)):
            self._line_now()
            self._column = self._column_at(self._at)
            self._text, self._at, self._counted = self._text[self._at :] + more, 0, 0
        return bool(more)

    def _column_at(self, at: int) -> int:
        return at - end - 1 if (end := self._text.rfind("\n", 0, at)) >= 0 else self._column + at

    def _invalid(self, error: json.JSONDecodeError) -> InputError:
        text, at = self._text, error.pos
        cut = error.msg.startswith("Unterminated") or not re.compile(r"\S").search(text, at)
        cause = "It is cut short" if cut else error.msg.removesuffix(" at")
        if text.startswith(("]", "}"), at) and text[max(at - 200, 0) : at].rstrip().endswith(","):
            cause = "Remove the comma before it"
        elif text.startswith(("//", "/*"), at):
            cause = "Remove the comment"
        line = self._line_now() + text.count("\n", self._at, at)
        return InputError(f"Line {line}, column {self._column_at(at) + 1} is not valid JSON. {cause}.")
