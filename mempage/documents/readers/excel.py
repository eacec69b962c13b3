"""Excel workbooks, with each value as its cell shows it."""

import io
import re
import warnings
from collections.abc import Iterator
from datetime import datetime, time
from html import escape
from typing import Any

from openpyxl import load_workbook
from openpyxl.cell.rich_text import CellRichText
from openpyxl.utils import range_boundaries

from mempage.documents.blocks import Block, Heading, Unread
from mempage.documents.files import decode
from mempage.documents.notation import box, struck, tick
from mempage.documents.readers import checked_length
from mempage.documents.readers.html import html_blocks, html_text
from mempage.documents.readers.html_tree import html_tree
from mempage.documents.readers.office import office_html
from mempage.documents.readers.package import Package, attribute
from mempage.documents.tables import Covered, checked_cells, sheet_blocks
from mempage.errors import InputError

_LAST_ROW = 1_048_576
_ROW_PIXELS = 20
# openpyxl tells of neither when it streams a sheet, and otherwise takes 50 times the sheet's size in memory.
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_UNCALCULATED = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")
_CALCULATED_EMPTY = re.compile(rb't="str"[^<>]*><f[^<>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')
_LITERAL = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].|([$€£¥])')


def read(data: bytes) -> Iterator[Block]:
    package = Package(data)
    package.check_xml()
    links, listing = package.links(main := package.main_part()), package.xml(main)
    parts = {sheet.get("name"): links.get(attribute(sheet, "id")) for sheet in listing.iter("{*}sheet")}
    plain = package.repacked()
    # It warns of each feature that it would lose on saving.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            book = load_workbook(io.BytesIO(plain), read_only=True, data_only=True, rich_text=True, keep_links=False)
            sheets = [(s.title, _sheet(s, package, part[1])) for s in book.worksheets if (part := parts[s.title])]
        except InputError:
            raise
        except (LookupError, TypeError, ValueError):
            # openpyxl refuses the styles that some programs write. anydoc rounds as they say, and skips hidden rows.
            yield from html_blocks(office_html(plain, "xlsx"))
            return
    for name, blocks in sheets:
        yield from [Heading(1, name), *blocks] if blocks else [Unread(f"sheet {name!r}")]


def _sheet(sheet: Any, package: Package, name: str) -> list[Block]:
    xml = package.read(name)
    # Some programs state a wrong size.
    sheet.reset_dimensions()
    rows: list[list[str]] = []
    size = length = 0
    for row in sheet.iter_rows():
        if len(rows) == _LAST_ROW:
            raise InputError(f"It is broken: sheet {sheet.title!r} goes past row {_LAST_ROW:,}, where Excel's end.")
        size = checked_cells(size + len(row))
        rows.append(["" if cell.value is None else _shown(cell) for cell in row])
        # Any number of cells can share one long text.
        length = checked_length(length + sum(map(len, rows[-1])))
    for down, across, text in _check_boxes(package, name):
        size = checked_cells(size + max(down - len(rows), 0) + across)
        rows += ([] for _ in range(len(rows), down + 1))
        rows[down] += [""] * (across + 1 - len(rows[down]))
        rows[down][across] = f"{text} {rows[down][across]}"
    width = max(map(len, rows), default=0)
    for merged in _MERGED.findall(xml):
        left, top, right, bottom = (edge or 1 for edge in range_boundaries(merged.decode()))
        if top <= len(rows) and (text := "".join(rows[top - 1][left - 1 : left])):
            right = min(right, width) if sum(map(bool, rows[top - 1])) > 1 else left
            for cells in rows[top - 1 : bottom]:
                size = checked_cells(size + right)
                cells += [""] * (right - len(cells))
                cells[left - 1 : right] = [text] + [Covered()] * (right - left)
    margin = min((next(at for at, cell in enumerate(cells) if cell) for cells in rows if any(cells)), default=0)
    blocks = list(sheet_blocks(cells[margin:] for cells in rows))
    if count := len(_UNCALCULATED.findall(xml)) - len(_CALCULATED_EMPTY.findall(xml)):
        blocks.append(Unread(f"{count:,} formula(s) on sheet {sheet.title!r} that were saved without a result"))
    return blocks


def _check_boxes(package: Package, name: str) -> Iterator[tuple[int, int, str]]:
    """They float above a sheet. Each comes with the row and the column under it."""
    drawings = (part for kind, part in package.links(name).values() if kind == "vmlDrawing")
    # Excel does not keep these well-formed as XML.
    for shape in (shape for part in drawings for shape in html_tree(decode(package.read(part))).iter("v:shape")):
        fields = {node.tag: node for node in shape.iter()}
        if "x:anchor" in fields and fields["x:clientdata"].get("objecttype") in ("Checkbox", "Radio"):
            left, _, top, lower, _, _, bottom, lowest = map(int, (fields["x:anchor"].text or "").split(","))
            middle = (top + bottom + min(lower / _ROW_PIXELS, 1) + min(lowest / _ROW_PIXELS, 1)) / 2
            label = "".join(fields["v:textbox"].itertext()) if "v:textbox" in fields else ""
            is_on = "x:checked" in fields and fields["x:checked"].text != "0"
            yield int(middle), left, f"{box(is_on)} {label}"


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, CellRichText):
        text = html_text("".join(map(_styled, value)))
    elif isinstance(value, datetime):
        text = value.isoformat(" ", "seconds" if value.second else "minutes").removesuffix(" 00:00")
    elif isinstance(value, time):
        text = value.isoformat("seconds" if value.second else "minutes")
    elif isinstance(value, int | float) and not isinstance(value, bool):
        text = _number(value, (cell.number_format or "").split(";")[0])
    else:
        text = str(value)
    if len(text) == 1 and cell.has_style and "Wingdings" in (font := cell.font.name or ""):
        text = tick(text, font) or text
    return struck(text) if cell.has_style and cell.font.strike else text


def _number(value: float, form: str) -> str:
    """With all its digits, which a format may only hide."""
    if "%" in _LITERAL.sub("", form):
        return f"{value * 100:.12g}%"
    text = str(value) if isinstance(value, int) else f"{value:.15g}"
    if re.fullmatch("0+", form):
        return text.zfill(len(form))
    if not (digits := re.search("[0#]", _LITERAL.sub(lambda found: " " * len(found[0]), form))):
        return text
    sides = form[: digits.start()], form[digits.start() :]
    before, after = ("".join(map("".join, _LITERAL.findall(side))).strip(" ()-") for side in sides)
    # Commas after the digits scale the number to fit a unit such as "k".
    return text if re.search("[0#],+(?![0#,])", form) else f"{before}{text} {after}".strip()


def _styled(part: Any) -> str:
    text, font = escape(str(part)), getattr(part, "font", None)
    if font and (shift := (font.vertAlign or "")[:3]) in ("sup", "sub"):
        text = f"<{shift}>{text}</{shift}>"
    return f"<s>{text}</s>" if font and font.strike else text
