"""Keeps a fact the same in all three tiers: its passage, its line in core memory and the message behind it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile

from mempage.entries import is_model_step
from mempage.errors import InputError, NotFoundError
from mempage.knowledge.origins import closest, restates, words_in
from mempage.language.sentences import sentences
from mempage.records import LESSON, Block
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import Archive, StoredPassage
from mempage.stores.facts import StoredFact, is_forgotten, stands
from mempage.stores.recall.marks import UNSEEN, Mark, Named
from mempage.stores.recall.reader import ThreadMessage
from mempage.stores.sql.scopes import Scope

HUMAN = "human"
"""The block where facts about the user go."""
APP = "app"


def _parts(line: str, text: str) -> list[str]:
    """The line in two, if the text stands in it as whole sentences."""
    if text in line and (wanted := sentences(text)):
        own = sentences(line)
        if any(own[at : at + len(wanted)] == wanted for at in range(len(own))):
            return re.split(rf" *{re.escape(text)}", line, maxsplit=1)
    return []


def has_line(value: str, text: str) -> bool:
    return text in value and (f"\n{text}\n" in f"\n{value}\n" or any(_parts(line, text) for line in value.split("\n")))


def _without(value: str, text: str) -> str:
    while f"\n{text}\n" in f"\n{value}\n":
        value = f"\n{value}\n".replace(f"\n{text}\n", "\n")[1:-1]
    kept = []
    for line in value.split("\n"):
        was_blank = not line
        while parts := _parts(line, text):
            line = "".join(parts).strip()
        kept += [line] if line or was_blank else []
    return "\n".join(kept)


class Knowledge:
    """`author` is who changes it. All but the app keep out of the blocks that others have attached, except `human`."""

    def __init__(self, store: AgentStore, author: str = APP, scope: Scope | None = None) -> None:
        self._store, self.author = store, author
        store.scope(create=True)
        self.archive = Archive(store, scope or store.scope("archive", create=True))
        self.facts = store.facts_in(self.archive.scope)
        self._filed = False

    @contextmanager
    def changing(self) -> Iterator[None]:
        """One writer at a time, and one transaction. New passages are found by keyword at once, and embedded later."""
        with self._store.holding(self.archive.scope) as self.archive.scope:
            if not self.archive.scope.exists:
                # Erased meanwhile. Rows under no scope could never be found or erased.
                self.archive = self._store.archival.writable(None)
            self.facts = self._store.facts_in(self.archive.scope)
            with self._store.db.transaction():
                yield
        if self._filed and self._store.embedder.enabled:
            later = Archive(self._store, self.archive.scope)
            self._store.storage.background.submit(later.scope.lock, later.embed_owed, 1)

    def writable_blocks(self) -> list[Block]:
        core = self._store.core
        alone = core.changeable(alone=self.author != APP)
        blocks = core.stored().values()
        return [block for row, block in blocks if not block.read_only and (row in alone or block.label == HUMAN)]

    def texts_in(self, value: str) -> dict[str, list[StoredFact]]:
        """The lines of a block, or their sentences where a whole line is no fact, each with its tellings."""
        lines = [line.strip() for line in value.splitlines() if line.strip()]
        known = self.facts.by_text([*lines, *sentences(value)])
        return {text: known[text] for line in lines for text in ([line] if known[line] else sentences(line))}

    def lines(self, label: str) -> list[StoredFact]:
        """The facts of a block. A line that has none yet gets one, from the version that brought it."""
        blocks = self._store.core
        texts = self.texts_in(blocks.get(label).value)
        if new := [text for text, tellings in texts.items() if all(fact.until is not None for fact in tellings)]:
            versions = blocks.history(label)[::-1]
            for text in new:
                *_, first = takewhile(lambda version: text in version.value, versions)  # noqa: B023
                asked = self._store.recall.question_behind(first.message) if first.message else None
                self.facts.add([StoredFact(text, first.time.timestamp(), "", "state", *(asked or ()))])
            texts = self.facts.by_text(texts)
        return [next(fact for fact in reversed(tellings) if fact.until is None) for tellings in texts.values()]

    def all_lines(self) -> list[StoredFact]:
        """The lines that are facts: those of `human`, and what the agent has saved in other blocks."""
        found: list[StoredFact] = []
        for block in self.writable_blocks():
            if block.label == HUMAN or any(version.message for version in self._store.core.history(block.label)):
                found += (fact for fact in self.lines(block.label) if block.label == HUMAN or fact.message)
        return found

    def lines_of_others(self) -> set[str]:
        """In a `human` that others have attached too, the lines that came from none of this agent's messages."""
        row, _ = self._store.core.stored().get(HUMAN, (None, None))
        if row is None or row in self._store.core.changeable(alone=True):
            return set()
        told = self.texts_in(self._store.core.get(HUMAN).value)
        return {text for text, tellings in told.items() if not any(fact.message for fact in tellings)}

    def put_line(self, label: str, text: str, share: float = 1.0, message: str | None = None) -> bool:
        """Says whether the block has it now. It is filled to that share of its limit at most."""

        def added(block: Block) -> Block:
            value = f"{block.value}\n{text}" if block.value else text
            fits = len(value) <= block.limit * share and not has_line(block.value, text)
            return block.model_copy(update={"value": value}) if fits else block

        is_unwritten = label == HUMAN and label not in self._store.core.stored()
        if not is_unwritten and label not in {block.label for block in self.writable_blocks()}:
            return False
        return text in self._store.core.edit(label, added, author=self.author, message=message).after.value

    def take_line(self, text: str) -> list[str]:
        """Returns the labels of the blocks that had it."""
        labels = [block.label for block in self.writable_blocks() if has_line(block.value, text)]
        for label in labels:
            self._store.core.edit(
                label,
                lambda block: block.model_copy(update={"value": _without(block.value, text)}),
                author=self.author,
            )
            self.facts.change(self.facts.of(text), block=label)
        return labels

    def file(self, fact: StoredFact) -> str:
        """Returns the id of its passage, which it gets if it has none."""
        if not (filed := self.archive.by_text([fact.text]).get(fact.text)):
            filed = self.archive.put(StoredPassage(fact.text, fact.since, (fact.topic,) if fact.topic else ()))
            self._filed = True
        return filed.uid

    def own_lessons(self) -> list[StoredFact]:
        """Those from this agent's messages. In a shared archive, others' threads and ids may have the same names."""
        lessons = self.facts.of_topic(LESSON)
        said = self._store.recall.including(*UNSEEN).by_name({fact.source for fact in lessons})
        times = {message.name: message.row.entry["time"] for message in said}
        return [fact for fact in lessons if times.get(fact.source) == fact.since]

    def has_passage(self, text: str) -> bool:
        return bool(self.archive.by_text([text]))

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

    def tell(self, fact: StoredFact, block: str | None = None, share: float = 1.0) -> str | None:
        """Keep what was learned, and return its passage's id. None if a person has corrected or forgotten it."""
        tellings = self.facts.of(fact.text)
        if self._was_corrected(fact):
            return None
        later = (told for told in tellings if told.until is not None and told.until > fact.since and not told.lapses)
        if fact.until is None and (ended := next(later, None)):
            fact = fact._replace(until=ended.until, successor=ended.successor)
        if cause := self._cause_against(fact, tellings):
            # It is kept hidden, so that restoring brings it.
            if not (tellings and stands(tellings)):
                self.facts.add([fact._replace(forgotten=cause, block=block if fact.lapses is None else None)])
                self.file(fact)
            return None
        self.note(fact)
        if fact.until is not None:
            self.outdate([fact])
        elif block and fact.lapses is None:
            self.put_line(block, fact.text, share, fact.message or None)
        return self.file(fact)

    def _was_corrected(self, fact: StoredFact) -> bool:
        kinds = {mark.kind for mark in self._store.marks.on([fact.source], "corrected", "learned").get(fact.source, ())}
        if "corrected" not in kinds:
            return False
        ended = [old for old in self.facts.from_messages([fact.source]) if old.until is not None]
        return "learned" in kinds or any(restates(fact.text, old.text, self._said(fact)) for old in ended)

    def _cause_against(self, fact: StoredFact, tellings: Sequence[StoredFact]) -> str | None:
        """Its words may have been forgotten while they were read, or its text since they were said."""
        marks, recall = self._store.marks, self._store.recall
        for mark in marks.on([fact.source], "forgotten").get(fact.source, ()):
            if not (fact.quote and any(fact.quote in one.row.entry["text"] for one in recall.by_name([fact.source]))):
                return mark.cause
        if cause := next((told.forgotten for told in tellings if told.forgotten), None):
            last = marks.stamps().get(cause, 0)
            if not any(one.row.row > last and self._came_in_a_turn(one) for one in recall.by_name([fact.source])):
                return cause
        return None

    def _came_in_a_turn(self, message: ThreadMessage) -> bool:
        """A history that is imported later is no new telling, even where it fills an empty window."""
        following = self._store.recall.around(message.row.row, 0, 1)
        is_answered = any(is_model_step(one.row.entry) for one in following)
        return is_answered or bool(self._store.marks.among([message.name], "owed"))

    def _said(self, fact: StoredFact) -> str:
        return "".join(one.row.entry["text"] for one in self._store.recall.including(*UNSEEN).by_name([fact.source]))

    def twins(self, tellings: Iterable[StoredFact]) -> list[StoredFact]:
        """The same in other words: one message often gives a learned fact, and a line or note that the model saved."""
        found: list[StoredFact] = []
        for fact in (fact for fact in tellings if fact.message and fact.kind != "pasted" and not fact.parent):
            told = self.facts.from_messages([fact.source])
            others = [one for one in told if one.text != fact.text and one.kind != "pasted" and not one.parent]
            others = [one for one in others if LESSON not in (one.topic, fact.topic)]
            said = self._said(fact) if others else ""
            found += (one for one in others if not (one.topic and fact.topic) and restates(one.text, fact.text, said))
            # A terse line restates the learned fact that is closest to it.
            fuller = None if fact.topic else closest(fact.text, [one.text for one in others if one.topic])
            found += (one for one in others if one.text == fuller and restates(fact.text, one.text, said))
        return found

    def close(self, text: str, at: float, successor: str | None) -> list[str]:
        """The text holds no longer, unless it was told again later. Returns the labels of the blocks that it left."""
        ending = [fact for fact in self.facts.of(text) if fact.until is None and fact.since <= at]
        self.facts.change(ending, until=at, successor=successor)
        self.outdate(ending)
        if any(fact.until is None for fact in self.facts.of(text)):
            return []
        labels = self.take_line(text)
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
            self.put_line(labels[0], str(successor), message=heirs[-1].message or None)
        return labels

    def unmerge(self, text: str) -> list[str]:
        """Take out a line that condensed others, and put back those of them that still hold."""
        labels = self.take_line(text)
        for parent in self.facts.by_uid(fact.parent for fact in self.facts.of(text)) if labels else ():
            self.show(parent.text, labels[0])
        return labels

    def show(self, text: str, label: str | None = None) -> None:
        """If it holds, it gets back the line that it had or, if there is no room, a passage."""
        tellings = self.facts.of(text)
        label = label or next((told.block for told in tellings if told.block), None)
        if label and tellings and stands(tellings) and not self.put_line(label, text):
            self.file(tellings[-1])

    def reopen(self, text: str) -> None:
        """It was closed by mistake."""
        tellings = self.facts.of(text)
        last = max((fact.until for fact in tellings if fact.until is not None), default=None)
        self.facts.change([fact for fact in tellings if fact.until == last], until=None, successor=None)
        sources = {fact.source for fact in tellings} - self.pinned()
        sources -= {fact.source for fact in self.facts.from_messages(sources) if fact.until is not None}
        self._store.marks.remove(Mark("outdated", *source) for source in sources)
        self.show(text)

    def outdate(self, facts: Iterable[StoredFact]) -> None:
        self._store.marks.add(Mark("outdated", *fact.source) for fact in facts if fact.message)

    def pinned(self) -> set[Named]:
        """The messages of which a person has corrected or forgotten something. They are not learned anew."""
        return self._store.marks.named("corrected", "forgotten") | self._behind(self.facts.forgotten())

    def _behind(self, facts: Iterable[StoredFact]) -> set[Named]:
        """Their messages and those of all that they replaced, which would hold again if it were learned anew."""
        found, left = dict[int, StoredFact](), list(facts)
        while left:
            if (fact := left.pop()).row not in found:
                found[fact.row] = fact
                left += self.facts.replaced_by(fact.text)
        return {fact.source for fact in found.values() if fact.message}

    def _pin(self, facts: Iterable[StoredFact]) -> None:
        self._store.marks.add(Mark("corrected", *name) for name in self._behind(facts))
        self._store.marks.drop_windows()

    def replace(self, text: str, new: StoredFact | None, at: float) -> None:
        """Somebody says that the text is wrong. The new one takes its place, in the tiers that it was in."""
        tellings = [fact for fact in self.facts.of(text) if fact.until is None]
        olds = [*tellings, *self.twins(tellings), *self.facts.by_uid(fact.parent for fact in tellings)]
        if new:
            like = max(olds, key=lambda old: bool(old.topic), default=new)
            if not any(told.until is None and not told.forgotten for told in self.facts.of(new.text)):
                kind = "event" if like.kind == "event" else "state"
                self.note(new._replace(topic=like.topic, subject=like.subject, kind=kind))
            if any(self.has_passage(old.text) for old in olds):
                self.file(self.facts.of(new.text)[-1])
        for old in dict.fromkeys([text, *(twin.text for twin in self.twins(tellings))]):
            if old != (new and new.text):
                self.close(old, max([at, *(fact.since for fact in olds)]), new.text if new else None)
        self._pin([*olds, *filter(None, [new])])

    def reword(self, old: str, new: str | None) -> None:
        """A passage was mended or deleted in place, so no history is kept. The message no longer speaks for it."""
        if new == old:
            return
        tellings, now = self.facts.of(old), self._store.now().timestamp()
        for other in {fact.text for fact in self.twins(tellings)} - {new}:
            self.close(other, now, new)
        self.outdate(tellings)
        self._pin(tellings)
        labels = self.take_line(old)
        self.facts.change(tellings, thread="", message="", quote="")
        self.facts.reword(old, new)
        for merged in self.facts.made_from(tellings):
            self.facts.change(self.facts.of(merged.text), until=now)
            labels += self.unmerge(merged.text)
        if new and labels:
            self.put_line(labels[0], new)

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
            self.take_line(text)
            self.facts.reword(text, None)
        return list(dict.fromkeys(gone + merged))

    def drop(self, facts: Sequence[StoredFact]) -> None:
        """Remove tellings from every tier. Not for use within `changing`."""
        for filed in self.archive.by_text(self._last_told(facts)).values():
            self.archive.edit(filed.uid, None)
        with self.changing():
            self.untell(facts)


def remembered_passage(store: AgentStore, uid: str) -> tuple[Scope, StoredPassage]:
    scope, passage = store.archival.find(uid)
    if is_forgotten(store.facts_in(scope).of(passage.text)):
        raise NotFoundError(f"Passage {uid} is forgotten.")
    return scope, passage


def file_texts(
    store: AgentStore, drafts: Sequence[StoredPassage], shared: str | None = None, *, replaces: str | None = None
) -> list[StoredPassage]:
    """Add passages. One that had ended or was forgotten holds again."""
    archive = store.archival.writable(shared)
    holder = store.archival.holder_of(replaces) if replaces else None
    if holder and holder.scope.id != archive.scope.id:
        raise InputError(f"Passage {replaces} is in another archive. Give the same `shared` as it has.")
    knowledge = Knowledge(store, scope=archive.scope)

    def date(stored: list[StoredPassage]) -> None:
        known = knowledge.facts.by_text(filed.text for filed in stored)
        for draft, filed in zip(drafts, stored, strict=True):
            tellings = known[filed.text]
            is_earlier = draft.time < min((fact.since for fact in tellings), default=filed.time)
            # What only messages have told would otherwise go with their thread.
            if is_earlier or not stands(tellings) or (tellings and all(fact.message for fact in tellings)):
                knowledge.note(StoredFact(filed.text, draft.time))
        for old in archive.by_uid([replaces]) if replaces else ():
            if old.text not in known:
                knowledge.adopt(old)
                knowledge.replace(old.text, StoredFact(drafts[0].text, drafts[0].time), drafts[0].time)

    return archive.add(drafts, date)
