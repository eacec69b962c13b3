"""Turns what is known of each candidate into a score: a weighted sum of a few signals."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mempage.language import cues
from mempage.language.periods import DAY, Period
from mempage.language.sentences import sentences
from mempage.language.terms import terms
from mempage.runtime.forks import cached_property
from mempage.search.corpus import Doc
from mempage.search.overlap import Array, Overlap
from mempage.search.query import Query, contains
from mempage.search.reading import Reading, read
from mempage.search.speakers import Speakers

# Log-odds, near those of `python -m benchmarks.search PATH... --fit`. Words and the period count for more than
# it finds, so that of two like messages the one with the word or the date comes first.
WEIGHTS = {
    "words": 1.0,
    "phrases": 1.1,
    "words nearby": 1.7,
    "words asked before": 3.3,
    "meaning": 5.6,
    "meaning nearby": 4.2,
    "speaker": 2.4,
    "period": 2.8,
    "tells when": 1.5,
    "names as asked": 0.7,
    "of the listener": -0.9,
    "of the speaker": 0.55,
    "follows up": 8.0,
}
EXACT = 30.0
# A memory edit repeats, in the model's words, what the user said.
_ECHO = 0.55
_RELATED = 0.25
# What users said of themselves may answer a question about them from further off.
MAY_TELL = 0.14
# The best hits so far lend their other words, which lead from "the one who is 61" to "my uncle".
_LEADS = 5
_FOLLOWS = 0.08
# So many constraints stand among the first hits for a request for advice, from this similarity up.
_CONSTRAINTS = 3
_MAY_BIND = 0.08
# A long message that has this share of the query's rare words, and so much more than any short one, is among
# the first hits.
_HAS_THE_WORDS, _LEAD_IN_WORDS = 0.6, 0.15

_NEARBY = 4
_SITTING_GAP = 3 * 3600
_IN_ONE_BREATH = 120
_USUAL_TERMS = {"messages": 40, "passages": 100}
_SHORT_TERMS = 80


@dataclass(frozen=True)
class Wanted:
    """A query, resolved against one corpus."""

    query: Query
    table: str
    weights: Mapping[str, float]
    topical: Mapping[str, float]
    lists: Mapping[str, list[int]]
    speakers: Speakers
    period: Period | None


class Signals:
    """Arrays with one value for each of `docs`."""

    def __init__(
        self, docs: Sequence[Doc], wanted: Wanted, similarities: Mapping[int, float], exact: Mapping[int, int]
    ) -> None:
        self.docs = docs
        self.wanted = wanted
        self.readings = [self._reading(doc) for doc in docs]
        self._times = np.array([doc.time for doc in docs])
        self._near = _neighbours(docs, self._times)
        self._said = self._counts([reading.counts for reading in self.readings])
        self._has = np.sign(self._said)
        self._lengths = self._each("length")
        # A long text has a date, a name and any word by chance.
        self.brevity: Array = np.minimum(1, _SHORT_TERMS / np.maximum(self._lengths, 1))
        self.exact = np.array([exact.get(doc.row, 0) for doc in docs], float)
        self.measured = np.array([doc.row in similarities for doc in docs])
        self.similarity = np.array([similarities.get(doc.row, 0.0) for doc in docs])
        self.asks = np.array([bool(reading.asked) for reading in self.readings], float)
        topical = np.array([wanted.topical.get(term, 0.0) for term in wanted.weights])
        self.coverage: Array = self._has @ topical / (topical.sum() or 1)
        """The share of the query's topical words that it has, rare words counting more."""
        self.repeats = np.array([doc.text == wanted.query.text for doc in docs])
        """The message that prefetch searches for is itself on record, and leads nowhere."""
        self.period = self._in_period()
        self.binds = self._binding()
        """The constraints of the user's that most likely bear on the advice that the query asks for."""

    def _binding(self) -> Array:
        """An allergy shares no word with a request for a recipe, and little meaning."""
        binds = np.zeros(len(self.docs), bool)
        if self.wanted.query.asks_advice:
            nearness = np.where(self.measured, self.similarity, _MAY_BIND + self.coverage / 10)
            nearness *= self.users_own * self._each("constrains")
            nearest = np.lexsort((self._times, nearness))[-_CONSTRAINTS:]
            binds[nearest] = nearness[nearest] >= _MAY_BIND
        return binds

    @cached_property
    def users_own(self) -> Array:
        """A short passage, or a short message in which the user comes up."""
        pairs = zip(self.docs, self.readings, strict=True)
        of_user = [not d.role or (d.role == "user" and (r.is_of_speaker or r.constrains)) for d, r in pairs]
        own: Array = (self.brevity > 0.5) & of_user
        return own

    def _reading(self, doc: Doc) -> Reading:
        if doc.text is not None:
            return read(f"{doc.text}\n{doc.key.text}" if doc.key else doc.text, doc.ordinal is not None)
        return Reading(Counter(term for term, rows in self.wanted.lists.items() if doc.row in rows), doc.size // 5)

    def _each(self, field: str) -> Array:
        return np.array([getattr(reading, field) for reading in self.readings], float)

    def _counts(self, texts: Sequence[Mapping[str, int]]) -> Array:
        """Texts by the query's terms."""
        places = {term: at for at, term in enumerate(self.wanted.weights)}
        table, wanted = np.zeros((len(texts), len(places))), set(places)
        for at, held in enumerate(texts):
            for term in wanted.intersection(held):
                table[at, places[term]] = held[term]
        return table

    def at(self, offset: int, values: Array) -> Array:
        """The values of the turn so many places on, or 0 where there is none."""
        padded = np.concatenate([values, np.zeros_like(values[:1])])
        return padded.take(self._near[offset], axis=0)

    def _most_within(self, reach: int, values: Array) -> Array:
        most: Array = np.max([self.at(offset, values) for offset in range(-reach, reach + 1)], axis=0)
        return most

    def _in_period(self) -> Array:
        """People tell of a day's events in the days after it, too."""
        times = self._times
        if not (period := self.wanted.period):
            return np.zeros_like(times)
        start, end = period.start.timestamp(), period.end.timestamp()
        days_late = (times - end) / DAY
        fading = 0.6 * np.exp(-np.abs(days_late) / 7)
        days_off = np.abs(times - {"before": end, "after": start}.get(period.side, times)) / DAY
        sent = np.where(days_late < 0, (times >= start) * (0.7 + 0.3 * np.exp(-days_off / 14)), fading)
        spelled = [_spells(doc.text or "", self.wanted.query.date_is_text) for doc in self.docs]
        happened = [bool(doc.key and doc.key.is_of_period) for doc in self.docs]
        either: Array = np.max([sent, spelled, happened], axis=0)
        return either

    @cached_property
    def _own_columns(self) -> dict[str, Array]:
        wanted, readings, brevity = self.wanted, self.readings, self.brevity
        weights = np.array([weight * bool(wanted.lists[term]) for term, weight in wanted.weights.items()])
        total = weights.sum() or 1.0
        # A longer query says more, but not in proportion.
        scaled = weights / np.sqrt(total) / 3
        # Without a vector, shared words are the best guess at shared meaning.
        guess = 0.5 * (self._has @ weights) / total * np.sqrt(brevity)
        meaning = np.where(self.measured, np.maximum(self.similarity, 0.7 * guess), 0.1 + guess)
        stretch = (0.6 + 0.4 * self._lengths / _USUAL_TERMS[wanted.table])[:, None]
        own, asked = self._said / stretch, self._counts([reading.asked for reading in readings]) / stretch
        words = _saturated(own) @ scaled
        # What kind of turn it is matters only as far as it is on the subject.
        bearing = np.clip(np.maximum(words / (words.max() or 1), self.period), 0.3, 1)
        asks_when, asks_name = (bool(asks.search(wanted.query.text)) for asks in (cues.ASKS_WHEN, cues.ASKS_NAME))
        phrases = [sum(map(reading.sequence.__contains__, wanted.query.phrases)) for reading in readings]
        return {
            "words": words,
            "phrases": np.log1p(phrases) * np.sqrt(brevity),
            "words nearby": self._most_within(_NEARBY, self._has * np.sqrt(brevity)[:, None]) @ scaled,
            "words asked before": (_saturated(own + self.at(-1, asked)) @ scaled - words) * brevity,
            "meaning": meaning,
            "meaning nearby": (self._most_within(2, meaning) + self._most_within(_NEARBY, meaning)) / 2,
            "speaker": np.array([wanted.speakers.share(doc) for doc in self.docs]),
            "period": self.period * (1.0 if wanted.table == "messages" else 0.5),
            "tells when": self._each("has_time") * brevity * np.maximum(bearing * asks_when, self.period / 2),
            "names as asked": self._each("has_name") * brevity * asks_name,
            "of the speaker": self._each("is_of_speaker") * brevity,
            "of the listener": self._each("is_of_listener"),
        }

    def first_scores(self) -> Array:
        """Before the candidates are compared with each other."""
        return self._summed(self._own_columns)

    def columns(self) -> dict[str, Array]:
        first = self.first_scores()
        overlap = Overlap([reading.subject for reading in self.readings], self.wanted.weights)
        leads = np.argsort(-first)
        leads = leads[np.isfinite(first[leads]) & ~self.repeats[leads]][:_LEADS]
        trust = np.exp((first[leads] - first[leads[:1]]) / 2)
        follows = np.zeros(len(first))
        for lead, share in zip(leads, trust / trust.sum(), strict=True):
            follows += share * overlap.with_text(lead)
        led = self.repeats * 1.0
        led[leads] = trust
        # No hit is overtaken for being like itself, and a long reply leads to what the user said to get it.
        prompted = self.at(1, led * (self.brevity < 1)) * self.users_own
        follows = np.maximum(follows, follows.max() * np.maximum(led, prompted))
        # Without vectors, shared words are all that leads from one text to the next.
        return self._own_columns | {"follows up": follows * (1 if self.measured.any() else 2)}

    def scores(self) -> Array:
        scores = self._summed(self.columns())
        best = np.sort(np.maximum(scores, 0))[-3:]
        runner_up = max(best[0], best[-1] - 4) - 0.01
        lifted = self.binds | self._has_the_words()
        return np.where(lifted, np.maximum(scores, runner_up + self.similarity / 100), scores)

    def _has_the_words(self) -> Array:
        """A long answer loses on every other signal: its vector is blurred, and it is about the listener.

        It also has any few words by chance, so they have to stand in one sentence.
        """
        coverage, topical = self.coverage * ~self.repeats, self.wanted.topical
        needed = max(_HAS_THE_WORDS, coverage.max(where=self.brevity == 1, initial=0) + _LEAD_IN_WORDS)
        found = np.zeros(len(self.docs), bool)
        for at in np.argsort(-coverage * (self.brevity < 1))[:2]:
            if self.brevity[at] < 1 and coverage[at] >= needed:
                held = (topical.keys() & terms(sentence) for sentence in sentences(self.docs[at].text or ""))
                most = max((sum(map(topical.__getitem__, own)) for own in held), default=0)
                found[at] = most >= needed * sum(topical.values())
        return found

    def _summed(self, columns: Mapping[str, Array]) -> Array:
        """Minus infinity for what has nothing to do with the query."""
        # If one hit has all that was asked, there is no further step to take.
        followed = (columns.get("follows up", 0) > _FOLLOWS) & (0 < (self.coverage * ~self.repeats).max() < 0.99)
        total = sum(WEIGHTS[name] * column for name, column in columns.items())
        echoes = np.array([doc.role == "memory_edit" for doc in self.docs])
        matches = self._has.any(axis=1) | (self.similarity >= _RELATED) | (self.exact > 0)
        query = self.wanted.query
        is_personal = bool(query.topical) and (query.asks_about_self or query.asks_advice)
        may_tell = self.users_own & (self.similarity >= MAY_TELL) & is_personal
        named = np.array([doc.speaker in self.wanted.speakers.names for doc in self.docs])
        related = (self._most_within(2, matches * 1.0) > 0) | (self.period > 0.3) | named | followed | may_tell
        return np.where(related, total * np.where(echoes, _ECHO, 1) + EXACT * self.exact, -np.inf)


def _saturated(counts: Array) -> Array:
    """As in BM25."""
    saturated: Array = counts * 1.6 / (counts + 0.6)
    return saturated


def _spells(text: str, date: str) -> bool:
    if date == "may":
        return " May" in text
    return bool(date) and contains(text, date)


def _neighbours(docs: Sequence[Doc], times: Array) -> dict[int, Array]:
    """By offset, where each doc's neighbour in the same exchange is among `docs`, or -1.

    A turn goes on from the one before if it replies to it, or if one speaker says both in one breath.
    """
    places = np.array([-1 if doc.ordinal is None else (doc.thread << 32) + doc.ordinal + _NEARBY for doc in docs])
    order = np.argsort(places)
    voices = np.array([hash((doc.role, doc.speaker)) for doc in docs])
    near = {0: np.arange(len(docs))}
    for sign in (-1, 1):
        last, broken = near[0], np.zeros(len(docs), bool)
        for offset in range(sign, sign * (_NEARBY + 1), sign):
            found = order.take(np.searchsorted(places, places + offset, sorter=order), mode="clip")
            here = (places >= 0) & (places[found] == places + offset)
            # Where a turn between them is no candidate, it is taken to be a reply.
            alone = (voices[found] == voices[last]) & (last == near[offset - sign])
            broken |= here & (np.abs(times[found] - times[last]) >= np.where(alone, _IN_ONE_BREATH, _SITTING_GAP))
            near[offset] = np.where(here & ~broken, found, -1)
            last = np.where(here, found, last)
    return near
