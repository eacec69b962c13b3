"""Embeds an agent's messages off the turn's path."""

from collections.abc import Sequence

from mempage.entries import StoredEntry
from mempage.entries.searchable import has_meaning, search_text
from mempage.errors import EmbedderMismatchError, EmbeddingError, StorageError
from mempage.stores import embedding
from mempage.stores.agent_store import AgentStore
from mempage.stores.recall.log import stored
from mempage.stores.vectors.backend import Batch

_BATCH = 128
_IDLE_SECONDS = 3.0
_CATCH_UP_BATCHES = 4


def vectors_of(store: AgentStore, rows: Sequence[StoredEntry]) -> Batch:
    meant = (row for row in rows if has_meaning(row.entry))
    texts = {str(row.row): text for row in meant if store.embedder.reads(text := search_text(row.entry))}
    return {"ids": list(texts), "embeddings": store.embedder.documents(list(texts.values())) if texts else []}


def embed_batch(store: AgentStore, size: int = _BATCH) -> bool:
    """Embed some messages that have no vector yet, and say whether there may be more."""
    waiting = "FROM messages WHERE scope = ? AND unembedded = 1"
    scope = store.scope()
    if not store.embedder.enabled or not store.db.row(f"SELECT 1 {waiting} LIMIT 1", scope.id):
        return False
    try:
        with store.holding(scope) as scope:
            embedding.check_embedder(store, scope)
            rows = stored(store.db.rows(f"SELECT id, body {waiting} ORDER BY id DESC LIMIT ?", scope.id, size))
            if (batch := vectors_of(store, rows[::-1]))["ids"]:
                embedding.upsert(store, scope, batch)
            store.db.run("UPDATE messages SET unembedded = 0 WHERE id IN (*)", [row.row for row in rows])
    except EmbedderMismatchError:
        raise
    except (EmbeddingError, StorageError) as error:
        store.embedder.warn_once(error)
        return False
    return len(rows) == size


def catch_up(store: AgentStore) -> None:
    """Before a search: embed a small backlog now, and leave a large one to the background."""
    if all(embed_batch(store) for _ in range(_CATCH_UP_BATCHES)):
        embed_later(store, soon=True)


def embed_later(store: AgentStore, *, soon: bool = False) -> None:
    if store.embedder.enabled:
        store.storage.background.submit(store.agent_id, lambda: embed_batch(store), 0 if soon else _IDLE_SECONDS)
