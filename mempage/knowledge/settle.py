"""Settles new facts against the standing ones when they are written. Shown both later, a model picks the old one.

A wrong ending hides the truth, so it takes two steps that agree: one picks the pairs that touch, and one for
each pair gives a verdict. In doubt, and whenever an answer cannot be used, both facts stand.
"""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, product

from pydantic import BaseModel

from mempage.events import Finding, MemoryEdit
from mempage.knowledge import prompts
from mempage.knowledge.asking import BAD_ANSWER, Asker
from mempage.knowledge.exchanges import USER, speaker_of, words_like
from mempage.knowledge.extract import Candidate
from mempage.knowledge.lines import HUMAN
from mempage.knowledge.origins import has_phrase
from mempage.knowledge.rivals import Rivals
from mempage.knowledge.telling import tell
from mempage.knowledge.tiers import Knowledge
from mempage.stores.agent_store import AgentStore
from mempage.stores.facts import StoredFact, stands

log = logging.getLogger("mempage")

# A job or a home for longer than this takes the place of the old one, even if its end is known.
_PASSING_SECONDS = 90 * 86400
_AROUND_QUOTE_CHARS = 100


class _Pair(BaseModel):
    new: str
    other: str


class _Pairing(BaseModel):
    pairs: list[_Pair]


class _Comparison(BaseModel):
    verdict: str


class Reconciler:
    """For one batch of new facts: `weigh` asks the model and takes no lock, and then `write` asks nothing."""

    def __init__(self, store: AgentStore, asker: Asker, candidates: Sequence[Candidate]) -> None:
        self._store, self._asker = store, asker
        self.knowledge = Knowledge(store, store.authors[2])
        self._rivals = Rivals(self.knowledge, asker.model.window // 4) if candidates else None
        self._new = {one.fact: one for one in sorted(candidates, key=lambda one: one.fact.since)}
        human = store.core.get(HUMAN)
        self._shared_text = human.value if human.shared else None
        self._repeats: dict[StoredFact, StoredFact] = {}
        self._successors: dict[StoredFact, StoredFact] = {}
        self.kept, self.ended, self.dropped = list[Finding](), list[Finding](), list[Finding]()
        self.edits: list[MemoryEdit] = []

    def weigh(self) -> None:
        for old, new in self._pairs(self._rivals) if self._rivals else ():
            if old in self._successors or new in self._repeats or self._are_apart(old, new):
                continue
            verdict = self._verdict(old, new)
            known, fresh = (old, new) if new in self._new else (new, old)
            if verdict == prompts.SAME and _adds_nothing(fresh, known):
                self._repeats[fresh] = self._repeats.get(known, known)
            elif verdict == prompts.OUTDATED and _can_replace(old, new):
                self._successors[old] = new

    def _pairs(self, rivals: Rivals) -> list[tuple[StoredFact, StoredFact]]:
        """Each has the earlier fact first, and they are in order of time, so a fact ends at its first change."""
        pairs, count = [], Counter[StoredFact]()
        # A small model picks pairs far worse than a search does.
        is_local = self._asker.model.is_local
        for one, new in rivals.likeliest([*self._new]) if is_local else self._touching(rivals.of([*self._new])):
            count[new] += one.text != new.text
            if one.text != new.text and count[new] <= prompts.PAIRS_OF_A_FACT:
                pairs.append((new, one) if new.since < one.since and one.source != new.source else (one, new))
        return sorted(pairs, key=lambda pair: pair[1].since)

    def _touching(self, known: Sequence[StoredFact]) -> list[tuple[StoredFact, StoredFact]]:
        """It takes no call if one message gave all the new facts, and was read beside all of these."""
        said = {new: one.touches or {} for new, one in self._new.items()}
        if len({new.source for new in said}) == 1 and all(old.text in own for own in said.values() for old in known):
            return [(old, new) for new, own in said.items() for old in known if own[old.text]]
        facts = [*known, *self._new]
        if len({fact.text for fact in facts}) < 2:
            return []
        try:
            asked = prompts.pairing([fact.text for fact in known], [fact.text for fact in self._new])
            picked = self._asker.ask(asked, _Pairing).pairs
        except BAD_ANSWER as error:
            log.warning("New facts were not compared with the known ones, so all of them stand. %s", error)
            return []
        pairs = (product(_places(pair.new, facts), _places(pair.other, facts)) for pair in picked)
        places = dict.fromkeys(tuple(sorted(pair)) for pair in chain(*pairs))
        return [(facts[one], facts[new]) for one, new in places if new >= len(known)]

    def _is_about_its_speaker(self, fact: StoredFact) -> bool:
        return any(fact.subject == speaker_of(found.row.entry) for found in self._store.recall.by_name({fact.source}))

    def _is_barred_from_block(self, fact: StoredFact) -> bool:
        """In a block that others have attached too, only what is about this user may change."""
        return self._shared_text is not None and not self._is_about_its_speaker(fact)

    def _are_apart(self, old: StoredFact, new: StoredFact) -> bool:
        """Code can tell two speakers apart, unless one speaks of the other. Other subjects vary too much for that."""
        is_named = old.subject != USER and has_phrase(f"{new.text} {self._words_of(new)}", old.subject)
        if old.subject != new.subject and not is_named and all(map(self._is_about_its_speaker, (old, new))):
            return True
        return old.text in (self._shared_text or "") and self._is_barred_from_block(new)

    def _words_of(self, fact: StoredFact) -> str:
        """Often only they tell a change from an addition: "now", "too", "I got that wrong"."""
        said = "".join(found.row.entry["text"] for found in self._store.recall.by_name({fact.source}))
        if not fact.quote or (at := said.find(fact.quote)) < 0:
            return ""
        before, after = said[:at][-_AROUND_QUOTE_CHARS:], said[at + len(fact.quote) :][:_AROUND_QUOTE_CHARS]
        # Or the change that another fact of the message tells would be put down to this one.
        for other in (new.quote for new in self._new if new.source == fact.source and new.quote):
            if (start := said.find(other)) >= 0 and start + len(other) <= at:
                before = min(before, said[start + len(other) : at], key=len)
            elif start >= at + len(fact.quote):
                after = min(after, said[at + len(fact.quote) : start], key=len)
        return before + fact.quote + after

    def _verdict(self, old: StoredFact, new: StoredFact) -> str:
        def dated(fact: StoredFact) -> str:
            # A small model takes two dates for a sign of change.
            if self._asker.local_window:
                return fact.text
            times = (("said", fact.since), ("dated", fact.happened), ("over by", fact.lapses))
            return f"{fact.text} ({', '.join(f'{what} {self._store.local(at).date()}' for what, at in times if at)})"

        asked = prompts.comparison(dated(old), dated(new), self._words_of(new), self._asker.local_window)
        try:
            return self._asker.ask(asked, _Comparison).verdict
        except BAD_ANSWER as error:
            log.warning("Two facts could not be compared, so both stand. %s", error)
            return prompts.BOTH_TRUE

    def write(self) -> None:
        """Call this within `knowledge.changing`."""
        before = self._store.core.all()
        written: dict[StoredFact, str] = {}
        for new in self._new:
            fact, later = self._as_known(new), self._successors.get(new)
            if later and later not in self._new and self._still_stands(later.text):
                fact = self._as_history(fact, later)
            share = 0 if new in self._repeats or self._is_barred_from_block(new) else self._new[new].core_share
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


def _places(copy: str, facts: Sequence[StoredFact]) -> list[int]:
    """Of the facts that the model means by a copy. One text may have been told twice."""
    alike = (fact.text for fact in facts if words_like(copy, fact.text))
    meant = min(alike, key=len, default=None)
    return [at for at, fact in enumerate(facts) if fact.text == meant]


def _adds_nothing(new: StoredFact, known: StoredFact) -> bool:
    """Another number or another day makes another fact, whatever the model says."""
    if not set(re.findall(r"\d+", new.text)) <= set(re.findall(r"\d+", known.text)):
        return False
    return new.source == known.source or (new.happened in (None, known.happened) and new.lapses in (None, known.lapses))


def _can_replace(old: StoredFact, new: StoredFact) -> bool:
    """One message does not take back its own words, and what passes does not end what lasts."""
    old_lasts = old.kind == "state" and not (old.lapses or (old.happened or 0) > old.since)
    new_passes = new.lapses is not None and new.lapses - new.since < _PASSING_SECONDS
    return old.source != new.source and not (new_passes and old_lasts)
