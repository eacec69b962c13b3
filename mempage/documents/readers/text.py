"""Plain text and reStructuredText. A heading is underlined, or stands alone after `#`."""

import re
from collections.abc import Iterator

from mempage.documents.blocks import Block, Heading

_HEADING = re.compile(
    r"(?:\A|(?<=\n\n))(?:(?P<marks>#{1,6}) (?P<marked>[^\n]{1,120})(?=\n\n)"
    r"|(?P<over>[=~^*#-]{3,200}\n)? {0,8}(?P<title>[^\s=~^*#|+-][^\n]{0,120})\n(?P<sign>[=~^*#-])(?P=sign){2,} *(?=\n))"
)


def read(text: str) -> Iterator[Block]:
    styles: list[tuple[str, bool]] = []
    start = 0
    for found in _HEADING.finditer(text):
        yield text[start : found.start()]
        start = found.end()
        if found["marks"]:
            yield Heading(len(found["marks"]), found["marked"])
            continue
        # Each new kind of underline is one level deeper.
        if (style := (found["sign"], bool(found["over"]))) not in styles:
            styles.append(style)
        yield Heading(styles.index(style) + 1, found["title"])
    yield text[start:]
