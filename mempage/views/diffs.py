"""What changed between two texts, word by word."""

import re
from difflib import SequenceMatcher
from typing import Literal

Piece = tuple[Literal["same", "removed", "added"], str]

# Unspaced scripts go character by character.
_WORD = re.compile(r"[0-9A-Za-z\u00c0-\u052f]+|.", re.DOTALL)
_CONTEXT_CHARS = 80
# difflib is quadratic or worse. Past this, a change shows as one removal and one addition.
_MAX_COMPARED_WORDS = 1000


def _shared_ends(old: list[str], new: list[str]) -> tuple[str, list[str], list[str], str]:
    """The common start, what differs in each, and the common end."""
    most = min(len(old), len(new))
    start = next((at for at in range(most) if old[at] != new[at]), most)
    end = next((at for at in range(most - start) if old[-1 - at] != new[-1 - at]), most - start)
    return (
        "".join(old[:start]),
        old[start : len(old) - end],
        new[start : len(new) - end],
        "".join(old[len(old) - end :]),
    )


def diff(before: str, after: str) -> list[Piece]:
    """Long unchanged stretches are shortened."""
    head, old, new, tail = _shared_ends(before.splitlines(keepends=True), after.splitlines(keepends=True))
    lead, old, new, trail = _shared_ends(_WORD.findall("".join(old)), _WORD.findall("".join(new)))
    head, tail = head + lead, trail + tail
    pieces: list[Piece] = [("same", "…" * (len(head) > _CONTEXT_CHARS) + head[-_CONTEXT_CHARS:])]
    if max(len(old), len(new)) > _MAX_COMPARED_WORDS:
        old, new = ["".join(old)], ["".join(new)]
    for kind, a, b, c, d in SequenceMatcher(str.isspace, old, new).get_opcodes():
        was, now = "".join(old[a:b]), "".join(new[c:d])
        pieces += [("same", _middle_cut(was))] if kind == "equal" else [("removed", was), ("added", now)]
    pieces.append(("same", tail[:_CONTEXT_CHARS] + "…" * (len(tail) > _CONTEXT_CHARS)))
    return [piece for piece in pieces if piece[1]]


def _middle_cut(text: str) -> str:
    return f"{text[:_CONTEXT_CHARS]}…{text[-_CONTEXT_CHARS:]}" if len(text) > 3 * _CONTEXT_CHARS else text
