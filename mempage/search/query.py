"""What a query asks for: weighted terms, exact strings and a period."""

import re
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from mempage.entries import well_formed
from mempage.language import cues, tokens
from mempage.language.periods import Period, find_period
from mempage.language.sentences import is_question, sentences
from mempage.language.small_words import has_other_letters, small_words_of
from mempage.language.terms import normalised, terms
from mempage.language.vocabulary import CHATTER, UNSPACED_CHATTER, content_of, is_pair, is_short, weight_of
from mempage.runtime.forks import cached_property

MAX_QUERY_CHARS = 2000
_MAX_TERMS = 48
# What a term counts for outside the message's last question, and if it is one of small talk.
_ASIDE = 0.4
_CHATTY = 0.6
# And if it is a small word of another language.
_SMALL = 0.2
_MAX_EXACT = 4
_SHORT_TOKENS = 36
_PASTED_TOKENS = 400

_QUOTED = re.compile(r'"([^"]{2,200})"|“([^”]{2,200})”|「([^」]{1,200})」|`([^`]{2,200})`')
_MATERIAL = re.compile(r"```|:(?!\d)\s*(?:\S+\s+){4}")
_QUOTED_QUESTION = re.compile(r"[:：]\s*[\"“「][^\"”」]*[?？][\"”」]")
_JOINED = re.compile(r"[a-z0-9]+(?:[-_./:@#+][a-z0-9]+)*")
_NOT_A_CODE = re.compile(r"\d{1,3}|(?:19|20)\d\d(?:s|[-/.]\d\d?){0,2}|\d+(?:st|nd|rd|th|am|pm|s|k)|\d\d?[:.]\d\d?")


@dataclass(frozen=True)
class Query:
    text: str
    now: datetime
    weights: dict[str, float]
    phrases: frozenset[str]
    """Pairs of words that stand together, as `Reading.sequence` has them."""
    exact: tuple[str, ...]
    """Ids, codes and quoted phrases, normalised."""
    period: Period | None
    date_terms: frozenset[str]
    date_is_text: str
    """The date's words, if a text that has them is as good as one from then: a name, a code or a calendar date."""
    only_codes: bool
    topical: frozenset[str]
    """The terms that say what it is about. Small talk has none."""
    small_words: frozenset[str]
    """Those of its language, unless that is English or is not known."""

    @cached_property
    def _sentences(self) -> list[str]:
        return sentences(normalised(self.text))

    @cached_property
    def asks(self) -> bool:
        return any(map(is_question, self._sentences))

    @cached_property
    def may_ask(self) -> bool:
        """An order has no mark, and a question is often typed without one. Either is mostly short, in any language."""
        return self.asks or (is_short(self.text, _SHORT_TOKENS) and len(self.weights) > 1 and not self.is_remark)

    @cached_property
    def asks_about_self(self) -> bool:
        """In a language with no cue of its own, a question in which the speaker comes up."""
        return bool(cues.ABOUT_SELF.search(normalised(self.text))) or any(
            is_question(said) and cues.SELF.intersection(terms(said)) - cues.SELF_IN_CUES for said in self._sentences
        )

    @cached_property
    def asks_advice(self) -> bool:
        """Also by telling of a plan. "Which film did you recommend?" asks for a memory instead."""
        return any(
            (cues.ADVICE.search(said) or (self.topical and cues.WEIGHS_UP.search(said)))
            and not (cues.PAST_TENSE.search(said) or cues.ASSISTANT_SAID.search(said))
            for said in self._sentences
        )

    @property
    def wants_suggestions(self) -> bool:
        """It asks for advice outright, and neither tells of a plan nor hands over an errand."""
        is_outright = self.asks or cues.ADVICE.search(normalised(self.text))
        return bool(self.asks_advice and is_outright and not cues.ERRAND.search(self.text))

    @cached_property
    def brings_material(self) -> bool:
        """It holds a text, some code or a quoted question to be worked on."""
        told = " ".join(said for said in self._sentences[:-1] if not is_question(said))
        return tokens.estimate(self.text) > _PASTED_TOKENS or bool(
            _MATERIAL.search(told) or _QUOTED_QUESTION.search(self.text)
        )

    @cached_property
    def names_the_chat(self) -> bool:
        """It speaks of an earlier conversation, or of what the assistant said."""
        return bool(cues.EARLIER_CHAT.search(self.text) or cues.ASSISTANT_SAID.search(self.text))

    @cached_property
    def asks_what_was_told(self) -> bool:
        """As in "what is my dog called?", but not "why does my dog bark?"."""
        if self.names_the_chat or self.asks_about_period:
            return True
        # A question that is followed by more is about that.
        ends_asking = not self.asks or any(map(is_question, self._sentences[-1:]))
        wants_work = self.asks_advice or self.brings_material or cues.WANTS_HELP.search(self.text)
        return self.asks_about_self and ends_asking and not wants_work

    @property
    def asks_back(self) -> bool:
        """As in "what was the total?", whereas a question of history mostly has a name in it."""
        return bool(cues.PAST_TENSE.search(self.text) and not cues.PROPER_NOUN.search(self.text))

    @cached_property
    def is_foreign(self) -> bool:
        """A request in a language that has no cues, so that nothing tells if it is about the user."""
        words = [term for term in terms(self.text) if not is_pair(term)]
        is_unknown = len(words) > 2 and sum(not weight_of(term) for term in words) * 6 < len(words)
        # English without its small words is more often a heading than a request.
        return self.may_ask and bool(self.small_words or (is_unknown and (self.asks or has_other_letters(self.text))))

    @property
    def may_be_a_foreign_errand(self) -> bool:
        """It is not in English, and may ask for advice or for something to be done."""
        if not self.may_ask or self.names_the_chat or self.brings_material:
            return False
        if not self.is_foreign:
            is_unspaced = any(map(is_pair, self.weights))
            return is_unspaced and bool(self.asks_advice or cues.ASKS_A_FAVOUR.search(self.text))
        # An order does not open with the speaker, and a general question does not have them.
        return self.asks_advice or (self.asks_about_self if self.asks else cues.SELF.isdisjoint(terms(self.text)[:1]))

    @property
    def asks_about_period(self) -> bool:
        """As in "what did we talk about yesterday?", where the date is all there is to go by."""
        return bool(self.period and ((not self.topical and cues.ASKS_WHAT.search(self.text)) or self._is_only_of_talk))

    @property
    def asks_about_last_time(self) -> bool:
        """As in "where did we leave off?", but not "what did we say of Rome last time?"."""
        if self.period:
            return False
        is_of_last = cues.LAST_TIME.search(self.text) and not content_of(cues.OF_LAST_TIME.sub(" ", self.text))
        return bool(is_of_last) or self._is_only_of_talk

    @property
    def asks_about_first_time(self) -> bool:
        """As in "what did I first ask you?", but not "what did I first say of Rome?"."""
        if self.period or not (self.asks and cues.FIRST_TIME.search(self.text)):
            return False
        return not content_of(cues.OF_LAST_TIME.sub(" ", cues.OF_FIRST_TIME.sub(" ", self.text)))

    @property
    def asks_about_a_sitting(self) -> bool:
        return self.asks_about_first_time or self.asks_about_last_time

    @property
    def _is_only_of_talk(self) -> bool:
        """In a language with no finer cues, it asks what we talked about and names no subject."""
        if not (self.asks and cues.WE_TALKED.search(self.text)):
            return False
        # Shorter words are grammar.
        rest = _topical(cues.OF_OUR_TALK.sub(" ", self.text)) - self.small_words
        return not any(len(term) > 3 or is_pair(term) for term in rest)

    @cached_property
    def is_remark(self) -> bool:
        """As in "good point": it asks nothing, and has barely a word that is not small talk."""
        plain = normalised(self.text)
        words = sum(1 if term.isascii() or len(term) > 2 else (len(term) == 1) / 4 for term in self.topical)
        is_keyword = len(plain.split()) == 1 and plain.isascii()
        most = 1 if cues.LISTENER.isdisjoint(terms(plain)[:1]) or not plain.isascii() else 2
        is_pointed = self.asks_advice or cues.POINTED.search(plain) or (self.small_words and self.topical)
        return words <= most and not (is_keyword or self.exact or is_pointed)


def _topical(text: str) -> set[str]:
    found = {term for term in terms(UNSPACED_CHATTER.sub(" ", text)) if weight_of(term) >= 0.5}
    # "What are my interests?" is no small talk, though "interesting" is.
    return found - CHATTER or (found if cues.ABOUT_SELF.search(text) and not cues.OF_THE_CHAT.search(text) else set())


def _is_code(word: str) -> bool:
    has_mark = not word.isalpha() and any(char.isdigit() or char in "_@" for char in word)
    return has_mark and len(word) >= 3 and not _NOT_A_CODE.fullmatch(word)


def _as_text(text: str, plain: str, undated: str, period: Period | None) -> str:
    if not period or period.side:
        return ""
    begins = next((at for at, (a, b) in enumerate(zip(plain, undated, strict=False)) if a != b), 0)
    words = plain[begins : begins + len(plain) - len(undated) + 1]
    # "Yesterday" in an old message is another day, but "USA Today" is the same paper.
    is_name = words.title() in text[1:] and words.isascii()
    return words if is_name or not period.relative else ""


def parse(text: str, now: datetime) -> Query:
    if len(text) > MAX_QUERY_CHARS:
        # What is asked of a pasted text stands before it or after it.
        text = f"{text[: MAX_QUERY_CHARS // 2 - 1]}\n{text[-MAX_QUERY_CHARS // 2 :]}"
    text = well_formed(text)
    plain = normalised(text)
    if cues.WE_TALKED.search(text):
        # Only here is it sure to be the day, and neither a name nor another language's word.
        plain = cues.YESTERDAY.sub("yesterday", plain)
    period, undated = find_period(plain, now)
    exact = [" ".join("".join(groups).split()) for groups in _QUOTED.findall(plain)]
    codes = list(filter(_is_code, _JOINED.findall(plain)))
    exact += codes
    small = small_words_of(text)
    found, topical = terms(plain), _topical(undated) - small
    date_terms = frozenset(found).difference(terms(undated)) if period else frozenset()
    weights = _weights(plain, found, topical | date_terms, small)
    words = [term for term in found if weight_of(term) == 1 and not is_pair(term) and term not in small]
    return Query(
        text,
        now,
        weights,
        frozenset(f" {a} {b} " for a, b in pairwise(words) if a in weights and b in weights),
        tuple(phrase for phrase in dict.fromkeys(exact) if phrase)[:_MAX_EXACT],
        period,
        date_terms,
        _as_text(text, plain, undated, period),
        bool(codes) and set(found) <= set(terms(" ".join(codes))),
        frozenset(topical).intersection(weights),
        small,
    )


def _weights(text: str, found: list[str], topical: set[str], small: frozenset[str]) -> dict[str, float]:
    """Of the strongest terms. Among equals, those are the longer ones and then the later ones."""
    asked = set(terms(next(filter(is_question, reversed(sentences(text))), "")))
    asked = asked if asked & topical else set(found)
    weights = {
        term: weight_of(term)
        * (1 if term in asked else _ASIDE)
        * (1 if term in topical else _SMALL if term in small else _CHATTY)
        for term in reversed(found)
        if weight_of(term)
    } or dict.fromkeys(found, 1.0)
    return {term: weights[term] for term in sorted(weights, key=lambda t: (-weights[t], -len(t)))[:_MAX_TERMS]}


def contains(text: str, phrase: str) -> bool:
    """Whether the phrase stands in `text`, and not merely inside a longer word or number."""
    pattern = r"\s+".join(map(re.escape, phrase.split()))
    before = "(?<![a-z0-9])" if phrase[0].isascii() else ""
    after = "(?![a-z0-9])" if phrase[-1].isascii() else ""
    return re.search(before + pattern + after, normalised(text)) is not None
