"""Removes one string from everything that an agent has stored."""

from mempage.records import ErasureReport
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival import upkeep as archival
from mempage.stores.archival.passages import Archive
from mempage.stores.recall import upkeep as recall
from mempage.stores.recall.log import Log
from mempage.stores.redactor import Redactor


def survey(store: AgentStore, text: str) -> ErasureReport:
    redactor, threads = Redactor(text), store.threads
    counts = {thread: len(recall.changed_by(redactor, Log(store, thread))) for thread in threads.all()}
    kept = [
        f"block {block.label} of {block.shared}"
        for block in store.core.all().values()
        if block.shared and block.read_only and redactor.text(block.value) != block.value
    ]
    kept += [
        f"archive {scope.name}"
        for scope, read_only in store.archival.attached()
        if read_only and archival.changed_by(redactor, Archive(store, scope))
    ]
    writable = store.archival.changeable()
    versions = store.core.changed_by(redactor.text)
    reachable = [thread.thread_id for thread in counts if threads.is_reachable(thread)]
    metadata = (about for thread_id in reachable for about in store.storage.saver.metadata(thread_id))
    return ErasureReport(
        checkpoints=sum(redactor(about) is not about for about in metadata),
        threads=sum(map(bool, counts.values())),
        messages=sum(counts.values()),
        block_versions=len(versions),
        passages=sum(len(archival.changed_by(redactor, Archive(store, scope))) for scope in writable),
        reminders=sum(
            redactor.text(reminder.text) != reminder.text for reminder in store.reminders.all(forgotten=True)
        ),
        shared_kept=tuple(kept),
        unreachable_threads=tuple(
            thread.thread_id
            for thread, count in counts.items()
            if (count or versions) and thread.thread_id not in reachable
        ),
    )


def redact(store: AgentStore, text: str) -> None:
    """Each part can be repeated, and none depends on what an earlier run knew."""
    redactor, threads = Redactor(text), store.threads
    store.core.redact(redactor.text)
    store.reminders.redact(redactor.text)
    cleaned = {recall.redact(store, thread, redactor) for thread in threads.all(hidden=True)}
    for scope in store.archival.changeable():
        with store.holding(scope) as scope:
            archival.redact(Archive(store, scope), redactor)
    store.archival.catch_up()
    # A turn that was running may have saved the text, and a later one may have found it.
    for thread in threads.all(hidden=True):
        if thread not in cleaned:
            recall.redact(store, thread, redactor)
    store.core.redact(redactor.text)
    store.reminders.redact(redactor.text)
    store.redact_receipts(redactor.text)
    recall.drop_stale_vectors(store)
