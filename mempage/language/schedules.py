"""When a reminder is due, read from English or Chinese so that no model has to do date arithmetic.

Chinese is first put into English terms. Each part is then taken out of the text, and a word that is left is an error.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from itertools import count
from typing import NamedTuple

from dateutil.relativedelta import relativedelta

from mempage.errors import InputError

EXAMPLES = '"in 10 minutes", "Friday 9:00", "2027-03-14 18:30" or "every day 8:00"'
_DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_DAY = r"\b(mon|tue|wed|thu|fri|sat|sun)(?:s|rs?|(?:|s|nes|rs|ur)day)?\b"
_MONTHS = "january february march april may june july august september october november december".split()
_MONTH = r"\b(" + "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTHS) + r"|sept)\b\.?"
_SECONDS = {"second": 1, "minute": 60, "hour": 3600}
_UNIT = r"(second|minute|hour|day|week|month|year)s?\b"
EVERY = rf"(?:[1-9]\d{{0,3}} (?:minute|hour|day|week|month|year)|(?:{'|'.join(_DAYS)})(?:,(?:{'|'.join(_DAYS)}))*)"
_HOURS = {"dawn": 5, "morning": 9, "noon": 12, "afternoon": 15, "evening": 19, "night": 21, "midnight": 24}
_SMALL = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen".split()
_WORDS = {word: at for at, word in enumerate([*_SMALL, "seventeen", "eighteen", "nineteen"], 1)}
_WORDS |= {word: at * 10 for at, word in enumerate("twenty thirty forty fifty sixty seventy eighty ninety".split(), 2)}
_WORD = "|".join(_WORDS)
_DIGITS = str.maketrans("〇零一二两兩三四五六七八九", "0012223456789")
_WEEK = "(?:周|週|星期|礼拜|禮拜)"
_FILLER = r"\b(?:at|on|in|the|of|and|from|now|after|later|this|starting|around|about|time)\b|[\s|+,.;'。、的整在于过]"


class Schedule(NamedTuple):
    due: float
    every: str = ""
    """Empty, or of the form `EVERY`: "2 week" or "mon,thu"."""
    start: str = ""
    """The time on the wall from which repeats count, so that neither summer time nor a short month shifts them."""

    def after(self, now: float, zone: tzinfo) -> float:
        """The first repeat that is still to come."""
        number, _, unit = self.every.partition(" ")
        if unit in _SECONDS:
            step = int(number) * _SECONDS[unit]
            return self.due + ((now - self.due) // step + 1) * step
        walls = _repeats(datetime.fromisoformat(self.start), self.every)
        return next(at for wall in walls if (at := wall.replace(tzinfo=zone).timestamp()) > now)


def _repeats(start: datetime, every: str) -> Iterator[datetime]:
    number, _, unit = every.partition(" ")
    if unit:
        return (start + _span(unit, int(number) * times) for times in count())
    return (day for days in count() if _DAYS[(day := start + timedelta(days)).weekday()] in every)


def _span(unit: str, number: float) -> relativedelta:
    return relativedelta(**{f"{unit}s": number})  # type: ignore[arg-type]


def _chinese_number(found: re.Match[str]) -> str:
    tens, ten, ones = found[0].translate(_DIGITS).partition("十")
    return str(10 * int(tens or 1) + int(ones or 0)) if ten else tens


def _chinese_days(found: re.Match[str]) -> str:
    days = (_DAYS[min("一二三四五六日天".index(char), 6)] for char in found[1] if char not in "、,和")
    return f"周 {' '.join(days)} "


def _day_range(found: re.Match[str]) -> str:
    first, last = (_DAYS.index(name) for name in found.groups())
    return " ".join(_DAYS[(first + at) % 7] for at in range((last - first) % 7 + 1))


_TERMS: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (f"{_WEEK}([一二三四五六日天](?:[、,和]?[一二三四五六日天](?![点點十]))*)", _chinese_days),
    (f"{_WEEK}末", "周 weekend "),
    (f"(下+)[个個]?{_WEEK}", lambda found: f" week+{len(found[1])} "),
    (f"[这這本][个個]?{_WEEK}", " week+0 "),
    ("[〇零一二两兩三四五六七八九十]+", _chinese_number),
    (rf"(?:(每隔?|\d)[个個]?)?{_WEEK}(?= (?:{'|'.join(_DAYS)}|weekend))", lambda found: _weekly(found[1])),
    (r"(\d+)[个個]半(?=小[时時]|[钟鐘][头頭])", r"\1.5"),
    ("半[个個]?(?=小[时時]|[钟鐘][头頭])", " 0.5"),
    (r"(\d) ?[点點时時] ?(?:半|(\d)刻)", lambda found: f"{found[1]}:{15 * int(found[2] or 2)} o'clock "),
    (r"(\d) ?[点點时時] ?(\d\d?)分?", lambda found: f"{found[1]}:{int(found[2]):02} o'clock "),
    (r"(\d) ?[点點时時][钟鐘]?", r"\1 o'clock "),
    (r"(?:(\d{4})年)?(\d\d?)月(\d\d?)[日号號]?", lambda f: f" {_MONTHS[int(f[2]) - 1]} {f[3]}th {f[1] or ''} "),
    (r"(\d\d?)[日号號]", r" \1th "),
    (r"(\d)刻[钟鐘]", lambda found: f" {15 * int(found[1])} minutes "),
    *(
        (chinese, f" {english} ")
        for english, chinese in {
            "in 3 days today": "大[后後]天",
            "in 2 days today": "[后後]天",
            "today evening": "今晚|今夜|tonight",
            "today morning": "今早",
            "tomorrow evening": "明晚",
            "tomorrow morning": "明早",
            "today": "今[天日]",
            "tomorrow": "明[天日]",
            "next month": "下[个個]?月",
            "next year": "明年",
            "weekday": "[个個]?工作日",
            "dawn": "凌晨",
            "morning": "早上|早晨|上午|清晨|早",
            "noon": "中午|midday",
            "afternoon": "下午",
            "evening": "晚上|傍晚|晚",
            "night": "夜里|夜裡|半夜",
            "every day": "天天|daily|everyday",
            "every": "每隔?|each",
            "second": "秒[钟鐘]?",
            "minute": "分[钟鐘]?",
            "hour": "[个個]?(?:小[时時]|[钟鐘][头頭])",
            "day": "[天日]",
            "week": f"[个個]?{_WEEK}",
            "month": "[个個]?月",
            "year": "年",
            "later": "[以之]?[后後]",
            "to": "[到至]",
        }.items()
    ),
    (r"\s+", " "),
    (rf"\b({_WORD})(?:(?<=ty)[ -]({_WORD}))?\b", lambda found: str(_WORDS[found[1]] + _WORDS.get(found[2], 0))),
    (r"\b(hour|week|month|year)ly\b", r"every \1"),
    (r"\bevery other\b", "every 2"),
    (r"\b(?:the )?day after tomorrow\b", "in 2 days today"),
    (r"\bhalf (?:an )?hour\b", "30 minutes"),
    (r"\b(?:a )?quarter of an hour\b", "15 minutes"),
    (r"\ban?(?= (?:second|minute|hour|day|week|month|year))", "1"),
    (r"(\d+) (?:and a half (hour)s|(hour)s? and a half)", r"\1.5 \2\3"),
    (r"\b(half|quarter) past (\d\d?)\b", lambda found: f"{found[2]}:{30 if found[1] == 'half' else 15} o'clock"),
    (r"(?<=\d) ?(?:s|secs?)(?![a-z])", " second "),
    (r"(?<=\d) ?(?:m|mins?)(?![a-z])", " minute "),
    (r"(?<=\d) ?(?:h|hrs?)(?![a-z])", " hour "),
    (r"(?<=\d) ?d(?![a-z])", " day "),
    (rf"\bevery(?= (?:\d+\w* (?:of )?)?{_MONTH})", "every year"),
    (r"\bevery (\d+(?:st|nd|rd|th))(?: of the month)?", r"every month \1"),
    (rf"\bevery (\d+)(?= {_DAY})", r"every \1 week"),
    (r"\bnext week\b", "week+1"),
    (r"\bthis week\b", "week+0"),
    (r"\b((?:mon|tues|wednes|thurs|fri|satur|sun|week)day|weekend)s\b", r"every \1"),
    (r"\bweekday\b", "mon to fri"),
    (r"\bweekend\b", "sat sun"),
    (_DAY, r"\1"),
    (rf"{_DAY} ?(?:-|to|through) ?{_DAY}", _day_range),
    (r"\s+", " "),
]


def _weekly(before: str | None) -> str:
    """In 每两周五 the 周 is a unit too. Elsewhere it only leads to the day."""
    return f"{before} week " if before and before.isdigit() else f"{before or ''} "


class _Text:
    def __init__(self, text: str) -> None:
        self.rest = unicodedata.normalize("NFKC", text).lower().replace("’", "'")
        for pattern, term in _TERMS:
            self.rest = re.sub(pattern, term, self.rest, flags=re.ASCII)

    def take(self, pattern: str) -> tuple[str, ...]:
        """The groups of the first match, and nothing if there is none."""
        if not (found := re.search(pattern, self.rest, re.ASCII)):
            return ()
        self.rest = f"{self.rest[: found.start()]} | {self.rest[found.end() :]}"
        return found.groups("") or (found[0],)

    def take_all(self, pattern: str) -> list[tuple[str, ...]]:
        return list(iter(lambda: self.take(pattern), ()))


def schedule_of(when: str | date | timedelta, now: datetime) -> Schedule:
    """Words must name a time to come. A `datetime` that has passed is due at once."""
    try:
        if isinstance(when, timedelta):
            schedule = Schedule((now.astimezone(UTC) + when).timestamp())
        elif isinstance(when, datetime):
            schedule = Schedule((when if when.tzinfo else when.replace(tzinfo=now.tzinfo)).timestamp())
        elif (schedule := _read(_Text(str(when)[:300]), now)).due <= now.timestamp():
            raise InputError(f"{str(when)[:60]!r} has passed: it is {now:%a %Y-%m-%d %H:%M}. Give a time to come.")
        datetime.fromtimestamp(schedule.due, now.tzinfo)
    except InputError:
        raise
    except (ValueError, IndexError, OverflowError, OSError):
        raise InputError(f"{str(when)[:60]!r} is not a time that can be read. Write it like {EXAMPLES}.") from None
    return schedule


def _read(text: _Text, now: datetime) -> Schedule:
    assert now.tzinfo
    if text.rest.strip().isdigit():
        raise ValueError
    period = text.take(rf"\bevery (?:(\d+) ?)?{_UNIT}")
    repeats = bool(text.take_all(r"\bevery\b") or period)
    stamp = text.take(r"\b(\d{4}-\d\d-\d\d)[t ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(z|utc|[-+]\d\d:?\d\d)\b")
    spans = text.take_all(rf"(?<![\d:])(\d+(?:\.\d+)?) ?{_UNIT}")
    elapsed = sum(float(number) * _SECONDS[unit] for number, unit in spans if unit in _SECONDS)
    ahead = sum((_span(unit, float(number)) for number, unit in spans if unit not in _SECONDS), relativedelta())
    today = now.replace(tzinfo=None, hour=0, minute=0, second=0, microsecond=0, fold=0)
    weekdays = sorted({_DAYS.index(name) for (name,) in text.take_all(_DAY)})
    counts_from_today = bool(re.search("today|tomorrow", text.rest))
    days = _days(text, today + ahead, weekdays, repeats=repeats)
    clocks = _clocks(text)
    text.take(rf"\b{re.escape((now.tzname() or 'utc').lower())}\b")
    every = _every(period, weekdays) if repeats else ""
    is_brief = every.endswith(tuple(_SECONDS))
    if re.sub(_FILLER, "", text.rest) or not (stamp or spans or days or clocks or period):
        raise ValueError
    if ((elapsed or stamp) and clocks) or (elapsed and days) or (spans and days and not counts_from_today):
        raise ValueError
    if repeats and weekdays:
        clocks = [clock % timedelta(1) for clock in clocks]
    if every.endswith(("week", "month", "year")) and not (days or spans):
        days = [today]
    if stamp:
        first = datetime.fromisoformat("{}T{}{}".format(*stamp).replace("utc", "z").upper()).astimezone(now.tzinfo)
    elif elapsed or (spans and not (clocks or days)):
        first = datetime.fromtimestamp((now + ahead if ahead else now).timestamp() + elapsed, now.tzinfo)
    elif is_brief and not (clocks or days):
        first = now
    else:
        # A repeat, or a day other than today, has no reason to prefer the second reading of "at 8".
        walls = [
            (day + clock).replace(tzinfo=now.tzinfo)
            for day in days or [today + ahead, *[today + timedelta(1)] * (not spans)]
            for clock in (clocks or [timedelta(hours=9)])[: 2 if day == today and not repeats else 1]
        ]
        first = next((wall for wall in walls if wall.timestamp() > now.timestamp()), walls[-1])
        if every == "1 month" and days and not weekdays and days[0] <= today:
            first = walls[0]
    schedule = Schedule(first.timestamp(), every, first.replace(tzinfo=None).isoformat() if every else "")
    if every and (schedule.due <= now.timestamp() or every[:3] in _DAYS):
        return schedule._replace(due=schedule.after(max(now.timestamp(), schedule.due - 1), now.tzinfo))
    return schedule


def _every(period: tuple[str, ...], weekdays: list[int]) -> str:
    every = f"{period[0] or 1} {period[1]}" if period else "1 day"
    if weekdays and every in ("1 day", "1 week"):
        return ",".join(_DAYS[day] for day in weekdays)
    if not re.fullmatch(EVERY, every) or len(weekdays) > every.endswith("week"):
        raise ValueError
    return every


def _days(text: _Text, today: datetime, weekdays: list[int], *, repeats: bool) -> list[datetime]:
    """The days that may be meant, earliest first."""
    later = text.take(r"\bnext (month|year)\b")
    base = today + _span(later[0], 1) if later else today
    day, year = r"(\d\d?)(?:st|nd|rd|th)?\b(?!:| ?[ap]\.?m| o'clock)", r"(?:,? (\d{4})\b)?"
    day_first = rf"\b{day} (?:of )?{_MONTH}{year}"
    if found := text.take(r"\b(\d{4})[-/](\d\d?)[-/](\d\d?)(?:t|\b)"):
        days = [datetime(*map(int, found))]  # type: ignore[arg-type]
    elif found := text.take(rf"{_MONTH} (?:the )?{day}{year}") or _swapped(text.take(day_first)):
        month = [name[:3] for name in _MONTHS].index(found[0][:3]) + 1
        years = [int(found[2])] if found[2] else range(base.year, base.year + 9)
        days = _existing([(year, month, int(found[1])) for year in years])
    elif found := text.take(r"\b(\d\d?)(?:st|nd|rd|th)\b"):
        # A monthly repeat counts from a month that has the day, which may be the last one.
        months = [base + _span("month", at) for at in ((0,) if later else range(-repeats, 3))]
        days = _existing([(month.year, month.month, int(found[0])) for month in months])
    elif found := text.take(r"\b(today|tomorrow)\b"):
        days = [today + timedelta(found[0] == "tomorrow")]
    elif found := text.take(r"\bweek\+(\d)"):
        monday = today + timedelta(7 * int(found[0]) - today.weekday())
        days = [monday + timedelta(min(weekdays, default=today.weekday()))]
    elif weekdays:
        coming = (base + timedelta(at) for at in range(bool(text.take(r"\bnext\b")), 8))
        days = [day for day in coming if day.weekday() in weekdays]
    else:
        days = [base] if later else []
    if weekdays and not repeats:
        # Of a date with no year, only the next can be meant.
        days = [day for day in ([d for d in days if d >= today][:1] if found else days) if day.weekday() in weekdays]
        if not days or (weekdays[1:] and weekdays != [5, 6]) or (later and not found):
            raise ValueError
    return days


def _swapped(found: tuple[str, ...]) -> tuple[str, ...]:
    return found and (found[1], found[0], found[2])


def _existing(dates: list[tuple[int, int, int]]) -> list[datetime]:
    days = [datetime(year, month, 1) + relativedelta(day=day) for year, month, day in dates]
    if not (days := [day for day in days if day.day == dates[0][2]]):
        raise ValueError
    return days


def _clocks(text: _Text) -> list[timedelta]:
    """The times of day that may be meant, the likelier first."""
    part = (text.take(rf"\b({'|'.join(_HOURS)})\b") or ("",))[0]
    if not (found := text.take(r"(?<![\w-])(\d\d?)(?:[:.](\d\d)(?::(\d\d))?)?( o'clock)? ?(?:([ap])\.?m\b\.?|(?!\w))")):
        return [timedelta(hours=_HOURS[part])] if part else []
    hour, minute, second = (int(number or 0) for number in found[:3])
    time(hour % 24 if hour == 24 else hour, minute, second)
    if found[4] and hour > 12 and found[4] == "a":
        raise ValueError
    if found[4] or part in ("dawn", "morning", "afternoon"):
        hours = [hour % 12 + 12 * (found[4] == "p" or (not found[4] and part == "afternoon") or hour > 12)]
        hours = [12] if part == "morning" and hour == 12 and not found[4] else hours
    elif part == "noon":
        hours = [hour + 12 * (hour < 6)]
    elif part:
        # The small hours belong to the night before.
        hours = [hour if hour > 12 else hour % 12 + (24 if hour % 12 < 4 else 12)]
    elif (found[1] and not found[3]) or found[0].startswith("0") or hour >= 12:
        hours = [hour]
    else:
        hours = [hour + 12] if hour < 6 else [hour, hour + 12]
    return [timedelta(hours=hour, minutes=minute, seconds=second) for hour in hours]
