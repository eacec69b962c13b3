"""Text in chunks that fit the embedder, and that stay as they are when the text changes elsewhere.

A splitter that fills chunks from the top moves the boundaries after an edit, and all those chunks must be
embedded again. Here the text is cut into pieces, and neighbours are joined in an order that depends only
on their own words: the weakest break first, and by a hash among equals.
"""

import re
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

CHUNK_TOKENS = 200
# A tokenizer counts a long word that it does not know as one token, so length has a price too.
_BYTES_PER_TOKEN = 8
_MAX_CHARS = CHUNK_TOKENS * _BYTES_PER_TOKEN
# Fits without being counted, even at a token a byte.
_SHORT_BYTES = CHUNK_TOKENS - 20
_RUN_PIECES = 256

# Where text may be cut, best first: paragraphs, list items, sentences, lines, clauses, words, anywhere.
_BREAKS = [
    re.compile(pattern)
    for pattern in (
        r"\n[^\S\n]*+\n(?:[^\S\n]*+\n)*+",
        r"(?<=[.!?。！？])\n|\n(?= {0,8}(?:[-*•|]|\d{1,3}[.)]) )",
        r"""(?<=\D[.!?])["'”’)]?\s+|[。！？।][”’」』）]?""",
        r"\n",
        r"[,;:]\s+|[，；、]",
        r"\s+",
        r"(?s).{32}",
    )
]
_HEADING = re.compile(r"#{1,6} [^\n]{1,200}\s*")
_TRAILING_SPACE = re.compile(r"(?<![^\S\n])[^\S\n]++(?=\n)")


class _Piece(NamedTuple):
    text: str
    tokens: float
    strength: int
    """Of the break before it."""

    @property
    def order(self) -> tuple[int, int]:
        return self.strength, zlib.crc32(self.text.strip().encode())


def chunks(text: str, count_tokens: Callable[[str], int]) -> Iterator[str]:
    text = _TRAILING_SPACE.sub("", text).strip()
    if len(text) < _SHORT_BYTES and len(text.encode()) < _SHORT_BYTES:
        yield from filter(None, [text])
        return
    frame = count_tokens("")
    room = CHUNK_TOKENS - frame

    def cost(part: str) -> float:
        return max(count_tokens(part) - frame, len(part.encode()) / _BYTES_PER_TOKEN)

    def pieces(part: str, level: int, strength: int) -> Iterator[_Piece]:
        if len(part) <= _MAX_CHARS and ((tokens := cost(part)) <= room or level == len(_BREAKS)):
            yield _Piece(part, tokens, strength)
            return
        for index, smaller in enumerate(_cut(part, level)):
            inner = 1 if level == 0 and _HEADING.match(smaller) else -level
            yield from pieces(smaller, level + 1, inner if index else strength)

    run: list[_Piece] = []
    for piece in pieces(text, 0, 0):
        # Now and then a break is final, again by hash, so that a long file is not held as pieces all at once.
        if len(run) > _RUN_PIECES and piece.order[1] % _RUN_PIECES == 0 and piece.strength >= run[-1].strength:
            yield from _joined(run, room)
            run = []
        run.append(piece)
    yield from _joined(run, room)


def _cut(text: str, level: int) -> Iterator[str]:
    """Parts that join to give `text`. A heading stays with the paragraph under it."""
    start = last = 0
    for found in _BREAKS[level].finditer(text):
        if found.end() < len(text) and not (level == 0 and _HEADING.fullmatch(text, last, found.end())):
            yield text[start : found.end()]
            start = found.end()
        last = found.end()
    yield text[start:]


def _joined(run: list[_Piece], room: int) -> Iterator[str]:
    # For a chunk from piece `first` to piece `last`: ends[first] is last, and starts[last] is first.
    starts, ends = list(range(len(run))), list(range(len(run)))
    tokens = [piece.tokens for piece in run]
    for at in sorted(range(1, len(run)), key=lambda index: run[index].order):
        first, last = starts[at - 1], ends[at]
        if tokens[first] + tokens[at] <= room:
            tokens[first] += tokens[at]
            ends[first], starts[last] = last, first
    first = 0
    while first < len(run):
        if chunk := "".join(piece.text for piece in run[first : ends[first] + 1]).strip():
            yield chunk
        first = ends[first] + 1
