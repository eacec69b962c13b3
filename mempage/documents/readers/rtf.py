"""RTF, through anydoc."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate

from mempage.documents.blocks import Block
from mempage.documents.notation import box, tick
from mempage.documents.readers.html import html_blocks
from mempage.documents.readers.office import office_html, tag
from mempage.errors import InputError

MAX_DEPTH = 256
_TAGS = {"super": "sup", "up": "sup", "sub": "sub", "dn": "sub", "v": "template", "deleted": "template"}
_SWITCH = re.compile(r"\\\\|\\(i|ls|listtext|super|up|sub|dn|v|deleted|nosupersub)(?![a-zA-Z])(\d*) ?")
_SKIPPED = re.compile(r"(\\\\|\{\s*\\\*(?!\\do\\))|\\\*(?:\\do(?=\\))?")
_HEADER_ROW = re.compile(r"(?s)\\trhdr(?:(?!\\row|\\trhdr).)*?(?=\\cell(?![a-z]))")
_SYMBOL_FONT = re.compile(r"\\f(\d+)(?:[^{};]|\{[^{}]*\}){0,200}?(Wingdings[^;{]*)")
_SYMBOL = re.compile(
    r"(?P<start>\\f(?P<font>\d+)(?:\\(?!u-?\d)[a-z]+-?\d*|\s){0,20}+)"
    r"(?:\\'(?P<byte>[0-9a-f]{2})|\\u(?P<unit>-?\d+) ?(?:\\'..|\?)?)"
)
_FIELD = re.compile(r"(?s)\{\\field(?:(?!\\field|\\fldrslt).)*+")
_HEADING_STYLE = re.compile(r"(?i)(\{\\s\d+)(?=[^{};]*heading ([1-6]);)")


def read(data: bytes) -> list[Block]:
    if not (data := data.lstrip(b"\xef\xbb\xbf \r\n")).startswith(b"{\\rtf"):
        raise InputError("It is broken: it does not start as RTF does.")
    # RTF is ASCII, but scripts and editors write UTF-8 into it.
    if b"\\ansicpg65001" in data[:200]:
        data = re.sub(rb"\\'([89a-fA-F][0-9a-fA-F])", lambda found: bytes([int(found[1], 16)]), data)
    with suppress(UnicodeError):
        data = re.sub(r"[^\0-\x7f]+", lambda found: _escaped(found[0]), data.decode()).encode()
    text = "".join(_without_binary(data.decode("latin-1")))
    # anydoc would read what it can of either, and say nothing.
    depths = list(accumulate(1 if brace == "{" else -1 for brace in re.sub(r"(?s)\\.|[^{}\\]+", "", text)))
    if max(depths) > MAX_DEPTH:
        raise InputError(f"It is nested too deeply: the limit for RTF is {MAX_DEPTH} levels.")
    if min(depths) > 0:
        raise InputError("It is broken: it is cut short.")
    # anydoc skips Word 95's text boxes and the rest of a group after a stray \*, and forgets the default font.
    text = _SKIPPED.sub(lambda found: found[1] or "", _with_ticks(text))
    if font := re.search(r"\\deff(\d+)", text[:200]):
        text = re.sub(r"(?<!\\)\\plain(?![a-z]) ?", rf"\\plain\\f{font[1]} ", text)
    # LibreOffice marks a heading only by the name of its style.
    text = _HEADING_STYLE.sub(lambda found: f"{found[1]}\\outlinelevel{int(found[2]) - 1}", text)
    text = _HEADER_ROW.sub(lambda found: found[0] + _escaped(tag("header-row")), _SWITCH.sub(_as_italics, text))
    return html_blocks("".join(_from_italics(office_html(text.encode("latin-1"), "rtf"))))


def _with_ticks(text: str) -> str:
    """anydoc drops check boxes, and reads a symbol font's characters as letters."""
    fonts = dict(_SYMBOL_FONT.findall(text))

    def symbol(found: re.Match[str]) -> str:
        code = int(found["byte"], 16) if found["byte"] else int(found["unit"]) % 0x10000
        mark = tick(chr(code), fonts.get(found["font"], ""))
        return found["start"] + _escaped(mark) if mark else found[0]

    def field(found: re.Match[str]) -> str:
        if shown := re.search(r'SYMBOL (\d{1,5}) \\\\f "([^"]*)', found[0]):
            return _escaped(tick(chr(int(shown[1])), shown[2])) + found[0]
        # A result of 25 stands for the default.
        is_on = re.search(r"\\ffres1\b" if re.search(r"\\ffres[01]\b", found[0]) else r"\\ffdefres1", found[0])
        return _escaped(f"{box(is_on)} ") * ("FORMCHECKBOX" in found[0]) + found[0]

    return _FIELD.sub(field, _SYMBOL.sub(symbol, text) if fonts else text)


def _escaped(text: str) -> str:
    units = memoryview(text.encode("utf-16")).cast("h")[1:]
    return "{\\uc0" + "".join(f"\\u{unit}" for unit in units) + "}"


def _without_binary(text: str) -> list[str]:
    parts, at = [], 0
    while found := re.compile(r"(?<!\\)\\bin(\d+) ?").search(text, at):
        parts.append(text[at : found.start()])
        at = min(found.end() + int(found[1]), len(text))
    return [*parts, text[at:]]


def _as_italics(found: re.Match[str]) -> str:
    """anydoc tracks where italics end, so they stand in for the looks that it does not know."""
    word, number = found.groups()
    # Without its list, an item keeps the number that was saved with it. There is no control word `q`.
    if word in (None, "i", "ls", "listtext"):
        return "\\q " if word else found[0]
    return "\\i0 " if word == "nosupersub" or number == "0" else "\\i " + _escaped(tag(f"look {_TAGS[word]}"))


def _from_italics(html: str) -> Iterator[str]:
    look = "i"
    for part in re.split(r"(</?i>|<look \w+>)", html):
        if part.startswith("<look "):
            yield f"</{look}><{(look := part[6:-1])}>"
        else:
            yield part.replace("i", look) if part in ("<i>", "</i>") else part
