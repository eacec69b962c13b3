"""The vectors of scopes. Only this package knows Chroma."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from mempage.stores.sql.scopes import Scope

if TYPE_CHECKING:
    from chromadb import Collection

T = TypeVar("T")
Batch = dict[str, Any]
"""Lists of equal length: ids, and any of embeddings, documents and metadatas."""

# Chroma's defaults find too few of the true neighbours in a large collection.
CONFIGURATION: Any = {"hnsw": {"space": "cosine", "ef_construction": 100, "ef_search": 300, "max_neighbors": 16}}
PAGE = 1000


class Vectors(ABC):
    """To write, the caller holds the scope."""

    @abstractmethod
    def _use(self, name: str, action: "Callable[[Collection], T]", *, writing: bool = False) -> T | None:
        """Writing makes the collection if need be. Reading gives None if there is none."""

    @abstractmethod
    def _drop(self, name: str) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def exists(self, scope: Scope) -> bool:
        return bool(self._use(scope.collection, lambda _: True))

    def upsert(self, scope: Scope, batch: Batch) -> None:
        """A batch without embeddings changes only what is stored already."""
        method = "upsert" if "embeddings" in batch else "update"
        if batch["ids"]:
            self._use(scope.collection, lambda collection: getattr(collection, method)(**batch), writing=True)

    def delete(self, scope: Scope, ids: list[str]) -> None:
        if ids and scope.dimension:
            pages = [ids[start : start + PAGE] for start in range(0, len(ids), PAGE)]
            self._use(scope.collection, lambda collection: list(map(collection.delete, pages)), writing=True)

    def get(self, scope: Scope, ids: list[str]) -> dict[str, Any]:
        """The vectors of those that have one."""
        found = self._ask(scope, "get", ids=ids, include=["embeddings"]) if ids else None
        return dict(zip(found["ids"], found["embeddings"], strict=True)) if found else {}

    def nearest(self, scope: Scope, vector: Any, count: int) -> dict[str, float]:
        """Cosines by id."""
        found = self._ask(scope, "query", query_embeddings=vector, n_results=count, include=["distances"])
        return {key: 1 - gap for key, gap in zip(found["ids"][0], found["distances"][0], strict=True)} if found else {}

    def pages(self, scope: Scope, *include: str) -> Iterator[Batch]:
        offset = 0
        while (found := self._ask(scope, "get", limit=PAGE, offset=offset, include=[*include])) and found["ids"]:
            yield {name: found[name] for name in ("ids", *include)}
            offset += len(found["ids"])

    def _ask(self, scope: Scope, method: str, **arguments: Any) -> Any:
        return scope.dimension and self._use(scope.collection, lambda found: getattr(found, method)(**arguments))

    def replace(self, scope: Scope, batches: Iterable[Batch], switch: Callable[[Scope], None]) -> None:
        """Build a new collection, which `switch` records. The old one stays whole until then, and then goes.

        Chroma keeps deleted text and vectors in its files, so this is also the only way to be rid of them.
        """
        self.drop(scope, only_leftovers=True)
        new = scope._replace(generation=scope.generation + 1, dimension=None)
        for batch in batches:
            self.upsert(new, batch)
            new = new._replace(dimension=len(batch["embeddings"][0])) if batch["ids"] else new
        switch(new)
        self._drop(scope.collection)

    def drop(self, scope: Scope, *, only_leftovers: bool = False) -> None:
        """With what an interrupted `replace` may have left on either side."""
        for step in (-1, 1) if only_leftovers else (-1, 1, 0):
            if scope.exists and scope.generation + step >= 0:
                self._drop(scope._replace(generation=scope.generation + step).collection)
