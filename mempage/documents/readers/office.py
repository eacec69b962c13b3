"""anydoc's model of a Word, PowerPoint, OpenDocument or RTF file, as HTML.

The model has no place for some things that carry meaning, such as a superscript. So each reader first writes those
into the file's text as tags, in brackets that no document uses, and anydoc passes them through.
"""

import re
from collections.abc import Iterable, Iterator
from html import escape
from itertools import compress, groupby

import anydoc
from latex2mathml.converter import convert
from lxml import etree

from mempage.documents.blocks import Block, Heading, Unread
from mempage.documents.notation import box, numeral
from mempage.documents.readers.html import html_blocks
from mempage.documents.readers.package import Node, Package
from mempage.errors import InputError

_MAX_POINTS = 1_000_000
_TAG = re.compile("\ufdd0([^\ufdd0]{1,20}?)\ufdd1")
_NUMERAL = re.compile(r"<as (.)>(\d{1,9})</as>")
_NUMERALS = {"lower_alpha": "a", "upper_alpha": "A", "lower_roman": "i", "upper_roman": "I"}


def tag(name: str) -> str:
    return f"\ufdd0{name}\ufdd1"


def enclose(texts: Iterable[Node], name: str) -> None:
    for node in texts:
        node.text = node.text and tag(name) + node.text + tag(f"/{name}")


def mend_charts(package: Package, name: str) -> None:
    """anydoc gives none of a scatter chart's data, and moves values up into a series' gaps."""
    for chart in package.edit_linked(name, "chart"):
        for axis in chart.iter("{*}xVal", "{*}yVal"):
            axis.tag = axis.tag.replace("xVal", "cat").replace("yVal", "val")
        places = sorted({int(point.get("idx", 0)) for point in chart.iter("{*}pt")})
        caches = chart.xpath("//*[local-name()='cat' or local-name()='val']//*[*[local-name()='pt']]")
        if len(caches) * len(places) > _MAX_POINTS:
            raise InputError(f"It is too large: a chart in it has over {_MAX_POINTS:,} points. Take it out.")
        for cache in caches:
            points = {int(point.get("idx", 0)): point for point in cache.iterfind("{*}pt")}
            gap = f'<pt xmlns="{etree.QName(cache).namespace}"><v/></pt>'
            cache[:] = [points[at] if at in points else etree.fromstring(gap) for at in places]


def office_html(data: bytes, kind: anydoc.Format) -> str:
    try:
        document = anydoc.to_document(data, kind)
    except anydoc.ResourceLimitError as error:
        raise InputError(f"It is too large ({error}). Split it.") from None
    return _Writer(document).blocks(document.blocks)


def office_blocks(package: Package, kind: anydoc.Format) -> list[Block]:
    """Of a text whose headers and footers were put at its end, each after an `hr`."""
    body, *margins = map(html_blocks, office_html(package.repacked(), kind).split("<hr>"))
    if not body and package.has_pictures():
        if not any(margins):
            raise InputError("It has pictures but no text, so it is probably scanned. Run OCR on it first.")
        body = [Unread("the pictures that make up its body")]
    return [*body, Heading(0, ""), *{str(block): block for blocks in margins for block in blocks}.values()]


class _Writer:
    def __init__(self, document: anydoc.Document) -> None:
        self._notes = {note.id: note.blocks for note in document.notes}
        self._numbers: dict[str, int] = {}
        self._cited: list[str] = []

    def blocks(self, blocks: list[anydoc.Block], label: str = "") -> str:
        html = "".join(map(self._block, blocks))
        # An item that only holds a deeper list shows no number.
        if label and blocks and not blocks[0].list and (start := re.match(r"<(p|h\d)>(?!</)", html)):
            # A heading may have its number already.
            text = html[start.end() :]
            return html if start[1] != "p" and text.startswith(label) else f"{start[0]}{label} {text}"
        return html

    def _block(self, block: anydoc.Block) -> str:
        if (content := block.content) is not None:
            name, text = f"h{min(block.level, 6)}" if block.level else "p", self._inlines(content)
            # A note follows the paragraph that first cites it.
            cited, self._cited = self._cited, []
            notes = (self.blocks(self._notes.get(id, []), f"[{self._numbers[id]}]") for id in cited)
            return f"<{name}>{text}</{name}>{''.join(notes)}"
        if listed := block.list:
            return "".join(self._items(listed))
        if table := block.table:
            return f"<table>{''.join(self._rows(table))}</table>"
        if block.kind == "block_quote":
            return f"<blockquote>{self.blocks(block.blocks or [])}</blockquote>"
        return f"<p>{_math(block.text or '')}</p>" if block.kind == "math" else f"<pre>{_text(block.text or '')}</pre>"

    def _items(self, listed: anydoc.List) -> Iterator[str]:
        for number, item in enumerate(listed.items, listed.start):
            label = "-" if listed.marker == "bullet" else f"{numeral(number, _NUMERALS.get(listed.marker, '1'))}."
            yield self.blocks(item.blocks, _text(item.marker_label or label))

    def _rows(self, table: anydoc.Table) -> Iterator[str]:
        for slots in (grid := table.grid):
            cells = filter(None, (slot.cell for slot in slots))
            row = "".join(f"<td colspan={c.col_span} rowspan={c.row_span}>{self.blocks(c.blocks)}</td>" for c in cells)
            # Or the HTML reader would take the table for a page's layout.
            row = re.sub(r"(</?)h\d>", r"\1p>", row) if len(grid) > 1 else row
            # anydoc takes any first row of words for a header, even "Name | Ada" above "Town | Oslo".
            yield f"<thead><tr>{row}</tr></thead>" if "<header-row>" in row else f"<tr>{row}</tr>"

    def _inlines(self, inlines: list[anydoc.Inline]) -> str:
        parts = []
        for look, group in groupby(inlines, key=lambda i: i.style and (i.style.italic, i.style.bold, i.style.strike)):
            run = list(group)
            text = _text("".join(inline.text or "" for inline in run)) if look else "".join(map(self._inline, run))
            for name in compress("ibs", look or ()):
                text = f"<{name}>{text}</{name}>"
            parts.append(text)
        return "".join(parts)

    def _inline(self, inline: anydoc.Inline) -> str:
        if id := inline.note_id:
            self._cited += [id] * (id not in self._numbers)
            return f"[{self._numbers.setdefault(id, len(self._numbers) + 1)}]"
        if inline.kind == "math":
            return _math(inline.text or "")
        signs = {"line_break": "<br>", "checkbox": f"{box(inline.checked)} "}
        return signs.get(inline.kind) or self._inlines(inline.content or [])


def _text(text: str) -> str:
    text = _TAG.sub(r"<\1>", escape(text))
    return _NUMERAL.sub(lambda found: numeral(int(found[2]), found[1]), text)


def _math(latex: str) -> str:
    try:
        return convert(latex)
    except Exception:  # noqa: BLE001
        # Its errors have no common base, and the LaTeX says the same.
        return escape(latex)
