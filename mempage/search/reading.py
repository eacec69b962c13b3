"""What a text says and what kind of text it is, whatever the query."""

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from mempage.language import cues
from mempage.language.sentences import is_question, sentences
from mempage.language.terms import terms
from mempage.language.vocabulary import CHATTER, weight_of

_SHORT_CHARS = 60
_LABEL = re.compile(r"(?:[\[(][^\])\n]{0,60}[\])] ?)?([^\W\d_][\w.'-]{0,24}(?: [A-Z][\w.'-]{0,24}){0,2})(?:: |：)")


class Reading(NamedTuple):
    counts: Counter[str]
    length: int
    asked: Counter[str] = Counter()
    """The terms of its questions."""
    subject: tuple[str, ...] = ()
    """The terms that say what it is about."""
    sequence: str = ""
    """Its terms in order, between spaces, without those that only hold a sentence together."""
    is_of_speaker: bool = False
    is_of_listener: bool = False
    has_time: bool = False
    has_name: bool = False
    constrains: bool = False
    tells_of_speaker: bool = False
    """They come up in a sentence that is no question."""


def label_of(text: str) -> str:
    """Transcripts often name the speaker in the text, as in "Ada: hello"."""
    found = _LABEL.match(text)
    return found[1] if found else ""


@lru_cache(maxsize=2048)
def read(text: str, is_turn: bool) -> Reading:
    found: list[str] = []
    asked: list[str] = []
    of_self: set[str] = set()
    tells_of_speaker = False
    for sentence in sentences(text) if is_turn else [text]:
        found += (words := terms(sentence))
        if asks := is_turn and is_question(sentence):
            asked += words
        if is_turn and not cues.SELF.isdisjoint(words):
            of_self.update(words)
            tells_of_speaker |= not asks
    counts, meant = Counter(found), list(filter(weight_of, found))
    label = label_of(text) if is_turn else ""
    unsaid = terms(label) if label else ()
    # In a short statement many languages leave the speaker out.
    own = of_self.union(counts.keys() - asked) if len(text) <= _SHORT_CHARS else of_self
    limits = not cues.CONSTRAINTS.isdisjoint(own if is_turn else counts) or cues.RULES_OUT.search(text[:400])
    return Reading(
        counts,
        len(found),
        Counter(asked),
        tuple(term for term in dict.fromkeys(meant) if term not in CHATTER and term not in unsaid),
        f" {' '.join(meant)} ",
        bool(of_self),
        is_turn and sum(map(cues.LISTENER.__contains__, found)) > sum(map(cues.SELF.__contains__, found)),
        is_turn and not cues.TIME.isdisjoint(counts),
        is_turn and cues.PROPER_NOUN.search(text, len(label)) is not None,
        bool(limits) and not (len(text) <= 400 and cues.OF_AN_ACQUAINTANCE.match(text)),
        tells_of_speaker,
    )
