"""The word lists of a query's terms: how much each term counts, and which rows they name."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import combinations

from mempage.stores.search.corpus import Corpus

LIST_CAP = 1000
_TOGETHER_TERMS = 4
_TOGETHER_ROWS = 12
_TIES = 4
_TIE_ENDS = 4
# A word in two of three messages is not thereby a common word.
_IMAGINED_ROWS = 50


def ends_of_ties(totals: Mapping[int, float]) -> list[int]:
    """The newest and oldest rows at each of the best totals, so that many rows of one kind do not hide the next."""
    ties: defaultdict[float, list[int]] = defaultdict(list)
    for row, total in totals.items():
        ties[total].append(row)
    best = (sorted(ties[total]) for total in sorted(ties)[-_TIES:])
    return [row for rows in best for row in rows[:_TIE_ENDS] + rows[-_TIE_ENDS:]]


class Words:
    def __init__(self, corpus: Corpus, terms: Collection[str]) -> None:
        self._corpus = corpus
        self.lists = corpus.having_each(list(terms), LIST_CAP)

    def rarity(self, term: str) -> float:
        rows, size = self.lists[term], self._corpus.size
        count: float = max(len(rows), 1)
        if count >= LIST_CAP:
            # The list was cut short: judge by how densely the word stands among the newest rows.
            count = max(count, size * count / (max(rows) - min(rows) + 1))
        return math.log(1 + (max(size - count, 0) + _IMAGINED_ROWS) / (count + 0.5))

    def totals(self, weights: Mapping[str, float]) -> dict[int, float]:
        totals: defaultdict[int, float] = defaultdict(float)
        for term, weight in weights.items():
            for row in self.lists[term]:
                totals[row] += weight
        return totals

    def strongest(self, weights: Mapping[str, float]) -> list[str]:
        present = (term for term in weights if self.lists[term])
        return sorted(present, key=lambda term: -weights[term])[:_TOGETHER_TERMS]

    def together(self, weights: Mapping[str, float]) -> list[int]:
        """A long list names only its newest rows, so old rows with several common words are asked for."""
        terms = self.strongest(weights)
        groups = {tuple(terms), tuple(terms[:2]), *combinations(terms, max(len(terms) - 1, 2))}
        return [
            row
            for group in groups
            if len(group) > 1 and any(len(self.lists[term]) >= LIST_CAP for term in group)
            for row in self._corpus.having(group, _TOGETHER_ROWS)
        ]
