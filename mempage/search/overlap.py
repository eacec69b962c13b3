"""The words that candidates share with each other, beside those of the query."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Overlap:
    """A sparse table of texts by terms. A term counts for more, the fewer of these texts have it."""

    def __init__(self, subjects: Sequence[Sequence[str]], asked: Collection[str]) -> None:
        self._count = len(subjects)
        self._texts = np.repeat(np.arange(self._count), list(map(len, subjects)))
        hashes = np.fromiter(map(hash, chain.from_iterable(subjects)), np.int64, len(self._texts))
        known, self._terms, having = np.unique(hashes, return_inverse=True, return_counts=True)
        rarity = np.log(1 + (self._count + 50) / having)[self._terms]
        self._values = rarity / np.sqrt(self._by_text(rarity**2))[self._texts]
        self._unasked = ~np.isin(known, [hash(term) for term in asked])[self._terms]

    def _by_text(self, values: Array) -> Array:
        return np.bincount(self._texts, values, self._count)

    def with_text(self, at: int) -> Array:
        """Each text's cosine with what this one adds to the query. Its own is 0."""
        own = (self._texts == at) & self._unasked
        added = np.zeros(len(self._terms))
        added[self._terms[own]] = self._values[own] / (np.linalg.norm(self._values[own]) or 1)
        return self._by_text(self._values * added[self._terms] * (self._texts != at))
