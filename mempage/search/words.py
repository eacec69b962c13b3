"""The word lists of a query's terms: how much each term counts, and which rows they name."""

import math
from collections.abc import Collection, Mapping
from itertools import chain, combinations

import numpy as np

from mempage.language.terms import terms
from mempage.search.corpus import Corpus

LIST_CAP = 1000
_TOGETHER_TERMS = 4
_TOGETHER_ROWS = 12
_TIES = 4
_TIE_ENDS = 4
# A word in two of three messages is not thereby a common word.
_IMAGINED_ROWS = 50


def _is_cut(rows: list[int]) -> bool:
    """One of them may have been the query itself."""
    return len(rows) >= LIST_CAP - 1


class Totals:
    """The summed weights of the words that each row has. In a large store, tens of thousands of rows have one."""

    def __init__(self, lists: Mapping[str, list[int]], weights: Mapping[str, float]) -> None:
        named = np.fromiter(chain.from_iterable(lists[term] for term in weights), np.int64)
        self.rows, places = np.unique(named, return_inverse=True)
        self._sums = np.bincount(places, np.repeat(list(weights.values()), [len(lists[term]) for term in weights]))

    def by_row(self) -> dict[int, float]:
        return dict(zip(self.rows.tolist(), self._sums.tolist(), strict=True))

    def best(self, count: int) -> dict[int, float]:
        """Of equals, the newest."""
        least = np.sort(self._sums)[-count:][:1]
        places = np.flatnonzero(self._sums >= least)
        places = places[np.argsort(self._sums[places], kind="stable")[-count:]]
        return dict(zip(self.rows[places].tolist(), self._sums[places].tolist(), strict=True))

    def ends_of_ties(self) -> list[int]:
        """The newest and oldest at each of the best totals, so that many rows of one kind do not hide the next."""
        ties = (self.rows[self._sums == total] for total in np.unique(self._sums)[-_TIES:])
        return [int(row) for rows in ties for row in (*rows[:_TIE_ENDS], *rows[-_TIE_ENDS:])]


class Words:
    def __init__(self, corpus: Corpus, asked: Collection[str]) -> None:
        self._corpus = corpus
        self.lists = corpus.having_each(list(asked), LIST_CAP)
        for row, key in corpus.keys.items():
            for term in self.lists.keys() & terms(key.text):
                if row not in self.lists[term]:
                    self.lists[term] = [*self.lists[term], row]

    def rarity(self, term: str) -> float:
        rows, size = self.lists[term], self._corpus.size
        count: float = max(len(rows), 1)
        if _is_cut(rows):
            # The list was cut short: judge by how densely the word stands among the newest rows.
            count = max(count, size * count / (max(rows) - min(rows) + 1))
        return math.log(1 + (max(size - count, 0) + _IMAGINED_ROWS) / (count + 0.5))

    def strongest(self, weights: Mapping[str, float]) -> list[str]:
        present = (term for term in weights if self.lists[term])
        return sorted(present, key=lambda term: -weights[term])[:_TOGETHER_TERMS]

    def together(self, weights: Mapping[str, float]) -> list[int]:
        """A long list names only its newest rows, so old rows with several common words are asked for."""
        best = self.strongest(weights)
        groups = {tuple(best), tuple(best[:2]), *combinations(best, max(len(best) - 1, 2))}
        return [
            row
            for group in groups
            if len(group) > 1 and any(_is_cut(self.lists[term]) for term in group)
            for row in self._corpus.having(group, _TOGETHER_ROWS)
        ]
