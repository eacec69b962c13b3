"""Chroma's collections, embedded or on a server, and the back end that gives a scope one of its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from mempage.stores.sql.scopes import Scope
from mempage.stores.vectors.backend import Batch, VectorBackend

if TYPE_CHECKING:
    from chromadb import Collection

T = TypeVar("T")
# Chroma's defaults find too few of the true neighbours in a large collection.
CONFIGURATION: Any = {"hnsw": {"space": "cosine", "ef_construction": 100, "ef_search": 300, "max_neighbors": 16}}
POOL_PREFIX = "pool-"


class Chroma(ABC):
    page: int
    """The most records that one request may carry or ask for."""
    is_local: bool

    @abstractmethod
    def use(self, name: str, action: "Callable[[Collection], T]", *, writing: bool = False) -> T | None:
        """Writing makes the collection if need be. Reading gives None if there is none."""

    @abstractmethod
    def drop(self, name: str) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def read(self, name: str, method: str, **arguments: Any) -> Any:
        return self.use(name, partial(_call, method, arguments))

    def write(self, name: str, batch: Batch, method: str = "") -> None:
        method = method or ("upsert" if "embeddings" in batch else "update")
        for start in range(0, len(batch["ids"]), self.page):
            part = {key: column[start : start + self.page] for key, column in batch.items()}
            self.use(name, partial(_call, method, part), writing=True)

    def pages(self, name: str, *include: str, **where: Any) -> Iterator[Batch]:
        offset, size = 0, self.page
        while size == self.page:
            found = self.read(name, "get", limit=self.page, offset=offset, include=[*include], **where)
            offset += (size := len(found["ids"]) if found else 0)
            if size:
                yield {key: found[key] for key in ("ids", *include)}


def _call(method: str, arguments: dict[str, Any], collection: "Collection") -> Any:
    return getattr(collection, method)(**arguments)


class OwnCollections(VectorBackend):
    def __init__(self, chroma: Chroma) -> None:
        self._chroma = chroma

    def upsert(self, scope: Scope, batch: Batch) -> None:
        self._chroma.write(scope.collection, batch)

    def delete(self, scope: Scope, ids: list[str]) -> None:
        self._chroma.write(scope.collection, {"ids": ids}, "delete")

    def drop(self, scope: Scope) -> None:
        self._chroma.drop(scope.collection)

    def pages(self, scope: Scope, *include: str) -> Iterator[Batch]:
        return self._chroma.pages(scope.collection, *include)

    def get(self, scope: Scope, ids: list[str] | None) -> dict[str, Any]:
        held: dict[str, Any] = {}
        wanted, page = ids or [], self._chroma.page
        for start in range(0, len(wanted), page):
            part = wanted[start : start + page]
            if found := self._chroma.read(scope.collection, "get", ids=part, include=["embeddings"]):
                held |= zip(found["ids"], found["embeddings"], strict=True)
        return held

    def nearest(self, scope: Scope, vector: Any, count: int) -> dict[str, float]:
        count = count if self._chroma.is_local else min(count, self._chroma.page)
        found = self._chroma.read(
            scope.collection, "query", query_embeddings=vector, n_results=count, include=["distances"]
        )
        return {key: 1 - gap for key, gap in zip(found["ids"][0], found["distances"][0], strict=True)} if found else {}
