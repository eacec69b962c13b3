"""Small archives share a Chroma collection, since each collection costs some 400 kB of disk and 3 MB of memory.

Chroma keeps deleted text in its files. So an archive leaves by having the others copied to a new collection, and a
pool is kept small enough for that to be quick.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from mempage.errors import StorageError
from mempage.runtime.lru import Lru
from mempage.stores.locks import Locks
from mempage.stores.sql.database import Database
from mempage.stores.sql.scopes import Scope
from mempage.stores.vectors.backend import Batch, VectorBackend
from mempage.stores.vectors.chroma import POOL_PREFIX, Chroma

SEATS = 64
_TAG = "seat"


class _Pool(NamedTuple):
    token: str
    generation: int
    seat: str
    """What marks one archive's rows in it. It is random, since ids are given out again after SQL is restored."""

    def name(self, step: int = 0) -> str:
        return f"{POOL_PREFIX}{self.token}-{self.generation + step}"

    def tagged(self, ids: list[str]) -> list[str]:
        return [f"{self.seat}:{key}" for key in ids]


class Pools(VectorBackend):
    def __init__(self, chroma: Chroma, db: Database, locks: Locks) -> None:
        self._chroma = chroma
        self._db = db
        self._locks = locks
        # Each search reads all of an archive's vectors, and a shared one is in every user's search.
        self._read: Lru[tuple[str, int, int], dict[str, Any]] = Lru(32)

    def _pool(self, scope: Scope) -> _Pool | None:
        row = self._db.row(
            "SELECT p.token, p.generation, s.seat FROM pool_seats s JOIN pools p ON p.token = s.pool "
            "WHERE s.scope = ? AND s.generation = ?",
            *(scope.id, scope.generation),
        )
        return _Pool(*row) if row else None

    def _admit(self, scope: Scope, dimension: int) -> None:
        with self._db.transaction():
            token = self._db.value(
                "UPDATE pools SET free = free - 1 WHERE token = "
                "(SELECT token FROM pools WHERE dimension = ? AND free > 0 LIMIT 1) RETURNING token",
                dimension,
            ) or self._db.value(
                "INSERT INTO pools VALUES (?, 0, ?, ?) RETURNING token", secrets.token_hex(8), dimension, SEATS - 1
            )
            seat = (scope.id, scope.generation, token, secrets.token_hex(8))
            self._db.run("INSERT INTO pool_seats VALUES (?, ?, ?, ?)", *seat)
        # Rows whose seat is lost could not be erased.
        self._db.sync()

    @contextmanager
    def _holding(self, scope: Scope) -> Iterator[_Pool | None]:
        if pool := self._pool(scope):
            with self._locks.hold(f"pool:{pool.token}"):
                yield self._pool(scope)
        else:
            yield None

    def _write(self, pool: _Pool, scope: Scope, batch: Batch, method: str = "") -> None:
        try:
            self._chroma.write(pool.name(), batch, method)
        finally:
            self._db.run("UPDATE scopes SET epoch = epoch + 1 WHERE id = ?", scope.id)

    def _others(self, pool: _Pool) -> dict[str, int]:
        """Their scopes by seat."""
        others = "SELECT seat, scope FROM pool_seats WHERE pool = ? AND seat <> ?"
        return dict(self._db.rows(others, pool.token, pool.seat))

    def _mend(self, pool: _Pool, *more: int) -> None:
        """A pool that is damaged or gone starts anew, and its passages are embedded again from their copy in SQL."""
        try:
            if self._chroma.read(pool.name(), "get", limit=1, include=["embeddings"]):
                return
        except StorageError:
            if not self._chroma.is_local:
                raise
            self._chroma.drop(pool.name())
        self._db.run("UPDATE passages SET unembedded = 1 WHERE scope IN (*)", [*self._others(pool).values(), *more])

    def upsert(self, scope: Scope, batch: Batch) -> None:
        if is_new := "embeddings" in batch and not self._pool(scope):
            self._admit(scope, len(batch["embeddings"][0]))
        with self._holding(scope) as pool:
            if pool:
                self._mend(pool, *[scope.id] * (not is_new))
                tags = [metadata | {_TAG: pool.seat} for metadata in batch["metadatas"]]
                self._write(pool, scope, batch | {"ids": pool.tagged(batch["ids"]), "metadatas": tags})

    def delete(self, scope: Scope, ids: list[str]) -> None:
        with self._holding(scope) as pool:
            if pool:
                self._mend(pool, scope.id)
                self._write(pool, scope, {"ids": pool.tagged(ids)}, "delete")

    def drop(self, scope: Scope) -> None:
        """The seat goes last, so a second run finds whatever the first left."""
        with self._holding(scope) as pool:
            if not pool:
                return
            self._read.clear()
            others = self._others(pool)
            self._mend(pool)
            for leftover in (-1, 1):
                self._chroma.drop(pool.name(leftover))
            staying = {_TAG: {"$in": list(others)}}
            columns = ("embeddings", "documents", "metadatas")
            for batch in self._chroma.pages(pool.name(), *columns, where=staying) if others else ():
                self._chroma.write(pool.name(1), batch)
            with self._db.transaction():
                self._locks.fence(f"pool:{pool.token}")
                self._db.run("UPDATE pools SET generation = generation + 1 WHERE token = ?", pool.token)
            self._db.sync()
            self._chroma.drop(pool.name())
            with self._db.transaction():
                self._db.run("DELETE FROM pool_seats WHERE scope = ? AND generation = ?", scope.id, scope.generation)
                self._db.run("UPDATE pools SET free = free + 1 WHERE token = ?", pool.token)
                self._db.run("DELETE FROM pools WHERE token = ? AND free = ?", pool.token, SEATS)

    def pages(self, scope: Scope, *include: str) -> Iterator[Batch]:
        """Takes no lock. If the pool was copied meanwhile, it reads the copy."""
        while pool := self._pool(scope):
            found = list(self._chroma.pages(pool.name(), *include, where={_TAG: pool.seat}))
            if self._pool(scope) == pool:
                for batch in found:
                    for metadata in batch.get("metadatas", ()):
                        del metadata[_TAG]
                    yield batch | {"ids": [key.partition(":")[2] for key in batch["ids"]]}
                return

    def get(self, scope: Scope, ids: list[str] | None) -> dict[str, Any]:
        state = (scope.token, scope.generation, self._db.value("SELECT epoch FROM scopes WHERE id = ?", scope.id))
        if not (held := self._read.get(state)):
            pairs = (zip(page["ids"], page["embeddings"], strict=True) for page in self.pages(scope, "embeddings"))
            held = self._read.put(state, {key: vector for page in pairs for key, vector in page})
        return {key: vector for key, vector in held.items() if ids is None or key in ids}
