"""Removes a whole agent."""

from mempage.records import ErasureReport
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival import upkeep as archival
from mempage.stores.archival.passages import Archive
from mempage.stores.recall import upkeep as recall


def survey(store: AgentStore) -> ErasureReport:
    threads, blocks = store.threads, store.core
    rows, scopes = blocks.changeable(alone=True), store.archival.changeable(alone=True)
    kept = [f"block {block.label} of {block.shared}" for row, block in blocks.stored().values() if row not in rows]
    ids = {scope.id for scope in scopes}
    kept += [f"archive {scope.name}" for scope, _ in store.archival.attached() if scope.id not in ids]
    return ErasureReport(
        threads=len(threads.all()),
        messages=store.scope().size,
        block_versions=sum(len(blocks.versions(row)) for row in rows),
        passages=sum(scope.size for scope in scopes),
        reminders=len(store.reminders.all(forgotten=True)),
        shared_kept=tuple(kept),
        unreachable_threads=tuple(t.thread_id for t in threads.all() if not threads.is_reachable(t)),
    )


def erase(store: AgentStore) -> None:
    """Threads go first, which waits for running turns. The agent's row goes last, so a second run finds the rest."""
    recall.delete_threads(store)
    for scope in store.archival.changeable(alone=True):
        with store.holding(scope) as scope:
            archival.erase(Archive(store, scope))
    with store.holding(store.scope()) as agent, store.dropping(agent):
        store.reminders.erase()
        store.core.erase()
        store.archival.detach_all()
        store.marks.erase()
