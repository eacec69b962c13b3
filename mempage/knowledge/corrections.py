"""Carries a correction to every copy of a fact, and keeps learning from undoing it."""

from collections.abc import Iterable, Sequence

from mempage.errors import InputError
from mempage.knowledge.origins import closest, restates
from mempage.knowledge.tiers import Knowledge
from mempage.records import LESSON
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import StoredPassage
from mempage.stores.facts import StoredFact, stands
from mempage.stores.recall.marks import UNSEEN, Mark, Named


def said_with(knowledge: Knowledge, fact: StoredFact) -> str:
    return "".join(one.row.entry["text"] for one in knowledge.store.recall.including(*UNSEEN).by_name([fact.source]))


def twins(knowledge: Knowledge, tellings: Iterable[StoredFact]) -> list[StoredFact]:
    """The same in other words: one message often gives a learned fact, and a line or note that the model saved."""
    found: list[StoredFact] = []
    for fact in (fact for fact in tellings if fact.message and fact.kind != "pasted" and not fact.parent):
        told = knowledge.facts.from_messages([fact.source])
        others = [one for one in told if one.text != fact.text and one.kind != "pasted" and not one.parent]
        others = [one for one in others if LESSON not in (one.topic, fact.topic)]
        said = said_with(knowledge, fact) if others else ""
        found += (one for one in others if not (one.topic and fact.topic) and restates(one.text, fact.text, said))
        # A terse line restates the learned fact that is closest to it.
        fuller = None if fact.topic else closest(fact.text, [one.text for one in others if one.topic])
        found += (one for one in others if one.text == fuller and restates(fact.text, one.text, said))
    return found


def pinned(knowledge: Knowledge) -> set[Named]:
    """The messages of which a person has corrected or forgotten something. They are not learned anew."""
    return knowledge.store.marks.named("corrected", "forgotten") | _behind(knowledge, knowledge.facts.forgotten())


def _behind(knowledge: Knowledge, facts: Iterable[StoredFact]) -> set[Named]:
    """Their messages and those of all that they replaced, which would hold again if it were learned anew."""
    found, left = dict[int, StoredFact](), list(facts)
    while left:
        if (fact := left.pop()).row not in found:
            found[fact.row] = fact
            left += knowledge.facts.replaced_by(fact.text)
    return {fact.source for fact in found.values() if fact.message}


def _pin(knowledge: Knowledge, facts: Iterable[StoredFact]) -> None:
    knowledge.store.marks.add(Mark("corrected", *name) for name in _behind(knowledge, facts))
    knowledge.store.marks.drop_windows()


def replace_fact(knowledge: Knowledge, text: str, new: StoredFact | None, at: float) -> None:
    """Somebody says that the text is wrong. The new one takes its place, in the tiers that it was in."""
    tellings = [fact for fact in knowledge.facts.of(text) if fact.until is None]
    olds = [*tellings, *twins(knowledge, tellings), *knowledge.facts.by_uid(fact.parent for fact in tellings)]
    if new:
        like = max(olds, key=lambda old: bool(old.topic), default=new)
        if not any(told.until is None and not told.forgotten for told in knowledge.facts.of(new.text)):
            kind = "event" if like.kind == "event" else "state"
            knowledge.note(new._replace(topic=like.topic, subject=like.subject, kind=kind))
        if knowledge.archive.by_text([old.text for old in olds]):
            knowledge.file(knowledge.facts.of(new.text)[-1])
    for old in dict.fromkeys([text, *(twin.text for twin in twins(knowledge, tellings))]):
        if old != (new and new.text):
            knowledge.close(old, max([at, *(fact.since for fact in olds)]), new.text if new else None)
    _pin(knowledge, [*olds, *filter(None, [new])])


def reword(knowledge: Knowledge, old: str, new: str | None) -> None:
    """A passage was mended or deleted in place, so no history is kept. The message no longer speaks for it."""
    if new == old:
        return
    tellings, now = knowledge.facts.of(old), knowledge.store.now().timestamp()
    for other in {fact.text for fact in twins(knowledge, tellings)} - {new}:
        knowledge.close(other, now, new)
    knowledge.outdate(tellings)
    _pin(knowledge, tellings)
    labels = knowledge.lines.take(old)
    knowledge.facts.change(tellings, thread="", message="", quote="")
    knowledge.facts.reword(old, new)
    for merged in knowledge.facts.made_from(tellings):
        knowledge.facts.change(knowledge.facts.of(merged.text), until=now)
        labels += knowledge.unmerge(merged.text)
    if new and labels:
        knowledge.lines.put(labels[0], new)


def reopen(knowledge: Knowledge, text: str) -> None:
    """It was closed by mistake."""
    tellings = knowledge.facts.of(text)
    last = max((fact.until for fact in tellings if fact.until is not None), default=None)
    knowledge.facts.change([fact for fact in tellings if fact.until == last], until=None, successor=None)
    sources = {fact.source for fact in tellings} - pinned(knowledge)
    sources -= {fact.source for fact in knowledge.facts.from_messages(sources) if fact.until is not None}
    knowledge.store.marks.remove(Mark("outdated", *source) for source in sources)
    knowledge.show(text)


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
                replace_fact(knowledge, old.text, StoredFact(drafts[0].text, drafts[0].time), drafts[0].time)

    return archive.add(drafts, date)
