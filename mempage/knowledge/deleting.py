"""Deletes threads and passages for good, with what came of them.

One transaction takes them out of every read and notes a job, which then clears the files.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack

from mempage.knowledge.corrections import reword
from mempage.knowledge.lines import has_line
from mempage.knowledge.tiers import Knowledge
from mempage.records import ErasureReport
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import StoredPassage
from mempage.stores.facts import StoredFact
from mempage.stores.locks import turn_lock
from mempage.stores.recall import upkeep as recall
from mempage.stores.recall.marks import UNSEEN
from mempage.stores.upkeep.deletion import Deleted
from mempage.stores.upkeep.jobs import finishing, note_deleted


def delete_thread(store: AgentStore, name: str) -> ErasureReport:
    with finishing(store), ExitStack() as turns:
        for thread in store.threads.named(name):
            turns.enter_context(store.storage.locks.hold(turn_lock(thread.thread_id)))
        threads, size, knowledge = store.threads.named(name), store.scope().size, Knowledge(store)
        unreachable = tuple(thread.thread_id for thread in threads if not store.threads.is_reachable(thread))
        _delete_shared_lessons(store, {thread.name for thread in threads})
        with knowledge.changing():
            # A line that the model saved gets its source only when somebody asks.
            knowledge.lines.all()
            facts, names = knowledge.facts.all(), {thread.name for thread in threads}
            told = [fact for fact in facts if fact.thread in names]
            texts = knowledge.untell(told)
            # What a file says too, or was there before the thread said it, has not come from it alone.
            said = store.recall.including(*UNSEEN).by_name({fact.source for fact in told})
            times = {message.name: message.row.entry["time"] for message in said}
            first = {fact.text: times.get(fact.source, -math.inf) for fact in reversed(told)}
            filed = knowledge.archive.by_text(texts).values()
            passages = [one for one in filed if not one.sources and one.time >= first.get(one.text, -math.inf)]
            hidden = [recall.detach(store, thread) for thread in threads]
            gone = set(texts)
            deleted = _delete(store, knowledge, passages, [fact for fact in facts if fact.text in gone])
            note_deleted(store, deleted._replace(threads=True))
        for thread in hidden:
            with store.storage.locks.hold(turn_lock(thread.thread_id)):
                recall.delete_thread(store, thread)
        messages = max(size - store.scope().size, 0)
    return ErasureReport(
        threads=len(threads), messages=messages, passages=len(passages), unreachable_threads=unreachable
    )


def _delete_shared_lessons(store: AgentStore, threads: set[str]) -> None:
    for scope in (scope for scope in store.archival.changeable() if scope.kind == "shared"):
        knowledge = Knowledge(store, scope=scope)
        with knowledge.changing():
            if told := [fact for fact in knowledge.own_lessons() if fact.thread in threads]:
                passages = list(knowledge.archive.by_text(knowledge.untell(told)).values())
                note_deleted(store, _delete(store, knowledge, passages, told))


def delete_passages(store: AgentStore, uids: Sequence[str]) -> None:
    """Nothing is deleted if one of them is unknown or read-only."""
    scopes = {(scope := store.archival.holder_of(uid).scope).id: scope for uid in uids}
    with finishing(store):
        for scope in scopes.values():
            knowledge = Knowledge(store, scope=scope)
            with knowledge.changing():
                passages = knowledge.archive.by_uid(list(uids))
                facts = [fact for filed in passages for fact in knowledge.adopt(filed)]
                for filed in passages:
                    reword(knowledge, filed.text, None)
                note_deleted(store, _delete(store, knowledge, passages, facts))


def _delete(store: AgentStore, knowledge: Knowledge, passages: list[StoredPassage], facts: list[StoredFact]) -> Deleted:
    knowledge.archive.index([(filed, None) for filed in passages])
    history = "\n".join(version.value for row in store.core.changeable() for version in store.core.versions(row))
    return Deleted(
        archives=[knowledge.archive.scope.id] if passages else [],
        ids=[*(filed.uid for filed in passages), *(fact.uid for fact in facts)],
        lines=[text for text in {fact.text for fact in facts} if has_line(history, text)],
    )
