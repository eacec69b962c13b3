"""The vectors of an agent with few messages, in SQL. Comparing them all is quicker than opening an index."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mempage.stores.sql.database import Database
from mempage.stores.sql.scopes import Scope
from mempage.stores.vectors.shelf import Batch, Shelf, unit

_OF = "FROM message_vectors WHERE scope = ? AND generation = ?"
# Part of the stored format. Either moves a cosine by a few thousandths at most. Postgres spends more on a row.
_NUMBERS = {"sqlite": "<f2", "postgres": "i1"}


class Rows(Shelf):
    def __init__(self, db: Database) -> None:
        self._db = db
        self._number = np.dtype(_NUMBERS[db.dialect])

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

    def pages(self, scope: Scope, *include: str) -> Iterator[Batch]:
        if held := self.get(scope, None):
            yield {"ids": list(held), "embeddings": np.array(list(held.values()))}

    def get(self, scope: Scope, ids: list[str] | None) -> dict[str, Any]:
        only, wanted = ("", []) if ids is None else ("AND message IN (*)", [list(map(int, ids))])
        rows = self._db.rows(f"SELECT message, vector {_OF} {only}", scope.id, scope.generation, *wanted)
        if not rows:
            return {}
        matrix = np.frombuffer(b"".join(vector for _, vector in rows), self._number).reshape(len(rows), -1)
        return dict(zip((str(message) for message, _ in rows), unit(matrix), strict=True))
