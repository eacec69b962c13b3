"""Settles new facts against the standing ones when they are written. Shown both later, a model picks the old one.

A wrong ending hides the truth, so it takes two answers that agree: one call picks the pairs that touch, and one for
each pair gives a verdict. In doubt, and whenever an answer cannot be used, both facts stand.
"""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, zip_longest

from pydantic import BaseModel

from mempage.events import Finding, MemoryEdit
from mempage.knowledge import prompts
from mempage.knowledge.asking import BAD_ANSWER, Asker
from mempage.knowledge.exchanges import speaker_of
from mempage.knowledge.extract import Candidate
from mempage.knowledge.lines import HUMAN
from mempage.knowledge.telling import tell
from mempage.knowledge.tiers import Knowledge
from mempage.language import tokens
from mempage.records import LESSON
from mempage.search.finding import find_passages
from mempage.stores.agent_store import AgentStore
from mempage.stores.facts import StoredFact, stands

log = logging.getLogger("mempage")

_RIVALS = 40
_NEAREST = 8
# An older fact is a rival only if a search finds it or core memory has it.
_NEWEST = 1000
_PAIRS_OF_A_FACT = 3
# A longer note says more than one thing, so no single fact replaces it.
_RIVAL_CHARS = 1000


class _Pair(BaseModel):
    new: int
    other: int


class _Pairing(BaseModel):
    pairs: list[_Pair]


class _Comparison(BaseModel):
    same_subject: bool = True
    verdict: str


class Reconciler:
    """For one batch of new facts: `weigh` asks the model and takes no lock, and then `write` asks nothing."""

    def __init__(self, store: AgentStore, asker: Asker, candidates: Sequence[Candidate]) -> None:
        self._store, self._asker = store, asker
        self.knowledge = Knowledge(store, store.authors[2])
        self._lines = self.knowledge.lines.all() if candidates else []
        self._shares = dict(sorted(candidates, key=lambda candidate: candidate.fact.since))
        human = store.core.get(HUMAN)
        self._shared_text = human.value if human.shared else None
        self._new = list(self._shares)
        self._repeats: dict[StoredFact, StoredFact] = {}
        self._successors: dict[StoredFact, StoredFact] = {}
        self.kept, self.ended, self.dropped = list[Finding](), list[Finding](), list[Finding]()
        self.edits: list[MemoryEdit] = []

    def weigh(self) -> None:
        for old, new in self._pairs() if self._new else ():
            if old in self._successors or new in self._repeats or self._are_apart(old, new):
                continue
            verdict = self._verdict(old, new)
            known, fresh = (old, new) if new in self._shares else (new, old)
            if verdict == prompts.SAME and _adds_nothing(fresh, known):
                self._repeats[fresh] = self._repeats.get(known, known)
            elif verdict == prompts.REPLACED and _can_replace(old, new):
                self._successors[old] = new

    def _pairs(self) -> list[tuple[StoredFact, StoredFact]]:
        """Each has the earlier fact first, and they are in order of time, so a fact ends at its first change."""
        facts = [*(known := self._rivals()), *self._new]
        if len({fact.text for fact in facts}) < 2:
            return []
        try:
            asked = prompts.pairing([fact.text for fact in known], [fact.text for fact in self._new])
            picked = self._asker.ask(asked, _Pairing).pairs
        except BAD_ANSWER as error:
            log.warning("New facts were not compared with the known ones, so all of them stand. %s", error)
            return []
        pairs, count = [], Counter[int]()
        for first, second in dict.fromkeys(tuple(sorted((pair.new - 1, pair.other - 1))) for pair in picked):
            if first >= 0 and len(known) <= second < len(facts) and facts[first].text != facts[second].text:
                one, other = facts[first], facts[second]
                count[second] += 1
                if count[second] <= _PAIRS_OF_A_FACT:
                    pairs.append(
                        (other, one) if other.since < one.since and one.source != other.source else (one, other)
                    )
        return sorted(pairs, key=lambda pair: pair[1].since)

    def _rivals(self) -> list[StoredFact]:
        """All standing facts if they fit, or else the likeliest for each new one. Nothing but their number bars any."""
        nearest = [self._nearest(fact.text, _NEAREST) for fact in self._new]
        found = chain(self._nearest("", _RIVALS), *nearest, self._lines, self.knowledge.facts.standing(_NEWEST))
        known = {f.text: f for f in found if f.kind != "pasted" and f.topic != LESSON and len(f.text) <= _RIVAL_CHARS}
        in_core = {line.text for line in self._lines}

        def ranked(fact: StoredFact, near: list[StoredFact]) -> list[str]:
            nearness = {rival.text: 3 / place for place, rival in enumerate(near, 1)}

            def likelihood(text: str) -> tuple[float, float]:
                same_subject = known[text].subject.casefold() == fact.subject.casefold()
                alike = (known[text].topic == fact.topic) + same_subject / 2 + (text in in_core) / 2
                return nearness.get(text, 0) + alike, known[text].since

            return sorted(known, key=likelihood, reverse=True)[:_RIVALS]

        in_turn = dict.fromkeys(filter(None, chain(*zip_longest(*map(ranked, self._new, nearest)))))
        rivals, room = [], self._asker.model.window // 4
        for text in list(in_turn)[: max(_RIVALS, 3 * len(self._new))]:
            if (room := room - tokens.estimate(text) - 4) >= 0:
                rivals.append(known[text])
        return rivals

    def _nearest(self, text: str, count: int) -> list[StoredFact]:
        """With no text, the first that were filed. Files and shared archives are not ours to change."""
        hits = find_passages(self._store, text, None, count)
        own = [hit.filed for hit in hits if hit.scope.kind == "archive" and not hit.filed.sources]
        tellings = self.knowledge.facts.by_text(filed.text for filed in own)
        return [(tellings[filed.text] or [StoredFact(filed.text, filed.time)])[-1] for filed in own]

    def _is_about_its_speaker(self, fact: StoredFact) -> bool:
        return any(fact.subject == speaker_of(found.row.entry) for found in self._store.recall.by_name({fact.source}))

    def _is_barred_from_block(self, fact: StoredFact) -> bool:
        """In a block that others have attached too, only what is about this user may change."""
        return self._shared_text is not None and not self._is_about_its_speaker(fact)

    def _are_apart(self, old: StoredFact, new: StoredFact) -> bool:
        """Code can tell two speakers apart. Other subjects vary too much in wording for that."""
        if old.subject != new.subject and self._is_about_its_speaker(old) and self._is_about_its_speaker(new):
            return True
        return old.text in (self._shared_text or "") and self._is_barred_from_block(new)

    def _verdict(self, old: StoredFact, new: StoredFact) -> str:
        def dated(fact: StoredFact) -> str:
            times = (("said", fact.since), ("dated", fact.happened))
            return f"{fact.text} ({', '.join(f'{what} {self._store.local(at).date()}' for what, at in times if at)})"

        try:
            answer = self._asker.ask(prompts.comparison(dated(old), dated(new)), _Comparison)
        except BAD_ANSWER as error:
            log.warning("Two facts could not be compared, so both stand. %s", error)
            return prompts.BOTH_TRUE
        return answer.verdict if answer.same_subject else prompts.BOTH_TRUE

    def write(self) -> None:
        """Call this within `knowledge.changing`."""
        before = self._store.core.all()
        written: dict[StoredFact, str] = {}
        for new in self._new:
            fact, later = self._as_known(new), self._successors.get(new)
            if later and later not in self._shares and self._still_stands(later.text):
                fact = self._as_history(fact, later)
            share = 0 if new in self._repeats or self._is_barred_from_block(new) else self._shares[new]
            uid = tell(self.knowledge, fact, HUMAN if share else None, share)
            if uid is None:
                self.dropped.append(Finding(text="", reason="It was forgotten or corrected.", message=fact.message))
                continue
            written[new] = fact.text
            reason = f'It rests on "{fact.quote}".' if fact.quote else "The words that it rests on are not kept."
            self.kept.append(Finding(text=fact.text, reason=reason, message=fact.message))
            ended = [written.get(old, old.text) for old, successor in self._successors.items() if successor == new]
            ended = [text for text in ended if text != fact.text and self._end(text, fact)]
            if new not in self._repeats:
                self.edits.append(MemoryEdit(tier="archival", target=uid, before="\n".join(ended), after=fact.text))
        for label, block in self._store.core.all().items():
            if label in before and block.value != before[label].value:
                self.edits.append(MemoryEdit(tier="core", target=label, before=before[label].value, after=block.value))

    def _still_stands(self, text: str) -> bool:
        """It may have been changed, forgotten or redacted while the model was at work."""
        if tellings := self.knowledge.facts.of(text):
            return stands(tellings)
        passage = self.knowledge.archive.by_text([text]).get(text)
        return bool(passage and self.knowledge.adopt(passage))

    def _as_known(self, new: StoredFact) -> StoredFact:
        """A repetition is one more telling of the known text."""
        if not ((known := self._repeats.get(new)) and self._still_stands(known.text)):
            return new
        if known.source == new.source and new.lapses:
            # The agent saved it in the same turn, as if it were to last.
            self.knowledge.facts.change(self.knowledge.facts.of(known.text), lapses=new.lapses)
            self.knowledge.lines.take(known.text)
        return new._replace(text=known.text, lapses=new.lapses or known.lapses)

    def _as_history(self, fact: StoredFact, later: StoredFact) -> StoredFact:
        """It was learned after the fact that replaces it, and takes its place between that and the one before."""
        earlier = [old for old in self.knowledge.facts.replaced_by(later.text) if old.since < fact.since]
        self.knowledge.facts.change(earlier, until=fact.since, successor=fact.text)
        self._note_ending(fact, later)
        return fact._replace(until=later.since, successor=later.text)

    def _end(self, text: str, successor: StoredFact) -> bool:
        if ends := self._still_stands(text):
            self._note_ending(self.knowledge.facts.of(text)[-1], successor)
            self.knowledge.close(text, successor.since, successor.text)
        return ends

    def _note_ending(self, fact: StoredFact, successor: StoredFact) -> None:
        reason = f'It was replaced by "{successor.text}".'
        self.ended.append(Finding(text=fact.text, reason=reason, message=fact.message or None))


def _adds_nothing(new: StoredFact, known: StoredFact) -> bool:
    """Another number or another day makes another fact, whatever the model says."""
    if not set(re.findall(r"\d+", new.text)) <= set(re.findall(r"\d+", known.text)):
        return False
    return new.source == known.source or (new.happened in (None, known.happened) and new.lapses in (None, known.lapses))


def _can_replace(old: StoredFact, new: StoredFact) -> bool:
    """One message does not take back its own words, and what passes does not end what lasts."""
    old_lasts = old.kind == "state" and not (old.lapses or (old.happened or 0) > old.since)
    return old.source != new.source and not (new.lapses and old_lasts)
