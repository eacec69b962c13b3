"""Turns what is known of each candidate into a score."""

from dataclasses import dataclass

from mempage.stores.search.corpus import Doc
from mempage.stores.search.query import Query


@dataclass(slots=True)
class Evidence:
    doc: Doc
    counts: dict[str, int]
    length: int
    cosine: float | None
    exact: int


def scores(evidence: list[Evidence], query: Query, weights: dict[str, float]) -> list[tuple[float, Evidence]]:
    total = sum(weights.values()) or 1
    return [(10 * e.exact + sum(weights[t] for t in e.counts) / total + (e.cosine or 0), e) for e in evidence]
