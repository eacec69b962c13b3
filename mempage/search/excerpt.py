"""The part of a long hit that is worth showing."""

from mempage.language import tokens
from mempage.search.query import Query

_MAX_PLACES = 50


def excerpt(text: str, query: Query | None, limit: int) -> str:
    """At most `limit` tokens, from where the query's words stand closest together."""
    if tokens.estimate_up_to(text, limit) <= limit:
        return text
    reach = max(len(tokens.head(text, limit)), 1)
    lowered = text.lower()
    needles = {**query.weights, **dict.fromkeys(query.exact, 100.0)} if query else {}
    places: list[tuple[int, str, float]] = []
    for needle, weight in needles.items():
        # A stem such as "allergi" is no prefix of "allergy".
        needle = needle.removesuffix("i") if len(needle) > 3 else needle
        found: list[int] = []
        while len(found) < _MAX_PLACES and (at := lowered.find(needle, found[-1] + 1 if found else 0)) >= 0:
            found.append(at)
        places += [(at, needle, weight / len(found) ** 0.5) for at in found]

    def worth(start: int) -> float:
        return sum({n: weight for at, n, weight in places if start <= at < start + reach * 0.7}.values())

    best = max(sorted(at for at, _, _ in places), key=worth, default=0)
    start = max(0, best - reach // 5)
    piece = tokens.head(text[start : start + limit * 5], limit - 4)
    return "…" * (start > 0) + piece + "…" * (start + len(piece) < len(text))
