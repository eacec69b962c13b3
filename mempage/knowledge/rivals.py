"""Finds the standing facts that a new one may repeat or end. Nothing but their number bars any."""

from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

from mempage.knowledge.tiers import Knowledge
from mempage.language import tokens
from mempage.records import LESSON
from mempage.search.finding import find_passages
from mempage.stores.facts import StoredFact

_RIVALS = 40
_NEAREST = 8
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
        nearest = [self._nearest(fact.text, _NEAREST) for fact in new]
        known, in_core = self._standing(chain(*nearest), _NEWEST), {line.text for line in self._lines}

        def ranked(fact: StoredFact, near: list[StoredFact]) -> list[str]:
            nearness = {rival.text: 3 / place for place, rival in enumerate(near, 1)}

            def likelihood(text: str) -> tuple[float, float]:
                same_subject = known[text].subject.casefold() == fact.subject.casefold()
                alike = (known[text].topic == fact.topic) + same_subject / 2 + (text in in_core) / 2
                return nearness.get(text, 0) + alike, known[text].since

            return sorted(known, key=likelihood, reverse=True)[:_RIVALS]

        in_turn = dict.fromkeys(filter(None, chain(*zip_longest(*map(ranked, new, nearest)))))
        return self._fitting([known[text] for text in in_turn][: max(_RIVALS, 3 * len(new))])

    def _standing(self, near: Iterable[StoredFact], newest: int) -> dict[str, StoredFact]:
        found = chain(self._nearest("", _RIVALS + 1), near, self._lines, self._knowledge.facts.standing(newest))
        return {f.text: f for f in found if f.kind != "pasted" and f.topic != LESSON and len(f.text) <= _RIVAL_CHARS}

    def _fitting(self, facts: Sequence[StoredFact]) -> list[StoredFact]:
        room = self._room
        return [fact for fact in facts if (room := room - tokens.estimate(fact.text) - 4) >= 0]

    def _nearest(self, text: str, count: int) -> list[StoredFact]:
        """With no text, the first that were filed. Files and shared archives are not ours to change."""
        hits = find_passages(self._knowledge.store, text, None, count)
        own = [hit.filed for hit in hits if hit.scope.kind == "archive" and not hit.filed.sources]
        tellings = self._knowledge.facts.by_text(filed.text for filed in own)
        return [(tellings[filed.text] or [StoredFact(filed.text, filed.time)])[-1] for filed in own]
