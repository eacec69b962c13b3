"""Phrases that name one day, week, month, season or year. Search, learning and reminders all read dates here."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache
from typing import Literal, NamedTuple

from mempage.language import date_words as words
from mempage.language.date_words import MONTH, RELATIVE, SEASONS, UNITS, WEEKDAYS, ZH_WEEK, length, month_number, number

Direction = Literal["past", "future"]


class Period(NamedTuple):
    start: datetime
    end: datetime
    """The first moment that is not in it."""
    any_year: bool = False
    """The words named no year, as with "in June"."""
    relative: bool = False
    """It depends on when it is said, as "yesterday" does."""
    side: Literal["", "before", "after"] = ""
    """Of the date that a query named. The other end is open."""

    def years_earlier(self, count: int) -> "Period":
        start = self.start - length("years", count)
        end = self.end if self.side == "after" else self.end - length("years", count)
        return self._replace(start=start, end=max(end, start + timedelta(1)))

    def days(self, first: int, count: int = 1) -> "Period":
        """Some days of a week or a month, counted from 0."""
        if not self.start <= (start := self.start + timedelta(first)) < self.end:
            raise ValueError(first)
        return self._replace(start=start, end=start + timedelta(count))


class Phrase(NamedTuple):
    begins: int
    ends: int
    period: Period


class _Calendar(NamedTuple):
    """Turns the parts of a phrase into a period. "Friday" and "in March" lie ahead or behind, as `ahead` says."""

    today: datetime
    ahead: bool

    def date(self, year: str | None, month: int, day: str | None = None, months: int = 1) -> Period:
        """Without a year: the latest such date that has begun, or the first that is not over."""
        now = self.today.year
        if year:
            years = [now + RELATIVE[year][1] if year in RELATIVE else number(year)]
        else:
            # A winter may have begun last year, and a 29 February may be eight years off.
            years = [*range(now - 1, now + 9)] if self.ahead else [now, now - 1]
        for one in years:
            with suppress(ValueError):
                start = self.today.replace(year=one, month=month, day=number(day or "1"))
                end = start + (length("days", 1) if day else length("months", months))
                if year or (end > self.today if self.ahead else start <= self.today):
                    return Period(start, end, any_year=not year)
        raise ValueError(day)

    def named_date(self, month: str, day: str | None, year: str | None) -> Period:
        return self.date(year, month_number(month), day)

    def dates(self, month: str, first: str, last: str, year: str | None) -> Period:
        period = self.named_date(month, first, year)
        return period._replace(end=period.start.replace(day=int(last)) + timedelta(1))

    def numeric(self, first: str, mark: str, second: str, year: str) -> Period:
        if (day_first := is_day_first(int(first), mark, int(second))) is None:
            raise ValueError(first)
        return self.date(year, int(second), first) if day_first else self.date(year, int(first), second)

    def months(self, which: str | None, first: int, count: int = 1) -> Period:
        """In March, "last March" is a year ago and "next March" a year off."""
        ahead = {"last": False, "next": True}.get(which or "", self.ahead)
        period = self._replace(ahead=ahead).date(None, first, months=count)
        if period.start <= self.today < period.end and which in ("last", "next"):
            return period.years_earlier(-1 if ahead else 1)
        return period

    def shifted(self, unit: str, count: int) -> Period:
        """The whole day, week, month or year that lies so many from the present one."""
        today = self.today
        starts = {
            "days": today,
            "weeks": today - timedelta(today.weekday()),
            "months": today.replace(day=1),
            "years": today.replace(month=1, day=1),
        }
        start = starts[unit] + length(unit, count)
        return Period(start, start + length(unit, 1), relative=True)

    def named(self, phrase: str) -> Period:
        return self.shifted(*RELATIVE[phrase])

    def stretch(self, count: str | None, unit: str, ahead: bool = False) -> Period:
        """From today on, or up to today."""
        span, tomorrow = length(UNITS[unit], number(count or "1")), self.today + timedelta(1)
        start, end = (self.today, self.today + span + timedelta(1)) if ahead else (self.today - span, tomorrow)
        return Period(start, end, relative=True)

    def weekday(self, name: str, which: str | None = None) -> Period:
        """It may be today, unless it is the "last" or the "next"."""
        sign = 1 if which == "next" or (self.ahead and which != "last") else -1
        days = sign * (WEEKDAYS[name] - self.today.weekday()) % 7
        return self.shifted("days", sign * (days or 7 * bool(which)))

    def month_end(self, count: int) -> Period:
        month = self.shifted("months", count)
        return month._replace(start=month.end - timedelta(1))

    def day_of_month(self, day: str) -> Period:
        for count in range(3):
            with suppress(ValueError):
                period = _of_month(self.shifted("months", count if self.ahead else -count), day)
                if period.end > self.today if self.ahead else period.start <= self.today:
                    return period
        raise ValueError(day)


def is_day_first(first: int, mark: str, second: int) -> bool | None:
    """Nobody who puts the month first writes dots. 3/4/2024 may be either."""
    if second > 12:
        return False
    return first > 12 or first == second or mark == "." or None


def _of_week(week: Period, day: str | None) -> Period:
    if day in ("末", "end"):
        return week.days(5, 2)
    return week.days(WEEKDAYS[day]) if day else week


def _of_month(month: Period, day: str | None) -> Period:
    return month.days(number(day) - 1) if day else month


def _following(leads: str) -> str:
    return "(?:" + "|".join(rf"(?<=\b{lead}[ -])" for lead in leads.split()) + ")"


def _steps(which: str) -> int:
    return which.count("下") - which.count("上")


_Rule = tuple[str, Callable[..., Period]]
# Alone, "may" and "2024" are seldom dates.
_LED = "in during of before after since until till from between through"
_YEAR = r"((?:19|20)\d\d)\b"
_DAY = r"(\d\d?)(?:st|nd|rd|th)?\b"
_TO = " ?(?:[-–]|to|and) ?"
_WEEKDAY = f"({words.any_of(words.DAY_NAMES)})"
_SEASON = "(spring|summer|autumn|fall|winter)"
_UNIT = r"(day|week|month|year)s?\b"
_NUMBER = f"([0-9{words.HAN_DIGITS}]{{1,4}})"
_CJK_UNIT = words.any_of(unit for unit in UNITS if not unit.isascii())
_CJK_COUNT = f"(?<![0-9百千])([0-9{words.HAN_DIGITS[2:]}]{{1,3}}|几|幾) ?[个個ヶか]?({_CJK_UNIT})"
# In 上周三次 (three times last week), the number counts something.
_ZH_DAY = "([一二三四五六日天末])(?![次个個共直起般些样气]|(?<=天)天)"


def _rules(to_come: bool) -> list[_Rule]:
    """With `to_come` they take in words such as "tomorrow" and "next"."""
    relative = {phrase: unit for phrase, (unit, count) in RELATIVE.items() if to_come or count <= 0}
    week = f"({words.any_of(phrase for phrase in relative if relative[phrase] == 'weeks')})"
    years = [phrase for phrase in relative if relative[phrase] == "years"]
    year = f"({words.any_of(phrase for phrase in years if phrase.isascii())})"
    cjk_year = words.any_of(phrase for phrase in years if not phrase.isascii())
    cjk_year = f"({cjk_year}|[0-9〇零一二三四五六七八九]{{4}}(?= ?[年년])) ?[年년]?[ 的の]?"
    and_year = r"(?:,? ?((?:19|20)\d\d|(?:last|this|next) year)\b)?" if to_come else rf"(?:,? ?{_YEAR})?"
    which = "(last|this|next)" if to_come else "(last|this)"
    # Chinese has no spaces, so the end of 马上 (at once) or 目前 (at present) can look like the start of a date.
    zh_which = f"((?<![马馬晚早加以网路])上+|{'下+|' * to_come}[这這]|(?<![日基成])本)[个個]?"
    alone = words.any_of(phrase for phrase in relative if not phrase.endswith("前年"))
    return [
        (rf"\b{_YEAR}[-/](\d\d?)(?:[-/](\d\d?))?\b", lambda c, y, m, d: c.date(y, int(m), d)),
        (rf"\b{_YEAR}\.(\d\d?)\.(\d\d?)\b", lambda c, y, m, d: c.date(y, int(m), d)),
        (rf"\b(\d\d?)([-./])(\d\d?)\2{_YEAR}", _Calendar.numeric),
        (rf"\b{_DAY} (?:of )?{MONTH}{and_year}", lambda c, d, m, y: c.named_date(m, d, y)),
        (rf"\b{MONTH} (?:the )?{_DAY}{and_year}", _Calendar.named_date),
        (rf"\b{_DAY}{_TO}{_DAY} (?:of )?{MONTH}{and_year}", lambda c, first, last, m, y: c.dates(m, first, last, y)),
        (rf"\b{MONTH} {_DAY}{_TO}{_DAY}(?! {MONTH.replace('(', '(?:', 1)}){and_year}", _Calendar.dates),
        (rf"\b{MONTH},? (?:of )?{_YEAR}", lambda c, m, y: c.named_date(m, None, y)),
        (rf"\b{MONTH} (?:of )?{year}", lambda c, m, y: c.named_date(m, None, y)),
        (
            rf"(?:\b{which} |{_following(_LED + ' early late mid')}){MONTH}",
            lambda c, w, m: c.months(w, month_number(m)),
        ),
        (rf"\b{_SEASON} (?:of )?{_YEAR}", lambda c, s, y: c.date(y, SEASONS[s], months=3)),
        (
            rf"(?:\b{which} |{_following('in during over since')}(?:the )?){_SEASON}\b",
            lambda c, w, s: c.months(w, SEASONS[s], 3),
        ),
        (
            rf"(?:\b(last) |{_following('on before after since until from between')}){_WEEKDAY}\b(?! next)",
            lambda c, last, day: c.weekday(day, last if c.ahead else "last"),
        ),
        (rf"\bthis {_WEEKDAY}\b", lambda c, day: c.weekday(day) if c.ahead else _of_week(c.shifted("weeks", 0), day)),
        (rf"\b{_WEEKDAY},? (?:of )?(?:the )?{week}", lambda c, day, w: _of_week(c.named(w), day)),
        (rf"{week}(?:,? on|['’]s|,)? {_WEEKDAY}", lambda c, w, day: _of_week(c.named(w), day)),
        (rf"{week}(end\b|末)", lambda c, w, day: _of_week(c.named(w), day)),
        (rf"{week}[の ]?([月火水木金土日월화수목금토일])(?:曜日?|요일)", lambda c, w, day: _of_week(c.named(w), day)),
        (
            rf"\b(?<!\d[.,])({words.COUNT}) (?:of )?{_UNIT} ago",
            lambda c, count, unit: c.shifted(UNITS[unit], -number(count)),
        ),
        (rf"\b(?:past|last(?= (?:{words.COUNT}) )) (?:({words.COUNT}) )?{_UNIT}(?! of)", _Calendar.stretch),
        (rf"(?:最近|过去|過去|近|[这這]|지난 ?|최근 ?)的?{_CJK_COUNT}", _Calendar.stretch),
        ("前(?:几|幾|两|兩)[个個]?(天|周|月|年)", lambda c, unit: c.stretch("7" if unit == "天" else "3", unit)),
        (
            # 三月之前 is "before March", and 三个月之前 "three months ago".
            rf"(?![0-9一二三四五六七八九十]+月){_CJK_COUNT} ?(?:以|之)?[前전]",
            lambda c, count, unit: c.shifted(UNITS[unit], -number(count)),
        ),
        ("半年[以之]?前", lambda c: c.shifted("months", -6)),
        ("半[个個]月[以之]?前", lambda c: c.shifted("weeks", -2)),
        (
            rf"(?:{cjk_year})?{_NUMBER} ?[月월]份?(?: ?{_NUMBER} ?[日号號일])?",
            lambda c, y, m, d: c.date(y, number(m), d),
        ),
        (rf"{cjk_year}([春夏秋冬])[天季]?", lambda c, y, s: c.date(y, SEASONS[s], months=3)),
        (
            rf"{zh_which}{ZH_WEEK}(?:(?:的?{ZH_WEEK})?{_ZH_DAY})?",
            lambda c, w, day: _of_week(c.shifted("weeks", _steps(w)), day),
        ),
        (rf"(?<![下每])(?<![下每][个個]){ZH_WEEK}(?!末){_ZH_DAY}", _Calendar.weekday),
        (rf"{zh_which}月(?:的?{_NUMBER}[日号號])?", lambda c, w, day: _of_month(c.shifted("months", _steps(w)), day)),
        (
            "(?<![以之目当當提从從此眼])(大*)前(天|晚|年)",
            lambda c, far, unit: c.shifted(UNITS.get(unit, "days"), -2 - len(far)),
        ),
        (rf"(?<![a-z如过過失])({alone})(?![a-z])", _Calendar.named),
        (rf"{_following(_LED)}{_YEAR}(?![-/.]\d)|{_YEAR} ?[年년]", lambda c, a, b: c.date(a or b, 1, months=12)),
    ]


# These would find dates where there are none, unless the words are known to give a time.
_OF_A_KNOWN_TIME: list[_Rule] = [
    (rf"\b(?:(last|next) )?{_WEEKDAY}\b", lambda c, which, day: c.weekday(day, which)),
    (r"([月火水木金土日월화수목금토일])(?:曜日?|요일)", _Calendar.weekday),
    (rf"\bweekend\b|{ZH_WEEK}末", lambda c: c.shifted("weeks", -(not c.ahead and c.today.weekday() < 5)).days(5, 2)),
    (rf"\b{MONTH}", lambda c, month: c.months(None, month_number(month))),
    (rf"\b{_SEASON}\b|([春夏秋冬])[天季]", lambda c, a, b: c.months(None, SEASONS[a or b], 3)),
    (rf"\b((?:last|this|next) year),? (?:[io]n )?{MONTH}(?: {_DAY})?", lambda c, y, m, d: c.named_date(m, d, y)),
    (rf"\b{_YEAR}(?![-/.]\d)", lambda c, year: c.date(year, 1, months=12)),
    (r"\bend of (?:the )?(next )?month|(下[个個]?)?月[底末]", lambda c, a, b: c.month_end(int(bool(a or b)))),
    (rf"\b(\d\d?)(?:st|nd|rd|th)\b|{_NUMBER}[日号號일]", lambda c, a, b: c.day_of_month(a or b)),
    (
        rf"\b{_DAY},? (?:of )?((?:last|this|next) month)|((?:last|this|next) month),? (?:on )?(?:the )?{_DAY}",
        lambda c, a, month, or_month, b: _of_month(c.named(month or or_month), a or b),
    ),
    (
        rf"\bin (?:an? )?({words.COUNT}) (?:of )?{_UNIT}|\b({words.COUNT}) {_UNIT} from (?:now|today)",
        lambda c, a, unit, b, or_unit: c.shifted(UNITS[unit or or_unit], number(a or b)),
    ),
    (
        rf"(?![0-9一二三四五六七八九十]+月){_CJK_COUNT} ?[以之]?[后後후]",
        lambda c, count, unit: c.shifted(UNITS[unit], number(count)),
    ),
    (rf"\bnext ({words.COUNT}) (?:of )?{_UNIT}", lambda c, count, unit: c.stretch(count, unit, True)),
    (rf"\b({words.COUNT}) (?:of )?{_UNIT}", lambda c, count, unit: c.stretch(count, unit, c.ahead)),
    (_CJK_COUNT, lambda c, count, unit: c.stretch(count, unit, c.ahead)),
]


@cache
def _compiled(to_come: bool, is_time: bool) -> list[tuple[re.Pattern[str], Callable[..., Period]]]:
    return [(re.compile(pattern, re.ASCII), read) for pattern, read in _rules(to_come) + _OF_A_KNOWN_TIME * is_time]


def phrases_in(text: str, today: datetime, direction: Direction | None = None, *, is_time: bool = True) -> list[Phrase]:
    """The dates in a lower-case text, longest first, so that 上上周 is not taken for the 上周 inside it.

    A direction says which way to look for a "Friday", and with `is_time` that the text gives a time. Without one the
    text may be about anything, as a query is, so only plain mentions of the past and the present count.
    """
    calendar, phrases = _Calendar(today, direction == "future"), []
    for pattern, read in _compiled(bool(direction), is_time and bool(direction)):
        for found in pattern.finditer(text):
            # Such as the 31st of February.
            with suppress(ValueError, OverflowError):
                period = read(calendar, *found.groups())
                if period.start.year >= 1900 and period.start < period.end and period.end.year < 3000:
                    phrases.append(Phrase(*found.span(), period))
    return sorted(phrases, key=lambda phrase: phrase.begins - phrase.ends)
