"""Word, through anydoc."""

import re
from functools import partial
from string import ascii_letters

from lxml import etree

from mempage.documents.blocks import Block
from mempage.documents.notation import box, numeral, tick
from mempage.documents.readers.office import enclose, mend_charts, office_blocks, tag
from mempage.documents.readers.package import Node, Package, attribute

_OFF = ("0", "false", "off", None)
_NUMERALS = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I", "decimalZero": "01"}
_NUMERALS |= {"ideographTraditional": "甲", "decimalEnclosedCircle": "①", "Counting": "一"}
_UNCOUNTED = ("rPr/del", "rPr/moveFrom", "sectPr")
_SYMBOL = dict(
    zip(ascii_letters + "£³±°´¹»®¥Ö", "αβχδεφγηιϕκλμνοπθρστυϖωξψζΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ≤≥±°×≠≈→∞√", strict=True)
)


def read(data: bytes) -> list[Block]:
    package = Package(data)
    document = package.edit(main := package.main_part())
    parts = partial(package.edit_linked, main)
    mend_charts(package, main)
    # anydoc reads one body, and no headers or footers.
    body, *more = document.findall("{*}body")
    body.extend([child for other in more for child in other])
    for margin in parts("header", "footer"):
        body.extend([_new(margin, "p/r/t", tag("hr")), *margin])
    styles = {attribute(style, "styleId"): style for part in parts("styles") for style in part}
    numbers = _Numbers([node for part in parts("numbering") for node in part])
    for part in parts("numbering"):
        part.clear()
    for part in (document, *parts("footnotes", "endnotes")):
        _spell_out(part)
        for run in part.iterfind(".//{*}r/{*}rPr/.."):
            _mark_run(_layers(run, "rPr/rStyle", styles))
        for paragraph in part.findall(".//{*}p/{*}pPr/.."):
            has_text = paragraph.find(".//{*}t") is not None
            is_counted = has_text or not any(_setting(f"pPr/{gone}", paragraph) for gone in _UNCOUNTED)
            if is_counted and (label := numbers.label(_layers(paragraph, "pPr/pStyle", styles))) and has_text:
                paragraph.insert(1, _new(paragraph, "r/t", label))
    return office_blocks(package, "docx")


def _new(neighbour: Node, path: str, text: str) -> Node:
    name, _, rest = path.partition("/")
    node = neighbour.makeelement(re.sub(r"\w+$", name, neighbour.tag))
    if rest:
        node.append(_new(neighbour, rest, text))
    else:
        node.text, node.attrib["{http://www.w3.org/XML/1998/namespace}space"] = text, "preserve"
    return node


def _layers(node: Node, path: str, styles: dict[str, Node]) -> list[Node]:
    """Where a property may be set, from the element itself to the base of its style."""
    layers, style = [node], _setting(path, node)
    while style and style in styles and len(layers) < 20:
        layers.append(styles[style])
        style = _setting("basedOn", layers[-1])
    return layers


def _spell_out(part: Node) -> None:
    """What anydoc would drop becomes text, and what it should drop goes."""
    # Word keeps a second copy of each text box, whose lists must not count.
    for both in part.findall(".//{*}AlternateContent"):
        if both.find("{*}Choice//{*}txbxContent") is not None:
            at = both.getparent().index(both)
            both.getparent()[at : at + 1] = list(both.find("{*}Choice"))
    # A drop cap is a paragraph of its own, and lowered.
    for cap in part.findall(".//{*}framePr/../.."):
        if attribute(cap.find("*/{*}framePr"), "dropCap", "none") != "none" and (rest := cap.getnext()) is not None:
            rest.insert(int(rest.find("{*}pPr") is not None), _new(cap, "r/t", "".join(cap.itertext("{*}t")).strip()))
            cap.getparent().remove(cap)
    for label in part.findall(".//{*}txSp//{*}p"):
        next(label.iterancestors("{*}drawing")).addprevious(_new(part, "t", f" {''.join(label.itertext())} "))
    for node in list(part.iter("{*}sym", "{*}noBreakHyphen", "{*}checkBox", "{*}ddList", "{*}ruby")):
        match node.tag.rpartition("}")[2]:
            case "checkBox":
                text = box((_setting("checked", node) or _setting("default", node)) not in _OFF) + " "
            case "ddList":
                text = _setting(f"listEntry[{int(_setting('result', node) or 0) + 1}]", node) or ""
            case "ruby":
                text = "".join(base.text or "" for base in node.iterfind("{*}rubyBase//{*}t"))
            case "sym":
                char, font = chr(int(attribute(node, "char")[-2:] or "0", 16)), attribute(node, "font")
                text = _SYMBOL.get(char, "") if font == "Symbol" else tick(char, font)
            case _:
                text = "-"
        next(node.iterancestors("{*}fldChar"), node).addprevious(_new(node, "t", text))
    for unseen in part.findall(".//{*}sdtPr/{*}showingPlcHdr/../..") + part.findall(".//{*}moveFrom"):
        etree.strip_elements(unseen, "{*}t")
    # The box of a content control may be drawn with any symbol.
    for control in part.findall(".//{*}sdtPr/{*}checkbox/../.."):
        etree.strip_elements(control, "{*}t")
        for run in control.findall("{*}sdtContent//{*}r")[:1]:
            run[:] = [_new(run, "t", box(_setting("sdtPr/checkbox/checked", control) not in _OFF) + " ")]
    for row in part.findall(".//{*}trPr/.."):
        if _setting("trPr/del", row):
            row.getparent().remove(row)
        elif _setting("trPr/tblHeader", row) not in _OFF:
            enclose(row.iter("{*}t"), "header-row")


def _mark_run(layers: list[Node]) -> None:
    shift, lift, hidden = (_setting(f"rPr/{name}", *layers) or "0" for name in ("vertAlign", "position", "vanish"))
    texts = layers[0].findall("{*}t")
    for text in texts if "Wingdings" in (font := _font_of(*layers)) else ():
        text.text = "".join(tick(char, font) or char for char in text.text or "")
    # In half points. A whole line may be lifted only to align it.
    if re.fullmatch(r"-?\d+", lift) and abs(int(lift)) > 2 and sum(len(text.text or "") for text in texts) <= 20:
        shift = "sup" if int(lift) > 0 else "sub"
    if hidden not in _OFF or shift.startswith("su"):
        enclose(texts, shift[:3] if hidden in _OFF else "template")


def _setting(path: str, *layers: Node) -> str | None:
    """From the first layer that has it. A switch that is there with no value is on."""
    path = re.sub(r"(?:^|(?<=/))(?=\w)", "{*}", path)
    found = (node for layer in layers if layer is not None and (node := layer.find(path)) is not None)
    return next((attribute(node, "val", "1") for node in found), None)


def _font_of(*layers: Node) -> str:
    return next((attribute(fonts, "ascii") for layer in layers for fonts in layer.iterfind("{*}rPr/{*}rFonts")), "")


class _Numbers:
    """Word stores no list numbers, and counts as it lays out the page. No library that we tried counts as it does."""

    def __init__(self, numbering: list[Node]) -> None:
        self._by_style = {_setting("styleLink", node): attribute(node, "abstractNumId") for node in numbering}
        self._lists: dict[str | None, Node] = {attribute(node, "numId"): node for node in numbering}
        self._shared: dict[str | None, Node] = {attribute(node, "abstractNumId"): node for node in numbering}
        self._counts: dict[str | None, dict[int, int]] = {}
        self._restarted: set[tuple[str, int]] = set()

    def label(self, layers: list[Node]) -> str:
        """Of the next paragraph, which is given with its styles."""
        if not (list_id := _setting("pPr/numPr/numId", *layers)) or (instance := self._lists.get(list_id)) is None:
            return ""
        shared = _setting("abstractNumId", instance)
        if link := _setting("numStyleLink", self._shared.get(shared)):
            shared = self._by_style.get(link)
        definitions = [*self._shared.get(shared, ()), *instance.iterfind("*/{*}lvl")]
        levels = {int(attribute(level, "ilvl", "0")): level for level in definitions if level.tag.endswith("}lvl")}
        style = _setting("pPr/pStyle", layers[0])
        of_style = (n for n, level in levels.items() if style and _setting("pStyle", level) == style)
        if (at := int(_setting("pPr/numPr/ilvl", *layers) or next(of_style, 0))) not in levels:
            return ""
        if _setting(".//numFmt", levels[at]) == "bullet":
            return (tick(_setting("lvlText", levels[at]) or "", _font_of(levels[at])) or "-") + " "
        counts = self._counts.setdefault(shared, {})
        restart = _setting("startOverride", *(node for node in instance if attribute(node, "ilvl") == str(at)))
        if restart and (list_id, at) not in self._restarted:
            self._restarted.add((list_id, at))
            counts[at] = int(restart) - 1
        for n, level in levels.items():
            if n <= at:
                counts[n] = counts[n] + (n == at) if n in counts else int(_setting("start", level) or 0)
            elif _setting("lvlRestart", level) != "0":
                counts.pop(n, None)

        def number(found: re.Match[str]) -> str:
            kind = _setting(".//numFmt", levels.get(n := int(found[1]) - 1)) or ""
            forms = (form for name, form in _NUMERALS.items() if name in kind and _setting("isLgl", levels[at]) in _OFF)
            return "" if kind == "none" else numeral(counts.get(n, 1), next(forms, "1"))

        return re.sub(r"%(\d)", number, _setting("lvlText", levels[at]) or "") + " "
