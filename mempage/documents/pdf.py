"""The text layer of a PDF."""

import io
import logging
from collections.abc import Iterator

from pypdf import PdfReader

from mempage.errors import InputError

log = logging.getLogger("mempage")
# Without a handler, pypdf's notes on each flaw that it works around are printed over the progress bar.
logging.getLogger("pypdf").addHandler(logging.NullHandler())

_LIGATURES = str.maketrans({"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl"})


def pdf_pages(data: bytes, name: str) -> Iterator[tuple[int, str]]:
    if b"%PDF-" not in data[:4096]:
        raise InputError("It is broken: it does not start as a PDF does.")
    reader = PdfReader(io.BytesIO(data))
    # Many PDFs are encrypted only to restrict editing, and open with an empty password.
    if reader.is_encrypted and not reader.decrypt(""):
        raise InputError("It is encrypted. Save a copy without the password.")
    blank = []
    for number, page in enumerate(reader.pages, 1):
        if (text := page.extract_text()).strip():
            yield number, text.replace("\r\n", "\n").translate(_LIGATURES)
        else:
            blank.append(number)
    if len(blank) == len(reader.pages):
        raise InputError("It has no text, so it is probably scanned. Run OCR on it first.")
    if scanned := [number for number in blank if reader.pages[number - 1].images]:
        log.warning("%s: %d page(s) have pictures but no text, first page %d.", name, len(scanned), scanned[0])
