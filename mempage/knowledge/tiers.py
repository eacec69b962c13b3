"""Keeps a fact the same in all three tiers: its passage, its line in core memory and the message behind it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from mempage.knowledge.lines import APP, Lines
from mempage.knowledge.origins import words_in
from mempage.records import LESSON
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import Archive, StoredPassage
from mempage.stores.facts import StoredFact, stands
from mempage.stores.recall.marks import UNSEEN, Mark
from mempage.stores.sql.scopes import Scope


class Knowledge:
    """The facts of one archive, for `author` to change."""

    def __init__(self, store: AgentStore, author: str = APP, scope: Scope | None = None) -> None:
        self.store, self._author = store, author
        store.scope(create=True)
        self.archive = Archive(store, scope or store.scope("archive", create=True))
        self.facts = store.facts_in(self.archive.scope)
        self._filed = False

    @property
    def lines(self) -> Lines:
        return Lines(self.store, self._author, self.facts)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """One writer at a time, and one transaction. New passages are found by keyword at once, and embedded later."""
        with self.store.holding(self.archive.scope) as self.archive.scope:
            if not self.archive.scope.exists:
                # Erased meanwhile. Rows under no scope could never be found or erased.
                self.archive = self.store.archival.writable(None)
            self.facts = self.store.facts_in(self.archive.scope)
            with self.store.db.transaction():
                yield
        if self._filed and self.store.embedder.enabled:
            later = Archive(self.store, self.archive.scope)
            self.store.storage.background.submit(later.scope.lock, later.embed_owed, 1)

    def file(self, fact: StoredFact) -> str:
        """Returns the id of its passage, which it gets if it has none."""
        if not (filed := self.archive.by_text([fact.text]).get(fact.text)):
            filed = self.archive.put(StoredPassage(fact.text, fact.since, (fact.topic,) if fact.topic else ()))
            self._filed = True
        return filed.uid

    def own_lessons(self) -> list[StoredFact]:
        """Those from this agent's messages. In a shared archive, others' threads and ids may have the same names."""
        lessons = self.facts.of_topic(LESSON)
        said = self.store.recall.including(*UNSEEN).by_name({fact.source for fact in lessons})
        times = {message.name: message.row.entry["time"] for message in said}
        return [fact for fact in lessons if times.get(fact.source) == fact.since]

    def adopt(self, passage: StoredPassage) -> list[StoredFact]:
        """The passage's facts, of which it gets one if it has none."""
        if not self.facts.of(passage.text):
            self.facts.add([StoredFact(passage.text, passage.time, uid=passage.uid)])
        return self.facts.of(passage.text)

    def all_notes(self) -> set[str]:
        """The texts of the passages that no file says. One that has no fact yet gets one."""
        notes = self.archive.notes()
        told = self.facts.by_text(note.text for note in notes)
        self.facts.add(StoredFact(note.text, note.time, uid=note.uid) for note in notes if not told[note.text])
        return set(told)

    def note(self, fact: StoredFact) -> None:
        """One more telling, and nothing else. Told anew, what was forgotten is known again."""
        self.facts.change([told for told in self.facts.of(fact.text) if told.forgotten], forgotten=None)
        self.facts.add([fact])

    def close(self, text: str, at: float, successor: str | None) -> list[str]:
        """The text holds no longer, unless it was told again later. Returns the labels of the blocks that it left."""
        ending = [fact for fact in self.facts.of(text) if fact.until is None and fact.since <= at]
        self.facts.change(ending, until=at, successor=successor)
        self.outdate(ending)
        if any(fact.until is None for fact in self.facts.of(text)):
            return []
        labels = self.lines.take(text)
        lost = words_in(text) - words_in(successor or "")
        for parent in self.facts.by_uid(fact.parent for fact in ending):
            if parent.until is None and lost & words_in(parent.text):
                labels += self.close(parent.text, at, successor)
        for merged in self.facts.made_from(ending):
            if merged.until is None:
                self.facts.change(self.facts.of(merged.text), until=at)
                labels += self.unmerge(merged.text)
        heirs = self.facts.of(successor) if successor else []
        if labels and stands(heirs) and any(heir.kind == "state" and heir.lapses is None for heir in heirs):
            self.lines.put(labels[0], str(successor), message=heirs[-1].message or None)
        return labels

    def unmerge(self, text: str) -> list[str]:
        """Take out a line that condensed others, and put back those of them that still hold."""
        labels = self.lines.take(text)
        for parent in self.facts.by_uid(fact.parent for fact in self.facts.of(text)) if labels else ():
            self.show(parent.text, labels[0])
        return labels

    def show(self, text: str, label: str | None = None) -> None:
        """If it holds, it gets back the line that it had or, if there is no room, a passage."""
        tellings = self.facts.of(text)
        label = label or next((told.block for told in tellings if told.block), None)
        if label and tellings and stands(tellings) and not self.lines.put(label, text):
            self.file(tellings[-1])

    def outdate(self, facts: Iterable[StoredFact]) -> None:
        self.store.marks.add(Mark("outdated", *fact.source) for fact in facts if fact.message)

    def _last_told(self, facts: Iterable[StoredFact]) -> list[str]:
        """The texts that have no other tellings than these."""
        rows = {fact.row: fact.text for fact in facts}
        return [text for text, told in self.facts.by_text(rows.values()).items() if all(f.row in rows for f in told)]

    def untell(self, facts: Sequence[StoredFact]) -> list[str]:
        """Remove tellings for good, in SQL alone. Returns the texts that are gone, whose passages have to follow."""
        merged = list(dict.fromkeys(fact.text for fact in self.facts.made_from(facts)))
        gone = self._last_told(facts)
        self.facts.remove(facts)
        for text in merged:
            self.unmerge(text)
        for text in (*gone, *merged):
            self.lines.take(text)
            self.facts.reword(text, None)
        return list(dict.fromkeys(gone + merged))

    def drop(self, facts: Sequence[StoredFact]) -> None:
        """Remove tellings from every tier. Not for use within `changing`."""
        for filed in self.archive.by_text(self._last_told(facts)).values():
            self.archive.edit(filed.uid, None)
        with self.changing():
            self.untell(facts)
