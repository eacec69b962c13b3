"""The vectors of an agent with few messages, in SQL. Comparing them all is quicker than opening an index."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mempage.runtime.lru import Lru
from mempage.stores.sql.database import Database
from mempage.stores.sql.scopes import Scope
from mempage.stores.vectors.backend import Batch, VectorBackend, unit

_OF = "FROM message_vectors WHERE scope = ? AND generation = ?"
# Part of the stored format. Either moves a cosine by a few thousandths at most. Postgres spends more on a row.
_NUMBERS = {"sqlite": "<f2", "postgres": "i1"}
_SCOPES_IN_MEMORY = 8


class _Held(NamedTuple):
    messages: Any
    matrix: Any


class Rows(VectorBackend):
    def __init__(self, db: Database) -> None:
        self._db = db
        self._number = np.dtype(_NUMBERS[db.dialect])
        self._recent: Lru[str, _Held] = Lru(_SCOPES_IN_MEMORY)

    def upsert(self, scope: Scope, batch: Batch) -> None:
        matrix = unit(batch["embeddings"])
        if self._number.kind == "i":
            matrix = np.rint(matrix * 127 / np.maximum(np.abs(matrix).max(axis=1, keepdims=True), 1e-12))
        pairs = zip(batch["ids"], matrix.astype(self._number), strict=True)
        self._db.run_many(
            "INSERT INTO message_vectors VALUES (?, ?, ?, ?) "
            "ON CONFLICT (scope, generation, message) DO UPDATE SET vector = excluded.vector",
            [(scope.id, scope.generation, int(key), vector.tobytes()) for key, vector in pairs],
        )

    def delete(self, scope: Scope, ids: list[str]) -> None:
        self._db.run(f"DELETE {_OF} AND message IN (*)", scope.id, scope.generation, list(map(int, ids)))

    def drop(self, scope: Scope) -> None:
        self._db.run(f"DELETE {_OF}", scope.id, scope.generation)
        self._recent.pop(scope.collection)

    def pages(self, scope: Scope, *include: str) -> Iterator[Batch]:
        if held := self.get(scope, None):
            yield {"ids": list(held), "embeddings": np.array(list(held.values()))}

    def get(self, scope: Scope, ids: list[str] | None) -> dict[str, Any]:
        messages, matrix = self._all(scope)
        places = np.flatnonzero(np.isin(messages, list(map(int, ids)))) if ids is not None else slice(None)
        return dict(zip(map(str, messages[places].tolist()), matrix[places], strict=True))

    def nearest(self, scope: Scope, vector: Any, count: int) -> dict[str, float]:
        messages, matrix = self._all(scope)
        # Not `@`: for that, BLAS starts threads that spin for longer than the product takes.
        cosines = np.einsum("ij,j", matrix, unit(vector)[0])
        best = np.argsort(-cosines)[:count]
        return dict(zip(map(str, messages[best].tolist()), cosines[best].tolist(), strict=True))

    def _all(self, scope: Scope) -> _Held:
        """A vector changes only with the generation. Any process may have added or deleted some, which a sum shows."""
        held = self._recent.get(scope.collection)
        if held is not None and len(held.messages):
            count, total = self._db.rows(f"SELECT count(*), sum(message) {_OF}", scope.id, scope.generation)[0]
            if count > len(held.messages):
                held = _Held(*map(np.concatenate, zip(held, self._after(scope, int(held.messages.max())), strict=True)))
            if (count, total) == (len(held.messages), int(held.messages.sum())):
                return self._recent.put(scope.collection, held)
        return self._recent.put(scope.collection, self._after(scope, 0))

    def _after(self, scope: Scope, message: int) -> _Held:
        rows = self._db.rows(f"SELECT message, vector {_OF} AND message > ?", scope.id, scope.generation, message)
        numbers = np.frombuffer(b"".join(vector for _, vector in rows), self._number)
        return _Held(np.array([row[0] for row in rows], np.int64), unit(numbers.reshape(-1, scope.dimension or 1)))
