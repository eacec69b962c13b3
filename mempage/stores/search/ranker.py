"""Ranks in two stages, so that the cost does not grow with the corpus.

Word lists, vectors and dates each name a bounded number of candidates. Those and their neighbours
are then read and scored.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

from mempage.errors import StorageError
from mempage.models.embeddings import Matrix
from mempage.stores.search.corpus import Corpus, Doc
from mempage.stores.search.query import Query, contains
from mempage.stores.search.signals import Evidence, scores
from mempage.stores.search.terms import terms

_LIST_CAP = 1000
_SEEDS = 60
_SEEDS_WITH_NEIGHBOURS = 30
_DAY = 86_400


@dataclass(frozen=True, slots=True)
class Ranked:
    doc: Doc
    score: float
    exact: bool
    coverage: float
    """The share of the query's topical words that it has, rare words counting more."""
    rarest: float
    """How rare the rarest of them is: 1 for a word that only it has."""
    cosine: float


@lru_cache(maxsize=4096)
def _counted(text: str) -> tuple[Counter[str], int]:
    found = terms(text)
    return Counter(found), len(found)


class _Words:
    """The word lists of a query's terms."""

    def __init__(self, corpus: Corpus, query: Query) -> None:
        self.lists = {term: corpus.having([term], _LIST_CAP) for term in query.weights}
        self.rarity = {term: _rarity(rows, corpus.size) for term, rows in self.lists.items()}
        self.weights = {term: weight * self.rarity[term] for term, weight in query.weights.items()}
        self.totals: defaultdict[int, float] = defaultdict(float)
        for term, rows in self.lists.items():
            weight = self.weights[term]
            for row in rows:
                self.totals[row] += weight
        # A long list names only its newest rows, so old rows with several common words are asked for.
        present = sorted((term for term in self.lists if self.lists[term]), key=self.weights.__getitem__)
        self.together: list[int] = []
        if any(len(rows) >= _LIST_CAP for rows in self.lists.values()):
            for count in {min(len(present), 2), min(len(present), 4)} - {1}:
                self.together += corpus.having(present[-count:], _SEEDS // 2)

    def counts(self, doc: Doc) -> tuple[dict[str, int], int]:
        if doc.text is None:
            return {term: 1 for term, rows in self.lists.items() if doc.row in rows}, doc.size // 5
        counted, length = _counted(doc.text)
        return {term: counted[term] for term in self.weights if term in counted}, length


def _rarity(rows: list[int], size: int) -> float:
    count: float = len(rows)
    if count >= _LIST_CAP:
        # The list was cut short: judge by how densely the word stands among the newest rows.
        count = max(count, size * count / (max(rows) - min(rows) + 1))
    return math.log(1 + (max(size - count, 0) + 0.5) / (count + 0.5))


def _best(scored: dict[int, float], count: int, skip: Collection[int]) -> list[int]:
    return [
        row for _, row in heapq.nlargest(count, ((s, row) for row, s in scored.items() if row not in skip))
    ]


def rank(
    corpus: Corpus, query: Query, vector: Matrix | None, limit: int, skip: Collection[int] = ()
) -> list[Ranked]:
    seeds = max(_SEEDS, limit * 2)
    words = _Words(corpus, query)
    by_words = _best(words.totals, seeds, skip)
    maybe_exact = {
        row
        for phrase in query.exact
        if (parts := terms(phrase))
        for row in corpus.having(parts[:12], seeds * 3)
    }
    in_period: list[int] = []
    if query.period:
        start, end = query.period.start.timestamp(), query.period.end.timestamp()
        dated = corpus.between(start, end, _LIST_CAP) + corpus.between(end, end + 7 * _DAY, _LIST_CAP // 4)
        in_period = _best({row: words.totals.get(row, 0.0) for row in dated}, seeds, skip)
    cosines: dict[int, float] = {}
    try:
        cosines = corpus.nearest(vector, seeds + min(len(skip), seeds)) if vector is not None else {}
    except StorageError as error:
        corpus.space.embedder.warn_once(error)
        vector = None
    by_meaning = _best(cosines, seeds, skip)

    candidates = {*by_words, *words.together, *maybe_exact, *in_period, *by_meaning}.difference(skip)
    docs = {doc.row: doc for doc in corpus.load(sorted(candidates))}
    strongest = {*by_words[:_SEEDS_WITH_NEIGHBOURS], *by_meaning[:_SEEDS_WITH_NEIGHBOURS]}
    nearby = set(corpus.around([docs[row] for row in strongest if row in docs])).difference(docs, skip)
    docs |= {doc.row: doc for doc in corpus.load(sorted(nearby))}
    if vector is not None:
        try:
            cosines |= corpus.cosines(vector, [row for row in docs if row not in cosines])
        except StorageError as error:
            corpus.space.embedder.warn_once(error)

    evidence = [
        Evidence(
            doc,
            *words.counts(doc),
            cosines.get(doc.row),
            sum(contains(corpus.text(doc), phrase) for phrase in query.exact)
            if doc.row in maybe_exact
            else 0,
        )
        for doc in docs.values()
    ]
    scored = scores(evidence, query, words.weights)
    topical = {term: words.weights[term] for term in query.topical}
    once = _rarity([0], corpus.size)
    return [
        Ranked(
            found.doc,
            score,
            found.exact > 0,
            sum(topical.get(term, 0) for term in found.counts) / (sum(topical.values()) or 1),
            max((topical.get(term, 0) for term in found.counts), default=0) / once,
            found.cosine or 0.0,
        )
        for score, found in heapq.nlargest(limit, scored, key=lambda pair: (pair[0], pair[1].doc.row))
    ]
