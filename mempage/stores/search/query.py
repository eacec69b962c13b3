"""What a query asks for: weighted terms, exact strings and a period."""

import re
from dataclasses import dataclass
from datetime import datetime

from mempage.context.entries import well_formed
from mempage.stores.search.dates import Period, find_period
from mempage.stores.search.terms import UNSPACED, normalised, terms

MAX_QUERY_CHARS = 2000
_MAX_TERMS = 32
_MAX_EXACT = 4

_STOP_WORDS = frozenset(
    terms(
        """a about after again all also am an and any are as at be because been before being both but by can
        could d did didn do does doesn doing don during each for from had has have having he her here hers him
        his how i if in into is isn it its just ll m me might more most much my no nor not of off on once only
        or other our out over please re s she should so some such t than that the their them then there these
        they this those through to too up us ve very was wasn we were what when where which while who whom
        whose why will with would you your yours kind type many likely ever"""
    )
)
_SMALL_TALK = frozenset(
    terms(
        """hi hello hey thanks thank ok okay yes yeah sure great good nice cool bye morning night remember
        remind recall tell say know mention think let want need 你好 谢谢 好的 再见 记得 知道 告诉"""
    )
)
_PARTICLES = frozenset(
    "的了是在我你他她它们吗呢吧啊和与就也都还有这那个么什怎哪谁请过着はがをにのでともかすまたはい은는이가을를에의"
)
_UNSPACED = re.compile(f"[{UNSPACED}]")
_QUOTED = re.compile(r'"([^"]{2,200})"|“([^”]{2,200})”|「([^」]{1,200})」|`([^`]{2,200})`')
_JOINED = re.compile(r"[a-z0-9]+(?:[-_./:@#+][a-z0-9]+)*")
_NOT_A_CODE = re.compile(r"\d{1,3}|(?:19|20)\d\d(?:s|[-/.]\d\d?){0,2}|\d+(?:st|nd|rd|th|am|pm|s|k)|\d\d?[:.]\d\d?")


@dataclass(frozen=True)
class Query:
    text: str
    weights: dict[str, float]
    exact: tuple[str, ...]
    """Ids, codes and quoted phrases, normalised."""
    period: Period | None
    date_terms: frozenset[str]
    only_codes: bool

    @property
    def topical(self) -> dict[str, float]:
        """The terms that say what the query is about."""
        return {t: w for t, w in self.weights.items() if t not in _SMALL_TALK and _weight(t) >= 0.5}


def _weight(term: str) -> float:
    if not _UNSPACED.match(term):
        return 0.0 if term in _STOP_WORDS else 1.0
    particles = sum(char in _PARTICLES for char in term)
    if len(term) == 1:
        return 0.0 if particles else 0.5
    return (1.0, 0.3, 0.0)[particles]


def _is_code(word: str) -> bool:
    has_mark = any(char.isdigit() or char in "_@" for char in word)
    return has_mark and len(word) >= 3 and not _NOT_A_CODE.fullmatch(word)


def parse(text: str, now: datetime) -> Query:
    text = well_formed(text[:MAX_QUERY_CHARS])
    plain = normalised(text)
    period, undated = find_period(plain, now)
    exact = [" ".join("".join(groups).split()) for groups in _QUOTED.findall(plain)]
    codes = list(filter(_is_code, _JOINED.findall(plain)))
    exact += codes
    found = terms(plain)
    weights = {term: _weight(term) for term in found if _weight(term)} or dict.fromkeys(found, 1.0)
    strongest = sorted(weights, key=lambda term: (-weights[term], -len(term)))[:_MAX_TERMS]
    return Query(
        text,
        {term: weights[term] for term in strongest},
        tuple(phrase for phrase in dict.fromkeys(exact) if phrase)[:_MAX_EXACT],
        period,
        frozenset(found).difference(terms(undated)),
        bool(codes) and set(found) <= set(terms(" ".join(codes))),
    )


def contains(text: str, phrase: str) -> bool:
    """Whether the phrase stands in `text`, and not merely inside a longer word or number."""
    pattern = r"\s+".join(map(re.escape, phrase.split()))
    before = "(?<![a-z0-9])" if phrase[0].isascii() else ""
    after = "(?![a-z0-9])" if phrase[-1].isascii() else ""
    return re.search(before + pattern + after, normalised(text)) is not None


def is_stop_word(word: str) -> bool:
    return set(terms(word)) <= _STOP_WORDS
