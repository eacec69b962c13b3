"""JSON and JSON Lines, as a row for each record however deep it lies."""

import re
from collections.abc import Iterator
from typing import Any

from mempage.documents.blocks import Row
from mempage.documents.json_text import JsonStream
from mempage.entries.convert import plain_json

Field = tuple[str, str]
_NAMING = re.compile(r"(?i)(^|[._ ])(name|title|id|key|label)$|名称$|姓名$|标题$")
_MAX_KEY_CHARS = 80


def read(text: str) -> Iterator[Row]:
    for value, _, is_item in JsonStream(text):
        for record in value if isinstance(value, list) and not is_item else [value]:
            yield from _rows(plain_json(record), "", [])


def _rows(record: Any, name: str, owners: list[Field]) -> Iterator[Row]:
    """A record within another starts with the fields that name those around it."""
    inner: list[tuple[str, Any]] = []
    fields = list(_fields(record, name, inner))
    short = [field for field in fields if len(field[1]) <= _MAX_KEY_CHARS]
    key = ([field for field in short if _NAMING.search(field[0])] or short)[:1]
    if fields:
        # The name moves to the front of a record that may need cutting.
        if sum(len(label) + len(value) for label, value in fields) > 180:
            fields.sort(key=lambda field: field not in key)
        names, cells = zip(*owners, *fields, strict=True)
        yield Row(cells, names, "\n", len(owners) + 1)
    for path, item in inner:
        yield from _rows(item, path, (owners + key)[-2:])


def _fields(value: Any, name: str, inner: list[tuple[str, Any]]) -> Iterator[Field]:
    if isinstance(value, dict):
        items = [(f"{name}.{key}" if name else key, item) for key, item in value.items()]
        # Records that are filed by their ids.
        if len(items) > 2 and all(isinstance(item, dict) for _, item in items):
            inner += items
        else:
            for path, item in items:
                yield from _fields(item, path, inner)
    elif isinstance(value, list):
        if any(isinstance(item, dict | list) for item in value):
            inner += ((name, item) for item in value)
        elif value:
            yield name, ", ".join(map(str, value))
    elif value not in (None, ""):
        yield name, str(value)
