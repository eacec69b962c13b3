"""Rebuilds what is derived from the two records: checkpoints and Chroma."""

from collections.abc import Iterator

from mempage.errors import StorageError
from mempage.records import ReindexReport
from mempage.stores import embedding
from mempage.stores.agent_store import AgentStore, Scope
from mempage.stores.archival.passages import Archive, Archives, StoredPassage, batch_of
from mempage.stores.locks import turn_lock
from mempage.stores.recall.corpus import vectors_of
from mempage.stores.recall.log import Log, search_text, stored
from mempage.stores.recall.threads import Thread, Threads

_PAGE = 500


def reindex(store: AgentStore) -> ReindexReport:
    threads, kept = Threads(store), []
    for thread in threads.all():
        with store.storage.locks.hold(turn_lock(thread.thread_id)):
            if not (threads.is_reachable(thread) and _restore(store, thread)):
                kept.append(thread.name)
    archives = Archives(store)
    writable = [store.scope("archive"), *(scope for scope, read_only in archives.attached() if not read_only)]
    for scope in [store.scope(), *writable]:
        if scope.exists:
            with store.holding(scope):
                (_rebuild_recall if scope.kind == "recall" else _rebuild_archive)(store, store.fresh(scope))
    return ReindexReport(
        messages=store.scope().size,
        passages=sum(store.fresh(scope).size for scope in writable),
        kept_threads=tuple(kept),
    )


def _restore(store: AgentStore, thread: Thread) -> bool:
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


def _searchable(store: AgentStore, scope: Scope) -> Iterator[list[int]]:
    rows = store.db.column("SELECT id FROM messages WHERE scope = ? AND searchable = 1 ORDER BY id", scope.id)
    return (rows[start : start + _PAGE] for start in range(0, len(rows), _PAGE))


def _rebuild_recall(store: AgentStore, scope: Scope) -> None:
    db, keywords = store.db, store.storage.keywords
    select = "SELECT id, body FROM messages WHERE id IN (*) ORDER BY id"
    with db.transaction():
        # Written first, so that on Postgres the agent's turns wait for the new word lists.
        db.run("UPDATE scopes SET epoch = epoch + 1 WHERE id = ?", scope.id)
        keywords.purge("messages", scope.id)
        for rows in _searchable(store, scope):
            keywords.add("messages", scope.id, [(r.row, search_text(r.entry)) for r in stored(db.rows(select, rows))])
        db.run(
            "UPDATE scopes SET size = (SELECT count(*) FROM messages WHERE scope = ? AND searchable = 1 AND live = 1) "
            "WHERE id = ?",
            *(scope.id, scope.id),
        )
    if store.embedder.enabled:
        pages = list(_searchable(store, scope))
        batches = (vectors_of(store, stored(db.rows(select, rows))) for rows in pages)
        embedding.replace(store, scope, batches, store.embedder.identity)
        for rows in pages:
            db.run("UPDATE messages SET unembedded = 0 WHERE id IN (*) AND unembedded = 1", rows)


def _rebuild_archive(store: AgentStore, scope: Scope) -> None:
    archive, db = Archive(store, scope), store.db
    try:
        for batch in store.storage.vectors.pages(scope, "documents", "metadatas"):
            with db.transaction():
                for uid, text, metadata in zip(batch["ids"], batch["documents"], batch["metadatas"], strict=True):
                    archive.save(StoredPassage.of((0, scope.id, uid, metadata["time"], metadata["details"], text)))
    except StorageError:
        # A damaged collection is rebuilt from the copy in SQL. One that is only out of reach fails below.
        if not db.row("SELECT 1 FROM passages WHERE scope = ? LIMIT 1", scope.id):
            raise
    with db.transaction():
        store.storage.keywords.purge("passages", scope.id)
        for table in ("passage_tags", "tag_counts", "citations"):
            db.run(f"DELETE FROM {table} WHERE scope = ?", scope.id)
        db.run("UPDATE scopes SET size = 0 WHERE id = ?", scope.id)
        for page in archive.pages():
            archive.index([(None, filed) for filed in page])
    if store.embedder.enabled:
        batches = (batch_of(page, store.embedder.documents([f.text for f in page])) for page in archive.pages())
        embedding.replace(store, scope, batches, store.embedder.identity)
