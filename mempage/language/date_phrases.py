"""Phrases that name one day, week, month, season or year, in English, Chinese, Japanese or Korean."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from dateutil.relativedelta import relativedelta


class Period(NamedTuple):
    start: datetime
    end: datetime
    any_year: bool = False
    """The query named no year, as with "in June"."""
    relative: bool = False
    """It depends on when it is said, as "yesterday" does."""
    side: Literal["", "before", "after"] = ""
    """Of the date that the query named. The other end is open."""

    def years_earlier(self, count: int) -> "Period":
        start = self.start - relativedelta(years=count)
        end = self.end if self.side == "after" else self.end - relativedelta(years=count)
        return self._replace(start=start, end=max(end, start + timedelta(1)))


class Phrase(NamedTuple):
    begins: int
    ends: int
    period: Period


_MONTHS = "january february march april may june july august september october november december".split()
MONTH = "(" + "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTHS) + r"|sept)\b\.?"
_ENGLISH_DAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_WEEKDAYS = {
    name: min(day, 6)
    for names in (_ENGLISH_DAYS, "一二三四五六日天", "月火水木金土日", "월화수목금토일")
    for day, name in enumerate(names)
}
_WEEKDAY = f"({'|'.join(_ENGLISH_DAYS)})"
_SEASONS = {"spring": 3, "summer": 6, "autumn": 9, "fall": 9, "winter": 12, "春": 3, "夏": 6, "秋": 9, "冬": 12}
_COUNTS = {
    word: count
    for count, words in enumerate(
        [
            "a an one",
            "two couple",
            "three few several 几 幾",
            "four",
            "five",
            "six",
            "seven",
            "eight",
            "nine",
            "ten",
            "eleven",
            "twelve",
        ],
        1,
    )
    for word in words.split()
}
_DIGITS = {char: digit for digit, char in enumerate("〇一二三四五六七八九")} | {"零": 0, "两": 2, "兩": 2}
_NUMBER = "([0-9〇零一二两兩三四五六七八九十]{1,4})"
_YEAR = r"((?:19|20)\d\d)\b"
_DAY = r"(\d\d?)(?:st|nd|rd|th)?\b"
_YEARS_BACK = {"今年": 0, "去年": 1, "昨年": 1, "大前年": 3, "前年": 2, "올해": 0, "작년": 1, "재작년": 2}
_UNITS = {
    word: unit
    for unit, words in {
        "days": "day 天 日 일",
        "weeks": "week 周 星期 礼拜 禮拜 週間 週 주",
        "months": "month 月 개월 달",
        "years": "year 年 년",
    }.items()
    for word in words.split()
}
_NAMED = {
    phrase: meaning
    for meaning, phrases in {
        ("days", 2): "day before yesterday|night before last|一昨日|おととい|그저께|그제",
        ("days", 1): "yesterday|last night|昨天|昨晚|昨夜|昨日|어제",
        ("days", 0): "today|this morning|this afternoon|this evening|tonight|今天|今早|今晚|今日|오늘",
        ("weeks", 2): "week before last|先々週|지지난주|지지난 주",
        ("weeks", 1): "last week|先週|지난주|지난 주",
        ("weeks", 0): "this week|今週|이번 주|이번주",
        ("months", 2): "month before last|先々月|지지난달",
        ("months", 1): "last month|先月|지난달|지난 달",
        ("months", 0): "this month|今月|이번 달",
        ("years", 2): "year before last|一昨年|재작년",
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
    return _span(_span(starts[unit], unit, -count).end, unit)._replace(relative=True)


def _lately(today: datetime, count: str | None, unit: str) -> Period:
    return Period(_span(today, _UNITS[unit], -_number(count or "1")).end, today + timedelta(1), relative=True)


def _part(whole: Period, first: int, days: int = 1) -> Period:
    """Some days of a week or a month, counted from 0."""
    if (start := whole.start + timedelta(first)) >= whole.end:
        raise ValueError(first)
    return whole._replace(start=start, end=start + timedelta(days))


def _of_week(week: Period, day: str | None) -> Period:
    if day in ("末", "end"):
        return _part(week, 5, 2)
    return _part(week, _WEEKDAYS[day]) if day else week


def _of_month(month: Period, day: str | None) -> Period:
    return _part(month, _number(day) - 1) if day else month


def _numeric(today: datetime, first: str, mark: str, second: str, year: str) -> Period:
    """With dots the day comes first. 3/4/2024 may be either, so it is not read."""
    if mark == "." or int(first) > 12 or int(first) == int(second):
        return _date(today, year, int(second), first)
    if int(second) <= 12:
        raise ValueError(first)
    return _date(today, year, int(first), second)


def _days(today: datetime, year: str | None, month: str, first: str, last: str) -> Period:
    period = _date(today, year, _month(month), first)
    return period._replace(end=period.start.replace(day=int(last)) + timedelta(1))


def _last(today: datetime, word: str, month: int, months: int = 1) -> Period:
    """In March, "last March" is a year ago."""
    period = _date(today, None, month, months=months)
    if word not in ("last", "this"):
        return period
    return period.years_earlier(word == "last" and period.end > today)


def _weekday(today: datetime, name: str) -> Period:
    return _back(today, "days", (today.weekday() - _WEEKDAYS[name] - 1) % 7 + 1)


def _named(unit: str | None = None) -> str:
    phrases = (phrase for phrase, meaning in _NAMED.items() if unit in (None, meaning[0]))
    return "(" + "|".join(sorted(phrases, key=len, reverse=True)) + ")"


def _following(words: str) -> str:
    return "(?:" + "|".join(rf"(?<=\b{word}[ -])" for word in words.split()) + ")"


# Alone, "may" and "2024" are seldom dates.
_LED = "in during of before after since until till from between through"
_COUNT = rf"(\d{{1,3}}|{'|'.join(_COUNTS)})"
_CJK_COUNT = (
    "([0-9一二两兩三四五六七八九十]{1,3}|几|幾) ?[个個ヶか]?(天|日|周|星期|礼拜|禮拜|週間|週|月|年|일|주|개월|달|년)"
)
_CJK_YEAR = "(" + "|".join(_YEARS_BACK) + "|[0-9〇零一二三四五六七八九]{4}(?= ?[年년])) ?[年년]?[ 的の]?"
# Chinese has no spaces, so the end of 马上 (at once) or 目前 (at present) can look like the start of a date.
_WHICH = "((?<![马馬晚早加以网路])上+|[这這]|(?<![日基成])本)[个個]?"
_ZH_WEEK = "(?:周|週|星期|礼拜|禮拜)"
# In 上周三次 (three times last week), the number counts something.
_ZH_DAY = "([一二三四五六日天末])(?![次个個共直起般些样气]|(?<=天)天)"
_PATTERNS: list[tuple[str, Callable[..., Period]]] = [
    (rf"\b{_YEAR}[-/](\d\d?)(?:[-/](\d\d?))?\b", lambda t, y, m, d: _date(t, y, int(m), d)),
    (rf"\b{_YEAR}\.(\d\d?)\.(\d\d?)\b", lambda t, y, m, d: _date(t, y, int(m), d)),
    (rf"\b(\d\d?)([-./])(\d\d?)\2{_YEAR}", _numeric),
    (rf"\b{_DAY} (?:of )?{MONTH}(?:,? ?{_YEAR})?", lambda t, d, m, y: _date(t, y, _month(m), d)),
    (rf"\b{MONTH} (?:the )?{_DAY}(?:,? ?{_YEAR})?", lambda t, m, d, y: _date(t, y, _month(m), d)),
    (
        rf"\b{_DAY} ?(?:[-–]|to|and) ?{_DAY} (?:of )?{MONTH}(?:,? ?{_YEAR})?",
        lambda t, first, last, m, y: _days(t, y, m, first, last),
    ),
    (
        rf"\b{MONTH} {_DAY} ?(?:[-–]|to|and) ?{_DAY}(?! {MONTH.replace('(', '(?:', 1)})(?:,? ?{_YEAR})?",
        lambda t, m, first, last, y: _days(t, y, m, first, last),
    ),
    (rf"\b{MONTH},? (?:of )?{_YEAR}", lambda t, m, y: _date(t, y, _month(m))),
    (rf"\b{MONTH} (?:of )?(last|this) year", lambda t, m, w: _date(t, str(t.year - (w == "last")), _month(m))),
    (rf"(?:\b(last|this) |{_following(_LED + ' early late mid')}){MONTH}", lambda t, w, m: _last(t, w, _month(m))),
    (
        rf"\b(spring|summer|autumn|fall|winter) (?:of )?{_YEAR}",
        lambda t, s, y: _date(t, y, _SEASONS[s], months=3),
    ),
    (
        rf"(?:\b(last|this) |{_following('in during over since')}(?:the )?)(spring|summer|autumn|fall|winter)\b",
        lambda t, w, s: _last(t, w, _SEASONS[s], 3),
    ),
    (rf"(?:\blast |{_following('on before after since until from between')}){_WEEKDAY}\b(?! next)", _weekday),
    (rf"\bthis {_WEEKDAY}\b", lambda t, day: _of_week(_back(t, "weeks", 0), day)),
    (rf"\b{_WEEKDAY},? (?:of )?(?:the )?{_named('weeks')}", lambda t, day, w: _of_week(_back(t, *_NAMED[w]), day)),
    (rf"{_named('weeks')}(?:,? on|['’]s|,)? {_WEEKDAY}", lambda t, w, day: _of_week(_back(t, *_NAMED[w]), day)),
    (rf"{_named('weeks')}(end\b|末)", lambda t, w, day: _of_week(_back(t, *_NAMED[w]), day)),
    (
        rf"{_named('weeks')}[の ]?([月火水木金土日월화수목금토일])(?:曜日?|요일)",
        lambda t, w, day: _of_week(_back(t, *_NAMED[w]), day),
    ),
    (
        rf"\b{_COUNT} (?:of )?(day|week|month|year)s? ago",
        lambda t, count, unit: _back(t, _UNITS[unit], _number(count)),
    ),
    (rf"\b(?:past|last(?= {_COUNT.replace('(', '(?:', 1)} )) (?:{_COUNT} )?(day|week|month|year)s?\b(?! of)", _lately),
    (rf"(?:最近|过去|過去|近|[这這]|지난 ?|최근 ?)的?{_CJK_COUNT}", _lately),
    ("前(几|幾|两|兩)[个個]?(天|周|月|年)", lambda t, _, unit: _lately(t, "7" if unit == "天" else "3", unit)),
    (
        # 三月之前 is "before March", and 三个月之前 "three months ago".
        rf"(?![0-9一二三四五六七八九十]+月){_CJK_COUNT} ?(?:以|之)?[前전]",
        lambda t, count, unit: _back(t, _UNITS[unit], _number(count)),
    ),
    ("半年[以之]?前", lambda t: _back(t, "months", 6)),
    ("半[个個]月[以之]?前", lambda t: _back(t, "weeks", 2)),
    (
        rf"(?:{_CJK_YEAR})?{_NUMBER} ?[月월]份?(?: ?{_NUMBER} ?[日号號일])?",
        lambda t, y, m, d: _date(t, y, _number(m), d),
    ),
    (rf"{_CJK_YEAR}([春夏秋冬])[天季]?", lambda t, y, s: _date(t, y, _SEASONS[s], months=3)),
    (
        rf"{_WHICH}{_ZH_WEEK}(?:(?:的?{_ZH_WEEK})?{_ZH_DAY})?",
        lambda t, which, day: _of_week(_back(t, "weeks", which.count("上")), day),
    ),
    (rf"(?<![下每])(?<![下每][个個]){_ZH_WEEK}(?!末){_ZH_DAY}", lambda t, day: _weekday(t + timedelta(1), day)),
    (
        rf"{_WHICH}月(?:的?{_NUMBER}[日号號])?",
        lambda t, which, day: _of_month(_back(t, "months", which.count("上")), day),
    ),
    (
        "(?<![以之目当當提从從此眼])(大*)前(天|晚|年)",
        lambda t, far, unit: _back(t, _UNITS.get(unit, "days"), 2 + len(far)),
    ),
    (rf"(?<![a-z如过過失]){_named()}(?![a-z])", lambda t, phrase: _back(t, *_NAMED[phrase])),
    (rf"{_following(_LED)}{_YEAR}(?![-/.]\d)|{_YEAR} ?[年년]", lambda t, a, b: _date(t, a or b, 1, months=12)),
]
_RULES = [(re.compile(pattern, re.ASCII), read) for pattern, read in _PATTERNS]


def phrases_in(text: str, today: datetime) -> list[Phrase]:
    """Longest first, so that 上上周 is not taken for the 上周 inside it."""
    phrases = []
    for pattern, read in _RULES:
        for found in pattern.finditer(text):
            # Such as the 31st of February.
            with suppress(ValueError, OverflowError):
                period = read(today, *found.groups())
                if period.start.year >= 1900 and period.start < period.end and period.end.year < 3000:
                    phrases.append(Phrase(*found.span(), period))
    return sorted(phrases, key=lambda phrase: phrase.begins - phrase.ends)
