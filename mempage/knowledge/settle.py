"""Settles new facts against the standing ones when they are written. Shown both later, a model picks the old one."""

from dataclasses import dataclass, field

from mempage.events import MemoryEdit
from mempage.knowledge.extract import Extractor, Found, subject_of, words_of
from mempage.knowledge.prompts import ENDED, SAME
from mempage.knowledge.tiers import Knowledge
from mempage.search.finding import find_passages
from mempage.search.topics import topics_in
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import StoredPassage
from mempage.stores.facts import Fact, is_forgotten, stands
from mempage.stores.recall.marks import UNSEEN, Mark
from mempage.stores.recall.reader import ThreadMessage

_BLOCK = "human"
# What has to be in view always, with the share of the block that it may fill.
_CORE = {"name": 0.75, "home": 0.75, "work": 0.75, "health": 1.0, "diet": 1.0, "instruction": 1.0}
# What happens in these, such as a move or a sale, also says how things stand now.
_LASTING = ("home", "work", "vehicle")
_ONE_AT_A_TIME = (*_LASTING, "name", "diet", "belongings", "money", "instruction")
# A small model lets a new home end a job, if it is asked.
_APART = {"name", "home", "work"}
_RIVALS = 3
_NEAREST = 5


@dataclass
class _Change:
    fact: Fact
    known: bool = False
    """It is one more telling of a text that is there."""
    ends: list[Fact] = field(default_factory=list)


def _can_end(fact: Fact) -> bool:
    return fact.kind == "state" or fact.topic in _LASTING


class Reconciler:
    def __init__(self, store: AgentStore, asker: Extractor) -> None:
        self._store, self._asker = store, asker
        self._knowledge = Knowledge(store, store.authors[2])
        self._facts = self._knowledge.facts
        self.edits: list[MemoryEdit] = []

    def settle(self, message: ThreadMessage, found: list[Found], *, live: bool) -> None:
        """The facts and the note that the message is learned are one transaction."""
        said = message.row.entry["time"]
        new = [
            Fact(text, said, topic, kind, *message.name) for text, topic, kind in {f.text: f for f in found}.values()
        ]
        changes = [self._weigh(fact, live) for fact in new]
        # Of two that end the same fact, the one on its topic takes its place.
        changes.sort(key=lambda change: all(old.topic != change.fact.topic for old in change.ends))
        drafts = [StoredPassage(c.fact.text, said, (c.fact.topic,)) for c in changes if not c.known]

        def commit(filed: list[StoredPassage]) -> None:
            marks, before = self._store.marks, self._store.core.get(_BLOCK).value
            cause = next(
                (m.cause for m in marks.of(*UNSEEN, thread=message.thread) if m.message == message.name[1]), None
            )
            for change in changes:
                if cause is None:
                    self._apply(change, message.name[1])
                elif not change.known:
                    # Forgotten while the model was reading it.
                    self._facts.add([change.fact._replace(forgotten=cause)])
            marks.remove([Mark("owed", *message.name)])
            marks.add([Mark("learned", *message.name)])
            ended = {change.fact.text: "\n".join(old.text for old in change.ends) for change in changes}
            self.edits += [MemoryEdit(tier="archival", target=f.uid, before=ended[f.text], after=f.text) for f in filed]
            if (after := self._store.core.get(_BLOCK).value) != before:
                self.edits.append(MemoryEdit(tier="core", target=_BLOCK, before=before, after=after))

        if drafts:
            self._store.archival.writable(None).add(drafts, commit)
        else:
            with self._store.db.transaction():
                commit([])

    def _weigh(self, fact: Fact, live: bool) -> _Change:
        tellings = self._facts.of(fact.text)
        if is_forgotten(tellings) and not live:
            return _Change(fact._replace(forgotten=next(filter(None, (f.forgotten for f in tellings)))), known=True)
        if ended := next((told for told in tellings if told.until and fact.since < told.until), None):
            return _Change(fact._replace(until=ended.until, successor=ended.successor), known=True)
        if tellings and stands(tellings):
            return _Change(fact, known=True)
        change = _Change(fact)
        for rival in self._rivals(fact):
            is_newer = rival.since > fact.since and rival.source != fact.source
            if rival.source == fact.source and words_of(fact.text) <= words_of(rival.text):
                verdict = SAME
            else:
                verdict = self._asker.verdict(*((fact.text, rival.text) if is_newer else (rival.text, fact.text)))
            if verdict == SAME:
                change = _Change(fact._replace(text=rival.text), known=True, ends=change.ends)
                # What the agent saved itself has no topic, and was never weighed against the rest.
                if rival.topic:
                    return change
            if verdict == ENDED and is_newer and _can_end(fact):
                return _Change(fact._replace(until=rival.since, successor=rival.text), ends=change.ends)
            if verdict == ENDED and not is_newer and _can_end(rival) and rival.source != fact.source:
                change.ends.append(rival)
        return change

    def _rivals(self, fact: Fact) -> list[Fact]:
        """The standing facts that it may repeat or replace: by topic, by wording and by meaning."""
        hits = [hit for hit in find_passages(self._store, fact.text, None, _NEAREST) if hit.scope.kind == "archive"]
        near = [self._knowledge.adopt(hit.filed)[-1] for hit in hits if not hit.filed.sources]
        lines = [
            line
            for block in self._knowledge.writable_blocks()
            if block.label != "agent"
            for line in self._knowledge.lines(block.label)
        ]
        same_topic = self._facts.about(fact.topic) if fact.topic != "other" else []
        words, topics = words_of(fact.text), {fact.topic, *topics_in(fact.text)} - {"other"}

        def likeness(rival: Fact) -> float:
            if {fact.topic, rival.topic} <= _APART and rival.topic not in topics:
                return 0
            if subject_of(fact.text) not in rival.text or subject_of(rival.text) not in fact.text:
                return 0
            own = words_of(rival.text)
            overlap = len(words & own) / max(min(len(words), len(own)), 1)
            if not _can_end(rival):
                # What has happened cannot change. It can only be told twice.
                return overlap if overlap > 0.8 else 0
            related = bool(topics & {*([rival.topic] if rival.topic else topics_in(rival.text))})
            if fact.kind == "event" and fact.topic not in (*_LASTING, "belongings", "pets", "family"):
                related = False
            # One has many relatives, books and ailments, so there a fact can only replace one that it names.
            related = related and (overlap > 0 or fact.topic in _ONE_AT_A_TIME)
            return overlap + related + (rival.source == fact.source) + 0.3 * (rival in near[:1])

        rivals = {rival.text: rival for rival in (*near, *same_topic, *lines) if rival.kind != "pasted"}
        best = sorted(rivals.values(), key=lambda rival: (-likeness(rival), -rival.since))[:_RIVALS]
        return [rival for rival in best if likeness(rival) > 0.5]

    def _apply(self, change: _Change, message_id: str) -> None:
        knowledge, fact = self._knowledge, change.fact
        if fact.forgotten or fact.until is not None:
            self._facts.add([fact])
            knowledge.outdate([fact] if fact.until is not None else [])
        else:
            knowledge.tell(fact)
        if fact.successor and not change.known:
            # It was told late, and takes its place between two that were known.
            earlier = [old for old in self._facts.replaced_by(fact.successor) if old.since < fact.since]
            self._facts.change(earlier, until=fact.since, successor=fact.text)
        labels = [label for old in change.ends for label in knowledge.close(old.text, fact.since, fact.text)]
        if not change.known and fact.until is None:
            if labels:
                knowledge.put_line(labels[0], fact.text, message=message_id)
            elif fact.kind == "state" and fact.topic in _CORE:
                knowledge.put_line(_BLOCK, fact.text, _CORE[fact.topic], message_id)
