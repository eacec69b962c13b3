"""Rebuilds what is derived from the two records: checkpoints and Chroma."""

from contextlib import suppress

from mempage.errors import StorageError
from mempage.records import ReindexReport
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival import upkeep as archival
from mempage.stores.archival.passages import Archive
from mempage.stores.locks import turn_lock
from mempage.stores.recall import upkeep as recall
from mempage.stores.upkeep import jobs


def reindex(store: AgentStore) -> ReindexReport:
    # Or Chroma would bring back what an unfinished job has deleted. If that job fails, it may need this one.
    with suppress(StorageError):
        jobs.finish(store)
    threads, kept = store.threads, []
    for thread in threads.all():
        with store.storage.locks.hold(turn_lock(thread.thread_id)):
            if not (threads.is_reachable(thread) and recall.restore(store, thread)):
                kept.append(thread.name)
    with store.holding(store.scope()) as agent:
        if agent.exists:
            recall.rebuild(store, agent)
    for scope in store.archival.changeable():
        with store.holding(scope) as scope:
            archival.rebuild(Archive(store, scope))
    passages = sum(scope.size for scope in store.archival.changeable())
    return ReindexReport(messages=store.scope().size, passages=passages, kept_threads=tuple(kept))
