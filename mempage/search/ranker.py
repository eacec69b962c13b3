"""Ranks in two stages, so that the cost does not grow with the corpus.

Word lists, vectors and dates each name a bounded number of candidates. Those, and the turns around
the best of them, are then read and scored.
"""

import heapq
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from mempage.errors import StorageError
from mempage.language.cues import CONSTRAINTS
from mempage.language.periods import DAY, Period
from mempage.language.terms import terms
from mempage.language.vocabulary import is_pair
from mempage.search.corpus import Corpus, Doc
from mempage.search.meaning import Meaning
from mempage.search.overlap import Array
from mempage.search.query import Query, contains
from mempage.search.reading import read
from mempage.search.relevance import bearing, chances, relevance
from mempage.search.signals import Signals, Wanted
from mempage.search.speakers import Speakers, speakers_in
from mempage.search.words import LIST_CAP, Totals, Words
from mempage.stores.sql.keywords import Where

_SEEDS = 50
_NEAREST_FOR_EACH_SEED = 4
_EACH_CONSTRAINT = 4
_LEADS, _LEAD_TERMS, _RARE_ROWS = 2, 24, 20
_YEARS_TRIED = 20
# A message seldom names the day that it was sent on.
_DATE_WORD = 0.3
_MAY_BE_GRAMMAR = 0.4


class Breadth(NamedTuple):
    """How widely to look. The time grows with each of these."""

    seeds: int = _SEEDS
    """The candidates from each of words, vectors and dates."""
    with_neighbours: int = 30
    """So many of the best bring the turns around them."""


_WIDE = Breadth()


class Ranked(NamedTuple):
    doc: Doc
    score: float
    relevance: float
    similarity: float
    chance: float
    """That it is needed for the answer."""
    bears: bool
    """The user said it of themselves, and it may bear on what they ask, though it shares little with that."""
    is_measured: bool
    """Its meaning was compared with the query's."""


def rank(
    corpus: Corpus,
    query: Query,
    embed: Callable[[str], Meaning | None],
    limit: int,
    skip: Collection[int] = (),
    breadth: Breadth = _WIDE,
) -> list[Ranked]:
    """All related candidates, best first. The caller means to use `limit`."""
    signals = gather(corpus, query, embed, limit, skip, breadth)
    if signals is None:
        return []
    bears = bearing(signals, query)
    scores = np.maximum(signals.scores(), np.where(bears, 0, -np.inf))
    best = _order(signals, scores, skip)
    columns = [scores[best], relevance(signals, query)[best], signals.similarity[best], chances(signals, scores, best)]
    docs = [signals.docs[at] for at in best]
    return list(map(Ranked, docs, *(column.tolist() for column in [*columns, bears[best], signals.measured[best]])))


def gather(
    corpus: Corpus,
    query: Query,
    embed: Callable[[str], Meaning | None],
    limit: int,
    skip: Collection[int],
    breadth: Breadth = _WIDE,
) -> Signals | None:
    """The candidates and what is known of them, if there are any."""
    if not (corpus.size and limit):
        return None
    words = Words(corpus, query.weights)
    wanted = _resolved(query, corpus, words, by_speaker=breadth.with_neighbours > 0)
    # Codes embed badly: to a model, one UUID means much the same as another.
    pool = _Pool(corpus, None if query.only_codes else embed(wanted.speakers.rephrased))
    exact = _exact(corpus, query)
    seeds = max(breadth.seeds, limit * 2)
    totals = Totals(words.lists, {} if query.only_codes and exact else wanted.weights)
    pool.add(
        {
            *exact,
            *corpus.keys,
            *_best(totals.best(seeds + len(skip)), seeds, skip),
            *totals.ends_of_ties(),
            *(words.together(wanted.weights) if len(totals.rows) else ()),
            *(constraint_rows(corpus) if query.asks_advice else ()),
            *_best(_dated(corpus, wanted, words, totals), seeds, skip),
            *_best(
                pool.nearest(max(breadth.seeds * _NEAREST_FOR_EACH_SEED, seeds + min(len(skip), seeds)), limit),
                seeds,
                skip,
            ),
        }
    )
    if not pool.docs:
        return None
    pool.compare_the_rest()
    for row, key in corpus.keys.items():
        if key.similarity > pool.similarities.get(row, 0):
            pool.similarities[row] = key.similarity
    signals = Signals(list(pool.docs.values()), wanted, pool.similarities, exact)
    if not breadth.with_neighbours:
        return signals
    best = [signals.docs[at] for at in _order(signals, signals.first_scores(), ())[: breadth.with_neighbours]]
    # Their vectors are not fetched: that would add a third to the time.
    if pool.add([*corpus.around(best), *([] if pool.similarities else _led_to(corpus, best[:_LEADS], query))]):
        signals = Signals(list(pool.docs.values()), wanted, pool.similarities, exact)
    return signals


class _Pool:
    """The candidates so far. If the vectors cannot be read, it goes on without them."""

    def __init__(self, corpus: Corpus, meaning: Meaning | None) -> None:
        self._corpus = corpus
        self._meaning = meaning
        self.docs: dict[int, Doc] = {}
        self.similarities: dict[int, float] = {}

    def nearest(self, count: int, enough: int) -> dict[int, float]:
        return self._compare(lambda meaning: self._corpus.nearest(meaning.vector, count, enough))

    def add(self, rows: Iterable[int]) -> bool:
        new = {doc.row: doc for doc in self._corpus.load(sorted(set(rows).difference(self.docs)))}
        self.docs |= new
        return bool(new)

    def compare_the_rest(self) -> None:
        if unknown := [row for row in self.docs if row not in self.similarities]:
            self._compare(lambda meaning: self._corpus.cosines(meaning.vector, unknown))

    def _compare(self, ask: Callable[[Meaning], dict[int, float]]) -> dict[int, float]:
        if not (meaning := self._meaning):
            return {}
        try:
            cosines = ask(meaning)
        except StorageError as error:
            self._corpus.store.embedder.warn_once(error)
            self._meaning, cosines = None, {}
        # Zeros stand in for the vector of a text that the embedder refused.
        self.similarities |= {row: meaning.similarity(cosine) for row, cosine in cosines.items() if cosine}
        return cosines


def _resolved(query: Query, corpus: Corpus, words: Words, *, by_speaker: bool) -> Wanted:
    is_chat = corpus.table == "messages"
    speakers = speakers_in(query, corpus, words) if is_chat and by_speaker else Speakers(rephrased=query.text)
    period = _inhabited(corpus, query.period) if query.period else None
    # Every message of a speaker carries their name, so it tells nothing of the subject.
    subject = query.weights.keys() - speakers.terms or query.weights.keys()
    faint = query.date_terms if period and is_chat and not query.date_is_text else frozenset()
    weights = {
        term: weight * words.rarity(term) * (_DATE_WORD if term in faint else 1)
        for term, weight in query.weights.items()
        if term in subject
    }
    # A pair that nothing has is most likely no word at all.
    topical = {
        term: weight * (_MAY_BE_GRAMMAR if query.is_foreign and _may_be_grammar(term, words) else 1)
        for term, weight in weights.items()
        if term in query.topical and (words.lists[term] or not is_pair(term))
    }
    return Wanted(query, corpus.table, weights, topical, words.lists, speakers, period)


def _may_be_grammar(term: str, words: Words) -> bool:
    """A short word, or a form that no text has."""
    return not words.lists[term] or (term.isascii() and len(term) <= 3)


def _inhabited(corpus: Corpus, period: Period) -> Period | None:
    """None if nothing is from then. "In June" is the latest June that something is from."""
    for years in range(_YEARS_TRIED if period.any_year else 1):
        earlier = period.years_earlier(years)
        if corpus.between(earlier.start.timestamp(), earlier.end.timestamp() + 7 * DAY, 1):
            return earlier
    return None


def _dated(corpus: Corpus, wanted: Wanted, words: Words, of_words: Totals) -> dict[int, float]:
    if not wanted.period:
        return {}
    totals = of_words.by_row()
    start, end = wanted.period.start.timestamp(), wanted.period.end.timestamp()
    during = corpus.between(start, end, LIST_CAP)
    found = {row: totals.get(row, 0.0) for row in corpus.between(end, end + 7 * DAY, LIST_CAP // 4)}
    found |= {row: totals.get(row, 0.0) + 1 for row in during}
    if len(during) >= LIST_CAP:
        then = Where(" AND d.time >= ? AND d.time < ?", (start, end))
        for term in words.strongest(wanted.weights):
            for row in corpus.having([term], LIST_CAP // 4, then):
                found[row] = found.get(row, 1.0) + wanted.weights[term]
    return found


def _led_to(corpus: Corpus, leads: list[Doc], query: Query) -> list[int]:
    """Texts that share a rare word with the best hits. Where there are vectors, these are mostly candidates already."""
    found = (term for doc in leads for term in read(doc.text or "", doc.ordinal is not None).subject)
    words = [term for term in dict.fromkeys(found) if term not in query.weights and len(term) > 1][:_LEAD_TERMS]
    lists = corpus.having_each(words, _RARE_ROWS).values() if words else ()
    return [row for rows in lists if len(rows) < _RARE_ROWS for row in rows]


def constraint_rows(corpus: Corpus) -> list[int]:
    """The user's newest texts with each of the words that a constraint may have."""
    find_each = corpus.store.storage.keywords.find_each
    users = " AND d.role = 'user'" if corpus.table == "messages" else ""
    where = Where(corpus.where.sql + users, corpus.where.params)
    lists = (find_each(corpus.table, scope.id, sorted(CONSTRAINTS), where, _EACH_CONSTRAINT) for scope in corpus.scopes)
    return [row for found in lists for rows in found for row in rows]


def _exact(corpus: Corpus, query: Query) -> dict[int, int]:
    """How many of the query's codes and phrases each row has."""
    found: dict[int, int] = {}
    for phrase in query.exact:
        parts = sorted(set(terms(phrase)), key=len, reverse=True)[:12]
        rows = corpus.having(parts, LIST_CAP) if parts else []
        matched = 0
        for start in range(0, len(rows), _SEEDS * 2):
            for doc in corpus.load(rows[start : start + _SEEDS * 2]):
                if contains(corpus.text(doc), phrase):
                    found[doc.row] = found.get(doc.row, 0) + 1
                    matched += 1
            if matched >= _SEEDS * 2:
                break
    return found


def _best(scored: Mapping[int, float], count: int, skip: Collection[int]) -> list[int]:
    pairs = ((score, row) for row, score in scored.items() if row not in skip)
    return [row for _, row in heapq.nlargest(count, pairs)]


def _order(signals: Signals, scores: Array, skip: Collection[int]) -> list[int]:
    """Places in `signals.docs`, best first, and of equals the newest."""
    rows = [doc.row for doc in signals.docs]
    order = np.lexsort((np.array(rows), scores))[::-1]
    return [at for at in order[np.isfinite(scores[order])].tolist() if rows[at] not in skip]
