"""What a query asks for: weighted terms, exact strings and a period."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from itertools import pairwise

from mempage.entries import well_formed
from mempage.language.periods import Period, find_period
from mempage.language.terms import normalised, terms
from mempage.language.vocabulary import CHATTER, UNSPACED_CHATTER, is_pair, weight_of
from mempage.runtime.forks import cached_property
from mempage.search.reading import is_question, sentences

MAX_QUERY_CHARS = 2000
_MAX_TERMS = 48
# What a term counts for outside the message's last question, and if it is one of small talk.
_ASIDE = 0.4
_CHATTY = 0.6
_MAX_EXACT = 4
_QUESTION_CHARS = 200

_ABOUT_SELF = re.compile(
    r"\b(?:whats?|whos?|wheres?|which|whens?|how(?! (?:do|can|should))|list|name all|tell me|remind me)\b"
    r".*\b(?:my|our|i|we|about me)\b|(?:^|[.,!] )(?:do|did|am|was|have) (?:i|we)\b|\b(?:my|our)\b[^.!?]*\?"
    r"|(?<![帮给诉教])我(?:[^。！，]{0,30}(?:(?<!为)什么|哪|谁|多少|啥|几(?!乎))|[的有][^。！，]{0,30}[吗?])|列.{0,4}我"
    r"|\bwho(?:['’]?s| is| was)? \w+ me\b|谁(?![能可会来])[^。！，]{1,4}我"
)
_ADVICE = re.compile(
    r"\b(?:recommend(?:ations?)?|suggest(?:ions?)?|ideas|advi[cs]e|tips|recipes?|(?:should|shall) (?:i|we)"
    r"|(?:plan|book|order|find|pick|choose) (?:me|us|a|an|my|our|some)|what (?:to|(?:can|could) (?:i|we)))\b"
    r"|推荐|建议|(?:[吃喝买做玩送点](?:点|些|个)?(?:什么|啥)|去哪)(?!了|的|工作|职业)|菜谱|食谱|帮我[订选挑找点]|我们?应?该|该不该"
)
# These ask for advice only if they have a subject: "can I have sushi?", but not "can I ask something?".
_WEIGHS_UP = re.compile(
    r"\b(?:(?:can|could) (?:i|we)|idea|ok(?:ay)? (?:to|for|if)|safe|good for|what['’]?s a good|help me"
    r"|think(?:ing)? (?:of|about)|(?:want|going|like|about|plan(?:ning)?) to)\b"
    r"|安排|[规计]划|打算|适合|能不能|好不好|怎么样|想[吃喝去买点试做]|[可能]以?[^，。]{1,12}吗|还是[^，。]*[?呢好]"
)
_WANTS_HELP = re.compile(
    r"\b(?:why|how (?!many|much|old|long)|wrong with|best|(?:can|could|would|will) you (?!tell|remind|list))"
    r"|为什么|怎[么样]|如何|帮",
    re.IGNORECASE,
)
_POINTED = re.compile(
    r"[?？]|\b(?:my|our|about|remember|remind|wh(?:at|o|ere|en|ich|y)|how)\b|我的|记得|什么|[哪谁吗几啥何]|多少|뭐"
)
_RECALLS = re.compile(r"\b(?:did|(?:wh\w+|how)\b[^,]* (?:was|were))\b|[了过](?:什么|啥)|(?:上次|之前|昨)[^,]*$")
_OF_THE_CHAT = re.compile(r"\b(?:we|i (?:say|talk))\b|我们")
_ABOUT_THE_PAST = re.compile(r"\b(?:what|remind|recap|summari[sz]e)\b|什么|啥|哪些|何|뭐|무슨|무엇")
_QUOTED = re.compile(r'"([^"]{2,200})"|“([^”]{2,200})”|「([^」]{1,200})」|`([^`]{2,200})`')
_JOINED = re.compile(r"[a-z0-9]+(?:[-_./:@#+][a-z0-9]+)*")
_NOT_A_CODE = re.compile(r"\d{1,3}|(?:19|20)\d\d(?:s|[-/.]\d\d?){0,2}|\d+(?:st|nd|rd|th|am|pm|s|k)|\d\d?[:.]\d\d?")


@dataclass(frozen=True)
class Query:
    text: str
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

    @cached_property
    def asks_about_self(self) -> bool:
        return is_about_self(self.text)

    @property
    def is_remark(self) -> bool:
        """As in "good point": it asks nothing, and has barely a word that is not small talk."""
        plain = normalised(self.text)
        words = sum(1 if term.isascii() or len(term) > 2 else (len(term) == 1) / 4 for term in self.topical)
        is_keyword = len(plain.split()) == 1 and plain.isascii()
        most = 2 if re.match(r"you\b", plain) else 1
        return words <= most and not (is_keyword or self.exact or self.asks_advice or _POINTED.search(plain))

    @cached_property
    def asks_advice(self) -> bool:
        """Also by telling of a plan. "Which film did you recommend?" asks for a memory instead."""
        return any(
            (_ADVICE.search(said) or (self.topical and _WEIGHS_UP.search(said))) and not _RECALLS.search(said)
            for said in sentences(normalised(self.text))
        )

    @property
    def asks_about_period(self) -> bool:
        """As in "what did we talk about yesterday?", where the date is all there is to go by."""
        return bool(self.period and not self.topical and _ABOUT_THE_PAST.search(normalised(self.text)))


def is_about_self(text: str) -> bool:
    return _ABOUT_SELF.search(normalised(text)) is not None


def asks_what_was_told(text: str) -> bool:
    """As in "what is my dog called?", but not "why does my dog bark?", to which "you never told me" is no answer."""
    return len(text) <= _QUESTION_CHARS and _asks_what_was_told(text)


@lru_cache(maxsize=64)
def _asks_what_was_told(text: str) -> bool:
    return is_about_self(text) and not _WANTS_HELP.search(text) and not parse(text, datetime.now(UTC)).asks_advice


def _topical(text: str) -> set[str]:
    found = {term for term in terms(UNSPACED_CHATTER.sub(" ", text)) if weight_of(term) >= 0.5}
    # "What are my interests?" is no small talk, though "interesting" is.
    return found - CHATTER or (found if _ABOUT_SELF.search(text) and not _OF_THE_CHAT.search(text) else set())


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
    period, undated = find_period(plain, now)
    exact = [" ".join("".join(groups).split()) for groups in _QUOTED.findall(plain)]
    codes = list(filter(_is_code, _JOINED.findall(plain)))
    exact += codes
    found, topical = terms(plain), _topical(undated)
    date_terms = frozenset(found).difference(terms(undated)) if period else frozenset()
    weights = _weights(plain, found, topical | date_terms)
    words = [term for term in found if weight_of(term) == 1 and not is_pair(term)]
    return Query(
        text,
        weights,
        frozenset(f" {a} {b} " for a, b in pairwise(words) if a in weights and b in weights),
        tuple(phrase for phrase in dict.fromkeys(exact) if phrase)[:_MAX_EXACT],
        period,
        date_terms,
        _as_text(text, plain, undated, period),
        bool(codes) and set(found) <= set(terms(" ".join(codes))),
        frozenset(topical).intersection(weights),
    )


def _weights(text: str, found: list[str], topical: set[str]) -> dict[str, float]:
    """Of the strongest terms. Among equals, those are the longer ones and then the later ones."""
    asked = set(terms(next(filter(is_question, reversed(sentences(text))), "")))
    asked = asked if asked & topical else set(found)
    weights = {
        term: weight_of(term) * (1 if term in asked else _ASIDE) * (1 if term in topical else _CHATTY)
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
