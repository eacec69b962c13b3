"""Takes one string out of texts and of nested data."""

import json
from dataclasses import fields, is_dataclass, replace
from typing import Any

from pydantic import BaseModel

from mempage.entries import storable
from mempage.language.markup import defuse

MARK = "[redacted]"
# Fields that hold the structure together. Nobody's words are in them, unless they are a tool's arguments.
_STRUCTURE = frozenset(
    "id role key parent head owner type call_id tool_call_id notice next stop_reason heard source step".split()
)


class Redactor:
    def __init__(self, text: str) -> None:
        # Also as tools' JSON, error messages and the prompt spell it.
        spellings = {text, storable(text), defuse(text), repr(text)[1:-1]}
        spellings |= {json.dumps(text, ensure_ascii=ascii_only)[1:-1] for ascii_only in (True, False)}
        self._spellings = sorted(spellings, key=len, reverse=True)
        self._mark = "" if text in MARK else MARK

    def text(self, text: str) -> str:
        for spelling in self._spellings:
            if spelling in text:
                text = text.replace(spelling, self._mark)
                # The mark and its neighbours, or the two sides of a gap, can spell it anew.
                while spelling in text:
                    text = text.replace(spelling, "")
        return text

    def __call__(self, value: Any, free: bool = False) -> Any:
        """`value` itself if nothing in it changes. In `free` data, keys are words too."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, int | float) and free and not isinstance(value, bool):
            return value if (text := self.text(str(value))) == str(value) else text
        if isinstance(value, dict):
            pairs = [
                (key, item)
                if key in _STRUCTURE and not free
                else (self(key) if free else key, self(item, free or key == "args"))
                for key, item in value.items()
            ]
            same = all(a is b[0] and value[a] is b[1] for a, b in zip(value, pairs, strict=True))
            return value if same else dict(pairs)
        if type(value) in (list, tuple):
            items = [self(item, free) for item in value]
            return value if all(a is b for a, b in zip(value, items, strict=True)) else type(value)(items)
        if isinstance(value, BaseModel):
            before = dict(value)
            return value if (after := self(before)) is before else value.model_copy(update=after)
        if is_dataclass(value) and not isinstance(value, type):
            before = {field.name: getattr(value, field.name) for field in fields(value) if field.init}
            return value if (after := self(before)) is before else replace(value, **after)
        return value
