"""What a browser would show. The readers of other marked-up formats translate theirs to HTML and end here."""

import re
from collections.abc import Iterator
from itertools import groupby, takewhile
from typing import NamedTuple
from xml.etree.ElementTree import Element

from mempage.documents.blocks import Block, Heading
from mempage.documents.notation import box, grouped, lowered, numeral, raised, struck
from mempage.documents.readers.html_tree import html_tree
from mempage.documents.tables import Covered, checked_cells, table_blocks
from mempage.errors import InputError

_UNSEEN = set("script style template svg nav title datalist rt rp annotation annotation-xml".split())
_BLOCKS = set("address article aside blockquote dl fieldset figure footer header hr main p pre section table".split())
_LINES = set("br caption center dd details div dt figcaption form legend li ol summary td th tr ul".split())
_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_MATH = {"mfrac": "{}/{}", "msup": "{}^{}", "msub": "{}_{}", "msubsup": "{}_{}^{}", "mroot": "{}^(1/{})"}
_MATH |= {"munder": "{}_{}", "mover": "{}^{}", "munderover": "{}_{}^{}"}
_ACCENTS = dict(zip("^~¯‾―˙→", "\u0302\u0303\u0304\u0304\u0304\u0307\u20d7", strict=True))
_SPACE = re.compile(r"\s+")
_WAITING = re.compile(r"(?i)\W*(loading\b.{0,30}|please wait|.{0,6}加载中?.{0,6})?\W*")
_BREAK, _LINE = "\n\n", "\n"


def read(text: str) -> list[Block]:
    root = html_tree(text)
    title = " ".join((root.findtext("html/head/title") or "").split())
    notices = [node for node in root.iter("noscript") if "javascript" in "".join(node.itertext()).lower()]
    for node in notices:
        if len("".join(node.itertext())) < 500:
            node.tag = "template"
    blocks = _Text().of(root)
    if root.find(".//script") is not None and len(blocks) < 4:
        shown = " ".join(map(str, blocks)).replace(title, "")
        if len(shown) < 60 and (_WAITING.fullmatch(shown) or (notices and len(shown) < 20)):
            raise InputError("Its content needs JavaScript. Open it in a browser, and save or print it from there.")
    first = next((block.text for block in blocks if isinstance(block, Heading)), None)
    return blocks if first == title else [Heading(0, title), *blocks]


def html_blocks(markup: str) -> list[Block]:
    return _Text().of(html_tree(markup))


def html_text(markup: str) -> str:
    return "\n\n".join(map(str, html_blocks(markup)))


class _Style(NamedTuple):
    struck: bool = False
    shift: tuple[str, ...] = ()
    """The `sup` and `sub` elements around it."""
    verbatim: bool = False
    in_cell: bool = False


class _Text:
    def __init__(self) -> None:
        self._blocks: list[Block] = []
        self._lines: list[str] = []
        self._runs: list[tuple[_Style, str]] = []
        self._marker = ""
        self._lists = 0

    def of(self, node: Element, style: _Style | None = None) -> list[Block]:
        self._content(node, style or _Style())
        self._end(_BREAK)
        return self._blocks

    def _content(self, node: Element, style: _Style) -> None:
        self._add(node.text, style)
        step = -1 if "reversed" in node.attrib else 1
        number = _number(node, "start", len(node) if step < 0 else 1) - step
        previous = ""
        for child in node:
            # A space keeps a power or a fraction apart from the factor after it.
            self._add(" " * (previous in _MATH and child.tag != "mo"), style)
            previous = child.tag
            if child.tag == "li":
                self._end(_LINE)
                number = _number(child, "value", number + step)
                label = f"{numeral(number, node.get('type', '1'))}." if node.tag == "ol" else "-"
                self._marker = f"{'  ' * (self._lists - 1)}{label} "
            self._element(child, style)
            self._marker = "" if child.tag == "li" else self._marker
            self._add(child.tail, style)

    def _element(self, node: Element, style: _Style) -> None:
        tag, look = node.tag, node.get("style", "")
        if tag in _UNSEEN or (tag == "span" and "display:none" in look):
            return
        if tag in ("del", "s", "strike") or "line-through" in look:
            style = style._replace(struck=True)
        if tag in ("sup", "sub") or "vertical-align:su" in look:
            style = style._replace(shift=(*style.shift, "sub" if tag == "sub" or ":sub" in look else "sup"))
        if tag in _HEADINGS and not style.in_cell:
            self._end(_BREAK)
            if title := _flat(node, style).rstrip("¶ "):
                self._blocks.append(Heading(_HEADINGS[tag], self._marker.lstrip("- ") + title))
                self._marker = ""
        elif tag == "table" and not _is_layout(node):
            self._end(_BREAK)
            self._blocks += _table(node, style)
        elif (value := _value(node, style)) is not None:
            self._add(value, style)
        else:
            is_list = tag in ("ol", "ul")
            is_block = tag in _BLOCKS or (is_list and not self._lists)
            gap = _BREAK if is_block else _LINE * (tag in _LINES or tag in _HEADINGS)
            self._end(gap)
            # At the start of a line, a box waits for its words, which may stand in another element.
            if (drawn := _drawn_box(node)) and any(text.strip() for _, text in self._runs):
                self._add(f" {drawn}", style)
            else:
                self._marker += drawn
            self._lists += is_list
            self._content(node, style._replace(verbatim=True) if tag == "pre" else style)
            self._lists -= is_list
            self._end(gap)

    def _add(self, text: str | None, style: _Style) -> None:
        if text:
            self._runs.append((style, text))

    def _end(self, gap: str) -> None:
        if gap and self._runs:
            line = _spelled(self._runs)
            line = line.strip("\n") if any(style.verbatim for style, _ in self._runs) else _SPACE.sub(" ", line).strip()
            self._runs = []
            if line.strip():
                self._lines.append(self._marker + line)
                self._marker = ""
        if gap == _BREAK and self._lines:
            self._blocks.append("\n".join(self._lines))
            self._lines = []


def _spelled(runs: list[tuple[_Style, str]]) -> str:
    parts = []
    for is_struck, stretch in groupby(runs, key=lambda run: run[0].struck):
        text = _shifted([(style.shift, text) for style, text in stretch])
        parts.append(struck(text) if is_struck else text)
        if len(parts) > 1 and parts[-2].endswith("~~") and text[:1].isalnum():
            parts[-1] = f" {text}"
    return "".join(parts)


def _shifted(runs: list[tuple[tuple[str, ...], str]]) -> str:
    kinds, parts = [], []
    for kind, group in groupby(runs, key=lambda run: run[0][:1]):
        kinds.append("".join(kind))
        inner = [(shift[1:], text) for shift, text in group]
        parts.append(_shifted(inner) if kind else "".join(text for _, text in inner))
    for at, kind in enumerate(kinds):
        if kind == "sup" and kinds[at + 2 : at + 3] == ["sub"] and parts[at + 1].strip() in ("/", "⁄", "∕"):
            # The space keeps 1 1/2 from becoming 11/2.
            parts[at] = " " * (at > 0 and parts[at - 1][-1:].isalnum()) + grouped(parts[at])
            parts[at + 1 : at + 3], kinds[at + 2] = ["/", grouped(parts[at + 2])], ""
        elif kind == "sup":
            parts[at] = raised(parts[at])
            parts[at] += " " * (parts[at][-1].isdigit() and "".join(parts[at + 1 : at + 2])[:1].isdigit())
        elif kind == "sub":
            parts[at] = lowered(parts[at], parts[at - 1] if at else "")
    return "".join(parts)


def _flat(node: Element, style: _Style) -> str:
    if not len(node) and not (style.struck or style.shift):
        return " ".join((node.text or "").split())
    return " ".join(" ".join(map(str, _Text().of(node, style._replace(in_cell=True)))).split())


def _value(node: Element, style: _Style) -> str | None:
    """Of the elements that show something other than their text."""
    kind = node.get("type", "").lower()
    if node.tag == "input":
        if kind in ("checkbox", "radio"):
            return f" {box('checked' in node.attrib)} "
        return "" if kind in ("hidden", "password", "submit", "button", "reset") else f" {node.get('value', '')} "
    if node.tag == "select":
        options = list(node.iter("option"))
        chosen = [option for option in options if "selected" in option.attrib] or options[:1]
        return f" {', '.join(_flat(option, style) for option in chosen)} "
    if node.tag == "img":
        # Elsewhere it mostly names logos and icons.
        return f" {node.get('alt', '')} " if style.in_cell or "math" in node.get("class", "") else ""
    return _formula(node) if node.tag in _MATH or node.tag in ("msqrt", "mtable", "mtr", "mfenced") else None


def _drawn_box(node: Element) -> str:
    """Editors draw a checklist's boxes by style, and keep their state in an attribute."""
    if not node.attrib or node.tag in ("ul", "ol"):
        return ""
    states = {node.get(name) for name in ("aria-checked", "data-checked", "data-list")}
    states |= {name for name in node.get("class", "").split() if node.tag == "li" or name.startswith("checkbox-")}
    is_on = states & {"true", "checked", "checkbox-on"}
    is_drawn = (is_on or states & {"false", "unchecked", "checkbox-off"}) and node.find(".//input") is None
    return f"{box(is_on)} " if is_drawn else ""


def _formula(node: Element) -> str:
    """MathML on one line, as people type it."""
    if node.tag == "msqrt":
        return f"√{grouped(_flat(node, _Style()))}"
    terms = []
    for child in node:
        (holder := Element("mrow")).append(child)
        terms.append(_flat(holder, _Style()))
    if node.tag == "mfenced":
        return node.get("open", "(") + ", ".join(terms) + node.get("close", ")")
    if node.tag not in _MATH or len(terms) != _MATH[node.tag].count("{}"):
        return ("; " if node.tag == "mtable" else ", ").join(terms)
    if node.tag == "mover" and terms[1] in _ACCENTS:
        return grouped(terms[0]) + _ACCENTS[terms[1]]
    form = "{} choose {}" if node.get("linethickness") in ("0", "0pt", "0px") else _MATH[node.tag]
    return " " * (node.tag == "mfrac") + form.format(*map(grouped, terms))


def _rows(node: Element) -> Iterator[list[Element]]:
    if cells := [child for child in node if child.tag in ("td", "th")]:
        yield cells
    elif node.tag == "tr":
        yield []
    for child in node:
        if child.tag not in ("td", "th", "caption"):
            for row in _rows(child):
                for cell in row if child.tag == "thead" else ():
                    cell.tag = "th"
                yield row


def _is_layout(table: Element) -> bool:
    """Old pages and mail are laid out with tables."""
    rows = list(_rows(table))
    if table.get("role") == "presentation" or max(map(len, rows), default=0) < 2:
        return True
    cells = [cell for row in rows for cell in row]
    has_parts = any(node.tag in ("table", "h1", "h2", "h3") for cell in cells for node in cell.iter())
    return has_parts and not any(cell.tag == "th" for cell in cells)


def _table(table: Element, style: _Style) -> Iterator[Block]:
    rows = list(_rows(table))
    grid: list[list[str | None]] = [[] for _ in rows]
    size = 0
    for at, row in enumerate(rows):
        column = 0
        for cell in row:
            while column < len(grid[at]) and grid[at][column] is not None:
                column += 1
            text = _flat(cell, style._replace(struck=style.struck or "line-through" in cell.get("style", "")))
            across, down = min(max(_number(cell, "colspan", 1), 1), 1000), _number(cell, "rowspan", 1)
            for line in grid[at : at + down if down > 0 else None]:
                size = checked_cells(size + max(across, column + across - len(line)))
                line += [None] * (column + across - len(line))
                line[column : column + across] = [text] + [Covered()] * (across - 1)
            column += across
    head = len(list(takewhile(lambda row: all(map(_is_header, row)), rows)))
    caption = " ".join(_flat(node, style) for node in table.findall("caption"))
    # Text that strayed between the rows.
    yield from (_flat(node, style) for node in table if node.tag in ("p", "div") and not any(_rows(node)))
    yield from table_blocks(
        [["" if cell is None else cell for cell in line] for line in grid], head=head, caption=caption
    )


def _is_header(cell: Element) -> bool:
    bold = sum(len("".join("".join(n.itertext()).split())) for n in cell.iter() if n.tag in ("b", "strong"))
    return cell.tag == "th" or bold >= len("".join("".join(cell.itertext()).split()))


def _number(node: Element, name: str, default: int) -> int:
    return int(found[0]) if (found := re.match(r"-?\d{1,9}", node.get(name, "").strip())) else default
