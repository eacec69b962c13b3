"""What changed between two texts: line by line, and within a line word by word."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Literal

Piece = tuple[Literal["same", "removed", "added"], str]
Splice = tuple[int, int, list[str]]
"""The start and end of what goes, and what takes its place."""

# Unspaced scripts go character by character.
_WORD = re.compile(r"[0-9A-Za-z\u00c0-\u052f]+|.", re.DOTALL)
_CONTEXT_CHARS = 80
# difflib is quadratic or worse. Past this, a change shows as one removal and one addition.
_MAX_COMPARED = 1000


def splices(old: list[str], new: list[str]) -> Iterator[Splice]:
    most = min(len(old), len(new))
    start = next((at for at in range(most) if old[at] != new[at]), most)
    end = next((at for at in range(most - start) if old[-1 - at] != new[-1 - at]), most - start)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if max(len(old), len(new)) > _MAX_COMPARED:
        yield start, start + len(old), new
        return
    for kind, a, b, c, d in SequenceMatcher(str.isspace, old, new).get_opcodes():
        if kind != "equal":
            yield start + a, start + b, new[c:d]


def diff(before: str, after: str) -> list[Piece]:
    """Long unchanged stretches are shortened."""
    old, done = _WORD.findall(before), 0
    pieces: list[Piece] = []
    for start, end, new in splices(old, _WORD.findall(after)):
        pieces += [_same(old[done:start]), ("removed", "".join(old[start:end])), ("added", "".join(new))]
        done = end
    return [piece for piece in (*pieces, _same(old[done:])) if piece[1]]


def _same(words: list[str]) -> Piece:
    text = "".join(words)
    return "same", f"{text[:_CONTEXT_CHARS]}…{text[-_CONTEXT_CHARS:]}" if len(text) > 3 * _CONTEXT_CHARS else text
