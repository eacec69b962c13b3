"""Erases, redacts and rebuilds recall memory. Each step can be repeated."""

from collections.abc import Iterator
from contextlib import suppress

from mempage.entries import DELETED, Entry, StoredEntry
from mempage.entries.searchable import search_text
from mempage.errors import StorageError
from mempage.stores import embedding
from mempage.stores.agent_store import AgentStore
from mempage.stores.checkpoints.pruning import spare_of
from mempage.stores.locks import turn_lock
from mempage.stores.recall.embedding import vectors_of
from mempage.stores.recall.log import Log, stored
from mempage.stores.recall.threads import Thread
from mempage.stores.redactor import Redactor
from mempage.stores.sql.database import piecemeal
from mempage.stores.sql.scopes import Scope
from mempage.stores.vectors.backend import Batch

_PAGE = 500


def detach(store: AgentStore, thread: Thread) -> Thread:
    """Hides a thread at once and frees its id, however long it is. The caller holds its turn lock."""
    saver, new = store.storage.saver, f"(deleted {thread.id})"
    saver.delete_thread(spare_of(thread.thread_id))
    with store.db.transaction():
        if store.threads.is_reachable(thread):
            saver.rename(thread.thread_id, new)
        else:
            store.threads.mark_erased(thread.thread_id)
        store.db.run(
            "UPDATE threads SET thread_id = ?, name = ?, ours = 1, hidden = 1 WHERE id = ?", new, new, thread.id
        )
        if not any(other.name == thread.name for other in store.threads.matching(thread.name)):
            store.marks.drop(thread.name)
        store.marks.drop_windows()
    store.storage.windows.pop(thread.id)
    return thread._replace(thread_id=new, name=new, ours=1, hidden=1)


def delete_thread(store: AgentStore, thread: Thread) -> None:
    """The caller holds the thread's turn lock. Follow with `drop_stale_vectors`."""
    db, thread = store.db, detach(store, thread)
    store.storage.saver.delete_thread(thread.thread_id)
    some = "SELECT id FROM messages WHERE thread = ? LIMIT 5000"
    while ids := db.column(some, thread.id):
        for piece in piecemeal(ids, 50):
            with db.transaction():
                gone = db.rows("DELETE FROM messages WHERE id IN (*) RETURNING id, body, searchable, live", piece)
                # Damage must not keep anything from being deleted. What stays listed is lost with the lists' key.
                with suppress(StorageError):
                    _unlist(store, thread, stored([row for row in gone if row[2]]))
                lost = sum(searchable * live for *_, searchable, live in gone)
                db.run("UPDATE scopes SET size = size - ? WHERE id = ?", lost, thread.agent)
    db.run("DELETE FROM threads WHERE id = ?", thread.id)


def delete_threads(store: AgentStore, *, hidden_only: bool = False) -> None:
    """The hidden ones are consolidation's copies, which its next pass makes anew, and those that were detached."""
    while threads := [thread for thread in store.threads.all(hidden=True) if thread.hidden or not hidden_only]:
        for thread in threads:
            with store.storage.locks.hold(turn_lock(thread.thread_id)):
                delete_thread(store, thread)


def _unlist(store: AgentStore, thread: Thread, rows: list[StoredEntry]) -> None:
    store.storage.keywords.remove("messages", thread.agent, sorted((row.row, search_text(row.entry)) for row in rows))


def changed_by(redactor: Redactor, log: Log) -> list[tuple[StoredEntry, Entry]]:
    return [(row, entry) for row in log.every_entry() if (entry := redactor(row.entry)) is not row.entry]


def redact(store: AgentStore, thread: Thread, redactor: Redactor) -> Thread | None:
    """Returns the thread as it was when it was clean. Follow with `drop_stale_vectors`."""
    with store.storage.locks.hold(turn_lock(thread.thread_id)):
        if store.threads.is_reachable(thread):
            store.storage.saver.rewrite(thread.thread_id, redactor)
        overwrite(log := Log(store, thread), changed_by(redactor, log))
        return store.threads.find(thread.thread_id)


def overwrite(log: Log, changes: list[tuple[StoredEntry, Entry]]) -> None:
    """Writes entries over these rows, in this order. The caller holds the turn lock."""
    store, db, thread = log.store, log.store.db, log.thread
    for piece in piecemeal(changes, 50):
        with store.holding(store.scope()), db.transaction():
            listed = "SELECT id, live FROM messages WHERE id IN (*) AND searchable = 1"
            live: dict[int, int] = dict(db.rows(listed, [row.row for row, _ in piece]))
            _unlist(store, thread, [row for row, _ in piece if row.row in live])
            for row, entry in piece:
                log.overwrite(StoredEntry(row.row, entry))
            emptied = [row.row for row, entry in piece if entry.get("notice") == DELETED and entry["role"] == "event"]
            db.run(
                "UPDATE messages SET role = 'event', imported = 1, searchable = 0, spoken = 0, unembedded = 0 "
                "WHERE id IN (*)",
                emptied,
            )
            kept = [(row.row, search_text(entry)) for row, entry in piece if row.row in live.keys() - emptied]
            store.storage.keywords.add("messages", thread.agent, sorted(kept))
            db.run("UPDATE messages SET unembedded = 1 WHERE id IN (*)", [row for row, _ in kept])
            lost = sum(live.get(row, 0) for row in emptied)
            db.run("UPDATE scopes SET size = size - ?, epoch = epoch + 1 WHERE id = ?", lost, thread.agent)
            # A quote may end in the middle of what was removed, so all of it goes.
            store.facts.unquote((thread.name, row.entry["id"]) for row, _ in piece if row.entry["id"])


def drop_stale_vectors(store: AgentStore) -> None:
    """Keep only the vectors of messages that still say what was embedded. The rest are made anew later."""

    def batches() -> Iterator[Batch]:
        for batch in store.storage.vectors.pages(scope, "embeddings"):
            rows = list(map(int, batch["ids"]))
            same = "SELECT id FROM messages WHERE id IN (*) AND scope + 0 = ? AND searchable = 1 AND unembedded = 0"
            good = set(store.db.column(same, rows, scope.id))
            keep = [at for at, row in enumerate(rows) if row in good]
            yield {"ids": [batch["ids"][at] for at in keep], "embeddings": batch["embeddings"][keep]}

    with store.holding(store.scope()) as scope:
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
