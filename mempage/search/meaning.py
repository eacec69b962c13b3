"""Cosines on one scale, whatever the embedder.

Unrelated texts have a cosine near 0 with one model and near 0.75 with another, and a fake
embedder's cosines are noise. So a cosine is measured against those of a few unrelated sentences.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from mempage.errors import EmbeddingError
from mempage.language.small_words import small_words_of
from mempage.models.embeddings import Embedder, Matrix
from mempage.models.embeddings.local import DEFAULT_MODEL
from mempage.stores.agent_store import AgentStore
from mempage.stores.embedding import query_vector
from mempage.stores.sql.scopes import Scope

_UNRELATED = (
    "The ferry leaves the harbour at dawn.",
    "My aunt knits woollen socks.",
    "Interest rates rose again this quarter.",
    "How do I compile a kernel module?",
    "Whisk two eggs with sugar.",
    "Our goalkeeper saved a penalty!",
    "Volcanoes form where plates collide.",
    "She rehearses Bach on her cello.",
    "Tenants must sign both copies.",
    "I woke up with a sore throat.",
)
# The default model's cosines of those. Its scale is the common one.
_MEAN, _SPREAD = 0.04, 0.08
# It knows only English, and to it any two texts of another language are this much alike.
_SAME_LANGUAGE = 0.3
_MAX_STRETCH = 3.5
_scales: dict[tuple[str, int], tuple[float, float]] = {}


@dataclass(frozen=True)
class Meaning:
    """A query's vector."""

    vector: Matrix
    baseline: float = 0.0
    stretch: float = 1.0

    def similarity(self, cosine: float) -> float:
        """Below 0.2 is chance, and from 0.5 up is the same subject."""
        return min(max((cosine - self.baseline) * self.stretch, 0.0), 1.0)


def meaning_of(store: AgentStore, scopes: list[Scope], patience: float | None, text: str) -> Meaning | None:
    """None when the search has to do with keywords."""
    vector = query_vector(store, scopes, text, patience)
    if vector is None:
        return None
    if store.embedder.identity == f"local:{DEFAULT_MODEL}":
        return Meaning(vector, _SAME_LANGUAGE if small_words_of(text) else 0.0)
    key = (store.embedder.identity, vector.shape[1])
    if key not in _scales:
        try:
            _scales[key] = _scale(store.embedder)
        except EmbeddingError as error:
            store.embedder.warn_once(error)
            return None
    return Meaning(vector, *_scales[key])


def unit(vectors: Matrix) -> Matrix:
    scaled: Matrix = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return scaled


def _scale(embedder: Embedder) -> tuple[float, float]:
    with ThreadPoolExecutor(len(_UNRELATED)) as pool:
        vectors = unit(np.concatenate(list(pool.map(embedder.query, _UNRELATED))))
    cosines = (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]
    mean, spread = float(cosines.mean()), float(cosines.std())
    if spread < 1e-3:
        return 0.0, 1.0  # It knows none of these subjects, so they say nothing about it.
    stretch = min(_SPREAD / spread, _MAX_STRETCH)
    return max(mean - _MEAN / stretch, 0.0), stretch
