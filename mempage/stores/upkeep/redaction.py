"""Removes one string from everything that an agent has stored."""

from mempage.records import ErasureReport
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival import upkeep as archival
from mempage.stores.archival.passages import Archive, Archives
from mempage.stores.core import Blocks
from mempage.stores.recall import upkeep as recall
from mempage.stores.recall.log import Log
from mempage.stores.recall.threads import Threads
from mempage.stores.redactor import Redactor
from mempage.stores.timers import Timers


def survey(store: AgentStore, text: str) -> ErasureReport:
    redactor, threads = Redactor(text), Threads(store)
    counts = {thread: sum(1 for _ in recall.changed_by(redactor, Log(store, thread))) for thread in threads.all()}
    kept = [
        f"block {block.label} of {block.shared}"
        for block in Blocks(store).all().values()
        if block.shared and block.read_only and text in block.value
    ]
    kept += [
        f"archive {scope.name}"
        for scope, read_only in Archives(store).attached()
        if read_only and archival.changed_by(redactor, Archive(store, scope))
    ]
    writable = Archives(store).changeable()
    versions = Blocks(store).changed_by(redactor.text)
    reachable = [thread.thread_id for thread in counts if threads.is_reachable(thread)]
    metadata = (about for thread_id in reachable for about in store.storage.saver.metadata(thread_id))
    return ErasureReport(
        checkpoints=sum(redactor(about) is not about for about in metadata),
        threads=sum(map(bool, counts.values())),
        messages=sum(counts.values()),
        block_versions=len(versions),
        passages=sum(len(archival.changed_by(redactor, Archive(store, scope))) for scope in writable),
        reminders=sum(redactor.text(timer.text) != timer.text for timer in Timers(store).all()),
        shared_kept=tuple(kept),
        unreachable_threads=tuple(
            thread.thread_id
            for thread, count in counts.items()
            if (count or versions) and thread.thread_id not in reachable
        ),
    )


def redact(store: AgentStore, text: str) -> None:
    """Each part can be repeated, and none depends on what an earlier run knew."""
    redactor, threads = Redactor(text), Threads(store)
    Blocks(store).redact(redactor.text)
    Timers(store).redact(redactor.text)
    cleaned = {recall.redact(store, thread, redactor) for thread in threads.all(hidden=True)}
    for scope in Archives(store).changeable():
        with store.holding(scope) as scope:
            archival.redact(Archive(store, scope), redactor)
    Archives(store).catch_up()
    # A turn that was running may have saved the text, and a later one may have found it.
    for thread in threads.all(hidden=True):
        if thread not in cleaned:
            recall.redact(store, thread, redactor)
    Blocks(store).redact(redactor.text)
    Timers(store).redact(redactor.text)
    store.redact_receipts(redactor.text)
    with store.holding(store.scope()) as agent:
        recall.drop_stale_vectors(store, agent)
