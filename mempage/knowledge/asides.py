"""Tells which learned facts are only vaguely near a message. A small model builds on all that it is shown."""

import re
from collections.abc import Mapping

from mempage.language.vocabulary import content_of, is_pair
from mempage.search.query import Query
from mempage.search.topics import RELATIVES, topics_in

_RELATIVE = re.compile(rf"(?<![a-z])(?:{RELATIVES})s?(?![a-z])", re.IGNORECASE)
# These tie any fact to any other.
_COMMON = content_of("user name named called 用户 名字 叫")


def misses(text: str, query: Query) -> bool:
    return (query.topical - _COMMON).isdisjoint(content_of(text))


def beside_advice(topics: Mapping[str, str], query: Query) -> set[str]:
    """`topics` are by fact. These would make it pass over an allergy."""
    wanted = ("other", "health", "diet", *topics_in(query.text))
    return {fact for fact in topics if topics[fact] not in wanted and query.topical.isdisjoint(content_of(fact))}


def beside_question(topics: Mapping[str, str], query: Query) -> set[str]:
    """Only where it is plain what the question is about: a fact has all its words, or it names a relative."""
    asked = {term for term in query.topical - _COMMON if not is_pair(term)}
    answers = [fact for fact in topics if asked and asked <= content_of(fact)]
    kin = ["family"] if _RELATIVE.search(query.text) else []
    if not (answers or kin):
        return set()
    wanted, related = ("other", *kin, *topics_in(query.text)), (asked | content_of(" ".join(answers))) - _COMMON
    return {
        fact
        for fact in topics
        if topics[fact] not in wanted and related.isdisjoint(content_of(fact)) and not (kin and _RELATIVE.search(fact))
    }
