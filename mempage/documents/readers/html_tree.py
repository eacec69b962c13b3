"""HTML as a tree that is shallow enough to recurse over, with simple style rules applied."""

import re
from xml.etree.ElementTree import Element, TreeBuilder

from lxml import etree

from mempage.documents.readers.package import check_tags

_MAX_DEPTH = 60
_KEPT_DEEPER = set("table tr td th h1 h2 h3 h4 h5 h6 p li sup sub s del script style select option".split())
_CLASS_RULE = re.compile(r"(?:\w*)\.([\w-]+)")
_MEANINGFUL = re.compile(r"line-through|vertical-align:su(?:per|b)")


def html_tree(markup: str) -> Element:
    data = markup.encode(errors="replace")
    check_tags(data)
    # Through a target, since lxml's own tree silently ends where unclosed tags nest too deeply.
    parser = etree.HTMLParser(target=_Shallow(), encoding="utf-8", huge_tree=True)
    root: Element = etree.fromstring(data if markup.strip() else b"<p>", parser)
    looks = {
        found[1]: ";".join(marks)
        for sheet in root.iter("style")
        for selectors, _, rule in (part.rpartition("{") for part in "".join((sheet.text or "").split()).split("}"))
        if (marks := _MEANINGFUL.findall(rule))
        for selector in selectors.split(",")
        if (found := _CLASS_RULE.fullmatch(selector))
    }
    for node in root.iter():
        if "style" in node.attrib or (looks and "class" in node.attrib):
            inherited = (looks.get(name, "") for name in node.get("class", "").split())
            node.set("style", ";".join([node.get("style", "").replace(" ", "").lower(), *inherited]))
    return root


class _Shallow:
    def __init__(self) -> None:
        self._builder = TreeBuilder()
        self._builder.start("root", {})
        self._kept: list[bool] = []
        self._depth = 0
        self.data = self._builder.data

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._kept.append(self._depth < _MAX_DEPTH * (2 if tag in _KEPT_DEEPER else 1))
        if self._kept[-1]:
            self._depth += 1
            self._builder.start(tag.removeprefix("mml:").removeprefix("m:"), dict(attributes))
        elif tag in _KEPT_DEEPER or tag in ("div", "br"):
            self._builder.start("br", {})
            self._builder.end("br")

    def end(self, tag: str) -> None:
        if self._kept and self._kept.pop():
            self._depth -= 1
            self._builder.end(tag)

    def close(self) -> Element:
        while self._kept:
            self.end("")
        self._builder.end("root")
        return self._builder.close()
