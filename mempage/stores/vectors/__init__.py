"""The vectors of scopes. Only this package knows Chroma.

A large scope has a collection of its own. A small archive shares one, and a short history keeps its vectors in SQL.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mempage.stores.locks import Locks
from mempage.stores.sql.database import Database
from mempage.stores.sql.scopes import Scope
from mempage.stores.vectors.backend import Batch, VectorBackend
from mempage.stores.vectors.chroma import Chroma, OwnCollections
from mempage.stores.vectors.pools import Pools
from mempage.stores.vectors.rows import Rows

SMALL = {"recall": 4096, "archive": 64, "shared": 64}


class Vectors:
    """To write, the caller holds the scope."""

    def __init__(self, chroma: Chroma, db: Database, locks: Locks) -> None:
        self.chroma, self._db = chroma, db
        self._own, self._rows, self._pools = OwnCollections(chroma), Rows(db), Pools(chroma, db, locks)

    def _backend(self, scope: Scope) -> VectorBackend:
        return self._own if not scope.small else self._rows if scope.kind == "recall" else self._pools

    def is_missing(self, scope: Scope) -> bool:
        return not (scope.small or self.chroma.use(scope.collection, lambda _: True))

    @staticmethod
    def fits_small(scope: Scope, adding: int) -> bool:
        # A message is counted before it is embedded.
        return scope.size + adding * (scope.kind != "recall") <= SMALL[scope.kind]

    def upsert(self, scope: Scope, batch: Batch) -> None:
        """A batch without embeddings changes only what is stored already."""
        if batch["ids"]:
            self._backend(scope).upsert(scope, batch)

    def delete(self, scope: Scope, ids: list[str]) -> None:
        if ids and scope.dimension:
            self._backend(scope).delete(scope, ids)

    def get(self, scope: Scope, ids: list[str]) -> dict[str, Any]:
        """The vectors of those that have one."""
        return self._backend(scope).get(scope, ids) if ids and scope.dimension else {}

    def nearest(self, scope: Scope, vector: Any, count: int) -> dict[str, float]:
        """Cosines by id. A server gives 300 at most."""
        return self._backend(scope).nearest(scope, vector, count) if scope.dimension else {}

    def pages(self, scope: Scope, *include: str) -> Iterator[Batch]:
        return self._backend(scope).pages(scope, *include) if scope.dimension else iter(())

    def replace(self, scope: Scope, batches: Iterable[Batch], switch: Callable[[Scope], None], adding: int = 0) -> None:
        """Build the next generation, which `switch` records. The old one stays whole until then, and then goes.

        Chroma keeps deleted text and vectors in its files, so this is also the only way to be rid of them.
        """
        new = scope._replace(generation=scope.generation + 1, dimension=None, small=int(self.fits_small(scope, adding)))
        # A scope's first vectors need no server but the one that they go to.
        is_first = not (scope.dimension or scope.generation)
        self._backend(new).drop(new) if is_first else self.drop(scope, -1, 1)
        for batch in batches:
            self.upsert(new, batch)
            new = new._replace(dimension=len(batch["embeddings"][0])) if batch["ids"] else new
        switch(new)
        if not is_first:
            # Or a power cut could undo the switch, to a generation that is gone.
            self._db.sync()
            self.drop(scope, 0)

    def drop(self, scope: Scope, *steps: int) -> None:
        """By default its generation, and what an interrupted `replace` may have left on either side."""
        for step in steps or (-1, 1, 0):
            for small in (0, 1) if scope.exists and scope.generation + step >= 0 else ():
                stale = scope._replace(generation=scope.generation + step, small=small)
                self._backend(stale).drop(stale)
