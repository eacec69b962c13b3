"""The text of a Word document."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import docx
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml import parse_xml
from docx.oxml.ns import qn

from mempage.documents.files import MEGABYTE
from mempage.errors import InputError

MAX_UNPACKED = 500 * MEGABYTE
MAX_XML = 100 * MEGABYTE
_OLE = b"\xd0\xcf\x11\xe0"
_PARAGRAPH, _TABLE, _ROW, _CELL, _TEXT = map(qn, ("w:p", "w:tbl", "w:tr", "w:tc", "w:t"))
_SIGNS = {qn("w:tab"): "\t", qn("w:br"): "\n", qn("w:cr"): "\n", qn("w:noBreakHyphen"): "-"}
# Formatting, tracked deletions, and the second copy that Word keeps of each text box.
_UNSEEN = {
    *map(qn, ("w:pPr", "w:del", "w:moveFrom")),
    "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback",
}
_MARGINS = {getattr(RELATIONSHIP_TYPE, name) for name in ("FOOTNOTES", "ENDNOTES", "HEADER", "FOOTER")}


def word_paragraphs(data: bytes) -> Iterator[str]:
    """From the XML, since python-docx's paragraphs leave out tracked insertions, form fields and boxes."""
    if data.startswith(_OLE):
        raise InputError("It is encrypted, or an old .doc file. Save it as .docx without a password.")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # zipfile never unpacks more than a member declares.
        sizes = {member.filename: member.file_size for member in archive.infolist()}
    xml = sum(size for name, size in sizes.items() if name.endswith((".xml", ".rels")))
    if sum(sizes.values()) > MAX_UNPACKED or xml > MAX_XML:
        raise InputError(
            f"It is too large: it unpacks to {sum(sizes.values()) // MEGABYTE:,} MB, and the limit is "
            f"{MAX_UNPACKED // MEGABYTE} MB, of which {MAX_XML // MEGABYTE} MB may be XML."
        )
    document = docx.Document(io.BytesIO(data))
    levels = {
        style.style_id: int(found[1])
        for style in document.styles
        if (found := re.fullmatch(r"Heading ([1-6])", style.name or ""))
    }
    body = list(_blocks(document.element.body, levels))
    if not body and any(link.reltype == RELATIONSHIP_TYPE.IMAGE for link in document.part.rels.values()):
        raise InputError("It has pictures but no text, so it is probably scanned. Run OCR on it first.")
    yield from body
    for link in document.part.rels.values():
        if link.reltype in _MARGINS and not link.is_external:
            yield from _blocks(parse_xml(link.target_part.blob), levels)


def _blocks(parent: Any, levels: dict[str, int]) -> Iterator[str]:
    for node in parent:
        if node.tag == _PARAGRAPH:
            if text := _text(node).strip():
                yield f"{'#' * levels.get(node.style, 0)} {text}".lstrip()
        elif node.tag == _TABLE:
            yield "\n".join(_blocks(node, {}))
        elif node.tag == _ROW:
            yield " | ".join(_blocks(node, {}))
        elif node.tag == _CELL:
            yield " ".join(_blocks(node, {}))
        elif node.tag not in _UNSEEN:
            yield from _blocks(node, levels)


def _text(node: Any) -> str:
    if node.tag in _UNSEEN:
        return ""
    if node.tag in (_TEXT, qn("m:t")):
        return node.text or ""
    return _SIGNS.get(node.tag) or "\n" * (node.tag == _PARAGRAPH) + "".join(map(_text, node))
