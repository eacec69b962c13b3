"""The part of a long hit that is worth showing."""

import re
from collections import Counter

from mempage.language import tokens
from mempage.language.sentences import sentences
from mempage.language.terms import UNSPACED, terms
from mempage.search.query import Query

_MAX_PLACES = 50
_READ_TOKENS = 5000
_GAP = " … "
_WORD = rf"[^\W{UNSPACED}]"
_FIRST_WORD, _LAST_WORD = re.compile(rf"\A{_WORD}{{1,20}}\s+"), re.compile(rf"\s+{_WORD}{{1,20}}\Z")


def excerpt(text: str, query: Query | None, limit: int) -> str:
    """At most `limit` tokens: the whole text if it fits, or else the sentences that bear most on the query."""
    if tokens.estimate_up_to(text, limit) <= limit:
        return text
    text = _stretch(text, query, max(limit, _READ_TOKENS))
    parts = sentences(text)
    room, chosen = limit - 2, list[int]()
    for at in _by_worth(parts, query):
        if (cost := tokens.estimate(parts[at] + _GAP) + 1) <= room:
            room -= cost
            chosen.append(at)
        elif not chosen:
            return _stretch(parts[at], query, limit)
        else:
            break
    return tokens.head(_joined(text, parts, set(chosen)), limit)


def _by_worth(parts: list[str], query: Query | None) -> list[int]:
    """What a heading or a question names is told in the sentences after it, so worth flows on to them."""
    weights = query.weights if query else {}
    found = [weights.keys() & terms(part) for part in parts]
    having = Counter(term for own in found for term in own)
    worth = [sum(weights[term] / having[term] for term in own) for own in found]
    for at in range(1, len(worth)):
        worth[at] = max(worth[at], worth[at - 1] * 0.6)
    return sorted(range(len(parts)), key=lambda at: -worth[at])


def _joined(text: str, parts: list[str], chosen: set[int]) -> str:
    """Sentences that follow each other keep what stood between them."""
    pieces, end = [], 0
    for at, part in enumerate(parts):
        start = text.index(part, end)
        if at in chosen:
            pieces += [text[end:start] if at - 1 in chosen or not at else _GAP, part]
        end = start + len(part)
    return ("".join(pieces) + _GAP * (len(parts) - 1 not in chosen)).strip()


def _stretch(text: str, query: Query | None, limit: int) -> str:
    """At most `limit` tokens of whole words, from where the query's words stand closest together."""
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
    if start + len(piece) < len(text):
        piece = _LAST_WORD.sub("", piece) + "…"
    return "…" + _FIRST_WORD.sub("", piece) if start else piece
