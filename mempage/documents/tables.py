"""CSV and JSON records as text. Each value keeps its name, so a passage makes sense by itself."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any

from mempage.documents.json_text import json_values
from mempage.entries.convert import plain_json
from mempage.errors import InputError

_DELIMITERS = "\t;,|"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\n')
_SAMPLE_ROWS = 50
_MAX_CELL_CHARS = 20_000_000
_MAX_NAME_CHARS = 200


def csv_paragraphs(text: str) -> Iterator[str]:
    # The csv module has one limit for the whole process, and 128 kB is too low for a cell of prose.
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARS))
    if hint := _EXCEL_HINT.match(text):
        text, delimiter = text[hint.end() :], hint[1]
    else:
        delimiter = max(_DELIMITERS, key=lambda candidate: _fit(text, candidate))
    rows = _rows(text, delimiter)
    widths = [sum(map(bool, row)) for row in islice(_rows(text, delimiter), _SAMPLE_ROWS)]
    usual = Counter(reversed(widths)).most_common(1)[0][0] if widths else 0
    header: list[str] = []
    if usual > 1 and len(widths) > 1:
        for row in rows:
            # A title or a note above the header fills fewer cells than the table does.
            if sum(map(bool, row)) >= max(2, usual - 1):
                header = row
                break
            yield " ".join(filter(None, row))
    named = False
    for row in rows:
        pairs = zip_longest(header, row, fillvalue="")
        named = True
        yield "; ".join(_named(name, value) for name, value in pairs if value)
    # In a table without a header, that first row is data.
    if not named or any(len(name) > _MAX_NAME_CHARS for name in header):
        yield "; ".join(filter(None, header))


def _rows(text: str, delimiter: str) -> Iterator[list[str]]:
    try:
        for row in csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != " "):
            if any(cells := [" ".join(cell.split()) for cell in row]):
                yield cells
    except csv.Error as error:
        raise InputError(f"It is not valid CSV: {error}.") from None


def _fit(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows this delimiter cuts into the same number of cells, and that number."""
    widths = Counter(len(row) for row in islice(_rows(text[:200_000], delimiter), _SAMPLE_ROWS))
    most = max(((rows, width) for width, rows in widths.items() if width > 1), default=(0, 0))
    return most if most[0] * 2 >= widths.total() else (0, 0)


def _named(name: str, value: object) -> str:
    return f"{name[:_MAX_NAME_CHARS]}: {value}" if name else str(value)


def json_paragraphs(text: str) -> Iterator[str]:
    for _, value in json_values(text):
        for record in value if isinstance(value, list) else [value]:
            yield "\n".join(_fields(plain_json(record), ""))


def _fields(value: Any, name: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _fields(item, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        if any(isinstance(item, dict | list) for item in value):
            for item in value:
                yield from _fields(item, name)
        elif value:
            yield _named(name, ", ".join(map(str, value)))
    elif value not in (None, ""):
        yield _named(name, value)
