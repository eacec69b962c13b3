"""Keeps a fact the same in all three tiers: its passage, its line in core memory and the message behind it."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

from mempage.errors import InputError, NotFoundError
from mempage.records import Block, Passage
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import StoredPassage
from mempage.stores.facts import Fact, is_forgotten, stands
from mempage.stores.recall.marks import Mark
from mempage.stores.sql.scopes import Scope

_SENTENCE_END = re.compile(r"\n|(?<=[a-z]{3}[.!?]) +|(?<=[。！？])")


def sentences(value: str) -> list[str]:
    return [sentence.strip() for sentence in _SENTENCE_END.split(value) if sentence.strip()]


def _as_line(text: str) -> re.Pattern[str]:
    """The text where it stands as a whole line or sentence."""
    ending = "" if text[-1] in ".!?。！？" else r"(?= *$)"
    return re.compile(rf"(?:^ *|(?<=[.!?]) +|(?<=[。！？])){re.escape(text)}{ending}", re.MULTILINE)


def has_line(value: str, text: str) -> bool:
    return text in value and _as_line(text).search(value) is not None


def _without(value: str, text: str) -> str:
    cut = _as_line(text).sub("\0", value)
    return "\n".join(
        line.replace("\0", "").strip() if "\0" in line else line for line in cut.split("\n") if line != "\0"
    )


class Knowledge:
    """Its writes are SQL alone, so a caller can make several of them one transaction."""

    def __init__(self, store: AgentStore, author: str = "app", scope: Scope | None = None) -> None:
        self._store, self._author = store, author
        store.scope(create=True)
        self.facts = store.facts_in(scope or store.scope("archive", create=True))

    def lines(self, label: str) -> list[Fact]:
        """The facts of a block. A line that has none yet gets one, from the version that brought it."""
        blocks = self._store.core
        value = blocks.get(label).value
        known = self.facts.by_text([*filter(None, value.splitlines()), *sentences(value)])
        texts = [text for line in value.splitlines() for text in ([line] if known.get(line) else sentences(line))]
        if new := [text for text in dict.fromkeys(texts) if all(fact.until is not None for fact in known[text])]:
            versions, browser = blocks.history(label)[::-1], self._store.recall
            for text in new:
                *_, first = takewhile(lambda version: text in version.value, versions)  # noqa: B023
                asked = browser.question_behind(first.message) if first.message else None
                self.facts.add([Fact(text, first.time.timestamp(), "", "state", *(asked.name if asked else ()))])
        return [tellings[-1] for tellings in self.facts.by_text(texts).values()]

    def writable_blocks(self) -> list[Block]:
        return [block for block in self._store.core.all().values() if not block.read_only]

    def put_line(self, label: str, text: str, share: float = 1.0, message: str | None = None) -> bool:
        """Says whether the block has it now. It is filled to that share of its limit at most."""

        def added(block: Block) -> Block:
            value = f"{block.value}\n{text}" if block.value else text
            fits = len(value) <= block.limit * share and not has_line(block.value, text)
            return block.model_copy(update={"value": value}) if fits else block

        if label not in {block.label for block in self.writable_blocks()}:
            return False
        return text in self._store.core.edit(label, added, author=self._author, message=message).after.value

    def take_line(self, text: str) -> list[str]:
        """Returns the labels of the blocks that had it."""
        labels = [block.label for block in self.writable_blocks() if has_line(block.value, text)]
        for label in labels:
            self._store.core.edit(
                label,
                lambda block: block.model_copy(update={"value": _without(block.value, text)}),
                author=self._author,
            )
        return labels

    def tell(self, fact: Fact) -> None:
        """Told anew, what was forgotten is known again."""
        self.facts.change([told for told in self.facts.of(fact.text) if told.forgotten], forgotten=None, block=None)
        self.facts.add([fact])

    def adopt(self, passage: StoredPassage) -> list[Fact]:
        """The passage's facts, of which it gets one if it has none."""
        if not self.facts.of(passage.text):
            self.facts.add([Fact(passage.text, passage.time)])
        return self.facts.of(passage.text)

    def close(self, text: str, at: float, successor: str | None) -> list[str]:
        """The text no longer holds. Returns the labels of the blocks that it has left."""
        ending = [fact for fact in self.facts.of(text) if fact.until is None]
        for fact in ending:
            self.facts.change([fact], until=max(at, fact.since), successor=successor)
        self.outdate(ending)
        return self.take_line(text)

    def outdate(self, facts: Iterable[Fact]) -> None:
        self._store.marks.add(Mark("outdated", *fact.source) for fact in facts if fact.message)


def remembered_passage(store: AgentStore, uid: str) -> tuple[Scope, StoredPassage]:
    scope, passage = store.archival.find(uid)
    if is_forgotten(store.facts_in(scope).of(passage.text)):
        raise NotFoundError(f"Passage {uid} is forgotten.")
    return scope, passage


def public_passage(
    store: AgentStore, scope: Scope, filed: StoredPassage, score: float = 0.0, as_of: float | None = None
) -> Passage:
    """With the span in which it holds now, held at `as_of`, or held last."""
    passage, tellings = store.archival.public(scope, filed, score), store.facts_in(scope).of(filed.text)
    if not tellings:
        return passage
    ends = {fact.until for fact in tellings if as_of is None or fact.since < as_of <= (fact.until or as_of)}
    until = None if None in ends else max(filter(None, ends), default=None)
    span = [fact for fact in tellings if fact.until == until] or tellings
    return passage.model_copy(
        update={
            "time": store.local(span[0].since),
            "until": until and store.local(until),
            "messages": tuple(dict.fromkeys(fact.message for fact in span if fact.message)),
        }
    )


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
            if not stands(tellings) or draft.time < min((fact.since for fact in tellings), default=filed.time):
                knowledge.tell(Fact(filed.text, draft.time))
        for old in archive.by_uid([replaces]) if replaces else ():
            if old.text not in known:
                knowledge.adopt(old)
                for label in knowledge.close(old.text, drafts[0].time, drafts[0].text):
                    knowledge.put_line(label, drafts[0].text)

    return archive.add(drafts, date)
