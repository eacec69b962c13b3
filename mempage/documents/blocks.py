"""What every reader makes of its format, and the chunker cuts into passages. A `str` is running text."""

from typing import NamedTuple


class Heading(NamedTuple):
    """Level 0 is the document's title. One without text only ends the sections at and below its level."""

    level: int
    text: str

    def __str__(self) -> str:
        return f"{'#' * min(self.level, 6)} {self.text}".lstrip()


class Row(NamedTuple):
    """A table's row, or a record."""

    cells: tuple[str, ...]
    names: tuple[str, ...] = ()
    glue: str = "; "
    keys: int = 2
    """How many of the first cells say which row it is."""

    def fields(self) -> list[tuple[str, str]]:
        """Each value after its label. An empty cell counts only where no name tells the columns apart."""
        labels = [f"{name}: " if name else "" for name in self.names] + [""] * (len(self.cells) - len(self.names))
        return [field for field in zip(labels, self.cells, strict=False) if field[1] or not self.names]

    def __str__(self) -> str:
        return self.glue.join(label + value for label, value in self.fields())


class Table(NamedTuple):
    caption: str
    """What each part of it repeats."""
    rows: list[Row]

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.caption, *map(str, self.rows)]))


class Page(NamedTuple):
    """Where a page or a slide begins."""

    number: int


class Unread(NamedTuple):
    """A part that gave no text, for the report."""

    what: str


Block = str | Heading | Row | Table | Page | Unread
