"""Deletes the messages from before a time.

Each leaves an empty entry in its place. So the chain of keys holds, a head on any checkpointer still names a window,
and a message that is resent under its id is not taken in again.
"""

from collections.abc import Iterator

from mempage.entries import DELETED, Entry, StoredEntry, is_searchable
from mempage.records import ErasureReport
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import Archive
from mempage.stores.checkpoints import pruning
from mempage.stores.facts import Facts
from mempage.stores.locks import turn_lock
from mempage.stores.recall import upkeep as recall
from mempage.stores.recall.log import Log
from mempage.stores.recall.marks import UNSEEN
from mempage.stores.recall.threads import Thread
from mempage.stores.upkeep.deletion import Deleted, cited_by

_WITHDRAWN = "This result quoted messages that have been deleted."


def _is_old(entry: Entry, before: float) -> bool:
    return entry["time"] < before and entry.get("notice") != DELETED


def _emptied(entry: Entry) -> Entry:
    empty = Entry(id=entry["id"], role="event", text="", time=entry["time"], notice=DELETED)
    empty |= {"key": entry["key"], "parent": entry["parent"]}
    if entry["role"] != "summary":
        return empty | {"imported": True}
    # The window starts where it did, so nothing has to be summarised again.
    empty |= {"role": "summary", "start": entry["start"]}
    return empty | {"anchor": entry["anchor"]} if "anchor" in entry else empty


def _quotes_old(store: AgentStore, entry: Entry, before: float) -> bool:
    refs = [ref for ref in cited_by(entry) if ref[0] == "m" and entry["text"] != _WITHDRAWN]
    found = map(store.recall.including(*UNSEEN).by_ref, refs)
    return any(not one or one.row.entry["time"] < before or one.row.entry["role"] == "summary" for one in found)


def _changes(log: Log, before: float) -> Iterator[tuple[StoredEntry, Entry]]:
    """Each entry, on any branch, that is old or was made from an old one, and what takes its place."""
    lost: set[int] = set()
    summaries: list[StoredEntry] = []
    for row in log.every_entry():
        if row.entry["role"] == "summary":
            summaries.append(row)
        elif (is_old := _is_old(row.entry, before)) or _quotes_old(log.store, row.entry, before):
            lost.add(row.position)
            yield row, _emptied(row.entry) if is_old else row.entry | {"text": _WITHDRAWN}
    live = {row.row for row in log.entries() if row.entry["role"] == "summary"} if lost else set()
    # A summary grows from the one before. After an empty one it knows only what was in the window then.
    first = earliest = min(lost, default=None)
    for row in sorted(summaries, key=lambda row: row.position):
        entry = row.entry
        if not entry["text"]:
            if row.row in live:
                first = min((at for at in lost if at >= entry["start"] or at == entry.get("anchor")), default=None)
        elif _is_old(entry, before) or ((at := first if row.row in live else earliest) and at < entry["start"]):
            yield row, _emptied(entry)


def _is_within_reach(store: AgentStore, thread: Thread) -> bool:
    return store.threads.is_reachable(thread) and pruning.is_possible(store.storage.saver, thread.thread_id)


def survey(store: AgentStore, before: float) -> ErasureReport:
    counts = {
        thread: [row.entry for row in Log(store, thread).every_entry() if _is_old(row.entry, before)]
        for thread in store.threads.all()
    }
    return ErasureReport(
        threads=sum(map(bool, counts.values())),
        messages=sum(is_searchable(entry) for old in counts.values() for entry in old),
        passages=len({piece.text for piece in store.facts.pasted() if piece.since < before}),
        unreachable_threads=tuple(t.thread_id for t, old in counts.items() if old and not _is_within_reach(store, t)),
    )


def expire(store: AgentStore, before: float) -> None:
    """It can be repeated. The caller holds the consolidation lock."""
    threads = store.threads
    cleaned = {_expire(store, thread.thread_id, before) for thread in threads.all(hidden=True)}
    # A turn that ran meanwhile may have found an old message of another thread.
    for thread in threads.all(hidden=True):
        if thread not in cleaned:
            _expire(store, thread.thread_id, before)
    recall.drop_stale_vectors(store)
    # Of a thread that went whole.
    store.facts.change([fact for fact in store.facts.all() if fact.since < before and fact.quote], quote="")


def drop_pieces(archive: Archive, before: float) -> Deleted:
    """Long messages are also filed in pieces. The caller holds the archive and a transaction."""
    facts = Facts(archive.store, archive.scope)
    facts.remove(old := [piece for piece in facts.pasted() if piece.since < before])
    texts = [text for text, tellings in facts.by_text(piece.text for piece in old).items() if not tellings]
    gone = archive.by_text(texts).values()
    archive.index([(filed, None) for filed in gone])
    return Deleted(archives=[archive.scope.id], ids=[filed.uid for filed in gone])


def _expire(store: AgentStore, thread_id: str, before: float) -> Thread | None:
    """Returns the thread as it was when it was clean."""
    with store.storage.locks.hold(turn_lock(thread_id)):
        if not (thread := store.threads.find(thread_id)):
            return None
        log = Log(store, thread)
        all_old = thread.head and all(row.entry["time"] < before for row in log.every_entry())
        # A consolidation's scratch thread is a copy, which its next pass makes anew.
        if thread.hidden or (thread.ours and all_old):
            recall.delete_thread(store, thread)
        elif changes := list(_changes(log, before)):
            if _is_within_reach(store, thread):
                pruning.prune(
                    store.storage.saver, thread_id, {entry["key"]: entry for _, entry in changes}, thread.head
                )
            # The summaries come first, since a second run would know them only by the old rows.
            recall.overwrite(log, changes[::-1])
        return thread
