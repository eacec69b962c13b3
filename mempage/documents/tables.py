"""A grid of cells as rows in which each value keeps its column's name, so that a passage makes sense by itself."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, groupby, pairwise, zip_longest

from mempage.documents.blocks import Block, Row, Table
from mempage.errors import InputError

MAX_CELLS = 20_000_000
MAX_NAME_CHARS = 200
_SAMPLE_ROWS = 50
_HEADER_ROWS = 3
_NOTE_ROWS = 5
_DATE = re.compile(r"\d[-/:]\d")
_YEAR = re.compile(r"(19|20)\d\d")
_REMARK = re.compile(r"[:：].|^[(（]|\d{4}")
_MEASURE = re.compile(
    r"(?i)units?|period|currency|单位|.*([:：]|\d{4}).*|in .*|[%$€£¥]|[kmt]?(eur|usd|gbp|chf|cny|jpy)|k[gm]"
)
_NO_VALUE = re.compile(r"(?i)n\.?/?a\.?|tb[acd]|unknown|none|null|pending|free|无|未知|待定")
_BOX = re.compile(r"\[[x ]\]|[☐☑☒]|True|False")
_FIGURE = re.compile(r"[-+−(]?[$€£¥]? ?\d[\d\s.,:/'’TZ+-]*([eE][-+]?\d+)?[%$€£¥)]?")

Cells = Sequence[str]


class Covered(str):
    """A place that the merged cell on its left covers. Readers leave it empty, and it gets that cell's text here."""


def checked_cells(count: int) -> int:
    if count > MAX_CELLS:
        raise InputError(f"It is too large: a table in it has over {MAX_CELLS:,} cells. Split it.")
    return count


def sheet_blocks(rows: Iterable[Cells]) -> Iterator[Block]:
    """A CSV file or a worksheet. After an empty row, another table may begin."""
    held: list[Cells] = []
    groups = (list(run) for filled, run in groupby(map(_trimmed, rows), key=bool) if filled)
    for group, following in pairwise(chain(groups, [[]])):
        # An empty row may also set a header off from its figures.
        opening = group if len(group) > _NOTE_ROWS else group + following[:_SAMPLE_ROWS]
        top = _titles(opening)
        # One row above is the header or a title of these, unless it is a pair, as a pivot table's filter is.
        is_pair = len(held) == 1 and len(held[0]) == 2 and opening[top][0] and not _titles([*held, *opening])
        are_notes = len(held) <= _NOTE_ROWS and all("" in row or not row[1:] for row in held)
        is_whole = is_pair or len(held) > _titles([*held, *opening] if are_notes else held) + 1
        if is_whole and _stands_over_figures(opening[top : top + _HEADER_ROWS + 1]):
            yield from table_blocks(held, presumed=True)
            held = []
        held += group
    yield from table_blocks(held, presumed=True)


def table_blocks(grid: Sequence[Cells], *, head: int = 0, caption: str = "", presumed: bool = False) -> Iterator[Block]:
    """A merged cell stands in each row that it covers. `head` rows are marked as the header.

    With none marked, the first full row is the header if that is `presumed`, or if its content shows it.
    """
    head = sum(map(any, grid[:head]))
    rows = [row for row in map(_trimmed, grid) if row]
    if max(map(len, rows), default=0) < 2:
        yield from filter(None, [caption, *(row[0] for row in rows)])
        return
    top = min(_titles(rows), max(head - 1, 0)) if head > 1 else _titles(rows[: 1 if head else None], rows)
    caption = "\n".join(filter(None, [caption, *(" ".join(dict.fromkeys(filter(None, row))) for row in rows[:top])]))
    rows, head = rows[top:], head - top
    if not 0 < head < len(rows):
        head = _header_rows(rows, presumed)
    if head:
        names = _names(rows[:head])
        if _gives_units(rows[head : head + _SAMPLE_ROWS]):
            units = (unit.strip("()[]-") for unit in rows[head])
            names = tuple(name + f" ({unit})" * bool(unit) for name, unit in zip_longest(names, units, fillvalue=""))
            head += 1
        # Printed reports repeat their header on each page.
        header = rows[:head]
        rows = [row for row in rows[head:] if row not in header]
        # A merged cell is said once for each name above it.
        fresh = {at for at, (left, name) in enumerate(pairwise(names), 1) if name not in ("", left)}
        said = (tuple("" if type(c) is Covered and at not in fresh else c for at, c in enumerate(row)) for row in rows)
        body = [Row(cells, names) for cells in said]
        filled = {name for row in body for name in compress(names, row.cells)}
        if unused := ", ".join(name for name in dict.fromkeys(names) if name and name not in filled):
            body.append(Row((unused,), ("Empty columns",)))
        yield Table(caption, body)
    elif presumed or len(rows) < 2 or max(map(len, rows)) == 2 or _is_form(rows):
        yield Table(caption, [Row(_own(row), glue=" | ") for row in rows])
    else:
        # It may be a header or the first line of a form. Above the other rows, it reads rightly as either.
        yield Table(f"{caption}\n{' | '.join(rows[0])}".lstrip("\n"), [Row(row, glue=" | ") for row in rows[1:]])


def _trimmed(row: Cells) -> tuple[str, ...]:
    cells: list[str] = []
    for cell in row:
        if type(cell) is not Covered:
            cells.append(" ".join(cell.split()))
        else:
            cells.append(left if type(left := cells[-1]) is Covered else Covered(left * (len(left) <= MAX_NAME_CHARS)))
    while cells and not cells[-1]:
        cells.pop()
    # A note or a subheading across the table belongs to no column.
    return tuple(cells if any(type(cell) is not Covered for cell in row[1:]) else cells[:1])


def _own(row: Cells) -> tuple[str, ...]:
    return tuple(cell for cell in row if type(cell) is not Covered)


def _is_form(rows: Sequence[Cells]) -> bool:
    """Whether cells are merged to lay it out, so that the first row says nothing of the columns."""
    return len(_own(rows[0])) < max(map(len, rows)) and 2 * sum(_own(row) != row for row in rows[1:]) >= len(rows) - 1


def _titles(rows: Sequence[Cells], table: Sequence[Cells] = ()) -> int:
    """How many rows at the top are titles, or notes such as "Exported: today"."""
    widths = sorted(map(len, (table or rows)[:_SAMPLE_ROWS]))
    width = widths[len(widths) * 3 // 4] if widths else 0
    width = width if width > 1 else max(widths, default=0)
    for at, row in enumerate(rows[:_SAMPLE_ROWS]):
        values = list(filter(None, _own(row)))
        alone = len(set(values)) == 1 and (row[0] or (len(values) == 1 and width > 2))
        below = (table or rows)[at + 1 : at + 10]
        has_header_below = any(len(other) > 2 and all(map(_is_label, other)) for other in below)
        is_pair = len(row) == 2 < width and (width > 3 or row[0].endswith((":", "：")) or _is_figure(row[1]))
        if not (alone or (is_pair and has_header_below)) or at == len(table or rows) - 1:
            return at + _notes(rows[at : at + _SAMPLE_ROWS])
    return len(rows) if table and len(rows) == 1 else 0


def _notes(rows: Sequence[Cells]) -> int:
    """How many rows such as "in euros ... March 2026" stand above a header that needs none of them."""
    for at, row in enumerate(rows[: min(_NOTE_ROWS, len(rows) - 1)]):
        if not all(_is_label(cell) or _DATE.search(cell) or cell.count(".") == 2 for cell in row):
            return 0
        columns = _columns(rows[at + 1 :])
        is_full = all(row[place : place + 1] not in ((), ("",)) for place in columns if place)
        if is_full and not _is_caption(row, rows[at + 1], _columns(rows[at + 2 :])):
            break
    else:
        return 0
    if (
        not at
        or not _is_whole_header(row, columns)
        or _own(rows[at - 1]) != rows[at - 1]
        or _groups(rows[at - 1], row, columns)
    ):
        return 0
    is_remark = any(map(_REMARK.search, rows[at - 1])) and not any(map(_is_figure, rows[at - 1][1:]))
    return at if _stands_over_figures(rows[at:]) or (is_remark and not any(columns.values())) else 0


def _is_caption(upper: Cells, header: Cells, columns: dict[int, bool]) -> bool:
    """Whether `upper` gives units or a period for the whole table, and not one for each column of figures."""
    is_by_column = sum(columns.values()) > 1 and all(columns.get(at) for at, cell in enumerate(upper) if at and cell)
    is_measure = upper[0] != header[0] and _gives_measures(upper)
    return is_measure and not is_by_column and any(columns.values()) and _is_worded_header(header, columns)


def _gives_measures(row: Cells) -> bool:
    return not row[0] or any(_MEASURE.fullmatch(cell.strip("()[]（）")) for cell in row)


def _is_worded_header(row: Cells, columns: dict[int, bool]) -> bool:
    """False for a first row of data that has words in place of figures, such as "Rent, not known"."""
    names = list(filter(None, row))
    is_worded = all(re.search(r"[^\W\d]", name) and not _NO_VALUE.fullmatch(name) for name in names)
    is_cased_alike = not (names[0][0].isupper() and all(map(str.islower, names[1:])))
    return bool(row[0]) and is_worded and is_cased_alike and _is_whole_header(row, columns)


def _columns(rows: Sequence[Cells]) -> dict[int, bool]:
    """The places of those that have any values, each with whether they are all figures."""
    values = (list(filter(None, column)) for column in zip_longest(*rows, fillvalue=""))
    return {at: all(map(_is_figure, column)) for at, column in enumerate(values) if column}


def _is_whole_header(row: Cells, columns: dict[int, bool]) -> bool:
    names = [row[at] for at in columns if at < len(row) and row[at]]
    return len(set(names)) == len(names) > 1 and all(map(_is_label, names))


def _groups(upper: Cells, header: Cells, columns: dict[int, bool]) -> bool:
    """Whether each label in `upper` reaches over several columns of one kind, as a merged cell that CSV has split."""
    starts = [at for at, cell in enumerate(upper) if cell and (at or header[0] not in ("", cell))]
    spans = [[columns[at] for at in range(*ends) if at in columns] for ends in pairwise([*starts, len(header)])]
    leaves_figures = any(is_figures for at, is_figures in columns.items() if 0 < at < min(starts, default=0))
    if len(starts) < 2 - bool(upper[0]):
        return False
    if not upper[0] and not leaves_figures:
        return True
    return all(len(span) > 1 and len(set(span)) == 1 for span in spans) and not (upper[0] and leaves_figures)


def _is_figure(cell: str) -> bool:
    return len(cell) < 40 and bool(_FIGURE.fullmatch(cell))


def _is_label(cell: str) -> bool:
    return len(cell) <= MAX_NAME_CHARS and (not _is_figure(cell) or bool(_YEAR.fullmatch(cell)))


def _stands_over_figures(rows: Sequence[Cells]) -> bool:
    """Whether the first row is all labels, and one of them heads a column of figures."""
    if len(rows) < 2 or len(rows[0]) < 2 or not all(map(_is_label, rows[0])):
        return False
    columns = (column for column in zip_longest(*rows, fillvalue="") if column[0] and any(column[1:]))
    return any(
        all(_is_figure(cell) for cell in below if cell) and not (_is_figure(name) and all(map(_is_label, below)))
        for name, *below in columns
    )


def _header_rows(rows: Sequence[Cells], presumed: bool) -> int:
    count = 1
    while count < min(_HEADER_ROWS, len(rows) - 1) and _subdivides(*rows[count - 1 : count + 2]):
        count += 1
    crosses = (type(b) is Covered and type(a) is str for row in rows for a, b in zip(rows[0], row, strict=False))
    if len(rows) < 2 or (count == 1 and _is_form(rows) and any(crosses)):
        return 0
    if count > 1 or _stands_over_figures(rows[:_SAMPLE_ROWS]):
        return count
    first = rows[0]
    if not first[0]:
        return int(presumed or all(row[0] for row in rows[1:]))
    if not presumed:
        return 0
    # Sizes or days may head the columns too.
    figures = [cell for cell in first if _is_figure(cell)]
    is_series = len(figures) > 2 and first[0] not in figures and _ascends(figures) and not _ascends(rows[1])
    is_dated = len(figures) > 1 and all(_DATE.search(cell) for cell in figures)
    alike = all(_is_figure(a) == _is_figure(b) for a, b in zip(first, rows[1], strict=False) if a and b)
    is_dated = is_dated and not _DATE.search("".join(rows[1][len(first) - 1 : len(first)]))
    is_data = (
        (figures and alike and not (is_series or is_dated)) or _BOX.fullmatch(first[0]) or _BOX.fullmatch(first[-1])
    )
    return int(not is_data and max(map(len, first)) <= 5 * MAX_NAME_CHARS)


def _ascends(row: Cells) -> bool:
    figures = list(filter(_is_figure, row))
    return len(set(figures)) == len(figures) and figures == sorted(figures, key=lambda cell: (len(cell), cell))


def _subdivides(upper: Cells, lower: Cells, below: Cells) -> bool:
    """Whether `lower` names the columns within groups that `upper` names, as months do within years."""
    if not all(map(_is_label, lower)):
        return False
    # A unit or a period for each single column.
    columns, has_repeats = _columns([below]), len(set(upper[1:])) < len(upper[1:])
    if (has_repeats or _gives_measures(upper)) and sum(columns.values()) > 1 and _is_worded_header(lower, columns):
        return True
    pairs = list(zip_longest(upper, lower, fillvalue=""))
    spans = any(a and b and d and b != d and c in ("", a) for (a, b), (c, d) in pairwise(pairs))
    named = list(filter(None, lower))
    repeats = lower[0] in ("", upper[0]) or len(set(named)) < len(named)
    return spans and (repeats or _stands_over_figures([lower, below]))


def _gives_units(rows: Sequence[Cells]) -> bool:
    """Whether the first row has something short over columns of figures, and nothing over those of words."""
    columns = [(top, [cell for cell in below if cell]) for top, *below in zip_longest(*rows, fillvalue="")]
    over_words = [top for top, below in columns if not all(map(_is_figure, below))]
    fits = all(len(top) < 16 and not _is_figure(top) and (below or not top) for top, below in columns)
    return fits and bool(over_words) and set(over_words) <= {"", "-"}


def _names(header: Sequence[Cells]) -> tuple[str, ...]:
    columns = [list(column) for column in zip_longest(*header, fillvalue="")]
    for left, column in pairwise(columns):
        # CSV keeps a merged cell only in its first place.
        for level in range(len(header) - 1):
            if not column[level] and column[:level] == left[:level] and any(column[level:]) and any(left[level + 1 :]):
                column[level] = left[level]
    return tuple(" ".join(dict.fromkeys(filter(None, column))).rstrip(":：") for column in columns)
