"""Erases, redacts and rebuilds recall memory. Each step can be repeated."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mempage.entries import DELETED, Entry, StoredEntry, is_searchable
from mempage.entries.searchable import search_text
from mempage.stores import embedding
from mempage.stores.agent_store import AgentStore
from mempage.stores.locks import turn_lock
from mempage.stores.recall.embedding import vectors_of
from mempage.stores.recall.log import Log, stored
from mempage.stores.recall.threads import Thread
from mempage.stores.redactor import Redactor
from mempage.stores.sql.database import piecemeal
from mempage.stores.sql.scopes import Scope
from mempage.stores.vectors.backend import Batch

_PAGE = 500


def delete_thread(store: AgentStore, thread: Thread) -> None:
    """The caller holds the thread's turn lock."""
    scope, log = store.scope(), Log(store, thread)
    _delete_checkpoints(store, thread)
    with store.holding(scope) as scope:
        rows = [str(row.row) for page in log.pages() for row, searchable in page if searchable]
        store.storage.vectors.delete(scope, rows)
        with store.db.transaction():
            log.checkout(None)
            for page in log.pages():
                indexed = [(row.row, search_text(row.entry)) for row, searchable in page if searchable]
                store.storage.keywords.remove("messages", scope.id, indexed)
            _delete_rows(store, thread)


def _delete_checkpoints(store: AgentStore, thread: Thread) -> None:
    if store.threads.is_reachable(thread):
        store.storage.saver.delete_thread(thread.thread_id)
    else:
        store.threads.mark_erased(thread.thread_id)


def _delete_rows(store: AgentStore, thread: Thread) -> None:
    with store.db.transaction():
        store.db.run("DELETE FROM messages WHERE thread = ?", thread.id)
        store.db.run("DELETE FROM threads WHERE id = ?", thread.id)
        if not any(other.name == thread.name for other in store.threads.matching(thread.name)):
            store.marks.drop(thread.name)
    store.storage.windows.pop(thread.id)


def erase(store: AgentStore) -> None:
    """All threads. Their words and vectors go with the agent's scope."""
    while threads := store.threads.all(hidden=True):
        for thread in threads:
            with store.storage.locks.hold(turn_lock(thread.thread_id)):
                _delete_checkpoints(store, thread)
                _delete_rows(store, thread)


def changed_by(redactor: Redactor, log: Log) -> Iterator[tuple[StoredEntry, StoredEntry, bool]]:
    """Old, new, and whether it is in the search index."""
    for page in log.pages():
        for row, searchable in page:
            if (entry := redactor(row.entry)) is not row.entry:
                yield row, StoredEntry(row.row, entry), searchable


def redact(store: AgentStore, thread: Thread, redactor: Redactor) -> Thread | None:
    """Returns the thread as it was when it was clean. Follow with `drop_stale_vectors`."""
    db, keywords, log = store.db, store.storage.keywords, Log(store, thread)
    with store.storage.locks.hold(turn_lock(thread.thread_id)):
        if store.threads.is_reachable(thread):
            store.storage.saver.rewrite(thread.thread_id, redactor)
        with store.holding(store.scope()):
            for old, new, searchable in changed_by(redactor, log):
                with db.transaction():
                    log.overwrite(new)
                    db.run("UPDATE scopes SET epoch = epoch + 1 WHERE id = ?", thread.agent)
                    if searchable:
                        keywords.remove("messages", thread.agent, [(old.row, search_text(old.entry))])
                        keywords.add("messages", thread.agent, [(new.row, search_text(new.entry))])
                        db.run("UPDATE messages SET unembedded = 1 WHERE id = ?", new.row)
        return store.threads.find(thread.thread_id)


@contextmanager
def replacing(log: Log, changes: Sequence[tuple[StoredEntry, Entry]]) -> Iterator[None]:
    """Writes entries that no search finds over these rows. The body runs in the same transaction."""
    store, db = log.store, log.store.db
    indexed = [row for row, _ in changes if is_searchable(row.entry)]
    with store.holding(store.scope()) as scope:
        store.storage.vectors.delete(scope, [str(row.row) for row in indexed])
        with db.transaction():
            store.storage.keywords.remove("messages", scope.id, [(row.row, search_text(row.entry)) for row in indexed])
            for row, entry in changes:
                log.overwrite(StoredEntry(row.row, entry))
            live = db.column(
                "UPDATE messages SET role = 'event', imported = 1, searchable = 0, spoken = 0, unembedded = 0 "
                "WHERE id IN (*) RETURNING CASE WHEN live = 1 THEN id END",
                [row.row for row, entry in changes if entry.get("notice") == DELETED and entry["role"] == "event"],
            )
            lost = len(set(live) & {row.row for row in indexed})
            db.run("UPDATE scopes SET size = size - ?, epoch = epoch + 1 WHERE id = ?", lost, scope.id)
            yield


def drop_stale_vectors(store: AgentStore, scope: Scope) -> None:
    """Keep only the vectors of messages that still say what was embedded. The rest are made anew later."""

    def batches() -> Iterator[Batch]:
        for batch in store.storage.vectors.pages(scope, "embeddings"):
            rows = list(map(int, batch["ids"]))
            good = set(store.db.column("SELECT id FROM messages WHERE id IN (*) AND unembedded = 0", rows))
            keep = [at for at, row in enumerate(rows) if row in good]
            yield {"ids": [batch["ids"][at] for at in keep], "embeddings": batch["embeddings"][keep]}

    if scope.exists:
        embedding.replace(store, scope, batches(), scope.embedder)


def restore(store: AgentStore, thread: Thread) -> bool:
    """Put back each entry of the thread's checkpoints. Rows keep their ids, which the model has seen."""
    saver, log = store.storage.saver, Log(store, thread)
    latest = saver.get_tuple({"configurable": {"thread_id": thread.thread_id}})
    if not latest or "head" not in latest.checkpoint["channel_values"]:
        return False
    previous: set[str] = set()
    for journal in saver.journals(thread.thread_id):
        with store.db.transaction():
            for entry in journal:
                if entry["key"] not in previous:
                    log.restore(entry)
        previous = {entry["key"] for entry in journal}
    log.relight(latest.checkpoint["channel_values"]["head"])
    return True


def rebuild(store: AgentStore, scope: Scope) -> None:
    """Keywords and vectors, from the rows. The caller holds the scope."""
    db, searchable = store.db, "FROM messages WHERE scope = ? AND searchable = 1"
    with db.transaction():
        store.storage.keywords.rebuild("messages", scope.id)
        db.run(f"UPDATE scopes SET size = (SELECT count(*) {searchable} AND live = 1) WHERE id = ?", scope.id, scope.id)
    if store.embedder.enabled:
        pages = list(piecemeal(db.column(f"SELECT id {searchable} ORDER BY id", scope.id), _PAGE))
        select = "SELECT id, body FROM messages WHERE id IN (*) ORDER BY id"
        batches = (vectors_of(store, stored(db.rows(select, rows))) for rows in pages)
        embedding.replace(store, scope, batches, store.embedder.identity)
        for rows in pages:
            db.run("UPDATE messages SET unembedded = 0 WHERE id IN (*) AND unembedded = 1", rows)
