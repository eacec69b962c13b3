"""Which reader a file gets. The libraries behind them load on first use."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from mempage.documents.files import MEGABYTE, decode
from mempage.documents.tables import csv_paragraphs, json_paragraphs
from mempage.entries import storable
from mempage.errors import InputError

MAX_FILE_BYTES = 200 * MEGABYTE
MAX_TEXT_CHARS = 200_000_000

Page = tuple[int | None, str]
Reader = Callable[[bytes, Path], Iterable[Page]]


def _plain(data: bytes, path: Path) -> Iterator[Page]:
    yield None, decode(data)


def _csv(data: bytes, path: Path) -> Iterator[Page]:
    yield _joined(csv_paragraphs(decode(data)))


def _json(data: bytes, path: Path) -> Iterator[Page]:
    yield _joined(json_paragraphs(decode(data)))


def _html(data: bytes, path: Path) -> Iterator[Page]:
    from mempage.documents.html import html_text

    yield None, html_text(data)


def _pdf(data: bytes, path: Path) -> Iterable[Page]:
    from mempage.documents.pdf import pdf_pages

    return pdf_pages(data, str(path))


def _word(data: bytes, path: Path) -> Iterator[Page]:
    from mempage.documents.word import word_paragraphs

    yield _joined(word_paragraphs(data))


_READERS: dict[str, Reader] = {
    **dict.fromkeys([".txt", ".text", ".md", ".markdown", ".mdx", ".rst"], _plain),
    **dict.fromkeys([".html", ".htm", ".xhtml"], _html),
    **dict.fromkeys([".csv", ".tsv"], _csv),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], _json),
    ".pdf": _pdf,
    ".docx": _word,
}


def reader_for(path: Path, *, named: bool) -> Reader:
    """A file that was `named` itself is tried as text. In a folder that would sweep up keys and logs."""
    if reader := _READERS.get(path.suffix.lower(), _plain if named else None):
        return reader
    kind = f"The type {path.suffix}" if path.suffix else "A file without an ending"
    raise InputError(f"{kind} is not supported. If it is plain text, ingest it by its own path.")


def pages_of(reader: Reader, data: bytes, path: Path) -> list[Page]:
    """All of the text, so that a file that fails halfway changes nothing."""
    pages: list[Page] = []
    size = 0
    try:
        for number, text in reader(data, path):
            size = _checked_size(size + len(text))
            pages.append((number, unicodedata.normalize("NFC", storable(text))))
    except InputError:
        raise
    except Exception as error:
        # Parsers meet a damaged file with errors of every type.
        cause = storable(" ".join(str(error).split())[:200].rstrip(".")) or type(error).__name__
        raise InputError(f"It is broken: {cause}.") from error
    return pages


def _joined(paragraphs: Iterable[str]) -> Page:
    kept, size = [], 0
    for paragraph in paragraphs:
        size = _checked_size(size + len(paragraph))
        kept.append(paragraph)
    return None, "\n\n".join(kept)


def _checked_size(size: int) -> int:
    if size > MAX_TEXT_CHARS:
        raise InputError(f"It is too large: its text is over {MAX_TEXT_CHARS:,} characters. Split it.")
    return size
