"""Whether a hit is worth showing unasked. A score only compares hits with each other."""

import re

import numpy as np

from mempage.language import cues
from mempage.language.terms import terms
from mempage.language.vocabulary import is_pair
from mempage.search.corpus import Doc
from mempage.search.overlap import Array
from mempage.search.query import Query
from mempage.search.reading import Reading
from mempage.search.signals import EXACT, MAY_TELL, Signals

RELEVANT = 1.0

_CHANCE = 0.2
_FEW_WORDS = 0.28
_SAME_SUBJECT = 0.48
# Only memory can answer "what is my job?", so a weaker match is worth showing.
_MAY_ANSWER = 0.33
# What users said of themselves bears on advice from further off.
_MAY_BEAR = 0.26
# How near the user's words have to be to a request for advice: a constraint, a statement about them, and any other.
_RULES_OUT, _OF_THE_SPEAKER, _STATED = 0.08, 0.2, 0.35
# So much nearer to any other message, but for a question that only memory can answer.
_UNASKED = 0.12
_BEARING, _TELLING = 3, 5
# The usual similarity of a query's candidates. It is higher if all texts are of one kind, or of a language that the
# embedder hardly knows.
_USUAL = 0.2
_SAMPLE = 12


def relevance(signals: Signals, query: Query) -> Array:
    """Shared meaning and shared words add up, and either can be enough."""
    meaning_needed: Array | float = _MAY_ANSWER if query.asks_about_self else _SAME_SUBJECT
    if query.asks_advice:
        meaning_needed = np.where(signals.users_own, _MAY_BEAR, meaning_needed)
    by_meaning = np.maximum(_nearness(signals) - _CHANCE, 0) / (meaning_needed - _CHANCE)
    is_personal = query.asks_about_self or cues.PERSONAL.search(query.text) or query.asks_back
    if signals.wanted.speakers.names or query.is_foreign or is_personal:
        words_needed: Array | float = _FEW_WORDS
    else:
        # Of the pairs in an unspaced script, every other one is no word.
        is_diluted = query.may_ask and any(map(is_pair, query.topical))
        words_needed = np.where(signals.measured, 0.7, 0.32 if is_diluted else 0.55)
        if runs := _runs(query):
            words_needed = np.where(
                [any(run in (d.text or "") for run in runs) for d in signals.docs], _FEW_WORDS, words_needed
            )
    own = by_meaning + signals.coverage / words_needed + 2 * signals.exact
    if query.asks_about_period:
        own = own + (signals.period >= 0.7)
    elif query.period:
        own = own + [bool(doc.key and doc.key.is_of_period) for doc in signals.docs]
    elif query.is_remark:
        own = own * [_names(doc.text or "", query) for doc in signals.docs]
    # A reply such as "Biscuit" is as relevant as the question that it answers.
    with_answers: Array = np.maximum(own, signals.at(-1, own * signals.asks))
    return with_answers


def chances(signals: Signals, scores: Array, best: list[int]) -> Array:
    """For the hits at `best`, in order: how likely each is to be needed for the answer, if any is.

    A logistic fit to labelled questions. It counts for much that a person said it, since an assistant says it back.
    """
    # An exact match scores far above all else, which says nothing against the rest.
    exact, similarity = signals.exact[best], signals.similarity[best]
    plain, others = scores[best] - EXACT * exact, ~signals.repeats[best]
    is_own = np.array([doc.is_own for doc in signals.docs])[best]
    odds = (
        0.32 * plain
        + 0.35 * (plain - plain.max(where=others, initial=0))
        + 2.2 * (similarity - similarity.max(where=others, initial=0))
        + 1.7 * is_own
        - 0.43 * np.log(np.cumsum(is_own) + ~is_own)
        + 3 * exact
        - 4
    )
    likely: Array = 1 / (1 + np.exp(-odds))
    return likely


def bearing(signals: Signals, query: Query) -> Array:
    """The few statements of the user's that come nearest. "I get seasick" shares little with "plan my trip"."""
    if query.is_remark or not query.topical:
        return np.zeros(len(signals.docs), bool)
    pairs = zip(signals.docs, signals.readings, strict=True)
    needed = np.where(signals.brevity > 0.5, [_nearness_needed(doc, reading, query) for doc, reading in pairs], np.inf)
    margin = _nearness(signals) - needed
    least = np.sort(margin)[-(_TELLING if query.asks_what_was_told else _BEARING) :][0]
    found: Array = signals.binds | ((margin > 0) & (margin >= least))
    return found


def _nearness_needed(doc: Doc, reading: Reading, query: Query) -> float:
    if doc.role not in ("user", ""):
        return np.inf
    is_of_speaker = reading.tells_of_speaker or doc.key
    # In a language without cues, any request may be one for advice.
    if reading.constrains and query.is_foreign:
        return _RULES_OUT
    # "Our chat about Rome" names its subject, whereas "what is my job?" may be answered in any words.
    is_open = query.asks_what_was_told and (query.asks_about_self or not query.names_the_chat)
    if is_open and (is_of_speaker or reading.constrains):
        return MAY_TELL
    if reading.asked and not (reading.constrains or (is_of_speaker and query.asks_advice)):
        return np.inf
    needed = _RULES_OUT if reading.constrains else _OF_THE_SPEAKER if is_of_speaker else _STATED
    if query.asks_advice:
        return needed
    # An order is carried out, so a constraint that was missed does more harm there than beside a question.
    return needed + _UNASKED / (2 if reading.constrains and query.may_ask and not query.asks else 1)


def _nearness(signals: Signals) -> Array:
    """Similarity, less what any text of this store has with the query."""
    measured = signals.similarity[signals.measured]
    near: Array = signals.similarity - (max(np.median(measured) - _USUAL, 0) if len(measured) >= _SAMPLE else 0)
    return near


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
