"""Finds the period that some words name: a date, the time before or after one, or a range."""

import re
import unicodedata
from datetime import datetime, timedelta

from dateutil.relativedelta import relativedelta

from mempage.language.date_phrases import Direction, Period, Phrase, phrases_in
from mempage.language.date_words import in_digits

__all__ = ["DAY", "Direction", "Period", "find_period", "period_of"]

DAY = 86_400

_LEADS = re.compile(r"\b(before|prior to|until|till|up to|after|since) (?:the )?$")
_TRAILS = re.compile(
    " ?(?:([以之]?前(?![后後往去台])|이?전)|([以之]?[后後](?![来來台])|이?후)"
    "|(以[来來降]|至今|开始|から|부터)|(为止|まで|까지))"
)
_TRAILING = ("before", "after", "since", "until")
_JOINS = re.compile(r" ?(?:(?:to|through|until|till|(and)) (?:the )?|[-–~到至]|から|부터|([和与與跟])) ?")
_LAST_DAY = re.compile(r"(\d\d?)[日号號일]")


def find_period(query: str, now: datetime) -> tuple[Period | None, str]:
    """The period in a lower-case query, and the query without its words."""
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    if not (phrases := phrases_in(query, today)):
        return None, query
    ranges = (found for phrase in phrases if (found := _range(query, phrase, today)))
    begins, ends, period = next(ranges, None) or _sided(query, phrases[0], today)
    return period, f"{query[:begins]} {query[ends:]}"


def period_of(words: str, said: datetime, direction: Direction) -> Period | None:
    """The days that the words of a time name, such as "last Friday", "in March" or "for two weeks".

    The direction settles what the words leave open. "Until Friday" and "since Friday" both give the Friday itself.
    "Every Friday" names no one day.
    """
    text = unicodedata.normalize("NFKC", words[:200]).lower()
    text = re.sub(r"(?<=\d)t(?=\d\d:)", " ", in_digits(" ".join(text.split())))
    today = said.replace(hour=0, minute=0, second=0, microsecond=0)
    phrases = [] if re.search(r"\b(?:every|each)\b", text) else phrases_in(text, today, direction)
    ranges = (found for phrase in phrases if (found := _range(text, phrase, today, direction)))
    if not (best := next(ranges, None) or next(iter(phrases), None)):
        return None
    # A number beside the phrase belongs to a date that was not understood, as in "31 February" or "3. März 2027".
    rest = re.sub(r"\d+:[\d:.+-]+|\d+ ?(?:[ap]m|[点點时時])", "", f"{text[: best.begins]} {text[best.ends :]}")
    is_partial = re.search(r"\d", rest) and best.period.end - best.period.start > timedelta(1)
    return None if is_partial else best.period


def _sided(query: str, phrase: Phrase, today: datetime) -> Phrase:
    begins, ends, period = phrase
    if lead := _LEADS.search(query[:begins]):
        word, begins = lead[1], lead.start()
    elif trail := _TRAILS.match(query, ends):
        word, ends = _TRAILING[(trail.lastindex or 1) - 1], trail.end()
    else:
        return phrase
    if word in ("after", "since"):
        start = period.end if word == "after" else period.start
        return Phrase(begins, ends, period._replace(start=start, end=max(start, today) + timedelta(1), side="after"))
    end = period.start if word in ("before", "prior to") else period.end
    return Phrase(begins, ends, period._replace(start=end - relativedelta(years=50), end=end, side="before"))


def _range(query: str, first: Phrase, today: datetime, direction: Direction | None = None) -> Phrase | None:
    join = _JOINS.match(query, first.ends)
    if not join or (join.lastindex and not re.search("between|之[间間]", query)):
        return None
    period, rest = first.period, query[join.end() :]
    if day := _LAST_DAY.match(rest):
        end = period.start + timedelta(int(day[1]) - period.start.day + 1)
        return Phrase(first.begins, join.end() + day.end(), period._replace(end=end)) if end > period.start else None
    if not (second := _opening(rest, today, direction)):
        return None
    last = second.period
    # An end that names no year or no week takes it from the other.
    if last.any_year:
        last = (_opening(rest, period.start + relativedelta(years=1, days=-1), direction and "past") or second).period
    elif re.match(r"[a-z]+day(?<!yesterday)(?<!today)\b(?! last| this| of)|周|週|星期|礼拜", rest):
        start = period.start + timedelta((last.start - period.start).days % 7)
        last = Period(start, start + timedelta(1))
    elif period.any_year:
        years = period.start.year - last.start.year
        period = period.years_earlier(years + (period.years_earlier(years).start > last.start))._replace(any_year=False)
    if last.end <= period.start:
        return None
    return Phrase(first.begins, join.end() + second.ends, period._replace(end=last.end))


def _opening(text: str, today: datetime, direction: Direction | None) -> Phrase | None:
    """The date that a text begins with."""
    lead = "until "
    found = (phrase for phrase in phrases_in(lead + text, today, direction) if phrase.begins == len(lead))
    return next((Phrase(0, phrase.ends - len(lead), phrase.period) for phrase in found), None)
