"""JSON, JSON Lines and anything between."""

import json
import re
from collections.abc import Iterator
from typing import Any

from mempage.errors import InputError

_VALUE = re.compile(r"\S")
# People paste line breaks and tabs into strings.
_decoder = json.JSONDecoder(strict=False)


def json_values(text: str, line: int = 1) -> Iterator[tuple[int, Any]]:
    """Each top-level value with the number of its first line. `line` is where `text` starts in its file."""
    first, start, end = line, 0, 0
    while found := _VALUE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = _decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            cut = error.msg.startswith("Unterminated") or not _VALUE.search(text, error.pos)
            cause = "It is cut short" if cut else error.msg.removesuffix(" at")
            raise InputError(
                f"Line {first + error.lineno - 1}, column {error.colno} is not valid JSON. {cause}."
            ) from None
        except (RecursionError, ValueError):
            raise InputError(f"Line {line} is nested too deeply, or has a number that is too long.") from None
        yield line, value
