"""Blocks in chunks that fit the embedder, name their section, and stay as they are when the text changes elsewhere.

A splitter that fills chunks from the top moves the boundaries after an edit, and all those chunks must be
embedded again. Here a section is cut into pieces, and neighbours are joined in an order that depends only
on their own words: the weakest break first, and by a hash among equals.
"""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple, cast

from mempage.documents.blocks import Block, Heading, Page, Row, Table
from mempage.documents.notation import normalised
from mempage.runtime.forks import cached_property

CHUNK_TOKENS = 200
# A tokenizer counts a long word that it does not know as one token, so length has a price too.
_BYTES_PER_TOKEN = 8
_MAX_CHARS = CHUNK_TOKENS * _BYTES_PER_TOKEN
# Fits without being counted, even at a token a byte.
_SHORT_BYTES = CHUNK_TOKENS - 20
_RUN_PIECES = 256
# The most that a chunk spends on saying where it stands.
_SECTION_TOKENS = 50
_CAPTION_TOKENS = 50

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
_TRAILING_SPACE = re.compile(r"(?<![^\S\n])[^\S\n]++(?=\n)")


class _Piece(NamedTuple):
    text: str
    tokens: float
    strength: int
    """Of the break before it."""

    @property
    def order(self) -> tuple[int, int]:
        return self.strength, zlib.crc32(self.text.strip().encode())


def chunks(blocks: Iterable[Block], count_tokens: Callable[[str], int]) -> Iterator[tuple[int | None, str]]:
    """Each with its page. None spans two sections or two pages."""
    cutter = _Cutter(count_tokens)
    page: int | None = None
    trail: list[Heading] = []
    unsaid: set[Heading] = set()
    body: list[str | Row | Table] = []
    for block in (*blocks, Heading(0, "")):
        if not isinstance(block, Heading | Page):
            body += [block] if isinstance(block, Row | Table) or (isinstance(block, str) and block.strip()) else []
            continue
        ending = [heading for heading in trail if isinstance(block, Heading) and heading.level >= block.level]
        if body or unsaid.intersection(ending):
            above = cutter.section(trail)
            # A heading that is too long to repeat, or that has nothing under it, is said once as text.
            lost = [str(heading) for heading in trail if heading in unsaid and str(heading) not in above]
            found = cutter.cut(above, [*lost, *body]) if lost or body else [above.strip()]
            yield from ((page, chunk) for chunk in found)
            body, unsaid = [], set()
        if isinstance(block, Page):
            page = block.number
        else:
            trail = trail[: len(trail) - len(ending)]
            if text := " ".join(normalised(block.text).split()):
                trail.append(Heading(block.level, text))
                unsaid.add(trail[-1])


class _Cutter:
    def __init__(self, count_tokens: Callable[[str], int]) -> None:
        self._count_tokens = count_tokens

    @cached_property
    def _frame(self) -> int:
        return self._count_tokens("")

    def _cost(self, text: str) -> float:
        return max(self._count_tokens(text) - self._frame, len(text.encode()) / _BYTES_PER_TOKEN) if text else 0

    def _fits(self, text: str, room: float) -> bool:
        return len(text) <= _MAX_CHARS and (len(text.encode()) <= room or self._cost(text) <= room)

    def _clipped(self, text: str, room: float) -> str:
        while len(text) > 2 and not self._fits(text, room):
            text = text[: min(len(text), _MAX_CHARS) * 3 // 4 - 1] + "…"
        return text

    def section(self, trail: list[Heading]) -> str:
        """As many of the innermost headings as fit."""
        lines = list(map(str, trail))
        while len(lines) > 1 and not self._fits("\n\n".join(lines), _SECTION_TOKENS):
            del lines[0]
        return self._clipped("\n\n".join(lines), _SECTION_TOKENS) + "\n\n" if lines else ""

    def cut(self, above: str, body: Iterable[str | Row | Table]) -> Iterator[str]:
        """Chunks that each start with `above`."""
        body = list(body)
        if len(body) == 1 and isinstance(body[0], str) and len(body[0]) < _SHORT_BYTES:
            text = _plain(body[0])
            if len((above + text).encode()) < _SHORT_BYTES:
                yield from [above + text] if text else []
                return
        room = CHUNK_TOKENS - self._frame - self._cost(above)
        for is_piece, run in groupby(self._parts(body, room), key=lambda part: isinstance(part, _Piece)):
            if is_piece:
                yield from (above + chunk for chunk in _packed(cast(Iterator[_Piece], run), room))
                continue
            for part in run:
                if isinstance(part, Row):
                    yield from (above + chunk for chunk in self._long_row(part, room))
                elif isinstance(part, Table):
                    short = self._clipped(caption := _plain(part.caption), _CAPTION_TOKENS)
                    yield from self.cut(f"{above}{short}\n", [caption] * (short != caption) + part.rows)

    def _parts(self, body: Iterable[str | Row | Table], room: float) -> Iterator[_Piece | Row | Table]:
        """Pieces, and the rows and tables that need chunks of their own."""
        for block in body:
            if isinstance(block, str):
                yield from self._pieces(_plain(block) + "\n\n", room)
            elif isinstance(block, Table) and not block.caption:
                yield from self._parts(block.rows, room)
            elif isinstance(block, Table) and len(block.rows) > CHUNK_TOKENS:
                yield block
            elif len(text := _plain(str(block)) + "\n\n") <= _MAX_CHARS and (tokens := self._cost(text)) <= room:
                yield _Piece(text, tokens, 0)
            else:
                yield block

    def _pieces(self, text: str, room: float, level: int = 0, strength: int = 0) -> Iterator[_Piece]:
        if len(text) <= _MAX_CHARS and ((tokens := self._cost(text)) <= room or level == len(_BREAKS)):
            yield _Piece(text, tokens, strength)
            return
        for index, smaller in enumerate(_split(text, level)):
            yield from self._pieces(smaller, room, level + 1, -level if index else strength)

    def _long_row(self, row: Row, room: float) -> Iterator[str]:
        """Each part says which row it is of, and each part of a cell which column."""
        fields = [(normalised(label), _plain(value)) for label, value in row.fields()]
        keys: list[str] = []
        for label, value in fields[: min(row.keys, len(fields) - 1)]:
            if not self._fits(row.glue.join([*keys, label + value]), room / 3):
                break
            keys.append(label + value)
        rest = fields[len(keys) :]
        if not keys and len(fields) > 1:
            keys = [self._clipped("".join(fields[0]), room / 5)]
        key = "".join(field + row.glue for field in keys)
        room -= self._cost(key)

        def pieces() -> Iterator[_Piece]:
            for label, value in rest:
                is_long = not self._fits(label + value + row.glue, room)
                if is_long and (short := self._clipped(label, room / 3)) != label:
                    label, value = short + " ", label + value
                inner = room - self._cost(label + row.glue)
                for part in [value] if self._fits(value, inner) else _packed(self._pieces(value, inner), inner):
                    yield _Piece(text := label + part + row.glue, self._cost(text), 0)

        for chunk in _packed(pieces(), room):
            yield key + chunk.removesuffix(row.glue.rstrip()).rstrip()


def _plain(text: str) -> str:
    return _TRAILING_SPACE.sub("", normalised(text)).strip()


def _split(text: str, level: int) -> Iterator[str]:
    """Parts that join to give `text`."""
    start = 0
    for found in _BREAKS[level].finditer(text):
        if found.end() < len(text):
            yield text[start : found.end()]
            start = found.end()
    yield text[start:]


def _packed(pieces: Iterable[_Piece], room: float) -> Iterator[str]:
    run: list[_Piece] = []
    for piece in pieces:
        # Now and then a break is final, again by hash, so that a long file is not held as pieces all at once.
        if len(run) > _RUN_PIECES and piece.order[1] % _RUN_PIECES == 0 and piece.strength >= run[-1].strength:
            yield from _joined(run, room)
            run = []
        run.append(piece)
    yield from _joined(run, room)


def _joined(run: list[_Piece], room: float) -> Iterator[str]:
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
