"""Forgetting on request. It only hides, since a model can be wrong or misled: `restore` brings everything back."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from mempage.entries import DELETED, StoredEntry, opens_turn
from mempage.knowledge.corrections import twins
from mempage.knowledge.lines import APP
from mempage.knowledge.listing import Span, find_fact
from mempage.knowledge.origins import has_phrase
from mempage.knowledge.tiers import Knowledge
from mempage.knowledge.traces import EVERYTHING, Traces, cause_of, named
from mempage.language.sentences import sentences
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import Archive, StoredPassage
from mempage.stores.facts import StoredFact, stands
from mempage.stores.recall.log import Log
from mempage.stores.recall.marks import Mark, Named, identity, joined, spans_of
from mempage.stores.recall.reader import ThreadMessage
from mempage.stores.sql.scopes import Scope


class Forgetting:
    """Hides what is asked for, each thing under its own cause. `forgetting` makes one."""

    def __init__(self, store: AgentStore, author: str) -> None:
        self._store, self._author, self.knowledge = store, author, Knowledge(store, author)
        self.causes: set[str] = set()
        self.messages: set[Named] = set()
        """Those that have lost some or all of their words."""

    def message(self, message: ThreadMessage, parts: Sequence[str] = (), *, only_saves: bool = False) -> None:
        """Its facts go with it. With `only_saves` or `parts` of it, those that were learned from it stay."""
        self.causes.add(cause := cause_of(message.name))
        self._words(message.name, parts, cause)
        self._pieces(message.name, parts, cause)
        if not parts:
            facts = self.knowledge.facts.from_messages([message.name])
            _hide(self.knowledge, [fact for fact in facts if not (only_saves and fact.topic)], cause)

    def fact(self, text: str, uid: str, scope: Scope | None = None) -> None:
        """With it go the words that it rests on or, if they are not known, its message. Other facts of that stay."""
        holder = Knowledge(self._store, self._author, scope) if scope else self.knowledge
        if any(fact.forgotten in self.causes for fact in holder.facts.of(text)):
            return
        self.causes.add(cause := cause_of(uid))
        for passage in holder.archive.by_text([text]).values():
            holder.adopt(passage)
        tellings = holder.facts.of(text)
        tellings += holder.facts.by_uid(fact.parent for fact in tellings)
        tellings += twins(holder, tellings)
        for source in {fact.source for fact in tellings if fact.message}:
            quotes = [fact.text if fact.kind == "pasted" else fact.quote for fact in tellings if fact.source == source]
            self._words(source, parts := list(filter(None, quotes)), cause)
            if not any(fact.kind == "pasted" for fact in tellings):
                self._pieces(source, parts, cause)
        _hide(holder, tellings, cause)

    def _pieces(self, name: Named, parts: Sequence[str], cause: str) -> None:
        """A long message has copies of its words in the archive."""
        pieces = [fact for fact in self.knowledge.facts.from_messages([name]) if fact.kind == "pasted"]
        wanted = [sentence for part in parts for sentence in sentences(part)]
        having = [piece for piece in pieces if not parts or any(has_phrase(piece.text, one) for one in wanted)]
        _hide(self.knowledge, having, cause)

    def everything(self) -> None:
        """Documents stay, and so does what the app wrote in other blocks than `human`."""
        self.causes.add(EVERYTHING)
        self.knowledge.all_notes()
        texts = {fact.text for fact in self.knowledge.lines.all()}
        in_blocks = self.knowledge.lines.texts_in("\n".join(block.value for block in self._store.core.all().values()))
        others = in_blocks.keys() - texts
        if self._author != APP:
            others |= self.knowledge.lines.of_others()
        facts = self.knowledge.facts.all()
        _hide(self.knowledge, [fact for fact in facts if fact.message or fact.text not in others], EVERYTHING)
        self.messages.update(self._store.recall.including("refused").said_by_user())
        self._store.reminders.hide({reminder.uid: EVERYTHING for reminder in self._store.reminders.all()})

    def hidden(self) -> list[StoredFact]:
        """The facts that it has hidden so far."""
        facts = (
            fact for scope in self._store.archival.changeable() for fact in self._store.facts_in(scope).forgotten()
        )
        return [fact for fact in facts if fact.forgotten in self.causes and fact.kind != "pasted"]

    def _words(self, name: Named, parts: Sequence[str], cause: str) -> None:
        """With no parts, the whole entry."""
        said = named(self._store, [name]) if parts else []
        mark = Mark("forgotten", *name, cause, spans_of(said[0].row.entry["text"], parts) if said else "")
        for earlier in self._store.marks.on([name], "forgotten").get(name, ()):
            if earlier.cause == cause:
                self._store.marks.remove([earlier])
                mark = mark._replace(spans=joined(earlier.spans, mark.spans))
        self._store.marks.add([mark])
        self.messages.add(name)


@contextmanager
def forgetting(store: AgentStore, author: str = APP) -> Iterator[Forgetting]:
    """What the body asks for is hidden in one transaction. What the agent made of it follows."""
    work = Forgetting(store, author)
    with work.knowledge.changing():
        work.knowledge.lines.all()
        yield work
        store.marks.stamp(work.causes, store.recall.newest_row())
        store.marks.add(Mark("unswept", "", author, cause) for cause in work.causes)
        store.marks.drop_windows()
    _sweep(store)


def _hide(knowledge: Knowledge, facts: Sequence[StoredFact], cause: str) -> None:
    merged = knowledge.facts.made_from(facts)
    knowledge.facts.change([fact for fact in (*facts, *merged) if not fact.forgotten], forgotten=cause)
    for text in dict.fromkeys(fact.text for fact in (*facts, *merged)):
        knowledge.unmerge(text)


def _sweep(store: AgentStore) -> None:
    """It reads every thread, so it is no part of the transaction. After a crash, the next turn finishes it."""
    if owed := store.marks.of("unswept"):
        causes, author = {mark.cause for mark in owed}, owed[0].message
        traces = Traces(store, causes)
        for thread in store.threads.all():
            _follow(store, traces, thread.name, Log(store, thread).entries())
        _hide_lessons(store, author, {mark.cause for mark in owed})
        knowledge = Knowledge(store, author)
        with knowledge.changing():
            saved = [fact for fact in knowledge.facts.all() if fact.message and not (fact.forgotten or fact.topic)]
            of_answers = {m.name: m.cause for m in store.marks.of("forgotten") if m.cause in causes}
            replies = {one.name for one in named(store, {f.source for f in saved} & {*of_answers}) if _is_reply(one)}
            for fact in saved:
                cause = of_answers[fact.source] if fact.source in replies else traces.behind(fact.text, fact.source)
                if cause and not fact.parent:
                    _hide(knowledge, [fact], cause)
            store.marks.remove(owed)
            store.marks.drop_windows()


def _hide_lessons(store: AgentStore, author: str, causes: set[str]) -> None:
    """Those whose call or correction is hidden now, in shared archives too."""
    for holder in (Knowledge(store, author, scope) for scope in store.archival.changeable()):
        with holder.changing():
            for lesson in holder.own_lessons():
                left = "".join(one.row.entry["text"] for one in store.recall.by_name([lesson.source]))
                for mark in store.marks.on([lesson.source], "forgotten").get(lesson.source, ()):
                    if mark.cause in causes and not (lesson.quote and lesson.quote in left):
                        _hide(holder, [lesson], mark.cause)


def _is_reply(message: ThreadMessage) -> bool:
    return not opens_turn(message.row.entry)


def _follow(store: AgentStore, traces: Traces, thread: str, rows: Iterable[StoredEntry]) -> None:
    """Hides the entries that come of what is forgotten, and the reminders that they set."""
    reminders = {reminder.text: reminder.uid for reminder in store.reminders.all() if reminder.thread == thread}
    taken: dict[str, str] = {}

    def watched() -> Iterator[StoredEntry]:
        opening = None
        for row in rows:
            opening = row if opens_turn(row.entry) else opening
            text = str(row.entry.get("args", {}).get("text")).strip()
            is_set = row.entry.get("name") == "set_reminder" and text in reminders
            if is_set and opening and (cause := traces.behind(text, (thread, identity(opening.entry)), opening.row)):
                taken[reminders[text]] = cause
            yield row

    if (marks := list(traces.marks_for(thread, watched()))) or taken:
        with store.db.transaction():
            store.marks.add(marks)
            store.reminders.hide(taken)
            store.marks.drop_windows()


def overtaking(store: AgentStore, opening: int) -> Traces | None:
    """What was forgotten since the turn began that this row opens."""
    causes = set(store.marks.stamps(opening))
    return Traces(store, causes) if causes else None


def catch_up(log: Log, opening: StoredEntry) -> None:
    """A turn that a forgetting overtakes fares as if it had ended just before."""
    _sweep(log.store)
    if traces := overtaking(log.store, opening.row):
        _follow(log.store, traces, log.thread.name, log.entries(opening.position - 1))


def checksum(store: AgentStore) -> int:
    """Changes whenever something is forgotten or restored."""
    causes = {*store.marks.causes(), *(str(fact.forgotten) for fact in store.facts.forgotten())}
    return zlib.crc32("".join(sorted(causes)).encode())


def forgotten_in(store: AgentStore, scope: Scope) -> list[StoredPassage]:
    texts = [fact.text for fact in store.facts_in(scope).forgotten()]
    return list(Archive(store, scope).by_text(texts).values()) if texts else []


def forgotten(store: AgentStore) -> tuple[list[ThreadMessage], list[Span], list[tuple[Scope, StoredPassage]]]:
    """The messages and facts that were asked for, and all other passages."""
    marks, facts = store.marks.of("forgotten"), store.facts.forgotten()
    asked = named(store, {mark.name for mark in marks if mark.cause == cause_of(mark.name)})
    with_all = store.recall.including("forgotten").by_name({mark.name for mark in marks if mark.cause == EVERYTHING})
    messages = {one.name: one for one in (*asked, *(one for one in with_all if one.row.entry["role"] == "user"))}
    passages = [(scope, one) for scope in store.archival.changeable() for one in forgotten_in(store, scope)]
    causes = {mark.cause for mark in marks} | {fact.forgotten for fact in facts}
    filed = {passage.text: passage.uid for _, passage in passages}
    own = {
        fact.text: fact.uid
        for fact in facts
        if (cause_of(fact.uid) in causes and filed.get(fact.text) != fact.uid)
        or (fact.forgotten == EVERYTHING and fact.text not in filed)
    }
    return (
        [message for message in messages.values() if message.row.entry.get("notice") != DELETED],
        [find_fact(store, uid, forgotten=True) for uid in own.values()],
        [(scope, passage) for scope, passage in passages if passage.text not in own],
    )


def restore(store: AgentStore, messages: Sequence[Named], texts: Sequence[tuple[Scope, str]]) -> None:
    """What went along with something else brings that back too."""
    knowledge, causes = Knowledge(store), set[str]()
    with knowledge.changing():
        marks = store.marks.of("forgotten", "forgotten_at", "unswept")
        for name, on_it in store.marks.on(messages, "forgotten").items():
            own = {mark.cause for mark in on_it}
            causes |= own & {cause_of(name)} or own
        for scope, text in texts:
            tellings = store.facts_in(scope).of(text)
            causes |= {cause_of(passage.uid) for passage in Archive(store, scope).by_text([text]).values()}
            causes |= {cause for fact in tellings for cause in (cause_of(fact.uid), fact.forgotten) if cause}
        store.marks.remove(mark for mark in marks if mark.cause in causes)
        store.marks.drop_windows()
        store.reminders.restore(causes)
        remaining = {mark.cause for mark in marks} - causes
        shared = [Knowledge(store, scope=scope) for scope in store.archival.changeable() if scope.kind == "shared"]
        for holder in (knowledge, *shared):
            back = [fact for fact in holder.facts.forgotten() if fact.forgotten in causes]
            for fact in back:
                # A fact holds one cause. It stays forgotten if it or its message was asked for too.
                others = remaining & {cause_of(fact.source), cause_of(fact.uid)}
                holder.facts.change([fact], forgotten=min(others, default=None))
            for fact in back:
                holder.show(fact.text)
            for tellings in holder.facts.by_text(fact.text for fact in back if fact.parent).values():
                for parent in holder.facts.by_uid(fact.parent for fact in tellings) if stands(tellings) else ():
                    holder.lines.take(parent.text)
