"""OpenDocument text, through anydoc."""

from itertools import chain

from lxml import etree

from mempage.documents.blocks import Block
from mempage.documents.notation import box, tick
from mempage.documents.readers.office import enclose, office_blocks, tag
from mempage.documents.readers.package import Node, Package, attribute
from mempage.errors import InputError

_UNSEEN = ("annotation", "tracked-changes", "ruby-text", "page-number", "page-count")
_STYLE, _TEXT, _DRAW = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("style", "text", "drawing")
)


def read(data: bytes) -> list[Block]:
    package = Package(data)
    if "META-INF/manifest.xml" in package and b"encryption-data" in package.read("META-INF/manifest.xml"):
        raise InputError("It is encrypted. Save a copy without the password.")
    content = package.edit("content.xml")
    parts = [*([package.edit("styles.xml")] if "styles.xml" in package else []), content]
    # anydoc reads no headers or footers.
    for margin in parts[0].findall(".//{*}master-page/*"):
        for first in margin.findall(".//{*}p")[:1]:
            first.addprevious(rule := first.makeelement(first.tag))
            rule.text = tag("hr")
            content.find("{*}body/{*}text").extend(margin)
    etree.strip_elements(content, *(f"{{*}}{name}" for name in _UNSEEN), with_tail=False)
    # anydoc skips an index's title and what is anchored to the page, and would merge a heading with its text boxes.
    etree.strip_tags(content, "{*}index-title")
    for shape in content.findall("{*}body/{*}text/" + _DRAW + "*"):
        shape.addprevious(holder := shape.makeelement(f"{_TEXT}p"))
        holder.append(shape)
    for heading in content.findall(".//{*}h"):
        for paragraph in heading.xpath(".//*[local-name()='text-box' or local-name()='custom-shape']/*"):
            heading.addprevious(paragraph)
    _spell_boxes(content)
    _number_lists(content, {attribute(style, "name"): style for part in parts for style in part.iter("{*}list-style")})
    styles = {attribute(style, "name"): style for part in parts for style in part.iter("{*}style")}
    for span in content.iter("{*}span"):
        if shift := _shift(attribute(span, "style-name"), styles):
            span.text, span.tail = tag(shift) + (span.text or ""), tag(f"/{shift}") + (span.tail or "")
    # anydoc counts these in Arabic numerals.
    for level in chain(*(part.iter("{*}list-level-style-number", "{*}outline-level-style") for part in parts)):
        if not (form := attribute(level, "num-format")[:1]).isascii():
            level.set(f"{_STYLE}num-prefix", attribute(level, "num-prefix") + tag(f"as {form}"))
            level.set(f"{_STYLE}num-suffix", tag("/as") + attribute(level, "num-suffix"))
    for rows in content.iter("{*}table-header-rows"):
        enclose(rows.iter("{*}p", "{*}span"), "header-row")
    return office_blocks(package, "odt")


def _spell_boxes(content: Node) -> None:
    """The check boxes of a form, and those that came from Word."""
    boxes = {attribute(node, "id"): node for node in content.iter("{*}checkbox", "{*}radio")}
    for node in content.iter("{*}control", "{*}fieldmark"):
        if (field := boxes.get(attribute(node, "control"))) is not None:
            is_on = attribute(field, "current-state") == "checked" or attribute(field, "current-selected") == "true"
            node.tail = f"{box(is_on)} {attribute(field, 'label')} {node.tail or ''}"
        elif attribute(node, "type").endswith("FORMCHECKBOX"):
            is_on = any(param.values() == ["Checkbox_Checked", "true"] for param in node)
            node.tail = f"{box(is_on)} {node.tail or ''}"


def _number_lists(content: Node, styles: dict[str, Node]) -> None:
    """Gives each item its number, since anydoc loses count in a list that goes on after a break."""
    lists: dict[str, dict[int, int]] = {}
    for outer in content.xpath("//*[local-name()='list'][not(ancestor::*[local-name()='list'])]"):
        style = attribute(outer, "style-name")
        earlier = attribute(outer, "continue-list") or (attribute(outer, "continue-numbering") == "true" and style)
        counts = lists[style] = lists[attribute(outer, "id") or style] = lists.get(earlier, {}) if earlier else {}
        levels = {attribute(level, "level"): level for level in styles.get(style, ())}
        for item in outer.iter("{*}list-item"):
            depth = sum(1 for _ in item.iterancestors("{*}list"))
            level = levels.get(str(depth), outer)
            font = "".join(value for look in level for value in look.values())
            if (mark := tick(attribute(level, "bullet-char"), font)) and (first := item.find("{*}p")) is not None:
                first.text = f"{mark} {first.text or ''}"
            if depth not in counts or not len(item) or not item[0].tag.endswith("}list"):
                following = counts[depth] + 1 if depth in counts else attribute(level, "start-value") or 1
                counts[depth] = int(attribute(item, "start-value") or following)
                for deeper in [other for other in counts if other > depth]:
                    del counts[deeper]
            item.set(f"{_TEXT}start-value", str(counts[depth]))


def _shift(name: str, styles: dict[str, Node]) -> str | None:
    for _ in range(20):
        if name not in styles:
            break
        for look in styles[name].iterfind("{*}text-properties"):
            if position := attribute(look, "text-position"):
                return "sub" if position.startswith(("sub", "-")) else None if position[0] == "0" else "sup"
        name = attribute(styles[name], "parent-style-name")
    return None
