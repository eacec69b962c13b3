"""Writes a learned fact, unless a person has corrected or forgotten it since it was said."""

from collections.abc import Sequence

from mempage.entries import is_model_step
from mempage.knowledge.corrections import said_with
from mempage.knowledge.origins import restates
from mempage.knowledge.tiers import Knowledge
from mempage.stores.facts import StoredFact, stands
from mempage.stores.recall.reader import ThreadMessage


def tell(knowledge: Knowledge, fact: StoredFact, block: str | None = None, share: float = 1.0) -> str | None:
    """Keep what was learned, and return its passage's id. None if a person has corrected or forgotten it."""
    tellings = knowledge.facts.of(fact.text)
    if _was_corrected(knowledge, fact):
        return None
    later = (told for told in tellings if told.until is not None and told.until > fact.since and not told.lapses)
    if fact.until is None and (ended := next(later, None)):
        fact = fact._replace(until=ended.until, successor=ended.successor)
    if cause := _cause_against(knowledge, fact, tellings):
        # It is kept hidden, so that restoring brings it.
        if not (tellings and stands(tellings)):
            knowledge.facts.add([fact._replace(forgotten=cause, block=block if fact.lapses is None else None)])
            knowledge.file(fact)
        return None
    knowledge.note(fact)
    if fact.until is not None:
        knowledge.outdate([fact])
    elif block and fact.lapses is None:
        knowledge.lines.put(block, fact.text, share, fact.message or None)
    return knowledge.file(fact)


def _was_corrected(knowledge: Knowledge, fact: StoredFact) -> bool:
    kinds = {mark.kind for mark in knowledge.store.marks.on([fact.source], "corrected", "learned").get(fact.source, ())}
    if "corrected" not in kinds:
        return False
    ended = [old for old in knowledge.facts.from_messages([fact.source]) if old.until is not None]
    return "learned" in kinds or any(restates(fact.text, old.text, said_with(knowledge, fact)) for old in ended)


def _cause_against(knowledge: Knowledge, fact: StoredFact, tellings: Sequence[StoredFact]) -> str | None:
    """Its words may have been forgotten while they were read, or its text since they were said."""
    marks, recall = knowledge.store.marks, knowledge.store.recall
    for mark in marks.on([fact.source], "forgotten").get(fact.source, ()):
        if not (fact.quote and any(fact.quote in one.row.entry["text"] for one in recall.by_name([fact.source]))):
            return mark.cause
    if cause := next((told.forgotten for told in tellings if told.forgotten), None):
        last = marks.stamps().get(cause, 0)
        if not any(one.row.row > last and _came_in_a_turn(knowledge, one) for one in recall.by_name([fact.source])):
            return cause
    return None


def _came_in_a_turn(knowledge: Knowledge, message: ThreadMessage) -> bool:
    """A history that is imported later is no new telling, even where it fills an empty window."""
    following = knowledge.store.recall.around(message.row.row, 0, 1)
    is_answered = any(is_model_step(one.row.entry) for one in following)
    return is_answered or bool(knowledge.store.marks.among([message.name], "owed"))
