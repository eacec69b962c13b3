"""Removes threads and whole agents."""

from mempage.records import ErasureReport
from mempage.stores import scope_vectors
from mempage.stores.core import Blocks, own_owner
from mempage.stores.locks import turn_lock
from mempage.stores.log import Log, search_text
from mempage.stores.passages import Archives
from mempage.stores.space import Scope, Space
from mempage.stores.threads import Thread, Threads

ERASED_AUTHOR = "(erased agent)"


def delete_thread(space: Space, thread: Thread) -> None:
    """The caller holds the thread's turn lock. Each part can be repeated."""
    scope = space.scope()
    _delete_checkpoints(space, thread)
    with space.holding(scope):
        log = Log(space, thread)
        rows = [row.row for page in log.pages() for row, searchable in page if searchable]
        scope_vectors.delete(space, space.fresh(scope), list(map(str, rows)))
        with space.db.transaction():
            log.checkout(None)
            for page in log.pages():
                indexed = [(row.row, search_text(row.entry)) for row, searchable in page if searchable]
                space.storage.keywords.remove("messages", scope.id, indexed)
            _delete_rows(space, thread)


def _delete_checkpoints(space: Space, thread: Thread) -> None:
    threads = Threads(space)
    if threads.is_reachable(thread):
        space.storage.saver.delete_thread(thread.thread_id)
    else:
        threads.mark_erased(thread.thread_id)


def _delete_rows(space: Space, thread: Thread) -> None:
    with space.db.transaction():
        space.db.run("DELETE FROM messages WHERE thread = ?", thread.id)
        space.db.run("DELETE FROM threads WHERE id = ?", thread.id)
    space.storage.windows.pop(thread.id)


def _split_shared(space: Space) -> tuple[list[int], list[Scope], list[str]]:
    """Shared blocks and archives that only this agent has attached, and the names of those that stay."""
    db, agent = space.db, space.scope().id
    blocks: list[int] = []
    archives: list[Scope] = []
    kept: list[str] = []
    for row, block in Blocks(space).stored(agent).values():
        if block.shared:
            if block.read_only or db.row("SELECT 1 FROM block_links WHERE block = ? AND agent <> ?", row, agent):
                kept.append(f"block {block.label} of {block.shared}")
            else:
                blocks.append(row)
    for scope, read_only in Archives(space).attached(agent):
        if read_only or db.row("SELECT 1 FROM archive_links WHERE scope = ? AND agent <> ?", scope.id, agent):
            kept.append(f"archive {scope.name}")
        else:
            archives.append(scope)
    return blocks, archives, kept


def _own_blocks(space: Space) -> list[int]:
    return space.db.column("SELECT id FROM blocks WHERE owner = ?", own_owner(space.scope().id))


def survey(space: Space) -> ErasureReport:
    threads = Threads(space)
    blocks, archives, kept = _split_shared(space)
    return ErasureReport(
        threads=len(threads.all()),
        messages=space.scope().size,
        block_versions=space.db.value(
            "SELECT count(*) FROM block_versions WHERE block IN (*)", _own_blocks(space) + blocks
        ),
        passages=sum(scope.size for scope in [space.scope("archive"), *archives]),
        shared_kept=tuple(kept),
        unreachable_threads=tuple(t.thread_id for t in threads.all() if not threads.is_reachable(t)),
    )


def erase(space: Space) -> None:
    """The agent's own row goes last, so a second run finds whatever the first left."""
    db, agent = space.db, space.scope()
    while threads := Threads(space).all(hidden=True):
        for thread in threads:
            with space.storage.locks.hold(turn_lock(thread.thread_id)):
                _delete_checkpoints(space, thread)
                _delete_rows(space, thread)
    blocks, archives, _ = _split_shared(space)
    for scope in [space.scope("archive"), *archives]:
        with space.holding(scope):
            _drop_vectors(space, scope)
            with db.transaction():
                space.storage.keywords.purge("passages", scope.id)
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
    with space.holding(agent):
        _drop_vectors(space, agent)
        with db.transaction():
            space.storage.keywords.purge("messages", agent.id)
            Blocks(space).delete(_own_blocks(space) + blocks)
            db.run(
                "UPDATE block_versions SET author = ?, message = NULL WHERE author IN (*) "
                "AND block IN (SELECT id FROM blocks WHERE owner LIKE ?)",
                *(ERASED_AUTHOR, space.authors, "shared:%"),
            )
            for table in ("block_links", "archive_links", "receipts"):
                db.run(f"DELETE FROM {table} WHERE agent = ?", agent.id)
            db.run("DELETE FROM scopes WHERE id = ?", agent.id)


def _drop_vectors(space: Space, scope: Scope) -> None:
    if (scope := space.fresh(scope)).exists:
        scope_vectors.drop_leftovers(space, scope)
        space.storage.vectors.drop(scope.collection)
