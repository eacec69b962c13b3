"""The text that a browser would show."""

import re
import warnings

from bs4 import BeautifulSoup, Tag, UnusualUsageWarning
from bs4.element import NavigableString, PageElement, PreformattedString

from mempage.documents.files import decode

_UNSEEN = {"script", "style", "template", "svg", "nav"}
_BLOCKS = "address article aside blockquote dl figure footer header hr main ol p pre section table title ul"
_LINES = "br caption dd details div dt figcaption form li option summary tr"
_BEFORE = {
    **dict.fromkeys(_BLOCKS.split(), "\n\n"),
    **dict.fromkeys(_LINES.split(), "\n"),
    **{f"h{level}": f"\n\n{'#' * level} " for level in range(1, 7)},
}
_SPACE = re.compile(r"\s+")


def html_text(data: bytes) -> str:
    with warnings.catch_warnings(action="ignore", category=UnusualUsageWarning):
        soup = BeautifulSoup(decode(data), "html.parser")
    parts: list[str] = []
    gap = ""
    # A stack, because unclosed tags nest deeper than Python can recurse. None closes the tag below it.
    waiting: list[PageElement | None] = [soup]
    preformatted = 0
    while waiting:
        node = waiting.pop()
        if node is None:
            closed = waiting.pop()
            assert isinstance(closed, Tag)
            preformatted -= closed.name == "pre"
            gap = _wider(gap, "\n" * _BEFORE.get(closed.name, "").count("\n"))
        elif isinstance(node, Tag):
            if node.name not in _UNSEEN:
                preformatted += node.name == "pre"
                gap = _wider(gap, " | " if node.name in ("td", "th") else _BEFORE.get(node.name, ""))
                waiting += [node, None, *reversed(node.contents)]
        elif isinstance(node, NavigableString) and not isinstance(node, PreformattedString):
            text = str(node) if preformatted else _SPACE.sub(" ", node)
            words = text if preformatted else text.strip()
            if words:
                parts += [gap or " " * (text[0] != words[0]), words]
                gap = ""
            gap = _wider(gap, " " * (not preformatted and text.endswith(" ")))
    return "".join(parts)


def _wider(gap: str, other: str) -> str:
    return max(gap, other, key=lambda store: (store.count("\n"), len(store)))
