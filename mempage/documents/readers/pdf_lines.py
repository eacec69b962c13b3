"""The characters of a PDF's page as lines and tables."""

import ctypes
import math
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from pypdfium2 import raw

from mempage.documents.notation import lowered, normalised, raised, struck, tick
from mempage.documents.readers.hyphens import BREAK
from mempage.documents.readers.pdf_rules import Cell, Rule, grids, rules_on

_FIGURES = re.compile(r"[-+($€£¥]*\d[\d.,/-]*[%)]?")


@dataclass
class Line:
    text: str
    size: float
    y: float
    level: int = 0
    """Of a heading."""
    table: list[list[list["Line"] | None]] | None = None
    """In place of text, the lines of each cell, or None where the cell on the left goes on."""


class _Char(NamedTuple):
    gap: str
    """The white space before it."""
    text: str
    x: float
    y: float
    size: float


def lines_on(page: Any, layer: Any) -> list[Line]:
    chars = list(_chars(layer))
    across, down = rules_on(page) if chars else ([], [])
    tables: dict[int, Line] = {}
    taken: set[int] = set()
    for grid in grids(across, down):
        places = {at: cell for at, c in enumerate(chars) if (cell := grid.cell_at(c.x + 1, c.y + 1))}
        held: defaultdict[Cell, list[_Char]] = defaultdict(list)
        for at, cell in places.items():
            held[cell].append(chars[at])
        cells = {cell: _lines(inside, []) for cell, inside in held.items()}
        # Figures above each other in one cell are rows with no rule between them.
        is_stacked = any(sum(bool(_FIGURES.fullmatch(line.text)) for line in lines) > 1 for lines in cells.values())
        # With few cells filled it is a chart, and with most of them merged a diagram or a form.
        count = len({cell for row in grid.cells for cell in row})
        if not is_stacked and len(cells) > max(3, count / 5) and 2 * count > sum(map(len, grid.cells)):
            taken |= places.keys()
            rows = [[None if r[at - 1 : at] == [c] else cells.get(c, []) for at, c in enumerate(r)] for r in grid.cells]
            tables[min(places)] = Line("", 0, 0, table=rows)
    lines: list[Line] = []
    for is_taken, run in groupby(enumerate(chars), key=lambda pair: pair[0] in taken):
        found = dict(run)
        lines += [tables[at] for at in found if at in tables] if is_taken else _lines(list(found.values()), across)
    return lines


def _chars(layer: Any) -> Iterator[_Char]:
    handle, x, y, matrix = layer.raw, ctypes.c_double(), ctypes.c_double(), raw.FS_MATRIX()
    gap, baseline, size = "", math.inf, 0.0
    for index in range(layer.count_chars()):
        char = chr(min(raw.FPDFText_GetUnicode(handle, index), 0x10FFFF))
        if char.isspace() or char == "\0":
            gap += char.strip("\0")
            continue
        raw.FPDFText_GetCharOrigin(handle, index, x, y)
        if abs(y.value - baseline) > 0.5:
            raw.FPDFText_GetMatrix(handle, index, matrix)
            baseline, size = y.value, raw.FPDFText_GetFontSize(handle, index) * math.hypot(matrix.c, matrix.d)
        if char in "þý¨üû" or "\uf020" <= char <= "\uf0ff":
            raw.FPDFText_GetFontInfo(handle, index, font := ctypes.create_string_buffer(128), len(font), None)
            char = tick(char, font.value.decode("latin-1")) or char
        yield _Char(gap, BREAK if char in "\x02\ufffe" else char, x.value, baseline, size)
        gap = ""


def _lines(chars: list[_Char], across: list[Rule]) -> list[Line]:
    lines: list[Line] = []
    for (y, size), group in groupby(chars, key=lambda char: (char.y, char.size)):
        run = list(group)
        text, gap = _spelled(run, across), run[0].gap
        line, space = lines[-1] if lines else None, " " * (" " in gap)
        rise = (y - line.y) / (line.size or 1) if line else math.inf
        is_short = len(text) < (8 if " " in text else 20)
        if line and size < 0.9 * line.size and -0.5 < rise < 0.7 and abs(rise) > 0.08 and is_short:
            line.text += space + (raised(text) if rise > 0 else lowered(text, line.text))
        elif line and (abs(rise) < 0.08 or "\n" not in gap):
            line.text += (space or " " * (bool(gap) and text[:1].isalnum())) + text
            line.y, line.size = y, size if abs(rise) > 0.08 else line.size
        else:
            lines.append(Line(text, size, y))
    return [line for line in lines if line.text]


def _spelled(run: list[_Char], across: list[Rule]) -> str:
    """Of characters on one baseline."""
    y, size = run[0].y, run[0].size
    low, high = (bisect(across, y + share * size, key=lambda rule: rule.at) for share in (0.18, 0.45))
    # A line that goes on past the words is part of a drawing.
    through = [rule for rule in across[low:high] if run[0].x - size < rule.start and rule.end < run[-1].x + 2 * size]
    text = ""
    for is_struck, group in groupby(run, key=lambda c: any(r.start - 1 <= c.x < r.end - 1 for r in through)):
        part = "".join(" " * bool(char.gap) + char.text for char in group)
        text += struck(part) if is_struck else " " * (text.endswith("~~") and part[0].isalnum()) + part
    return normalised(text.strip().encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
