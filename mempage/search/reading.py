"""What a text says and what kind of text it is, whatever the query."""

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from mempage.language.terms import terms
from mempage.language.vocabulary import CHATTER, CONSTRAINTS, weight_of

_SENTENCE = re.compile(r"(?:[^.!?。！？\n]|\.(?=\w))+[.!?。！？]*")
_LABEL = re.compile(r"(?:[\[(][^\])\n]{0,60}[\])] ?)?([^\W\d_][\w.'-]{0,24}(?: [A-Z][\w.'-]{0,24}){0,2})(?:: |：)")
# Not after a comma or a greeting, where it is the listener's name.
_PROPER_NOUN = re.compile(r"(?<=[a-z] )(?<!Hey )(?<!Hi )(?<!hanks )(?<!Wow )'?[A-Z][a-z]|[\"“]\w")
_RULES_OUT = re.compile(
    r"\b(?:I|[Ww]e|[Uu]ser) (?:(?:can['’]?t|cannot|do(?:es)?n['’]?t|do(?:es)? not|never|no longer|stopped|quit) "
    r"(?:eat|drink|drive|swim|fly|stand|afford|walk|run|own|smok|like)|(?:hate|dislike|avoid|prefer|only (?:eat|use)))"
    r"|(?:我|用户)[^，。？]{0,4}(?:不能|不会|不喜欢|讨厌|害怕|戒)"
)
# A child's allergy bears on what the user cooks. A colleague's does not.
_OF_AN_ACQUAINTANCE = re.compile(
    r"(?s)(?!.*\b(?:I|i|[Ii]m|[Ww]e)\b).*\b(?:friend|colleague|neighbou?r|boss)\b[^.!?]{0,20}\b(?:is|has)\b"
    r"|(?:我|用户)的?(?:朋友|同事|邻居)[^我]*$"
)
_SELF = frozenset(terms("i im my me we our 我 私 僕"))
_YOU = frozenset(terms("you your u 你 您"))
_TIME = frozenset(
    terms(
        """yesterday today tonight tomorrow ago recently last next since weekend week month year monday tuesday
        wednesday thursday friday saturday sunday january february march april june july august september october
        november december"""
    )
) | {*"年月周週号년월", "昨天", "今天", "明天", "前天", "昨日", "今日", "星期", "어제", "오늘", "내일", "지난"}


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


def label_of(text: str) -> str:
    """Transcripts often name the speaker in the text, as in "Ada: hello"."""
    found = _LABEL.match(text)
    return found[1] if found else ""


def sentences(text: str) -> list[str]:
    return _SENTENCE.findall(text)


def is_question(sentence: str) -> bool:
    return "?" in sentence or "？" in sentence


@lru_cache(maxsize=2048)
def read(text: str, is_turn: bool) -> Reading:
    found: list[str] = []
    asked: list[str] = []
    of_self: set[str] = set()
    for sentence in sentences(text) if is_turn else [text]:
        found += (words := terms(sentence))
        if is_turn and is_question(sentence):
            asked += words
        if is_turn and not _SELF.isdisjoint(words):
            of_self.update(words)
    counts, meant = Counter(found), list(filter(weight_of, found))
    label = label_of(text) if is_turn else ""
    unsaid = terms(label) if label else ()
    limits = not CONSTRAINTS.isdisjoint(of_self if is_turn else counts) or _RULES_OUT.search(text[:400]) is not None
    return Reading(
        counts,
        len(found),
        Counter(asked),
        tuple(term for term in dict.fromkeys(meant) if term not in CHATTER and term not in unsaid),
        f" {' '.join(meant)} ",
        bool(of_self),
        is_turn and sum(map(_YOU.__contains__, found)) > sum(map(_SELF.__contains__, found)),
        is_turn and not _TIME.isdisjoint(counts),
        is_turn and _PROPER_NOUN.search(text, len(label)) is not None,
        limits and not (len(text) <= 400 and _OF_AN_ACQUAINTANCE.match(text)),
    )
