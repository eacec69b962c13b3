"""What the ranker needs to know of the things that it searches."""

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mempage.language.tokens import estimate
from mempage.models.embeddings import Matrix
from mempage.search.meaning import unit
from mempage.stores.agent_store import AgentStore
from mempage.stores.sql.keywords import Table, Where
from mempage.stores.sql.scopes import Scope

# So many vectors are fetched at once, and so many of the nearest are asked for at first and at most.
_PAGE = 1000
_WIDTHS = (1000, 4000, 16_000)
LONG_CHARS = 8000
_SHORT_CHARS = 500


class Key(NamedTuple):
    """Facts that match the query, by which the message that they were learned from is found."""

    text: str
    similarity: float
    is_of_period: bool
    """One happened, or ended, in the period that the query names."""


@dataclass(slots=True)
class Doc:
    row: int
    scope: int
    text: str | None
    """None for a text too long to read for every search. `Corpus.text` loads it."""
    size: int
    time: float
    item: Any = None
    role: str = ""
    speaker: str = ""
    thread: int = 0
    ordinal: int | None = None
    """Its place in the public conversation of its thread."""
    key: Key | None = None

    @property
    def tokens(self) -> int:
        return self.size // 4 if self.text is None else estimate(self.text)

    @property
    def is_own(self) -> bool:
        """A passage or a person's words, unlike an assistant's answer or a tool's result."""
        return self.role in ("", "user") or (bool(self.speaker) and self.size < _SHORT_CHARS)


class Corpus(ABC):
    """Rows of one table in some scopes, narrowed by a filter."""

    table: Table

    def __init__(self, store: AgentStore, scopes: Sequence[Scope], where: Where) -> None:
        self.store = store
        self.scopes = [scope for scope in scopes if scope.size]
        self.where = where
        self.size = sum(scope.size for scope in scopes)
        self.keys: dict[int, Key] = {}
        self.asking = 0
        """The row of the query itself, if it is on record. It must not make its own words look known."""

    @abstractmethod
    def load(self, rows: list[int]) -> list[Doc]:
        """Those that pass the filter."""

    @abstractmethod
    def between(self, start: float, end: float, limit: int) -> list[int]: ...

    @abstractmethod
    def vector_ids(self, rows: list[int]) -> dict[int, dict[str, int]]:
        """By scope, the rows by their id in Chroma, for those that have a vector."""

    @abstractmethod
    def rows_of(self, scope: Scope, vector_ids: list[str]) -> dict[str, int]: ...

    def around(self, docs: Sequence[Doc]) -> list[int]:
        """The rows of the turns before and after."""
        return []

    def text(self, doc: Doc) -> str:
        return doc.text or ""

    def having(self, words: Sequence[str], limit: int, also: Where | None = None) -> list[int]:
        find, where = self.store.storage.keywords.find, self.where
        if also:
            where = Where(where.sql + also.sql, where.params + also.params)
        return [row for scope in self.scopes for row in find(self.table, scope.id, words, where, limit)]

    def having_each(self, words: list[str], limit: int) -> dict[str, list[int]]:
        find_each = self.store.storage.keywords.find_each
        lists = [find_each(self.table, scope.id, words, self.where, limit) for scope in self.scopes]
        return {
            word: [row for found in lists for row in found[at] if row != self.asking] for at, word in enumerate(words)
        }

    def nearest(self, vector: Matrix, count: int, enough: int = 10) -> dict[int, float]:
        """Cosines by row, of rows that pass the filter. Its `enough` nearest are always among them."""
        if not self.where.sql:
            return self._nearest(vector, count)
        passing = f"SELECT id FROM {self.table} d WHERE id IN (*) {self.where.sql}"
        # The nearest of all rows are filtered, unless it is less work to compare each row that passes.
        for width in _WIDTHS:
            if len(allowed := self.between(-math.inf, math.inf, width + 1)) <= width:
                break
            found = self._nearest(vector, max(count, width))
            # Each scope's list ends somewhere else, and only the best of all are sure to have no gaps.
            sure = heapq.nlargest(max(count, width), found, key=found.__getitem__)
            if len(rows := self.store.db.column(passing, sure, *self.where.params)) >= enough:
                return {row: found[row] for row in rows}
        else:
            allowed = self.between(-math.inf, math.inf, self.size)
        pages = (self.cosines(vector, allowed[at : at + _PAGE]) for at in range(0, len(allowed), _PAGE))
        return {row: cosine for page in pages for row, cosine in page.items()}

    def _nearest(self, vector: Matrix, count: int) -> dict[int, float]:
        found: dict[int, float] = {}
        for scope in self.scopes:
            if near := self.store.storage.vectors.nearest(scope, vector, count):
                found |= {row: near[key] for key, row in self.rows_of(scope, list(near)).items()}
        return found

    def cosines(self, vector: Matrix, rows: list[int]) -> dict[int, float]:
        """Fetches the vectors, since a Chroma query among given ids takes longer as the collection grows."""
        found: dict[int, float] = {}
        by_scope = self.vector_ids(rows)
        for scope in self.scopes:
            ids = by_scope.get(scope.id, {})
            if held := self.store.storage.vectors.get(scope, list(ids)):
                cosines = unit(np.asarray(list(held.values()))) @ unit(vector)[0]
                found |= zip((ids[key] for key in held), cosines.tolist(), strict=True)
        return found
