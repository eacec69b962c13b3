"""Removes threads and whole agents."""

from mempage.records import ErasureReport
from mempage.stores.agent_store import AgentStore, Scope
from mempage.stores.archival.passages import Archives
from mempage.stores.core import Blocks, own_owner
from mempage.stores.locks import turn_lock
from mempage.stores.recall.log import Log, search_text
from mempage.stores.recall.threads import Thread, Threads

ERASED_AUTHOR = "(erased agent)"


def delete_thread(store: AgentStore, thread: Thread) -> None:
    """The caller holds the thread's turn lock. Each part can be repeated."""
    scope = store.scope()
    _delete_checkpoints(store, thread)
    with store.holding(scope):
        log = Log(store, thread)
        rows = [row.row for page in log.pages() for row, searchable in page if searchable]
        store.storage.vectors.delete(store.fresh(scope), list(map(str, rows)))
        with store.db.transaction():
            log.checkout(None)
            for page in log.pages():
                indexed = [(row.row, search_text(row.entry)) for row, searchable in page if searchable]
                store.storage.keywords.remove("messages", scope.id, indexed)
            _delete_rows(store, thread)


def _delete_checkpoints(store: AgentStore, thread: Thread) -> None:
    threads = Threads(store)
    if threads.is_reachable(thread):
        store.storage.saver.delete_thread(thread.thread_id)
    else:
        threads.mark_erased(thread.thread_id)


def _delete_rows(store: AgentStore, thread: Thread) -> None:
    with store.db.transaction():
        store.db.run("DELETE FROM messages WHERE thread = ?", thread.id)
        store.db.run("DELETE FROM threads WHERE id = ?", thread.id)
    store.storage.windows.pop(thread.id)


def _split_shared(store: AgentStore) -> tuple[list[int], list[Scope], list[str]]:
    """Shared blocks and archives that only this agent has attached, and the names of those that stay."""
    db, agent = store.db, store.scope().id
    blocks: list[int] = []
    archives: list[Scope] = []
    kept: list[str] = []
    for row, block in Blocks(store).stored(agent).values():
        if block.shared:
            if block.read_only or db.row("SELECT 1 FROM block_links WHERE block = ? AND agent <> ?", row, agent):
                kept.append(f"block {block.label} of {block.shared}")
            else:
                blocks.append(row)
    for scope, read_only in Archives(store).attached(agent):
        if read_only or db.row("SELECT 1 FROM archive_links WHERE scope = ? AND agent <> ?", scope.id, agent):
            kept.append(f"archive {scope.name}")
        else:
            archives.append(scope)
    return blocks, archives, kept


def _own_blocks(store: AgentStore) -> list[int]:
    return store.db.column("SELECT id FROM blocks WHERE owner = ?", own_owner(store.scope().id))


def survey(store: AgentStore) -> ErasureReport:
    threads = Threads(store)
    blocks, archives, kept = _split_shared(store)
    return ErasureReport(
        threads=len(threads.all()),
        messages=store.scope().size,
        block_versions=store.db.value(
            "SELECT count(*) FROM block_versions WHERE block IN (*)", _own_blocks(store) + blocks
        ),
        passages=sum(scope.size for scope in [store.scope("archive"), *archives]),
        shared_kept=tuple(kept),
        unreachable_threads=tuple(t.thread_id for t in threads.all() if not threads.is_reachable(t)),
    )


def erase(store: AgentStore) -> None:
    """The agent's own row goes last, so a second run finds whatever the first left."""
    db, agent = store.db, store.scope()
    while threads := Threads(store).all(hidden=True):
        for thread in threads:
            with store.storage.locks.hold(turn_lock(thread.thread_id)):
                _delete_checkpoints(store, thread)
                _delete_rows(store, thread)
    blocks, archives, _ = _split_shared(store)
    for scope in [store.scope("archive"), *archives]:
        with store.holding(scope):
            store.storage.vectors.drop(store.fresh(scope))
            with db.transaction():
                store.storage.keywords.purge("passages", scope.id)
                for table in (
                    "passages",
                    "passage_tags",
                    "tag_counts",
                    "citations",
                    "files",
                    "archive_links",
                ):
                    db.run(f"DELETE FROM {table} WHERE scope = ?", scope.id)
                db.run("DELETE FROM scopes WHERE id = ?", scope.id)
    with store.holding(agent):
        store.storage.vectors.drop(store.fresh(agent))
        with db.transaction():
            store.storage.keywords.purge("messages", agent.id)
            Blocks(store).delete(_own_blocks(store) + blocks)
            db.run(
                "UPDATE block_versions SET author = ?, message = NULL WHERE author IN (*) "
                "AND block IN (SELECT id FROM blocks WHERE owner LIKE ?)",
                *(ERASED_AUTHOR, store.authors, "shared:%"),
            )
            for table in ("block_links", "archive_links", "receipts"):
                db.run(f"DELETE FROM {table} WHERE agent = ?", agent.id)
            db.run("DELETE FROM scopes WHERE id = ?", agent.id)
