"""The messages around a hit, without which it would be misread."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from mempage.language import cues
from mempage.language.periods import DAY
from mempage.language.sentences import is_question, only_asks, sentences
from mempage.language.vocabulary import content_of, is_short, word_count
from mempage.search.corpus import Doc
from mempage.search.messages import MessageCorpus
from mempage.stores.recall.reader import SITTING_GAP_SECONDS

# A message as short as "ok, do that" means nothing without the one before.
_OK_TOKENS = 25
_REACTION_TOKENS, _SHORT_ANSWER_TOKENS = 120, 36
_LATER_MESSAGES = 8


class Companions(NamedTuple):
    beside: Sequence[Doc] = ()
    """Its question, its answer, and the user's first reply to that."""
    sequel: Sequence[Doc] = ()
    """How the talk went on. While the user only asks back, a proposal is still open."""


def companions_of(docs: Sequence[Doc], messages: MessageCorpus, *, to_the_end: bool) -> dict[int, Companions]:
    """By row. A sequel ends at the user's next statement, unless it is wanted `to_the_end`."""
    near = messages.exchanges(docs, _LATER_MESSAGES)
    return {doc.row: _among(doc, near[doc.row], to_the_end=to_the_end) for doc in docs}


def short_answers(docs: Sequence[Doc], messages: MessageCorpus) -> Iterator[list[Doc]]:
    """To those that are questions, each with what may have put it right. One that rests on a tool is left out."""
    asked = [doc for doc in docs if doc.role == "user" and _only_asks(doc)]
    near = messages.exchanges(asked, _LATER_MESSAGES)
    for doc in asked:
        after = _around(doc, near[doc.row])[1]
        talk = list(takewhile(lambda other: other.role != "user" or _leans_back(other), after))
        if talk and all(other.role != "tool" and _is_short(other, _SHORT_ANSWER_TOKENS) for other in talk):
            yield talk


def _around(doc: Doc, near: list[Doc]) -> tuple[list[Doc], list[Doc]]:
    """What stands before it and after it in its sitting."""
    near = [other for other in near if other.role != "memory_edit" and _is_in_reach(doc, other)]
    at = next((at for at, other in enumerate(near) if other.row == doc.row), None)
    return ([], []) if at is None else (near[:at], near[at + 1 :])


def _among(doc: Doc, near: list[Doc], *, to_the_end: bool) -> Companions:
    before, after = _around(doc, near)
    answer = list(takewhile(lambda other: other.role != "user", after))
    if doc.role == "user":
        before = [other for other in before[-1:] if other.role == "assistant" and _is_short(doc, _OK_TOKENS)]
    later = after[len(answer) :] if answer or doc.role != "user" else []
    talk = list(takewhile(lambda other: other.role != "user" or _reacts(other), later))
    sequel = [other for other in (talk if to_the_end else _up_to_a_verdict(talk))[1:] if other.role != "tool"]
    return Companions(before[:1] + before[1:][-2:] + answer[-3:] + talk[:1], sequel)


def _up_to_a_verdict(talk: list[Doc]) -> list[Doc]:
    for at, doc in enumerate(talk):
        if doc.role == "user" and not _only_asks(doc):
            return talk[: at + 1]
        if doc.role == "user" and not _leans_back(doc):
            return talk[:at]
    return talk


def _is_in_reach(doc: Doc, other: Doc) -> bool:
    """A proposal may wait a weekend for its "ok"."""
    may_wait = other.role == "user" and other.time > doc.time and _is_short(other, _OK_TOKENS // 3)
    may_wait = may_wait and (_leans_back(other) or not _only_asks(other))
    return abs(other.time - doc.time) < (4 * DAY if may_wait else SITTING_GAP_SECONDS)


def _leans_back(doc: Doc) -> bool:
    """It points at what came before, or has too few words to begin a subject of its own."""
    text = doc.text or ""
    return _is_short(doc, _OK_TOKENS) and (word_count(content_of(text)) <= 1.5 or bool(cues.POINTS_BACK.search(text)))


def _reacts(doc: Doc) -> bool:
    """A longer message that asks something has moved on."""
    return _is_short(doc, _OK_TOKENS) or (
        doc.tokens <= _REACTION_TOKENS and not any(map(is_question, sentences(doc.text or "")))
    )


def _only_asks(doc: Doc) -> bool:
    return bool(doc.text and only_asks(doc.text))


def _is_short(doc: Doc, english_tokens: int) -> bool:
    return doc.text is not None and is_short(doc.text, english_tokens)
