"""What the ranker needs to know of the things that it searches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mempage.models.embeddings import Matrix
from mempage.stores.keywords import Table, Where
from mempage.stores.space import Scope, Space

# Up to this many rows that pass a filter are compared one by one; beyond it, the nearest are filtered.
_MAX_FILTERED = 2000


@dataclass(slots=True)
class Doc:
    row: int
    scope: int
    text: str | None
    """None for a text too long to load for every search. `Corpus.text` loads it."""
    size: int
    time: float
    item: Any = None
    role: str = ""
    speaker: str = ""
    thread: int = 0
    ordinal: int | None = None
    """Its place in the public conversation of its thread."""


class Corpus(ABC):
    """Rows of one table in some scopes, narrowed by a filter."""

    table: Table

    def __init__(self, space: Space, scopes: Sequence[Scope], where: Where) -> None:
        self.space = space
        self.scopes = [scope for scope in scopes if scope.size]
        self.where = where
        self.size = sum(scope.size for scope in scopes)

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

    def having(self, words: Sequence[str], limit: int) -> list[int]:
        find = self.space.storage.keywords.find
        return [row for scope in self.scopes for row in find(self.table, scope.id, words, self.where, limit)]

    def nearest(self, vector: Matrix, count: int) -> dict[int, float]:
        if self.where.sql:
            allowed = self.between(float("-inf"), float("inf"), _MAX_FILTERED + 1)
            if len(allowed) <= _MAX_FILTERED:
                return self.cosines(vector, allowed, count)
            count *= 4
        found: dict[int, float] = {}
        for scope in self.scopes:
            cosines = self._query(scope, vector, count, None)
            found |= {row: cosines[key] for key, row in self.rows_of(scope, list(cosines)).items()}
        return found

    def cosines(self, vector: Matrix, rows: list[int], count: int | None = None) -> dict[int, float]:
        found: dict[int, float] = {}
        by_scope = self.vector_ids(rows)
        for scope in self.scopes:
            if ids := by_scope.get(scope.id):
                cosines = self._query(scope, vector, count or len(ids), list(ids))
                found |= {ids[key]: cosine for key, cosine in cosines.items()}
        return found

    def _query(self, scope: Scope, vector: Matrix, count: int, ids: list[str] | None) -> dict[str, float]:
        if not scope.dimension:
            return {}

        def ask(collection: Any) -> Any:
            query: Callable[..., Any] = collection.query
            # Chroma refuses a query that names an id which it does not have.
            present = ids and collection.get(ids, include=[])["ids"]
            return present != [] and query(vector, ids=present, n_results=count, include=["distances"])

        result = self.space.storage.vectors.read(scope.collection, ask)
        if not result:
            return {}
        return {key: 1 - gap for key, gap in zip(result["ids"][0], result["distances"][0], strict=True)}
