"""A scope's vectors: which embedder made them, writing them, and replacing them all at once."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from mempage.errors import EmbedderMismatchError, EmbeddingError, StorageError
from mempage.models.embeddings import Matrix
from mempage.stores.agent_store import AgentStore, Scope

Batch = dict[str, Any]
"""Arguments for Chroma's `upsert`: ids, embeddings and perhaps documents and metadatas."""

PAGE = 1000


def check_embedder(store: AgentStore, scope: Scope, dimension: int | None = None) -> None:
    embedder = store.embedder
    if not (scope.dimension and embedder.enabled):
        return
    if scope.embedder != embedder.identity or dimension not in (None, scope.dimension):
        now = embedder.identity + (f" ({dimension} dimensions)" if dimension else "")
        raise EmbedderMismatchError(
            f"The memory of {scope.name!r} was embedded with {scope.embedder} ({scope.dimension} dimensions), "
            f"but the embedder is now {now}. Go back to the first, or re-embed with memory.reindex() "
            "or `mempage reindex`."
        )


def query_vector(store: AgentStore, scopes: Sequence[Scope], text: str, patience: float | None) -> Matrix | None:
    """None when the search has to do with keywords. It waits `patience` seconds at most."""
    for scope in scopes:
        check_embedder(store, scope)
    if not (any(scope.dimension and scope.size for scope in scopes) and store.embedder.reads(text)):
        return None
    try:
        vector = store.embedder.query(text) if patience is None else _within(store, text, patience)
    except EmbeddingError as error:
        store.embedder.warn_once(error)
        return None
    for scope in scopes if vector is not None else ():
        check_embedder(store, scope, vector.shape[1] if vector is not None else None)
    return vector


def _within(store: AgentStore, text: str, seconds: float) -> Matrix | None:
    result: Future[Matrix] = Future()

    def embed() -> None:
        try:
            result.set_result(store.embedder.query(text))
        except EmbeddingError as error:
            result.set_exception(error)

    threading.Thread(target=embed, name="mempage-query").start()
    try:
        return result.result(seconds)
    except TimeoutError:
        return None


def upsert(store: AgentStore, scope: Scope, batch: Batch) -> None:
    """The caller holds the scope."""
    dimension = len(batch["embeddings"][0])
    check_embedder(store, scope, dimension)
    if scope.kind != "recall" and scope.size and not store.storage.vectors.read(scope.collection, lambda _: True):
        raise StorageError(
            f"The Chroma collection {scope.collection} of {scope.name!r} is missing. `mempage reindex` rebuilds it."
        )
    if not scope.dimension:
        _record(store, scope, scope.generation, store.embedder.identity, dimension)
    store.storage.vectors.write(scope.collection, lambda collection: collection.upsert(**batch))


def delete(store: AgentStore, scope: Scope, ids: list[str]) -> None:
    for start in range(0, len(ids) if scope.dimension else 0, PAGE):
        _delete_page(store, scope, ids[start : start + PAGE])


def _delete_page(store: AgentStore, scope: Scope, ids: list[str]) -> None:
    store.storage.vectors.write(scope.collection, lambda collection: collection.delete(ids))


def _record(store: AgentStore, scope: Scope, generation: int, embedder: str | None, dimension: int | None) -> None:
    with store.db.transaction():
        store.storage.locks.fence(scope.lock)
        store.db.run(
            "UPDATE scopes SET generation = ?, embedder = ?, dimension = ? WHERE id = ?",
            *(generation, embedder, dimension, scope.id),
        )


def read_all(store: AgentStore, scope: Scope, include: list[Any]) -> Iterator[Batch]:
    def page(offset: int) -> Any:
        return store.storage.vectors.read(
            scope.collection, lambda collection: collection.get(limit=PAGE, offset=offset, include=include)
        )

    offset = 0
    while scope.dimension and (found := page(offset)) and found["ids"]:
        yield {name: found[name] for name in ("ids", *include)}
        offset += len(found["ids"])


def replace(store: AgentStore, scope: Scope, batches: Iterable[Batch], embedder: str | None) -> None:
    """Build a new collection and switch to it. The old one stays whole until then, and then goes.

    Chroma keeps deleted text and vectors in its files, so this is also the only way to be rid of them.
    The caller holds the scope.
    """
    drop_leftovers(store, scope)
    new, dimension = scope._replace(generation=scope.generation + 1), None

    def add(batch: Batch) -> None:
        store.storage.vectors.write(new.collection, lambda collection: collection.upsert(**batch))

    for batch in batches:
        if batch["ids"]:
            add(batch)
            dimension = len(batch["embeddings"][0])
    _record(store, scope, new.generation, embedder if dimension else None, dimension)
    store.storage.vectors.drop(scope.collection)


def drop_leftovers(store: AgentStore, scope: Scope) -> None:
    """What an interrupted `replace` may have left on either side."""
    for generation in (scope.generation - 1, scope.generation + 1):
        if generation >= 0:
            store.storage.vectors.drop(scope._replace(generation=generation).collection)
