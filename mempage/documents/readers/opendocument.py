"""OpenDocument text."""

from html import escape

from lxml import etree

from mempage.documents.blocks import Block, Heading
from mempage.documents.notation import numeral
from mempage.documents.readers.html import html_blocks
from mempage.documents.readers.package import Node, Package, beside
from mempage.errors import InputError

_UNSEEN = {
    "tracked-changes",
    "annotation",
    "covered-table-cell",
    "ruby-text",
    "binary-data",
    "desc",
    "title",
    "forms",
    "page-number",
    "page-count",
}
_SIGNS = {"s": " ", "tab": " ", "line-break": "<br>"}
_TAGS = {"p": "p", "table": "table", "table-row": "tr", "table-header-rows": "thead"}
_MAX_REPEATS = 100


def read(data: bytes) -> list[Block]:
    package = Package(data)
    if "META-INF/manifest.xml" in package and b"encryption-data" in package.read("META-INF/manifest.xml"):
        raise InputError("It is encrypted. Save a copy without the password.")
    parts = [package.xml("content.xml"), *([package.xml("styles.xml")] if "styles.xml" in package else [])]
    document = _Document(package, parts[::-1])
    margins = (document.html(node) for part in parts[1:] for node in part.iter("header", "footer"))
    body = html_blocks(document.html(parts[0].find("body")))
    return [*body, Heading(0, ""), *html_blocks("".join(dict.fromkeys(margins)))]


class _Document:
    def __init__(self, package: Package, parts: list[Node]) -> None:
        self._package = package
        self._styles = {style.get("name"): style for part in parts for style in part.iter("style")}
        self._lists = {style.get("name"): style for part in parts for style in part.iter("list-style")}
        self._lists[""] = next((style for part in parts for style in part.iter("outline-style")), ())
        self._counts: dict[str, list[int]] = {}
        self._notes: list[str] = []
        self._label = ""

    def html(self, node: Node, listed: tuple[str, int] = ("", 0)) -> str:
        """`listed` is the style and the depth of the list that it stands in."""
        tag, (style, depth) = node.tag, listed
        if tag in _UNSEEN or not isinstance(tag, str):
            return ""
        if tag == "note":
            mark = escape(f"[{node.findtext('note-citation')}]")
            earlier, self._notes = self._notes, []
            self._notes = [*earlier, self.html(node.find("note-body")).replace("<p>", f"<p>{mark} ", 1)]
            return mark
        if tag == "object":
            return self._formula(node)
        if tag == "list":
            listed = (node.get("style-name", style), depth + 1)
            if not depth and node.get("continue-numbering") != "true" and not node.get("continue-list"):
                self._counts.pop(listed[0], None)
        elif tag == "list-item" and len(node) and node[0].tag != "list":
            self._label = self._next_label(style, depth, node.get("start-value"))
        label = ""
        if tag in ("p", "h"):
            label, self._label = self._label, ""
            if tag == "h" and not depth and node.get("is-list-header") != "true":
                label = self._next_label("", int(node.get("outline-level", 1)), node.get("start-value"))
        inner = (self.html(child, listed) + escape(child.tail or "") for child in node)
        text = self._styled(node, escape(label + (node.text or "")) + "".join(inner))
        if tag == "table-cell":
            across, down = (int(node.get(f"number-{side}-spanned", 1)) for side in ("columns", "rows"))
            repeats = min(int(node.get("number-columns-repeated", 1)), _MAX_REPEATS if len(text) < 200 else 1)
            return f"<td colspan={across} rowspan={down}>{text}</td>" * repeats
        name = f"h{min(int(node.get('outline-level', 1)), 6)}" if tag == "h" else _TAGS.get(tag)
        notes = ""
        if tag in ("p", "h"):
            notes, self._notes = "".join(self._notes), []
        return f"<{name}>{text}</{name}>{notes}" if name else _SIGNS.get(tag, text)

    def _styled(self, node: Node, text: str) -> str:
        looks: dict[str, str] = {}
        name = node.get("style-name") if node.tag in ("p", "span") else None
        for _ in range(20):
            if not name or (style := self._styles.get(name)) is None:
                break
            looks = {k: v for found in style.iterfind("text-properties") for k, v in found.items()} | looks
            name = style.get("parent-style-name")
        position = looks.get("text-position", "0").split()[0].rstrip("%")
        tags = {
            "b": looks.get("font-weight") == "bold",
            "s": looks.get("text-line-through-style", "none") != "none",
            "sub": position.startswith(("sub", "-")),
            "sup": position == "super" or position[0] in "123456789",
        }
        for tag in filter(tags.get, tags):
            text = f"<{tag}>{text}</{tag}>"
        return text

    def _next_label(self, style: str, depth: int, restart: str | None) -> str:
        levels = {int(level.get("level", 0)): level for level in self._lists.get(style, ())}
        if (level := levels.get(depth)) is None or not level.get("num-format"):
            return "- " if style else ""
        counts = self._counts.setdefault(style, [])
        del counts[depth:]
        if len(counts) == depth:
            counts[-1] += 1
        counts += (int(levels.get(at, level).get("start-value", 1)) for at in range(len(counts) + 1, depth + 1))
        counts[-1] = int(restart or counts[-1])
        shown = range(max(depth - int(level.get("display-levels", 1)), 0), depth)
        numbers = (numeral(counts[at], levels.get(at + 1, level).get("num-format", "1")[:1]) for at in shown)
        return f"{level.get('num-prefix', '')}{'.'.join(numbers)}{level.get('num-suffix', '')} "

    def _formula(self, node: Node) -> str:
        name = beside("", f"{node.get('href', '')}/content.xml")
        if not node.get("href") or name not in self._package or (root := self._package.xml(name)).tag != "math":
            return ""
        etree.cleanup_namespaces(root)
        return str(etree.tostring(root, encoding="unicode"))
