"""Forgetting on request. It hides and destroys nothing, since a model can be wrong or misled."""

import json
import re
import zlib
from collections.abc import Collection, Iterator, Sequence

from mempage.entries import DELETED, LOOKUP_TOOLS, Entry, full_text, opens_turn, to_json
from mempage.knowledge.tiers import Knowledge
from mempage.language.vocabulary import content_of
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import Archive, StoredPassage
from mempage.stores.facts import Fact, stands
from mempage.stores.recall.log import Log
from mempage.stores.recall.marks import Mark, Named, identity
from mempage.stores.recall.reader import ThreadMessage
from mempage.stores.recall.threads import Thread
from mempage.stores.sql.scopes import Scope

_ANY_USER = content_of("user 用户")
# A longer text is seldom repeated whole, and is known by its start.
_COMPARED_CHARS = 300
_CODE = re.compile(r"(?!(?:19|20)\d\d$|\d0+$|\d+(?:st|nd|rd|th|am|pm)$)(?=.*\d).{4}")


def cause_of(asked: Named | str) -> str:
    """For a message's name or a passage's id."""
    return json.dumps(asked, ensure_ascii=False)


def forget(
    store: AgentStore, messages: Sequence[ThreadMessage], passages: Sequence[tuple[Scope, StoredPassage]] = ()
) -> None:
    """With a message go the facts from it. With a fact go the messages behind it, but not their other facts."""
    knowledge, browser = Knowledge(store, "forgetting"), store.recall
    for block in knowledge.writable_blocks():
        knowledge.lines(block.label)
    traces = _Traces()
    facts: list[tuple[Knowledge, list[Fact], str]] = []
    for message in messages:
        cause, learned = cause_of(message.name), knowledge.facts.from_messages([message.name])
        traces.add(cause, [full_text(message.row.entry), *(fact.text for fact in learned)], [message])
        facts.append((knowledge, learned, cause))
    for scope, passage in passages:
        holder, cause = Knowledge(store, "forgetting", scope), cause_of(passage.uid)
        tellings = holder.adopt(passage)
        traces.add(cause, [passage.text], browser.by_name({fact.source for fact in tellings}), passage.uid)
        facts.append((holder, tellings, cause))
    # Marked first, so that a turn that is running cannot learn or summarise it behind the search for echoes.
    with store.db.transaction():
        _mark(store, [Mark("forgotten", *name, cause) for name, causes in traces.named.items() for cause in causes])
        for holder, tellings, cause in facts:
            for fact in tellings:
                holder.facts.change([fact], forgotten=fact.forgotten or cause)
                for label in holder.take_line(fact.text):
                    holder.facts.change([fact], block=label)
    for thread in store.threads.all():
        _mark(store, list(traces.echoes(store, thread)))


def _mark(store: AgentStore, marks: list[Mark]) -> None:
    with store.db.transaction():
        store.marks.add(marks)
        store.marks.drop_windows()


def _all_words(entry: Entry) -> str:
    return " ".join(
        [full_text(entry), entry.get("thoughts", ""), *(to_json([*c["args"].values()]) for c in entry.get("calls", ()))]
    )


class _Traces:
    """Finds where the agent has repeated what is to be forgotten: in replies, calls, results and summaries."""

    def __init__(self) -> None:
        self.named: dict[Named, list[str]] = {}
        self._words: list[tuple[str, set[str]]] = []
        self._refs: list[tuple[str, str]] = []

    def add(self, cause: str, texts: list[str], messages: list[ThreadMessage], *refs: str) -> None:
        self._words += [(cause, words) for text in texts if (words := content_of(text[:_COMPARED_CHARS]) - _ANY_USER)]
        # A number or code gives itself away, whatever is said around it.
        self._words += [
            (cause, {word}) for own, words in self._words if own == cause for word in words if _CODE.match(word)
        ]
        self._refs += [(cause, ref) for ref in (*refs, *(message.row.ref for message in messages))]
        for message in messages:
            self.named.setdefault(message.name, []).append(cause)

    def _in(self, entry: Entry, answering: Collection[str]) -> set[str]:
        """An answer to a forgotten message goes if it shares a word with it. Any other has to have them all."""
        words = content_of(_all_words(entry))
        causes = {cause for cause, own in self._words if (own & words if cause in answering else own <= words)}
        if entry.get("name") in LOOKUP_TOOLS:
            causes |= {
                cause
                for cause, ref in self._refs
                if f"{ref} (" in entry["text"] or ref == entry.get("args", {}).get("id")
            }
        return causes

    def echoes(self, store: AgentStore, thread: Thread) -> Iterator[Mark]:
        answering: Collection[str] = ()
        first_at: dict[str, int] = {}
        of_step: set[str] = set()
        for row in Log(store, thread).entries():
            entry, causes = row.entry, set(self.named.get((thread.name, identity(row.entry)), ()))
            if opens_turn(entry):
                answering = causes
            elif "notice" not in entry:
                causes |= self._in(entry, answering)
            if entry["role"] == "summary":
                causes |= {cause for cause, position in first_at.items() if position < entry["start"]}
            elif entry["role"] == "tool":
                causes |= of_step
                answering = {*answering, *causes}
            else:
                of_step = causes if "calls" in entry else set()
            for cause in causes:
                first_at.setdefault(cause, row.position)
                yield Mark("forgotten", thread.name, identity(entry), cause)


def hide_request(store: AgentStore, thread: str, turn: Sequence[Entry]) -> None:
    """A request to forget tends to repeat what it is about. `turn` starts with that request."""
    cause = cause_of((thread, identity(turn[0])))
    _mark(store, [Mark("forgotten", thread, identity(entry), cause) for entry in turn])


def checksum(store: AgentStore) -> int:
    """Changes whenever something is forgotten or restored."""
    causes = {mark.cause for mark in store.marks.of("forgotten")} | {f.forgotten for f in store.facts.forgotten()}
    return zlib.crc32("".join(sorted(filter(None, causes))).encode())


def forgotten_in(store: AgentStore, scope: Scope) -> list[StoredPassage]:
    texts = [fact.text for fact in store.facts_in(scope).forgotten()]
    return list(Archive(store, scope).by_text(texts).values()) if texts else []


def forgotten(store: AgentStore) -> tuple[list[ThreadMessage], list[tuple[Scope, StoredPassage]]]:
    """The messages that were asked for, and all passages."""
    marks, browser = store.marks.of("forgotten"), store.recall
    asked = {(m.thread, m.message) for m in marks if m.cause == cause_of((m.thread, m.message))}
    results = [p for _, name in asked if name.startswith("tool:") for p in browser.at(float(name.rpartition(":")[2]))]
    passages = [(scope, one) for scope in store.archival.changeable() for one in forgotten_in(store, scope)]
    messages = browser.by_name(asked) + [result for result in results if result.name in asked]
    return [message for message in messages if message.row.entry.get("notice") != DELETED], passages


def restore(
    store: AgentStore, messages: Sequence[ThreadMessage], passages: Sequence[tuple[Scope, StoredPassage]] = ()
) -> None:
    """What went along with something else brings that back too."""
    marks, causes = store.marks.of("forgotten"), set[str]()
    for message in messages:
        own = {mark.cause for mark in marks if (mark.thread, mark.message) == message.name}
        causes |= own & {cause_of(message.name)} or own
    for scope, passage in passages:
        causes |= {cause_of(passage.uid), *(f.forgotten for f in store.facts_in(scope).of(passage.text) if f.forgotten)}
    # A fact holds one cause. It stays forgotten, under its message's, if that message was asked for too.
    remaining = {mark.cause for mark in marks} - causes
    with store.db.transaction():
        store.marks.remove(mark for mark in marks if mark.cause in causes)
        store.marks.drop_windows()
        for scope in store.archival.changeable():
            knowledge = Knowledge(store, "restoring", scope)
            back = [fact for fact in knowledge.facts.forgotten() if fact.forgotten in causes]
            for fact in back:
                knowledge.facts.change([fact], forgotten=min(remaining & {cause_of(fact.source)}, default=None))
            for fact in back:
                label = next((told.block for told in knowledge.facts.of(fact.text) if told.block), None)
                if label and stands(knowledge.facts.of(fact.text)):
                    knowledge.put_line(label, fact.text)
