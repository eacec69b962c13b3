"""PowerPoint: each slide is a page, with its title, tables, charts and notes."""

from collections.abc import Iterator
from html import escape

from mempage.documents.blocks import Block, Heading, Page, Unread
from mempage.documents.notation import numeral
from mempage.documents.readers.equations import equation
from mempage.documents.readers.html import html_blocks
from mempage.documents.readers.package import Node, Package
from mempage.documents.tables import table_blocks

_FURNITURE = ("sldNum", "sldImg", "dt", "hdr")
_NUMERALS = {"alphaLc": "a", "alphaUc": "A", "romanLc": "i", "romanUc": "I"}


def read(data: bytes) -> Iterator[Block]:
    package = Package(data)
    slides = package.links(main := package.main_part())
    for number, listed in enumerate(package.xml(main).iterfind("sldIdLst/sldId"), 1):
        slide = package.xml(name := slides[listed.get("r-id")][1])
        titles = [shape for shape in slide.iter("sp") if _role(shape) in ("title", "ctrTitle")][:1]
        title = " ".join(str(block) for shape in titles for block in html_blocks(_html(shape)))
        for shape in titles:
            shape.clear()
        blocks = html_blocks(_html(slide))
        for kind, part in package.links(name).values():
            if kind == "chart":
                blocks += _chart(package.xml(part))
            elif kind in ("notesSlide", "diagramData") and (more := html_blocks(_html(package.xml(part)))):
                blocks += [f"Notes: {more[0]}", *more[1:]] if kind == "notesSlide" else more
        yield from (Heading(1, ""), Page(number))
        yield from (
            [Heading(1, f"Slide {number}: {title}".removesuffix(": ")), *blocks]
            if title or blocks
            else [Unread(f"slide {number}")]
        )


def _role(shape: Node) -> str | None:
    return None if (holder := shape.find("nvSpPr/nvPr/ph")) is None else str(holder.get("type"))


def _html(node: Node) -> str:
    tag = node.tag
    if tag == "Fallback" or (tag == "sp" and _role(node) in _FURNITURE):
        return ""
    # A diagram's `t` holds paragraphs.
    if tag == "oMath" or (tag == "t" and not len(node)):
        return escape(equation(node))
    if tag in ("txBody", "t"):
        return f"<p>{'<br>'.join(_lines(node))}</p>"
    if tag == "tbl":
        has_header = node.find("tblPr[@firstRow='1']") is not None
        rows = (_row(row, "th" if has_header and not at else "td") for at, row in enumerate(node.iterfind("tr")))
        return f"<table>{''.join(rows)}</table>"
    text = "".join(map(_html, node))
    if tag == "r" and (look := node.find("rPr")) is not None:
        if shift := float(look.get("baseline", "0").rstrip("%")):
            text = f"<sup>{text}</sup>" if shift > 0 else f"<sub>{text}</sub>"
        return text if look.get("strike", "noStrike") == "noStrike" else f"<s>{text}</s>"
    return "<br>" if tag == "br" else text


def _lines(body: Node) -> Iterator[str]:
    counts: dict[int, int] = {}
    for paragraph in body.iterfind("p"):
        if not (text := _html(paragraph)):
            continue
        level = int(paragraph.xpath("string(pPr/@lvl)") or 0)
        numbering = paragraph.find("pPr/buAutoNum")
        counts = {at: count for at, count in counts.items() if at < level + (numbering is not None)}
        if numbering is not None:
            counts[level] = counts.get(level, int(numbering.get("startAt", 1)) - 1) + 1
            text = f"{numeral(counts[level], _NUMERALS.get(numbering.get('type', '')[:7], '1'))}. {text}"
        yield text


def _row(row: Node, tag: str) -> str:
    shown = (cell for cell in row.iterfind("tc") if {cell.get("hMerge"), cell.get("vMerge")} <= {None, "0", "false"})
    cells = (
        f"<{tag} colspan={int(cell.get('gridSpan', 1))} rowspan={int(cell.get('rowSpan', 1))}>{_html(cell)}</{tag}>"
        for cell in shown
    )
    return f"<tr>{''.join(cells)}</tr>"


def _chart(chart: Node) -> Iterator[Block]:
    """From the copy of its data that it keeps."""
    header = [""]
    rows: dict[str, list[str]] = {}
    for series in chart.iter("ser"):
        header.append(series.findtext("tx//v") or "value")
        labels, values = (
            {point.get("idx"): point.findtext("v") or "" for point in series.xpath(path)[::-1]}
            for path in ("(cat|xVal)//pt", "(val|yVal)//pt")
        )
        for at in reversed(values):
            row = rows.setdefault(at, [labels.get(at, "")])
            row += [""] * (len(header) - 1 - len(row)) + [values[at]]
    title = "".join(chart.xpath("chart/title//t/text()"))
    return table_blocks([header, *rows.values()], head=1, caption=title) if rows else iter([title])
