"""Small PDF and Word files, made on the spot."""

import io

import docx
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject


def _names(**fields):
    return DictionaryObject(
        {NameObject(f"/{k}"): NameObject(v) if isinstance(v, str) else v for k, v in fields.items()}
    )


def pdf(*pages, password=None):
    """An empty string gives a page with no text, as a scan has."""
    writer = PdfWriter()
    font = _names(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
    for text in pages:
        page = writer.add_blank_page(600, 800)
        page[NameObject("/Resources")] = _names(Font=_names(F=font))
        content = ContentStream(None, writer)
        content.set_data(f"BT /F 12 Tf 50 700 Td ({text}) Tj ET".encode() if text else b"")
        page.replace_contents(content)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()


def word(build):
    build(document := docx.Document())
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()
