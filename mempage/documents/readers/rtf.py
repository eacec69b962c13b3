"""RTF. The light libraries give bare text, in which a power is a digit and a table has no columns."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from html import escape

from mempage.documents.blocks import Block
from mempage.documents.readers.html import html_blocks
from mempage.errors import InputError

MAX_DEPTH = 256
_TOKEN = re.compile(rb"\\([a-zA-Z]+)(-?\d{1,10})? ?|\\'([0-9a-fA-F]{2})|\\(.)|([{}])|([^\\{}\r\n]+)|[\r\n]+|.", re.S)
_UNSEEN = set(
    "* fonttbl colortbl stylesheet info pict objdata fldinst listtable listoverridetable revtbl nonshppict shprslt sp "
    "xe tc header headerl headerr headerf footer footerl footerr footerf nonesttables".split()
)
_SEEN = {"footnote", "shpinst"}
_LOOKS = {"super": "sup", "up": "sup", "sub": "sub", "dn": "sub", "strike": "s", "striked": "s", "b": "b"}
_LOOKS |= {"deleted": "template", "v": "template"}
_SIGNS = {"line": "\n", "tab": " ", "nestcell": " | ", "nestrow": "\n", "~": " ", "_": "-", "bullet": "•"}
_SIGNS |= {"emdash": "—", "endash": "–", "lquote": "‘", "rquote": "’", "ldblquote": "“", "rdblquote": "”"}
_CODE_PAGES = {77: 10000, 128: 932, 129: 949, 134: 936, 136: 950, 161: 1253, 162: 1254, 163: 1258, 177: 1255}
_CODE_PAGES |= {178: 1256, 186: 1257, 204: 1251, 222: 874, 238: 1250}
_HEADING_STYLE = re.compile(rb"(?i)\{\\s(\d+)[^{};]*heading ([1-6]);")


@dataclass
class _Group:
    looks: frozenset[str] = frozenset()
    font: int = 0
    stand_ins: int = 1
    """How many characters follow a Unicode one, for older readers."""
    unseen: str = ""
    is_note: bool = False
    tag: str = "p"
    in_table: bool = False


@dataclass
class _Row:
    tag: str = "td"
    edges: list[tuple[int, str]] = field(default_factory=list)
    """Where each cell ends, and which neighbour it continues."""
    cells: list[str] = field(default_factory=list)


def read(data: bytes) -> list[Block]:
    if not (data := data.lstrip(b"\xef\xbb\xbf \r\n")).startswith(b"{\\rtf"):
        raise InputError("It is broken: it does not start as RTF does.")
    # RTF is ASCII, but scripts and editors write UTF-8 into it.
    if not data.isascii():
        with suppress(UnicodeError):
            data = re.sub(r"[^\0-\x7f]", lambda char: f"{{\\uc0\\u{ord(char[0])} }}", data.decode()).encode()
    return html_blocks(_Document(data).html())


class _Document:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0
        self._headings = {int(style): f"h{int(level)}" for style, level in _HEADING_STYLE.findall(data)}
        self._groups = [_Group()]
        self._code_page, self._default_font, self._skip, self._merge = 1252, 0, 0, ""
        self._fonts: dict[int, int] = {}
        self._bytes, self._row = bytearray(), _Row()
        self._line: list[str] = []
        self._rows: list[_Row] = []
        self._done: list[str] = []

    def html(self) -> str:
        while found := _TOKEN.match(self._data, self._at):
            self._at = found.end()
            word, number, code, sign, brace, text = found.groups()
            if text := text or (code and bytes.fromhex(code.decode())) or (sign if sign and sign in b"\\{}" else b""):
                self._bytes += b"" if self._groups[-1].unseen else text[self._skip :]
                self._skip = max(self._skip - len(text), 0)
            elif word or sign or brace:
                self._decode()
                if brace == b"{":
                    if len(self._groups) > MAX_DEPTH:
                        raise InputError(f"It is nested too deeply: the limit for RTF is {MAX_DEPTH} levels.")
                    self._groups.append(replace(self._groups[-1]))
                elif not brace:
                    self._command((word or sign).decode("latin-1"), int(number or 1))
                elif len(self._groups) == 2:
                    self._end_paragraph()
                    return "".join(self._done).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
                elif self._groups.pop().is_note > self._groups[-1].is_note:
                    self._line.append("]")
        raise InputError("It is broken: it is cut short.")

    def _decode(self) -> None:
        page = self._fonts.get(self._groups[-1].font) or self._code_page
        self._write(self._bytes.decode("mac-roman" if page == 10000 else f"cp{page}", "replace"))
        self._bytes, self._skip = bytearray(), 0

    def _write(self, text: str) -> None:
        if text and not (group := self._groups[-1]).unseen:
            text = escape(text).replace("\n", "<br>")
            for look in sorted(group.looks):
                text = f"<{look}>{text}</{look}>"
            self._line.append(text)

    def _command(self, word: str, number: int) -> None:
        group = self._groups[-1]
        if word == "bin":
            self._at += max(number, 0)
        elif word == "f":
            group.font = number
        elif word == "fcharset":
            self._fonts[group.font] = _CODE_PAGES.get(number, 0)
        elif word in _SEEN and group.unseen in ("", "*") and not self._groups[-2].unseen:
            group.unseen, group.is_note = "", word == "footnote"
            self._write(" [" if group.is_note else " ")
        elif group.unseen or word in _UNSEEN:
            group.unseen = group.unseen or word
        elif word == "ansicpg":
            self._code_page = number or 1252
        elif word == "deff":
            group.font = self._default_font = number
        elif word == "uc":
            group.stand_ins = max(number, 0)
        elif word == "u":
            self._write(chr(number % 0x10000 if number < 0 else number))
            self._skip = group.stand_ins
        elif word in _SIGNS:
            self._write(_SIGNS[word])
        elif word in _LOOKS:
            group.looks = group.looks | {_LOOKS[word]} if number else group.looks - {_LOOKS[word]}
        elif word == "nosupersub":
            group.looks -= {"sup", "sub"}
        elif word == "plain":
            group.looks, group.font = frozenset(), self._default_font
        else:
            self._layout(group, word, number)

    def _layout(self, group: _Group, word: str, number: int) -> None:
        if word == "pard":
            group.tag, group.in_table = "p", False
        elif word == "s":
            group.tag = self._headings.get(number, "p")
        elif word == "outlinelevel" and 0 <= number < 9:
            group.tag = f"h{min(number + 1, 6)}"
        elif word == "intbl":
            group.in_table = True
        elif word == "trowd":
            self._row = _Row(cells=self._row.cells)
        elif word == "trhdr":
            self._row.tag = "th"
        elif word in ("clvmrg", "clmrg"):
            self._merge = word
        elif word == "cellx":
            self._row.edges.append((number, self._merge))
            self._merge = ""
        elif word == "cell":
            self._row.cells.append("".join(self._line))
            self._line = []
        elif word == "row":
            self._rows.append(self._row)
            self._row, group.in_table = replace(self._row, cells=[]), False
        elif word in ("par", "sect", "page", "\n", "\r"):
            if group.in_table or group.is_note:
                self._line.append(" ")
            else:
                self._end_paragraph()

    def _end_paragraph(self) -> None:
        tag = self._groups[-1].tag
        self._done += [*_table(self._rows), f"<{tag}>", " ".join([*self._row.cells, ""]), *self._line, f"</{tag}>"]
        self._line, self._rows, self._row.cells = [], [], []


def _table(rows: list[_Row]) -> Iterator[str]:
    """RTF has no columns, only the right edge of each cell."""
    edges = sorted({edge for row in rows for edge, _ in row.edges})
    columns = [edge for at, edge in enumerate(edges) if not at or edge - edges[at - 1] > 30]
    above: dict[int, str] = {}
    yield "<table>" * bool(rows)
    for row in rows:
        yield "<tr>"
        column = 0
        for text, (edge, merge) in zip(row.cells, row.edges + [(0, "")] * len(row.cells), strict=False):
            span = max(bisect_right(columns, edge) - column, 1)
            above[column] = above.get(column - (merge == "clmrg"), text) if merge else text
            yield f"<{row.tag} colspan={span}>{above[column]}</{row.tag}>"
            column += span
    yield "</table>" * bool(rows)
