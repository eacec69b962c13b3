"""Word, from its XML: the libraries leave out list numbers, equations, tracked insertions or Strict files."""

import re
from collections.abc import Iterator
from html import escape

from mempage.documents.blocks import Block, Heading
from mempage.documents.notation import numeral
from mempage.documents.readers.equations import equation
from mempage.documents.readers.html import html_blocks
from mempage.documents.readers.package import Node, Package
from mempage.errors import InputError

_SIGNS = {"tab": " ", "ptab": " ", "br": "<br>", "cr": "<br>", "noBreakHyphen": "-"}
# Formatting, tracked deletions, readings of CJK, and the second copy that Word keeps of each text box.
_UNSEEN = {"pPr", "rPr", "sdtPr", "del", "moveFrom", "Fallback", "rt"}
_NUMERALS = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I", "decimalZero": "01"}
_NUMERALS |= {"ideographTraditional": "甲", "decimalEnclosedCircle": "①", "decimalEnclosedCircleChinese": "①"}
_NUMERALS |= dict.fromkeys(
    ["chineseCounting", "chineseCountingThousand", "japaneseCounting", "taiwaneseCountingThousand"], "一"
)
# Of the Wingdings and Symbol fonts.
_SYMBOLS = {"FE": "[x]", "FD": "[x]", "52": "[x]", "A8": "[ ]", "6F": "[ ]", "FC": "✓", "B1": "±", "B0": "°", "6D": "µ"}
_OFF = ("0", "false", "off")


def read(data: bytes) -> Iterator[Block]:
    package = Package(data)
    main = package.main_part()
    links = [link for link in package.links(main).values() if link[1] in package]
    wanted = ("styles", "numbering", "footnotes", "endnotes")
    document = _Document({kind: package.xml(name) for kind, name in links if kind in wanted})
    body = html_blocks(document.html(package.xml(main)))
    if not body and package.has_pictures():
        raise InputError("It has pictures but no text, so it is probably scanned. Run OCR on it first.")
    yield from body
    yield Heading(0, "")
    for kind, name in links:
        if kind == "diagramData":
            yield "\n".join(filter(None, ("".join(p.itertext("t")) for p in package.xml(name).iter("p"))))
    margins = (document.html(package.xml(name)) for kind, name in links if kind in ("header", "footer"))
    yield from html_blocks("".join(dict.fromkeys(margins)))


def _value(node: Node, path: str) -> str | None:
    """A switch that is there with no value is on."""
    found = None if node is None else node.find(path)
    return None if found is None else found.get("val", "1")


class _Document:
    def __init__(self, parts: dict[str, Node]) -> None:
        self._styles = {style.get("styleId"): style for style in parts.get("styles", ())}
        self._lists = {(n.tag, n.get("numId", n.get("abstractNumId"))): n for n in parts.get("numbering", ())}
        self._notes = {(n.tag, n.get("id")): n for kind in ("footnotes", "endnotes") for n in parts.get(kind, ())}
        self._counts: dict[str | None, dict[int, int]] = {}
        self._restarted: set[tuple[str, int]] = set()
        self._cited: list[str] = []
        self._note_count = 0

    def html(self, node: Node) -> str:
        tag = node.tag
        if tag in _UNSEEN or (tag == "sdt" and node.find("sdtPr/showingPlcHdr") is not None):
            return ""
        if tag == "t":
            return escape(node.text or "")
        if tag == "oMath":
            # The space keeps 1 and 1/2 from becoming 11/2.
            return " " * (node.find("f") is not None) + escape(equation(node))
        if tag == "sym":
            return _SYMBOLS.get(node.get("char", "")[-2:].upper(), "")
        if tag == "checkBox":
            return "[ ] " if (_value(node, "checked") or _value(node, "default") or "0") in _OFF else "[x] "
        if tag == "ddList":
            chosen = node.findall("listEntry")[int(_value(node, "result") or 0) :][:1]
            return "".join(escape(entry.get("val", "")) for entry in chosen)
        if tag in ("footnoteReference", "endnoteReference"):
            return self._note(node)
        special = {"p": self._paragraph, "r": self._run, "tbl": self._table}.get(tag, self._children)
        return _SIGNS.get(tag) or special(node)

    def _children(self, node: Node) -> str:
        return "".join(map(self.html, node))

    def _layers(self, own: Node, kind: str) -> list[Node]:
        """Where a property may be set, from the element itself to the base of its style."""
        layers, style = [own], _value(own, f"{kind}Pr/{kind}Style")
        while style and (found := self._styles.get(style)) is not None and len(layers) < 20:
            layers.append(found)
            style = _value(found, "basedOn")
        return layers

    def _run(self, node: Node) -> str:
        text = self._children(node)
        if not text or node.find("rPr") is None:
            return text
        looks = {p.tag: p.get("val", "1") for layer in self._layers(node, "r")[::-1] for p in layer.iterfind("rPr/*")}
        tags = {"strike": "s", "dstrike": "s", "b": "b"}
        for tag in (tag for name, tag in tags.items() if looks.get(name, "0") not in _OFF):
            text = f"<{tag}>{text}</{tag}>"
        # In half points. A whole line may be lifted only to align it.
        lift = int(found[0]) if (found := re.fullmatch(r"-?\d+", looks.get("position", ""))) else 0
        shift = looks.get("vertAlign", "")[:3] if abs(lift) < 3 or len(text) > 20 else "sup" if lift > 0 else "sub"
        if shift in ("sup", "sub"):
            text = f"<{shift}>{text}</{shift}>"
        return text if looks.get("vanish", "0") in _OFF else ""

    def _paragraph(self, node: Node) -> str:
        layers = self._layers(node, "p")

        def setting(path: str) -> str | None:
            return next(filter(None, (_value(layer, path) for layer in layers)), None)

        text = self._children(node)
        if text or node.find("pPr/rPr/del") is None:
            style = _value(node, "pPr/pStyle")
            text = escape(self._label(setting("pPr/numPr/numId"), setting("pPr/numPr/ilvl"), style)) * bool(text) + text
        named = re.fullmatch(r"(?i)heading ?([1-9])|title", setting("name") or _value(node, "pPr/pStyle") or "")
        level = int(named[1] or 1) if named else int(setting("pPr/outlineLvl") or 9) + 1
        tag = f"h{min(level, 6)}" if level < 10 and len(text) < 2000 else "p"
        notes, self._cited = "".join(self._cited), []
        return f"<{tag}>{text}</{tag}>{notes}"

    def _note(self, reference: Node) -> str:
        """Its text follows the paragraph that cites it."""
        if (note := self._notes.pop((reference.tag.removesuffix("Reference"), reference.get("id")), None)) is None:
            return ""
        self._note_count += 1
        mark, earlier, self._cited = f"[{self._note_count}]", self._cited, []
        self._cited = [*earlier, self._children(note).replace("<p>", f"<p>{mark} ", 1)]
        return mark

    def _label(self, list_id: str | None, depth: str | None, style: str | None) -> str:
        """Word stores no list numbers. It counts as it lays out the page."""
        if not list_id or (instance := self._lists.get(("num", list_id))) is None:
            return ""
        shared = _value(instance, "abstractNumId")
        if link := _value(self._lists.get(("abstractNum", shared)), "numStyleLink"):
            linked = self._lists.get(("num", _value(self._styles.get(link), "pPr/numPr/numId")))
            shared = _value(linked, "abstractNumId")
        definitions = [*self._lists.get(("abstractNum", shared), ()), *instance.iterfind("lvlOverride/lvl")]
        levels = {int(level.get("ilvl", 0)): level for level in definitions if level.tag == "lvl"}
        at = int(depth or next((n for n, level in levels.items() if style and _value(level, "pStyle") == style), 0))
        if at not in levels:
            return ""
        if _value(levels[at], ".//numFmt") == "bullet":
            return "- "
        counts = self._counts.setdefault(shared, {})
        restart = _value(instance, f"lvlOverride[@ilvl='{at}']/startOverride")
        if restart and (list_id, at) not in self._restarted:
            self._restarted.add((list_id, at))
            counts[at] = int(restart) - 1
        for n, level in levels.items():
            start = int(_value(level, "start") or 0)
            if n <= at:
                counts[n] = counts[n] + (n == at) if n in counts else start
            elif _value(level, "lvlRestart") != "0":
                counts.pop(n, None)

        def number(found: re.Match[str]) -> str:
            kind = _value(levels.get(n := int(found[1]) - 1), ".//numFmt") or ""
            is_legal = (_value(levels[at], "isLgl") or "0") not in _OFF
            return "" if kind == "none" else numeral(counts.get(n, 1), "1" if is_legal else _NUMERALS.get(kind, "1"))

        return re.sub(r"%(\d)", number, _value(levels[at], "lvlText") or "") + " "

    def _table(self, table: Node) -> str:
        rows: list[str] = []
        above: dict[int, str] = {}
        for row in _within(table, "tr"):
            if row.find("trPr/del") is not None:
                continue
            tag = "td" if (_value(row, "trPr/tblHeader") or "0") in _OFF else "th"
            column = int(_value(row, "trPr/gridBefore") or 0)
            cells = [f"<{tag} colspan={column}></{tag}>"] * (column > 0)
            for cell in _within(row, "tc"):
                span = int(_value(cell, "tcPr/gridSpan") or 1)
                text = re.sub(r"(</?)h\d>", r"\1p>", self._children(cell)) if len(table) > 3 else self._children(cell)
                if _value(cell, "tcPr/vMerge") not in (None, "restart"):
                    text = above.get(column, text)
                if _value(cell, "tcPr/hMerge") not in (None, "restart"):
                    text = above.get(column - 1, text)
                above[column] = text
                cells.append(f"<{tag} colspan={span}>{text}</{tag}>")
                column += span
            rows.append(f"<tr>{''.join(cells)}</tr>")
        return f"<table>{''.join(rows)}</table>"


def _within(node: Node, tag: str) -> Iterator[Node]:
    """Content controls may stand around rows and cells."""
    for child in node:
        yield from [child] if child.tag == tag else _within(child, tag)
