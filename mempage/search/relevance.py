"""Whether a hit is worth showing unasked. A score only compares hits with each other."""

import re

import numpy as np

from mempage.language.terms import terms
from mempage.language.vocabulary import is_pair
from mempage.search.overlap import Array
from mempage.search.query import Query
from mempage.search.signals import Signals

RELEVANT = 1.0

_CHANCE = 0.2
_FEW_WORDS = 0.28
_SAME_SUBJECT = 0.48
# Only memory can answer "what is my job?", so a weaker match is worth showing.
_MAY_ANSWER = 0.33
# What users said of themselves bears on advice from further off.
_MAY_BEAR = 0.26
# "How do I ..." asks for general knowledge, and "what do I ..." for a memory.
_PERSONAL = re.compile(
    r"\b(?:my|our|we|remember|remind|recall|earlier|last time|(?<!how )(?:do|did|am|was|have) i|did you"
    r"|you (?:said|told))\b|我|记得|上次|私|僕|うちの|覚え|\b(?:내|제|우리)|기억",
    re.I,
)


def relevance(signals: Signals, query: Query) -> Array:
    """Shared meaning and shared words add up, and either can be enough."""
    meaning_needed: Array | float = _MAY_ANSWER if query.asks_about_self else _SAME_SUBJECT
    if query.asks_advice:
        meaning_needed = np.where(signals.users_own, _MAY_BEAR, meaning_needed)
    by_meaning = np.maximum(signals.similarity - _CHANCE, 0) / (meaning_needed - _CHANCE)
    if signals.wanted.speakers.names or _PERSONAL.search(query.text):
        words_needed: Array | float = _FEW_WORDS
    else:
        words_needed = np.where(signals.measured, 0.7, 0.55)
        if runs := _runs(query):
            words_needed = np.where(
                [any(run in (d.text or "") for run in runs) for d in signals.docs], _FEW_WORDS, words_needed
            )
    own = by_meaning + signals.coverage / words_needed + 2 * signals.exact + 2 * signals.binds
    if query.asks_about_period:
        own = own + (signals.period >= 0.7)
    elif query.is_remark:
        own = own * [_names(doc.text or "", query) for doc in signals.docs]
    # A reply such as "Biscuit" is as relevant as the question that it answers.
    with_answers: Array = np.maximum(own, signals.at(-1, own * signals.asks))
    return with_answers


def _runs(query: Query) -> set[str]:
    """Three characters on end of an unspaced script are mostly a name, which no capital gives away."""
    pairs = set(filter(is_pair, query.topical))
    return {
        first + second[1]
        for first in pairs
        for second in pairs
        if first + second[1] in query.text and first[1] == second[0]
    }


def _names(text: str, query: Query) -> bool:
    """Whether the text has a remark's word as a name, as with "Biscuit is back", or as a whole Chinese word."""
    names = terms(" ".join(re.findall(r"(?<=\w )[A-Z]\w+(?<!day)", text)))
    return any(term in names or (not term.isascii() and len(term) > 1 and term in text) for term in query.topical)
