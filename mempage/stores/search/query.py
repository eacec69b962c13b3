"""What a query asks for: weighted terms, exact strings and a period."""

import re
from dataclasses import dataclass
from datetime import datetime

from mempage.entries import well_formed
from mempage.stores.search.dates import Period, find_period
from mempage.stores.search.vocabulary import CHATTER, UNSPACED_CHATTER, weight_of
from mempage.stores.sql.terms import normalised, terms

MAX_QUERY_CHARS = 2000
_MAX_TERMS = 32
_MAX_EXACT = 4

_ABOUT_SELF = re.compile(
    r"\b(?:what|who|where|which|when|how(?! (?:do|can|should)))\b.*\b(?:my|our|(?:do|did|am|was|have|should) i)\b"
    r"|^(?:do|did|am|was|have) i\b"
    r"|(?<![帮给诉教])我[^。！，]{0,30}(?:(?<!为)什么|哪|谁|多少|啥)"
)
_ABOUT_THE_PAST = re.compile(r"\b(?:what|remind|recap|summari[sz]e)\b|什么|啥|哪些|何|뭐|무슨|무엇")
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
    date_is_text: str
    """The date's words, if a text that has them is as good as one from then: a name, a code or a calendar date."""
    only_codes: bool
    topical: frozenset[str]
    """The terms that say what it is about. Small talk has none."""

    @property
    def asks_about_self(self) -> bool:
        return _ABOUT_SELF.search(normalised(self.text)) is not None

    @property
    def asks_about_period(self) -> bool:
        """As in "what did we talk about yesterday?", where the date is all there is to go by."""
        return bool(self.period and not self.topical and _ABOUT_THE_PAST.search(normalised(self.text)))


def _topical(text: str) -> set[str]:
    found = {term for term in terms(UNSPACED_CHATTER.sub(" ", text)) if weight_of(term) >= 0.5}
    # "What are my interests?" is no small talk, though "interesting" is.
    return found - CHATTER or (found if _ABOUT_SELF.search(text) else set())


def _is_code(word: str) -> bool:
    has_mark = any(char.isdigit() or char in "_@" for char in word)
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
    text = well_formed(text[:MAX_QUERY_CHARS])
    plain = normalised(text)
    period, undated = find_period(plain, now)
    exact = [" ".join("".join(groups).split()) for groups in _QUOTED.findall(plain)]
    codes = list(filter(_is_code, _JOINED.findall(plain)))
    exact += codes
    found = terms(plain)
    weights = {term: weight_of(term) for term in found if weight_of(term)} or dict.fromkeys(found, 1.0)
    strongest = sorted(weights, key=lambda term: (-weights[term], -len(term)))[:_MAX_TERMS]
    return Query(
        text,
        {term: weights[term] for term in strongest},
        tuple(phrase for phrase in dict.fromkeys(exact) if phrase)[:_MAX_EXACT],
        period,
        frozenset(found).difference(terms(undated)),
        _as_text(text, plain, undated, period),
        bool(codes) and set(found) <= set(terms(" ".join(codes))),
        frozenset(_topical(undated)).intersection(strongest),
    )


def contains(text: str, phrase: str) -> bool:
    """Whether the phrase stands in `text`, and not merely inside a longer word or number."""
    pattern = r"\s+".join(map(re.escape, phrase.split()))
    before = "(?<![a-z0-9])" if phrase[0].isascii() else ""
    after = "(?![a-z0-9])" if phrase[-1].isascii() else ""
    return re.search(before + pattern + after, normalised(text)) is not None
