"""What every place for vectors offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from mempage.stores.sql.scopes import Scope

Batch = dict[str, Any]
"""Lists of equal length: ids, and any of embeddings, documents and metadatas."""


class VectorBackend(ABC):
    """Holds each generation of a scope apart. To write, the caller holds the scope."""

    @abstractmethod
    def upsert(self, scope: Scope, batch: Batch) -> None:
        """A batch without embeddings changes only what is stored already."""

    @abstractmethod
    def delete(self, scope: Scope, ids: list[str]) -> None: ...

    @abstractmethod
    def drop(self, scope: Scope) -> None:
        """Leaves nothing of it behind, not even what was deleted before."""

    @abstractmethod
    def pages(self, scope: Scope, *include: str) -> Iterator[Batch]: ...

    @abstractmethod
    def get(self, scope: Scope, ids: list[str] | None) -> dict[str, Any]:
        """The vectors of those that have one. None means all, which is for a small scope."""

    def nearest(self, scope: Scope, vector: Any, count: int) -> dict[str, float]:
        """Cosines by id."""
        if not (held := self.get(scope, None)):
            return {}
        cosines = unit(list(held.values())) @ unit(vector)[0]
        return dict(sorted(zip(held, cosines.tolist(), strict=True), key=lambda pair: -pair[1])[:count])


def unit(vectors: Any) -> Any:
    matrix = np.asarray(vectors, dtype=np.float32)
    return matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)
