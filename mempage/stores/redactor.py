"""Takes strings out of texts and of nested data, whatever their letter case."""

import json
import unicodedata
from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

from pydantic import BaseModel

from mempage.entries import storable

MARK = "[redacted]"
# Fields that hold the structure together. Nobody's words are in them, unless they are a tool's arguments.
_STRUCTURE = frozenset(
    "id role key parent head owner type call_id tool_call_id notice next stop_reason heard source step shown".split()
)
# Turkish has two kinds of i, which other languages write alike. The prompt shows look-alikes for [ and <.
_ALIKE = (("ı", "i"), ("\u0307", ""), ("⟦", "["), ("‹", "<"))


def _folded(text: str) -> str:
    text = text.casefold()
    for one, other in () if text.isascii() else _ALIKE:
        text = text.replace(one, other)
    return text


def _spellings(text: str) -> set[str]:
    """Also as other keyboards, tools' JSON and error messages write it."""
    typed = {storable(text), unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)}
    cased = {case(one) for one in typed for case in (str, str.lower, str.upper, str.title)}
    escaped = {json.dumps(one, ensure_ascii=ascii_only) for one in cased for ascii_only in (True, False)}
    return {_folded(one) for one in {text, *typed} | {quoted[1:-1] for quoted in {repr(text), *escaped}}}


def _replaced(text: str, spelling: str, mark: str) -> str:
    folded = _folded(text)
    # Where each folded character came from. Some letters fold to two, as ß does.
    origin: Sequence[int] = range(len(text))
    if not text.isascii():
        origin = [at for at, char in enumerate(text) for _ in _folded(char)]
    kept, end, at = [], 0, folded.find(spelling)
    while at >= 0:
        kept.append(text[end : origin[at]])
        at += len(spelling)
        end = origin[at - 1] + 1
        at = folded.find(spelling, at)
    return mark.join([*kept, text[end:]])


class Redactor:
    def __init__(self, *texts: str) -> None:
        self._spellings = sorted({one for text in texts for one in _spellings(text) if one}, key=len, reverse=True)

    def text(self, text: str) -> str:
        folded = _folded(text)
        for spelling in self._spellings:
            mark = MARK
            while spelling in folded:
                text = _replaced(text, spelling, "" if spelling in MARK else mark)
                # The mark and its neighbours, or the two sides of a gap, can spell it anew.
                folded, mark = _folded(text), ""
        return text

    def across(self, first: str, second: str) -> tuple[str, str]:
        """For two pieces of a longer text, which may have been cut in the middle of what is looked for."""
        for spelling in self._spellings:
            tail, head = _folded(first[-len(spelling) :]), _folded(second[: len(spelling)])
            for cut in range(1, len(spelling)) if spelling in tail + head or spelling in f"{tail} {head}" else ():
                before, after = spelling[:cut].rstrip(), spelling[cut:].lstrip()
                if before and after and tail.endswith(before) and head.startswith(after):
                    return first[: -len(before)] + MARK, MARK + second[len(after) :]
        return first, second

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
