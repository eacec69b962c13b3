"""Turns what is known of each candidate into a score: a weighted sum of a few signals."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mempage.stores.search.corpus import Doc
from mempage.stores.search.dates import DAY, Period
from mempage.stores.search.query import contains
from mempage.stores.search.speakers import Speakers, label_of
from mempage.stores.sql.terms import terms

Array = NDArray[Any]

# Log-odds. `python -m benchmarks.locomo PATH --fit` fits them, and checks on conversations left out.
WEIGHTS = {
    "words": 2.5,
    "words nearby": 1.9,
    "words of self": 0.5,
    "meaning": 3.6,
    "meaning nearby": 4.6,
    "answers": 3.0,
    "speaker": 2.3,
    "period": 4.0,
    "tells when": 2.4,
    "names something": 0.4,
    "names as asked": 1.5,
    "opens a sitting": 0.5,
    "only asks": -0.5,
}
_EXACT = 30.0
# A memory edit repeats, in the model's words, what the user said.
_ECHO = 0.55
_RELATED = 0.25

# How much a word counts for a turn when it stands so many turns before (-) or after it.
_LENT = {-2: 0.4, -1: 0.2, 1: 0.15}
_LENT_BY_QUESTION = 0.8
_IN_OWN_QUESTION = 0.3
_NEARBY = 4
_SITTING_GAP = 3 * 3600
_USUAL_TERMS = {"messages": 40, "passages": 100}
_SHORT_TERMS = 80

_SENTENCE = re.compile(r"[^.!?。！？\n]+[.!?。！？]*")
_TIME = re.compile(
    r"\b(?:yesterday|today|tonight|tomorrow|ago|recently|last|next|since|weekend|weeks?|months?|years?"
    r"|(?:mon|tues|wednes|thurs|fri|satur|sun)day|(?:19|20)\d\d|the other day|january|february|march|april"
    r"|june|july|august|september|october|november|december)\b"
    r"|[昨今明前去][天年日晚]|[上下先来]个?[周週月]|\d[年月日号년월일]|어제|오늘|내일|지난|작년"
)
_ASKS_WHEN = re.compile(
    r"\b(?:when (?:did|do|does|is|was|were|will|are|has|have)|how long|(?:what|which) (?:year|month|day|date))\b"
    r"|^when\b|什么时候|哪[天年]|多久|いつ|언제",
    re.I,
)
_ASKS_NAME = re.compile(r"\b(?:where|which|who|names?|called)\b", re.I)
_OF_SELF = re.compile(r"\b(?:i|my|we|our)\b|[我私僕]", re.I)
_PROPER_NOUN = re.compile(r"(?<=[a-z] )'?[A-Z][a-z]|[\"“]\w")


class _Reading(NamedTuple):
    said: Counter[str]
    asked: Counter[str]
    of_self: Counter[str]
    length: int
    ends_asking: bool
    has_time: bool
    has_name: bool


@lru_cache(maxsize=2048)
def _read(text: str, is_turn: bool) -> _Reading:
    if not is_turn:
        found = terms(text)
        return _Reading(Counter(found), Counter(), Counter(), len(found), False, False, False)
    said: list[str] = []
    asked: list[str] = []
    of_self: set[str] = set()
    for sentence in _SENTENCE.findall(text):
        found = terms(sentence)
        if "?" in sentence or "？" in sentence:
            asked += found
        else:
            said += found
            of_self.update(found if _OF_SELF.search(sentence) else ())
    body = text.partition(":")[2] if label_of(text) else text
    return _Reading(
        Counter(said),
        Counter(asked),
        Counter(of_self),
        len(said) + len(asked),
        text.rstrip().endswith(("?", "？")),
        bool(_TIME.search(body.lower())),
        bool(_PROPER_NOUN.search(body)),
    )


@dataclass(frozen=True)
class Wanted:
    """A query, resolved against one corpus."""

    text: str
    table: str
    weights: Mapping[str, float]
    topical: Mapping[str, float]
    lists: Mapping[str, list[int]]
    speakers: Speakers
    period: Period | None
    date_words: str


class Signals:
    """Arrays with one value for each of `docs`."""

    def __init__(
        self, docs: Sequence[Doc], wanted: Wanted, similarities: Mapping[int, float], exact: Mapping[int, int]
    ) -> None:
        self.docs = docs
        self.wanted = wanted
        self._readings = [self._reading(doc) for doc in docs]
        self._near = _neighbours(docs)
        self._said = self._counts([reading.said for reading in self._readings])
        self._asked = self._counts([reading.asked for reading in self._readings])
        self._has = np.sign(self._said + self._asked)
        self._lengths = np.array([reading.length for reading in self._readings], float)
        self.exact = np.array([exact.get(doc.row, 0) for doc in docs], float)
        self.measured = np.array([doc.row in similarities for doc in docs])
        self.similarity = np.array([similarities.get(doc.row, 0.0) for doc in docs])
        self.asks = np.sign(np.array([len(reading.asked) for reading in self._readings], float))
        topical = np.array([wanted.topical.get(term, 0.0) for term in wanted.weights])
        self.coverage: Array = self._has @ topical / (topical.sum() or 1)
        """The share of the query's topical words that it has, rare words counting more."""
        self.period = self._in_period()

    def _reading(self, doc: Doc) -> _Reading:
        if doc.text is not None:
            return _read(doc.text, doc.ordinal is not None)
        listed = Counter(term for term, rows in self.wanted.lists.items() if doc.row in rows)
        return _Reading(listed, Counter(), Counter(), doc.size // 5, False, False, False)

    def _counts(self, counted: list[Counter[str]]) -> Array:
        wanted = list(self.wanted.weights)
        return np.array([[counts.get(term, 0) for term in wanted] for counts in counted], float)

    def at(self, offset: int, values: Array) -> Array:
        """The values of the turn so many places on, or 0 where there is none."""
        padded = np.concatenate([values, np.zeros_like(values[:1])])
        return padded.take(self._near[offset], axis=0)

    def _most_within(self, reach: int, values: Array) -> Array:
        most: Array = np.max([self.at(offset, values) for offset in range(-reach, reach + 1)], axis=0)
        return most

    def _in_period(self) -> Array:
        """People tell of a day's events in the days after it, too."""
        times = np.array([doc.time for doc in self.docs])
        if not (period := self.wanted.period):
            return np.zeros_like(times)
        start, end = period.start.timestamp(), period.end.timestamp()
        days_late = (times - end) / DAY
        fading = 0.6 * np.exp(-np.abs(days_late) / 7)
        days_off = np.abs(times - {"before": end, "after": start}.get(period.side, times)) / DAY
        sent = np.where(days_late < 0, (times >= start) * (0.7 + 0.3 * np.exp(-days_off / 14)), fading)
        spelled = [_spells(doc.text or "", self.wanted.date_words) for doc in self.docs]
        either: Array = np.maximum(sent, spelled)
        return either

    def columns(self) -> dict[str, Array]:
        wanted, readings = self.wanted, self._readings
        weights = np.array([weight * bool(wanted.lists[term]) for term, weight in wanted.weights.items()])
        total = weights.sum() or 1.0
        # A longer query says more, but not in proportion.
        scaled = weights / np.sqrt(total) / 3
        # A long text has a date, a name and any word by chance.
        brevity = np.minimum(1, _SHORT_TERMS / np.maximum(self._lengths, 1))
        # Without a vector, shared words are the best guess at shared meaning.
        meaning = np.where(self.measured, self.similarity, 0.1 + 0.5 * (self._has @ weights) / total)
        words = self._saturated() @ scaled
        # What kind of turn it is matters only as far as it is on the subject.
        bearing = np.clip(np.maximum(words / (words.max() or 1), self.period), 0.3, 1)
        has_time, has_name, ends_asking = np.array(
            [(reading.has_time, reading.has_name, reading.ends_asking) for reading in readings], float
        ).T
        opens = np.array([doc.ordinal is not None and not _follows(doc) for doc in self.docs])
        return {
            "words": words,
            "words nearby": self._most_within(_NEARBY, self._has * np.sqrt(brevity)[:, None]) @ scaled,
            "words of self": np.sign(self._counts([r.of_self for r in readings])) @ scaled * brevity,
            "meaning": meaning,
            "meaning nearby": self._most_within(2, meaning),
            "answers": self.at(-1, np.maximum(meaning - 0.2, 0) * self.asks) * brevity,
            "speaker": np.array([wanted.speakers.share(doc) for doc in self.docs]),
            "period": self.period * (1.0 if wanted.table == "messages" else 0.5),
            "tells when": has_time * brevity * np.maximum(bearing * _asks(_ASKS_WHEN, wanted), self.period / 2),
            "names something": has_name * brevity * bearing,
            "names as asked": has_name * brevity * _asks(_ASKS_NAME, wanted),
            "opens a sitting": opens * bearing,
            "only asks": ends_asking * 1.0,
        }

    def _saturated(self) -> Array:
        """BM25's term frequencies, with the words that neighbouring turns lend."""
        stretch = (0.6 + 0.4 * self._lengths / _USUAL_TERMS[self.wanted.table])[:, None]
        said, asked = self._said / stretch, self._asked / stretch
        counts = said + _IN_OWN_QUESTION * asked + (_LENT_BY_QUESTION - _LENT[-1]) * self.at(-1, asked)
        for offset, share in _LENT.items():
            counts += share * self.at(offset, said + asked)
        saturated: Array = counts * 1.6 / (counts + 0.6)
        return saturated

    def scores(self) -> Array:
        """Minus infinity for what has nothing to do with the query."""
        total = sum(WEIGHTS[name] * column for name, column in self.columns().items())
        echoes = np.array([doc.role == "memory_edit" for doc in self.docs])
        matches = self._has.any(axis=1) | (self.similarity >= _RELATED) | (self.exact > 0)
        named = np.array([doc.speaker in self.wanted.speakers.names for doc in self.docs])
        related = (self._most_within(2, matches * 1.0) > 0) | (self.period > 0.3) | named
        return np.where(related, total * np.where(echoes, _ECHO, 1) + _EXACT * self.exact, -np.inf)


def _spells(text: str, date: str) -> bool:
    if date == "may":
        return " May" in text
    return bool(date) and contains(text, date)


def _asks(pattern: re.Pattern[str], wanted: Wanted) -> bool:
    return pattern.search(wanted.text) is not None


def _follows(doc: Doc) -> bool:
    return doc.previous_time is not None and abs(doc.time - doc.previous_time) < _SITTING_GAP


def _neighbours(docs: Sequence[Doc]) -> dict[int, NDArray[np.intp]]:
    """By offset, where each doc's neighbour in the same sitting is among `docs`, or -1."""
    places = {(doc.thread, doc.ordinal): at for at, doc in enumerate(docs) if doc.ordinal is not None}
    near = {0: np.arange(len(docs))}
    times = np.array([doc.time for doc in docs])
    for offset in (sign * step for step in range(1, _NEARBY + 1) for sign in (-1, 1)):
        found = np.array(
            [-1 if doc.ordinal is None else places.get((doc.thread, doc.ordinal + offset), -1) for doc in docs]
        )
        near[offset] = np.where(np.abs(times[found] - times) < _SITTING_GAP, found, -1)
    return near
