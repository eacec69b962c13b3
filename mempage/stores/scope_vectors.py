"""A scope's vectors: which embedder made them, writing them, and replacing them all at once."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from mempage.errors import EmbedderMismatchError, EmbeddingError, StorageError
from mempage.models.embeddings import Matrix
from mempage.stores.space import Scope, Space

Batch = dict[str, Any]
"""Arguments for Chroma's `upsert`: ids, embeddings and perhaps documents and metadatas."""

PAGE = 1000


def check_embedder(space: Space, scope: Scope, dimension: int | None = None) -> None:
    embedder = space.embedder
    if not (scope.dimension and embedder.enabled):
        return
    if scope.embedder != embedder.identity or dimension not in (None, scope.dimension):
        now = embedder.identity + (f" ({dimension} dimensions)" if dimension else "")
        raise EmbedderMismatchError(
            f"The memory of {scope.name!r} was embedded with {scope.embedder} ({scope.dimension} dimensions), "
            f"but the embedder is now {now}. Go back to the first, or re-embed with memory.reindex() "
            "or `mempage reindex`."
        )


def query_vector(space: Space, scopes: Sequence[Scope], text: str, patience: float | None) -> Matrix | None:
    """None when the search has to do with keywords. It waits `patience` seconds at most."""
    for scope in scopes:
        check_embedder(space, scope)
    if not (any(scope.dimension and scope.size for scope in scopes) and space.embedder.reads(text)):
        return None
    try:
        vector = space.embedder.query(text) if patience is None else _within(space, text, patience)
    except EmbeddingError as error:
        space.embedder.warn_once(error)
        return None
    for scope in scopes if vector is not None else ():
        check_embedder(space, scope, vector.shape[1] if vector is not None else None)
    return vector


def _within(space: Space, text: str, seconds: float) -> Matrix | None:
    result: Future[Matrix] = Future()

    def embed() -> None:
        try:
            result.set_result(space.embedder.query(text))
        except EmbeddingError as error:
            result.set_exception(error)

    threading.Thread(target=embed, name="mempage-query").start()
    try:
        return result.result(seconds)
    except TimeoutError:
        return None


def upsert(space: Space, scope: Scope, batch: Batch) -> None:
    """The caller holds the scope."""
    dimension = len(batch["embeddings"][0])
    check_embedder(space, scope, dimension)
    if scope.kind != "recall" and scope.size and not space.storage.vectors.read(scope.collection, lambda _: True):
        raise StorageError(
            f"The Chroma collection {scope.collection} of {scope.name!r} is missing. `mempage reindex` rebuilds it."
        )
    if not scope.dimension:
        _record(space, scope, scope.generation, space.embedder.identity, dimension)
    space.storage.vectors.write(scope.collection, lambda collection: collection.upsert(**batch))


def delete(space: Space, scope: Scope, ids: list[str]) -> None:
    for start in range(0, len(ids) if scope.dimension else 0, PAGE):
        _delete_page(space, scope, ids[start : start + PAGE])


def _delete_page(space: Space, scope: Scope, ids: list[str]) -> None:
    space.storage.vectors.write(scope.collection, lambda collection: collection.delete(ids))


def _record(space: Space, scope: Scope, generation: int, embedder: str | None, dimension: int | None) -> None:
    with space.db.transaction():
        space.storage.locks.fence(scope.lock)
        space.db.run(
            "UPDATE scopes SET generation = ?, embedder = ?, dimension = ? WHERE id = ?",
            *(generation, embedder, dimension, scope.id),
        )


def read_all(space: Space, scope: Scope, include: list[Any]) -> Iterator[Batch]:
    def page(offset: int) -> Any:
        return space.storage.vectors.read(
            scope.collection, lambda collection: collection.get(limit=PAGE, offset=offset, include=include)
        )

    offset = 0
    while scope.dimension and (found := page(offset)) and found["ids"]:
        yield {name: found[name] for name in ("ids", *include)}
        offset += len(found["ids"])


def replace(space: Space, scope: Scope, batches: Iterable[Batch], embedder: str | None) -> None:
    """Build a new collection and switch to it. The old one stays whole until then, and then goes.

    Chroma keeps deleted text and vectors in its files, so this is also the only way to be rid of them.
    The caller holds the scope.
    """
    drop_leftovers(space, scope)
    new, dimension = scope._replace(generation=scope.generation + 1), None

    def add(batch: Batch) -> None:
        space.storage.vectors.write(new.collection, lambda collection: collection.upsert(**batch))

    for batch in batches:
        if batch["ids"]:
            add(batch)
            dimension = len(batch["embeddings"][0])
    _record(space, scope, new.generation, embedder if dimension else None, dimension)
    space.storage.vectors.drop(scope.collection)


def drop_leftovers(space: Space, scope: Scope) -> None:
    """What an interrupted `replace` may have left on either side."""
    for generation in (scope.generation - 1, scope.generation + 1):
        if generation >= 0:
            space.storage.vectors.drop(scope._replace(generation=generation).collection)
