"""PowerPoint, through anydoc: each slide is a page, with its title, tables, charts and notes."""

import re
from collections.abc import Iterator

from lxml import etree

from mempage.documents.blocks import Block, Heading, Page, Unread
from mempage.documents.notation import tick
from mempage.documents.readers.html import html_blocks
from mempage.documents.readers.office import enclose, mend_charts, office_html, tag
from mempage.documents.readers.package import Node, Package

# anydoc does not say where a slide begins.
_DIVIDER = f"""<p:sp xmlns:p="http://schemas.openxmlformats.org/presentationml/2006/main"><p:txBody>
<p xmlns="http://schemas.openxmlformats.org/drawingml/2006/main"><r><t>{tag("hr")}</t></r></p></p:txBody></p:sp>"""


def read(data: bytes) -> Iterator[Block]:
    package = Package(data)
    links = package.links(main := package.main_part())
    names = [links[id][1] for id in package.xml(main).xpath("*/*[local-name()='sldId']/@*[name()!='id']")]
    for name in dict.fromkeys(names):
        (slide := package.edit(name)).find(".//{*}spTree").insert(0, etree.fromstring(_DIVIDER))
        for part in (slide, *package.edit_linked(name, "notesSlide")):
            _mark(part)
        mend_charts(package, name)
    slides = office_html(package.repacked(), "pptx").split("<hr>")[1:] if names else []
    for number, (_, html) in enumerate(zip(names, slides, strict=True), 1):
        blocks = html_blocks(re.sub("<blockquote><p>", "<p>Notes: ", html))
        title = next((block for block in blocks if isinstance(block, Heading)), Heading(1, ""))
        rest = (block.text if isinstance(block, Heading) else block for block in blocks if block is not title)
        yield from (Heading(1, ""), Page(number))
        heading = Heading(1, f"Slide {number}: {title.text}".removesuffix(": "))
        yield from [heading, *rest] if blocks else [Unread(f"slide {number}")]


def _mark(part: Node) -> None:
    for look in part.iterfind(".//{*}rPr[@baseline]"):
        if shift := float(look.get("baseline").rstrip("%")):
            enclose(look.itersiblings("{*}t"), "sup" if shift > 0 else "sub")
    for look in part.iterfind(".//{*}tblPr[@firstRow='1']"):
        enclose(look.getparent().iterfind("{*}tr[1]//{*}t"), "header-row")
    for bullet in part.iterfind(".//{*}p/{*}pPr/{*}buChar"):
        font = "".join(node.get("typeface", "") for node in bullet.itersiblings("{*}buFont", preceding=True))
        text = bullet.getparent().getparent().find("{*}r/{*}t")
        if (mark := tick(bullet.get("char", ""), font)) and text is not None:
            text.text = f"{mark} {text.text or ''}"
    # Without its role, a footer is read like any text.
    for node in part.findall(".//{*}ph[@type='ftr']"):
        node.getparent().remove(node)
