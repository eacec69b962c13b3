"""A scope's vectors: which embedder made them, writing them, and replacing them all at once."""

from collections.abc import Iterable, Sequence
from itertools import chain

from mempage.errors import EmbedderMismatchError, EmbeddingError, StorageError
from mempage.models.embeddings import Matrix
from mempage.runtime.workers import start
from mempage.stores.place import Place
from mempage.stores.sql.scopes import Scope
from mempage.stores.vectors.backend import Batch


def check_embedder(store: Place, scope: Scope, dimension: int | None = None) -> None:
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


def query_vector(store: Place, scopes: Sequence[Scope], text: str, patience: float | None) -> Matrix | None:
    """None when the search has to do with keywords. It waits `patience` seconds at most."""
    for scope in scopes:
        check_embedder(store, scope)
    if not (any(scope.dimension and scope.size for scope in scopes) and store.embedder.reads(text)):
        return None
    try:
        vector = _within(store, text, patience) if patience and store.embedder.may_stall else store.embedder.query(text)
    except EmbeddingError as error:
        store.embedder.warn_once(error)
        return None
    for scope in scopes if vector is not None else ():
        check_embedder(store, scope, vector.shape[1] if vector is not None else None)
    return vector


def _within(store: Place, text: str, seconds: float) -> Matrix | None:
    try:
        return start(store.embedder.query, text).result(seconds)
    except TimeoutError:
        return None


def upsert(store: Place, scope: Scope, batch: Batch) -> Scope:
    """The caller holds the scope. Returns it as it is afterwards."""
    dimension = len(batch["embeddings"][0])
    check_embedder(store, scope, dimension)
    vectors, adding = store.storage.vectors, len(batch["ids"])
    if not scope.dimension or (scope.small and not vectors.fits_small(scope, adding)):
        batches = chain(vectors.pages(scope, *batch.keys() - {"ids"}), [batch])
        vectors.replace(scope, batches, lambda new: _record(store, new, store.embedder.identity), adding)
    elif scope.kind == "recall" or not (scope.size and vectors.is_missing(scope)):
        vectors.upsert(scope, batch)
    else:
        raise StorageError(
            f"The Chroma collection {scope.collection} of {scope.name!r} is missing. `mempage reindex` rebuilds it."
        )
    return store.fresh(scope)


def replace(store: Place, scope: Scope, batches: Iterable[Batch], embedder: str | None) -> None:
    """The caller holds the scope."""
    store.storage.vectors.replace(scope, batches, lambda new: _record(store, new, embedder))


def _record(store: Place, scope: Scope, embedder: str | None) -> None:
    with store.db.transaction():
        store.storage.locks.fence(scope.lock)
        store.db.run(
            "UPDATE scopes SET generation = ?, embedder = ?, dimension = ?, small = ? WHERE id = ?",
            *(scope.generation, embedder if scope.dimension else None, scope.dimension, scope.small, scope.id),
        )
