"""A module per format, loaded on first use.

Each has `read`, which makes blocks of a file's text or, for a format that names its own encoding, of its bytes.
"""

from importlib import import_module
from pathlib import Path

from mempage.documents.blocks import Block, Heading, Row, Table
from mempage.documents.files import MEGABYTE, decode
from mempage.entries import storable
from mempage.errors import InputError

MAX_FILE_BYTES = 200 * MEGABYTE
MAX_TEXT_CHARS = 200_000_000

_OF_TEXT = {
    "text": ".txt .text .rst",
    "markdown": ".md .markdown .mdx",
    "html": ".html .htm .xhtml",
    "delimited": ".csv .tsv",
    "records": ".json .jsonl .ndjson",
}
_OF_BYTES = {
    "pdf": ".pdf",
    "word": ".docx .docm .dotx",
    "excel": ".xlsx .xlsm",
    "powerpoint": ".pptx .pptm",
    "opendocument": ".odt",
    "epub": ".epub",
    "rtf": ".rtf",
    "mail": ".eml",
}
_READERS = {ending: name for name, endings in (_OF_TEXT | _OF_BYTES).items() for ending in endings.split()}
_SAVE_AS = {".doc": ".docx", ".xls": ".xlsx", ".ods": ".xlsx", ".ppt": ".pptx", ".odp": ".pptx", ".msg": ".eml"}


def is_document(path: Path) -> bool:
    """By its ending. JSON does not count, since it may as well be a chat history."""
    return _READERS.get(path.suffix.lower(), "records") != "records"


def reader_for(path: Path, *, named: bool) -> str:
    """A file that was `named` itself is tried as text. In a folder that would sweep up keys and logs."""
    if newer := _SAVE_AS.get(ending := path.suffix.lower()):
        raise InputError(f"The type {path.suffix} is not supported. Save it as {newer}.")
    if reader := _READERS.get(ending, "plain" if named else None):
        return reader
    kind = f"The type {path.suffix}" if path.suffix else "A file without an ending"
    raise InputError(f"{kind} is not supported. If it is plain text, ingest it by its own path.")


def blocks_of(reader: str, data: bytes, encoding: str | None = None) -> list[Block]:
    """All of them, so that a file that fails halfway changes nothing."""
    blocks: list[Block] = []
    size = 0
    content = data if reader in _OF_BYTES else decode(data, encoding).rstrip("\x1a\0")
    read = (lambda text: [text]) if reader == "plain" else import_module(f"{__name__}.{reader}").read
    try:
        for block in read(content):
            size = checked_length(size + length_of(block))
            blocks.append(block)
    except InputError:
        raise
    except RecursionError:
        raise InputError("It is nested too deeply.") from None
    except Exception as error:
        # Parsers meet a damaged file with errors of every type.
        cause = storable(" ".join(str(error).split())[:200].rstrip(".")) or type(error).__name__
        raise InputError(f"It is broken: {cause}.") from error
    return blocks


def checked_length(chars: int) -> int:
    if chars > MAX_TEXT_CHARS:
        raise InputError(f"It is too large: its text is over {MAX_TEXT_CHARS:,} characters. Split it.")
    return chars


def length_of(block: Block) -> int:
    if isinstance(block, Table):
        return len(block.caption) + sum(map(length_of, block.rows))
    if isinstance(block, Row):
        return sum(map(len, block.cells)) + sum(map(len, block.names[: len(block.cells)]))
    text = block.text if isinstance(block, Heading) else block
    return len(text) if isinstance(text, str) and not text.isspace() else 0
