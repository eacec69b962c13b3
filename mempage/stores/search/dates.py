"""Finds the period that a query names, in English, Chinese, Japanese or Korean.

General date parsers take tens of milliseconds a query and read words such as "may" as dates.
"""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import NamedTuple

from dateutil.relativedelta import relativedelta

DAY = 86_400


class Period(NamedTuple):
    start: datetime
    end: datetime
    any_year: bool = False
    """The query named no year, as with "in June"."""

    def years_earlier(self, count: int) -> "Period":
        start = self.start - relativedelta(years=count)
        return Period(start, max(self.end - relativedelta(years=count), start + timedelta(1)))


_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_MONTH = "(" + "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTHS) + r"|sept)\b\.?"
_WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_SEASONS = {
    "spring": 3,
    "summer": 6,
    "autumn": 9,
    "fall": 9,
    "winter": 12,
    "春": 3,
    "夏": 6,
    "秋": 9,
    "冬": 12,
}
_COUNTS = {
    word: count
    for count, words in enumerate(
        ["a an one", "two couple", "three few", "four", "five", "six", "seven", "eight", "nine", "ten"], 1
    )
    for word in words.split()
}
_DIGITS = {char: digit for digit, char in enumerate("〇一二三四五六七八九")} | {"零": 0, "两": 2}
_NUMBER = "([0-9〇零一二两三四五六七八九十]{1,4})"
_YEAR = r"((?:19|20)\d\d)\b"
_DAY = r"(\d\d?)(?:st|nd|rd|th)?\b"
_YEARS_BACK = {"今年": 0, "去年": 1, "昨年": 1, "前年": 2, "올해": 0, "작년": 1, "재작년": 2}
_UNITS = {
    word: unit
    for unit, words in {
        "days": "day 天 日 일",
        "weeks": "week 周 星期 礼拜 週間 週 주",
        "months": "month 月 개월 달",
        "years": "year 年 년",
    }.items()
    for word in words.split()
}
_NAMED = {
    phrase: meaning
    for meaning, phrases in {
        ("days", 2): "day before yesterday|前天|一昨日|おととい|그저께",
        ("days", 1): "yesterday|last night|昨天|昨晚|昨日|어제",
        ("days", 0): "today|this morning|tonight|今天|今早|今日|오늘",
        ("weeks", 1): "last week|last weekend|上周|上星期|上个星期|上週|先週|지난주|지난 주",
        ("weeks", 0): "this week|这周|本周|今週|이번 주",
        ("months", 1): "last month|上个月|上個月|上月|先月|지난달|지난 달",
        ("months", 0): "this month|这个月|本月|今月|이번 달",
        ("years", 2): "前年|재작년",
        ("years", 1): "last year|去年|昨年|작년",
        ("years", 0): "this year|今年|올해",
    }.items()
    for phrase in phrases.split("|")
}


def _number(text: str) -> int:
    if text in _COUNTS:
        return _COUNTS[text]
    if "十" in text:
        tens, _, ones = text.partition("十")
        return 10 * _number(tens or "1") + _number(ones or "0")
    return int("".join(str(_DIGITS.get(char, char)) for char in text))


def _month(name: str) -> int:
    return [month[:3] for month in _MONTHS].index(name[:3]) + 1


def _span(start: datetime, unit: str, count: int = 1) -> Period:
    return Period(start, start + relativedelta(**{unit: count}))  # type: ignore[arg-type]


def _date(today: datetime, year: str | None, month: int, day: str | None = None, months: int = 1) -> Period:
    """Without a year, the latest such date that has begun."""
    known = today.year - _YEARS_BACK[year] if year in _YEARS_BACK else _number(year) if year else None
    start = today.replace(year=known or today.year, month=month, day=_number(day) if day else 1)
    if not known and start > today:
        start = start.replace(year=start.year - 1)
    period = _span(start, "days") if day else _span(start, "months", months)
    return period._replace(any_year=not known)


def _back(today: datetime, unit: str, count: int) -> Period:
    starts = {
        "days": today,
        "weeks": today - timedelta(today.weekday()),
        "months": today.replace(day=1),
        "years": today.replace(month=1, day=1),
    }
    return _span(_span(starts[unit], unit, -count).end, unit)


def _last(today: datetime, word: str, month: int, months: int = 1) -> Period:
    """In March, "last March" is a year ago."""
    period = _date(today, None, month, months=months)
    if word not in ("last", "this"):
        return period
    return period.years_earlier(word == "last" and period.end > today)


def _weekday(today: datetime, name: str) -> Period:
    return _back(today, "days", (today.weekday() - _WEEKDAYS.index(name) - 1) % 7 + 1)


_CJK_YEAR = "(" + "|".join(_YEARS_BACK) + "|[0-9〇零一二三四五六七八九]{4}(?= ?[年년])) ?[年년]?[ 的の]?"
_PATTERNS: list[tuple[str, Callable[..., Period]]] = [
    (rf"\b{_YEAR}[-/](\d\d?)(?:[-/](\d\d?))?\b", lambda t, y, m, d: _date(t, y, int(m), d)),
    (rf"\b{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?", lambda t, d, m, y: _date(t, y, _month(m), d)),
    (rf"\b{_MONTH} (?:the )?{_DAY}(?:,? ?{_YEAR})?", lambda t, m, d, y: _date(t, y, _month(m), d)),
    (rf"\b{_MONTH},? (?:of )?{_YEAR}", lambda t, m, y: _date(t, y, _month(m))),
    (rf"\b{_MONTH} (?:of )?last year", lambda t, m: _date(t, str(t.year - 1), _month(m))),
    (rf"\b(last|this|in|during|of|early|late|mid)[ -]{_MONTH}", lambda t, w, m: _last(t, w, _month(m))),
    (
        rf"\b(spring|summer|autumn|fall|winter) (?:of )?{_YEAR}",
        lambda t, s, y: _date(t, y, _SEASONS[s], months=3),
    ),
    (
        r"\b(last|this|in|during|over) (?:the )?(spring|summer|autumn|fall|winter)\b",
        lambda t, w, s: _last(t, w, _SEASONS[s], 3),
    ),
    (rf"\b(?:last|on) ({'|'.join(_WEEKDAYS)})\b", _weekday),
    (
        rf"\b(\d{{1,3}}|{'|'.join(_COUNTS)}) (?:of )?(day|week|month|year)s? ago",
        lambda t, count, unit: _back(t, _UNITS[unit], _number(count)),
    ),
    (
        rf"{_NUMBER} ?[个個ヶか]?(天|日|周|星期|礼拜|週間|月|年|일|주|개월|달|년) ?(?:以|之)?[前전]",
        lambda t, count, unit: _back(t, _UNITS[unit], _number(count)),
    ),
    (
        rf"(?:{_CJK_YEAR})?{_NUMBER} ?[月월](?: ?{_NUMBER} ?[日号號일])?",
        lambda t, y, m, d: _date(t, y, _number(m), d),
    ),
    (rf"{_CJK_YEAR}([春夏秋冬])", lambda t, y, s: _date(t, y, _SEASONS[s], months=3)),
    (
        "(?<![a-z])(" + "|".join(sorted(_NAMED, key=len, reverse=True)) + ")(?![a-z])",
        lambda t, phrase: _back(t, *_NAMED[phrase]),
    ),
    (rf"\b(?:in|during|of) {_YEAR}|{_YEAR} ?[年년]", lambda t, a, b: _date(t, a or b, 1, months=12)),
]
_RULES = [(re.compile(pattern, re.ASCII), read) for pattern, read in _PATTERNS]


def find_period(query: str, now: datetime) -> tuple[Period | None, str]:
    """The period in a lower-case query, and the query without its words."""
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    for pattern, read in _RULES:
        if found := pattern.search(query):
            try:
                period = read(today, *found.groups())
            except (ValueError, OverflowError):
                continue  # such as the 31st of February
            if 1900 <= period.start.year < 3000:
                return period, f"{query[: found.start()]} {query[found.end() :]}"
    return None, query
