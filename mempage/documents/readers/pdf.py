"""A PDF's text layer and filled-in fields. Sections come from its bookmarks or else from the size of the type."""

import ctypes
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import groupby, pairwise
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

from mempage.documents.blocks import Block, Heading, Page, Unread
from mempage.documents.notation import box, normalised
from mempage.documents.readers.hyphens import BREAK, Hyphens
from mempage.documents.readers.pdf_lines import Line, lines_on
from mempage.documents.tables import Covered, table_blocks
from mempage.errors import InputError

# PDFium is not safe for threads.
_lock = threading.Lock()
_ENTRY = raw.FPDFAnnot_GetStringValue
_FIELD = {b"V": raw.FPDFAnnot_GetFormFieldValue, b"TU": raw.FPDFAnnot_GetFormFieldAlternateName}
_FIELD |= {b"T": raw.FPDFAnnot_GetFormFieldName}
_IDEOGRAPH = re.compile("[\u3040-\u30ff\u3400-\u9fff]")


def read(data: bytes) -> Iterator[Block]:
    if b"%PDF-" not in data[:4096]:
        raise InputError("It is broken: it does not start as a PDF does.")
    with _lock, closing(_opened(data)) as document:
        document.init_forms()
        pages, fields = [], []
        for page in document:
            with closing(page), closing(page.get_textpage()) as layer:
                pages.append(lines_on(page, layer))
                fields.append("\n".join(dict.fromkeys(_fields(document, page, layer))))
        bookmarks = [
            (index, mark.level + 1, mark.get_title())
            for mark in document.get_toc()
            if (place := mark.get_dest()) and (index := place.get_index()) is not None and index < len(pages)
        ]
    if not any(pages) and not any(fields):
        raise InputError("It has no text, so it is probably scanned. Run OCR on it first.")
    _drop_page_numbers(pages)
    if not _mark_bookmarked(pages, bookmarks):
        _mark_large(pages)
    hyphens = Hyphens("\n".join(line.text for lines in pages for line in lines))
    for number, (lines, filled) in enumerate(zip(pages, fields, strict=True), 1):
        yield Page(number)
        yield from [*_blocks(lines, hyphens), filled] if lines or filled else [Unread(f"page {number}")]


def _opened(data: bytes) -> Any:
    try:
        return pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise InputError("It is encrypted. Save a copy without the password.") from None
        raise


def _fields(document: Any, page: Any, layer: Any) -> Iterator[str]:
    widgets = []
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        note = raw.FPDFPage_GetAnnot(page, index)
        kind = raw.FPDFAnnot_GetSubtype(note)
        if kind == raw.FPDF_ANNOT_FREETEXT:
            yield _string(_ENTRY, note, b"Contents")
        elif kind == raw.FPDF_ANNOT_WIDGET:
            # Some files have fields but no form.
            texts = [
                _string(get, document.formenv, note) if document.formenv else _string(_ENTRY, note, key)
                for key, get in _FIELD.items()
            ]
            raw.FPDFAnnot_GetRect(note, place := raw.FS_RECTF())
            widgets.append((place, _string(_ENTRY, note, b"AS"), texts))
        raw.FPDFPage_CloseAnnot(note)
    for place, state, (value, tip, name) in widgets:
        low, high = sorted((place.bottom, place.top))
        found = re.search(r"([^:：\n]{1,80})[:：][\s_.]*$", layer.get_text_bounded(0, low, place.left, high))
        label = (tip or (found[1] if found else "")).strip(" _:：")
        if state:
            # A check box. Its words follow it, up to the next field.
            later = (p.left for p, *_ in widgets if p.left > place.left and low < (p.top + p.bottom) / 2 < high)
            words = layer.get_text_bounded(place.right, low, min(later, default=page.get_width()), high).split()
            value = " ".join([box(state != "Off"), *(words or [state] * (state not in ("Off", "Yes", "On")))])
            if words and not label:
                yield value
                continue
        if value not in ("", "Off"):
            yield f"{label or name}: {value}"


def _string(get: Callable[..., int], *of: Any) -> str:
    buffer = (ctypes.c_ushort * ((size := get(*of, None, 0)) // 2 + 1))()
    get(*of, buffer, size)
    return " ".join(bytes(buffer).decode("utf-16-le", "replace").rstrip("\0").split())


def _mark_bookmarked(pages: list[list[Line]], bookmarks: list[tuple[int, int, str]]) -> bool:
    """False if most bookmarks are not headings on their pages, such as the names of merged files."""
    found: list[tuple[Line, int]] = []
    unused = {index: [(_letters(line.text), line) for line in pages[index]] for index, *_ in bookmarks}
    for index, level, title in bookmarks:
        # It may have a number before it, or go on in the next line.
        same = re.compile(f".{{0,11}}{(wanted := _letters(title))}").fullmatch
        matches = [(t, line) for t, line in unused[index] if same(t) or (len(t) > 20 and wanted.startswith(t))]
        if wanted and matches:
            unused[index].remove(best := max(matches, key=lambda match: round(match[1].size)))
            found.append((best[1], level))
    if len(found) < max(2, len(bookmarks) / 2):
        return False
    for line, level in found:
        line.level = level
    return True


def _letters(text: str) -> str:
    return re.sub(r"\W", "", normalised(text)).lower()


def _mark_large(pages: list[list[Line]]) -> None:
    lines = [line for page in pages for line in page]
    sizes: Counter[int] = Counter()
    for line in lines:
        sizes[round(line.size)] += len(line.text)
    body = max(sizes, key=sizes.__getitem__, default=0)
    # A size in which much is written is another kind of running text.
    large = sorted((s for s in sizes if s >= 1.14 * body and sizes[s] < 0.3 * sizes.total()), reverse=True)
    for line in lines:
        if round(line.size) in large and len(line.text) < 100 and re.search(r"[^\W\d]{2}.*(?<![.,;。，])$", line.text):
            line.level = large.index(round(line.size)) + 1


def _drop_page_numbers(pages: list[list[Line]]) -> None:
    """They stand first or last, and rise with the pages."""
    found = [
        (int(number[1]) - index, lines, line)
        for index, lines in enumerate(pages)
        for line in lines[:1] + lines[1:][-1:]
        if (number := re.fullmatch(r"[-– ]*(\d{1,4})[-– ]*", line.text))
    ]
    offsets = Counter(offset for offset, *_ in found)
    for offset, lines, line in found:
        if offsets[offset] > 1:
            lines.remove(line)


def _blocks(lines: list[Line], hyphens: Hyphens) -> Iterator[Block]:
    full = max(0.8 * max((len(line.text) for line in lines), default=0), 12)
    for (level, table), group in groupby(lines, key=lambda line: (line.level, line.table)):
        if table:
            grid = [[Covered() if cell is None else hyphens.mended(_text(cell, 0)) for cell in row] for row in table]
            yield from table_blocks(grid)
        else:
            text = hyphens.mended(_text(list(group), full))
            yield Heading(level, text) if level else text


def _text(lines: list[Line], full: float) -> str:
    """A line of `full` characters was wrapped."""
    parts = [line.text for line in lines[:1]]
    for last, line in pairwise(lines):
        # Chinese wraps in the middle of a word.
        wraps = len(last.text) >= full and _IDEOGRAPH.match(last.text[-1]) and _IDEOGRAPH.match(line.text)
        ends_paragraph = last.text[-1] in ".!?。！？:" and not 0 < last.y - line.y < 1.8 * line.size
        parts += ["" if wraps or last.text.endswith(BREAK) else "\n\n" if ends_paragraph else "\n", line.text]
    return "".join(parts)
