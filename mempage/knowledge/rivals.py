"""Finds the standing facts that a new one may repeat or end. Nothing but their number bars any."""

from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

from mempage.knowledge.extract import CORE_SHARES
from mempage.knowledge.tiers import Knowledge
from mempage.language import tokens
from mempage.language.vocabulary import content_of
from mempage.records import LESSON
from mempage.search.finding import find_passages
from mempage.stores.facts import StoredFact

_RIVALS = 40
_NEAREST = 8
_RELATED = 0.8
_LINES = 6
# An older fact is a rival only if a search finds it or core memory has it.
_NEWEST = 1000
# A longer note says more than one thing, so no single fact replaces it.
_RIVAL_CHARS = 1000


class Rivals:
    """`room` is for their texts, in tokens. Make it under the lock that erasure takes, since lines get their rows."""

    def __init__(self, knowledge: Knowledge, room: int) -> None:
        self._knowledge, self._room, self._lines = knowledge, room, knowledge.lines.all()

    def all_if_few(self) -> list[StoredFact]:
        known = list(self._standing([], 2 * _RIVALS).values())
        return known if self._fitting(known[:_RIVALS]) == known else []

    def of(self, new: Sequence[StoredFact]) -> list[StoredFact]:
        """All standing facts if they fit, or else the likeliest for each new one."""
        in_turn = dict.fromkeys(filter(None, chain(*zip_longest(*(own for own, _ in self._ranked(new))))))
        return self._fitting([*in_turn][: max(_RIVALS, 3 * len(new))])

    def likeliest(self, new: Sequence[StoredFact]) -> list[tuple[StoredFact, StoredFact]]:
        """For each new fact, the likeliest rival if it is related at all, and the next that has its topic."""
        pairs = []
        for fact, (ranked, near) in zip(new, self._ranked(new), strict=True):
            related = [old for old in ranked[:1] if old.topic == fact.topic or near.get(old.text, 0) >= _RELATED]
            related += [old for old in ranked[1:] if old.topic == fact.topic][:1]
            pairs += [(old, fact) for old in dict.fromkeys(related + self._written_lines(fact))]
        return pairs

    def _written_lines(self, fact: StoredFact) -> list[StoredFact]:
        """What the agent or the app put into core memory has no topic, and no search finds it."""
        words = content_of(fact.text)
        own = (line for line in self._lines if not line.topic and len(line.text) <= _RIVAL_CHARS)
        shared = {line: len(words & content_of(line.text)) for line in own}
        likely = (line for line in shared if shared[line] or fact.topic in CORE_SHARES)
        return sorted(likely, key=lambda line: (shared[line], line.since), reverse=True)[:_LINES]

    def _ranked(self, new: Sequence[StoredFact]) -> list[tuple[list[StoredFact], dict[str, float]]]:
        """For each new fact, its rivals in order, and the relevance of those that a search for it found."""
        nearest = [self._nearest(fact.text, _NEAREST) for fact in new]
        known, in_core = self._standing(chain(*nearest), _NEWEST), {line.text for line in self._lines}

        def ranked(fact: StoredFact, near: Iterable[StoredFact]) -> list[StoredFact]:
            nearness = {rival.text: 3 / place for place, rival in enumerate(near, 1)}

            def likelihood(old: StoredFact) -> tuple[float, float]:
                same_subject = old.subject.casefold() == fact.subject.casefold()
                alike = (old.topic == fact.topic) + same_subject / 2 + (old.text in in_core) / 2
                return nearness.get(old.text, 0) + alike, old.since

            return sorted(known.values(), key=likelihood, reverse=True)[:_RIVALS]

        relevance = [{old.text: found for old, found in near.items()} for near in nearest]
        return list(zip(map(ranked, new, nearest), relevance, strict=True))

    def _standing(self, near: Iterable[StoredFact], newest: int) -> dict[str, StoredFact]:
        found = chain(self._nearest("", _RIVALS + 1), near, self._lines, self._knowledge.facts.standing(newest))
        return {f.text: f for f in found if f.kind != "pasted" and f.topic != LESSON and len(f.text) <= _RIVAL_CHARS}

    def _fitting(self, facts: Sequence[StoredFact]) -> list[StoredFact]:
        room = self._room
        return [fact for fact in facts if (room := room - tokens.estimate(fact.text) - 4) >= 0]

    def _nearest(self, text: str, count: int) -> dict[StoredFact, float]:
        """Each with its relevance. With no text, the first that were filed."""
        # Files and shared archives are not ours to change.
        hits = find_passages(self._knowledge.store, text, None, count)
        own = [(hit.filed, hit.relevance) for hit in hits if hit.scope.kind == "archive" and not hit.filed.sources]
        tellings = self._knowledge.facts.by_text(filed.text for filed, _ in own)
        return {(tellings[filed.text] or [StoredFact(filed.text, filed.time)])[-1]: found for filed, found in own}
