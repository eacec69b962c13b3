"""When a reminder is due, read from English or Chinese so that no model has to do date arithmetic.

The repeat, the time of day, the spans and the day are taken out of the text in turn. A word that is left is an error.
"""

import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta

from dateutil.relativedelta import relativedelta

from mempage.entries.schedule import DAY_CODES, EVERY, SECONDS, Schedule
from mempage.errors import InputError
from mempage.language.clock import Clock, take_clock, take_parts
from mempage.language.date_phrases import phrases_in
from mempage.language.date_words import HAN_DIGITS, MONTH, WEEKDAYS, ZH_WEEK, in_digits, length, number
from mempage.runtime.zones import moment_at

EXAMPLES = '"in 10 minutes", "Friday 9:00", "2027-03-14 18:30" or "every day 8:00"'
_REQUEST = re.compile(
    r"提醒|叫醒|\bremind(?:er)?\b(?! (?:me|us) (?:what|who|where|when|why|how|which)\b)", re.IGNORECASE
)
_DAY = r"\b(mon|tue|wed|thu|fri|sat|sun)(?:s|rs?|(?:|s|nes|rs|ur)day)?\b"
_UNIT = r"(second|minute|hour|day|week|month|year)s?\b"
_FILLER = (
    r"\b(?:at|on|in|by|the|of|and|from|now|after|later|this|coming|starting|around|about|sharp|time)\b"
    r"|[以之]?[后後]|左右|大[约概]|开始|[\s|+,.;!'。、的整在于过再从起和]"
)
# So soon before it, "at 2" means the small hours.
_NIGHT_AHEAD = timedelta(hours=4)


def request_in(message: str) -> str:
    """The word by which a message seems to ask for a reminder, if it has one."""
    found = _REQUEST.search(message[:2000])
    return found[0] if found else ""


def _chinese_days(found: re.Match[str]) -> str:
    """In 下周五 and 每两周五 the 周 is a week too. Elsewhere it only leads to the day."""
    days = ["weekend"] if found[2] == "末" else [DAY_CODES[WEEKDAYS[char]] for char in found[2] if char in WEEKDAYS]
    return f"{found[1] + '周' if found[1] else ''} {' '.join(days)} "


def _day_range(found: re.Match[str]) -> str:
    first, last = (DAY_CODES.index(name) for name in found.groups())
    return " ".join(DAY_CODES[(first + at) % 7] for at in range((last - first) % 7 + 1))


_UNIT_SPELLINGS = {
    "second": "secs?|s|秒[钟鐘]?",
    "minute": "mins?|m|分[钟鐘]?",
    "hour": "hrs?|h|[个個]?小[时時]|[个個]?[钟鐘][头頭]",
    "day": "d|天|日(?=[以之]?[后後])",
    "week": f"wks?|w|[个個]?{ZH_WEEK}",
    "month": "[个個]月",
    "year": r"yrs?|(?<!\d{4})年",
}
_Respelling = tuple[str, str | Callable[[re.Match[str]], str]]
_BEFORE_THE_CLOCK: list[_Respelling] = [
    (
        f"((?:下|[这這本]|(?<=每)[2-9两兩二三四])[个個]?)?{ZH_WEEK}"
        "(末|[一二三四五六日天](?:[、,和]?[一二三四五六日天](?![点點十]))*)",
        _chinese_days,
    ),
    (f"[{HAN_DIGITS}]+", lambda found: ("0" if found[0][0] in "零〇" else "") + str(number(found[0]))),
    ("([今明])(?=[早晚夜])", r"\1天"),
    ("天天|每(?=[早晚])", "每天"),
    (r"\bto-?(?:night|nite)\b", "today tonight"),
    (r"\bthis (?=morning|afternoon|evening)", "today "),
    (r"\b(?:tmrw?|tomm?orr?ow)\b", "tomorrow"),
    (r"(?<=\d) (?:oh|o) (?=\d\b)", ":0"),
    (r"(?<![\d:/.-])(\d\d?)[ -]([0-5]\d)(?= ?[ap]\.?m\b)(?<![ -]1[0-2])", r"\1:\2"),
    (r"(?<=-\d\d)t(?=\d)", " "),
]
_AFTER_THE_CLOCK: list[_Respelling] = [
    (r"(\d+)[个個]半(?=小[时時]|[钟鐘][头頭])", r"\1.5"),
    ("半[个個]?(?=小[时時]|[钟鐘][头頭])", " 0.5"),
    ("半年", "6个月"),
    ("半[个個]月", "15天"),
    (r"(\d)刻[钟鐘]", lambda found: f" {15 * int(found[1])} minutes "),
    ("[个個]?工作日", " weekday "),
    ("[到至]", " to "),
    (r"每隔?(?=\d)", " every "),
    (f"每[个個]?(?=天|日|{ZH_WEEK}|月|年|小[时時]|分)", " every 1"),
    ("(?<=every 1)日", "天"),
    ("(?<=every 1)月", "个月"),
    (r"每[个個]?|\beach\b", " every "),
    *((rf"(?<=\d) ?(?:{spelling})(?![a-z])", f" {unit} ") for unit, spelling in _UNIT_SPELLINGS.items()),
    (r"\s+", " "),
    (r"\b(?:daily|everyday)\b", "every day"),
    (r"\b(hour|week|month|year|fortnight)ly\b", r"every \1"),
    (r"\b(?:a )?fortnight\b", "2 weeks"),
    (r"\bevery (?:other|second(?= \w))\b", "every 2"),
    (r"\bhalf (?:an )?hour\b", "30 minutes"),
    (r"\b(?:a )?quarter of an hour\b", "15 minutes"),
    (rf"\b(?:a )?(an?|couple|few)(?: of)?(?= {_UNIT})", lambda found: str(number(found[1]))),
    (r"(\d+) (?:and a half (hour)s|(hour)s? and a half)", r"\1.5 \2\3"),
    (rf"\bevery(?= (?:\d+\w* (?:of )?)?\b{MONTH})", "every year"),
    (r"\bevery (\d+(?:st|nd|rd|th))(?: of the month)?", r"every month \1"),
    (r"\blast day(?=.*\bmonth)|(?<=month )(?:on )?(?:the )?(?:last day|底|最[后後] ?1 day)", "31st"),
    (rf"\bevery (\d+)(?= {_DAY})", r"every \1 week"),
    (r"\b((?:mon|tues|wednes|thurs|fri|satur|sun|week)day|weekend)s\b", r"every \1"),
    (r"\bweekday\b", "mon to fri"),
    (r"\bnext weekend\b", "next week weekend"),
    (r"\bweekend\b", "sat sun"),
    (rf"{_DAY} ?(?:-|to|through) ?{_DAY}", _day_range),
]


class _Text:
    def __init__(self, text: str) -> None:
        self.rest = in_digits(" ".join(unicodedata.normalize("NFKC", text).lower().replace("’", "'").split()))

    def respell(self, respellings: list[_Respelling]) -> None:
        for pattern, plain in respellings:
            self.rest = re.sub(pattern, plain, self.rest, flags=re.ASCII)

    def take(self, pattern: str) -> tuple[str, ...]:
        """The groups of the first match, and nothing if there is none."""
        if not (found := re.search(pattern, self.rest, re.ASCII)):
            return ()
        self.cut(*found.span())
        return found.groups("") or (found[0],)

    def take_all(self, pattern: str) -> list[tuple[str, ...]]:
        return list(iter(lambda: self.take(pattern), ()))

    def cut(self, begins: int, ends: int) -> None:
        self.rest = f"{self.rest[:begins]} | {self.rest[ends:]}"


def schedule_of(when: str | date | timedelta, now: datetime) -> Schedule:
    """Words must name a time to come. A `datetime` that has passed is due at once."""
    try:
        if isinstance(when, timedelta):
            schedule = Schedule((now.astimezone(UTC) + when).timestamp())
        elif isinstance(when, datetime):
            schedule = Schedule((when if when.tzinfo else when.replace(tzinfo=now.tzinfo)).timestamp())
        elif (schedule := _read(_Text(str(when)[:300]), now)).due <= now.timestamp():
            raise InputError(f"{str(when)[:60]!r} has passed: it is {now:%a %Y-%m-%d %H:%M}. Give a time to come.")
        moment_at(schedule.due, now.tzinfo or UTC)
    except InputError:
        raise
    except (ValueError, IndexError, OverflowError):
        raise InputError(f"{str(when)[:60]!r} is not a time that can be read. Write it like {EXAMPLES}.") from None
    return schedule


def _read(text: _Text, now: datetime) -> Schedule:
    assert now.tzinfo
    if text.rest.isdigit():
        raise ValueError
    stamp = text.take(r"\b(\d{4}-\d\d-\d\d)[t ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(z|utc|[-+]\d\d:?\d\d)\b")
    is_formal = re.search(r"\d{4}[-/]\d\d?[-/]\d\d?[t ]\d\d?:", text.rest)
    text.respell(_BEFORE_THE_CLOCK)
    clock, text.rest = take_clock(text.rest)
    parts, text.rest = take_parts(text.rest)
    text.respell(_AFTER_THE_CLOCK)

    period = text.take(rf"\bevery (?:(\d+) ?)?{_UNIT}")
    repeats = bool(text.take_all(r"\bevery\b") or period)
    counts_from_day = re.search(r"\b(?:from|after|today|tomorrow)\b", text.rest)
    spans = text.take_all(rf"(?<![\d:-])(\d+(?:\.\d+)?) ?{_UNIT}")
    elapsed = sum(float(count) * SECONDS[unit] for count, unit in spans if unit in SECONDS)
    ahead = sum((length(f"{unit}s", float(count)) for count, unit in spans if unit not in SECONDS), relativedelta())
    weekdays = sorted({DAY_CODES.index(name) for (name,) in text.take_all(_DAY)})
    every = _every(period, weekdays) if repeats else ""
    today = now.replace(tzinfo=None, hour=0, minute=0, second=0, microsecond=0, fold=0)
    days = [day + ahead for day in _days(text, today, weekdays, every)]
    if not clock:
        clock, text.rest = take_clock(text.rest, bare=True)
    has_clock = bool(clock or parts)
    clock = (clock or Clock())._replace(parts=parts)
    text.take(rf"\b{re.escape((now.tzname() or 'utc').lower())}\b")

    if re.sub(_FILLER, "", text.rest, flags=re.ASCII) or not (stamp or spans or days or has_clock or period):
        raise ValueError
    if ((elapsed or stamp) and (has_clock or days)) or (spans and days and not counts_from_day):
        raise ValueError
    if stamp:
        first = datetime.fromisoformat("{}T{}{}".format(*stamp).replace("utc", "z").upper()).astimezone(now.tzinfo)
    elif not (has_clock or days) and (spans or every.endswith(tuple(SECONDS))):
        first = moment_at((now + ahead if ahead else now).timestamp() + elapsed, now.tzinfo)
    else:
        clock = clock._replace(half=clock.half or "24") if is_formal else clock
        if spans or every.endswith(("week", "month", "year")):
            days = days or [today + ahead]
        first = _first(days, clock, now, repeats)
    if every[:3] in DAY_CODES and clock.readings()[0] >= timedelta(1):
        # Friday's midnight falls on Saturday.
        every = ",".join(DAY_CODES[day] for day in sorted((day + 1) % 7 for day in weekdays))
    schedule = Schedule(first.timestamp(), every, first.replace(tzinfo=None).isoformat() if every else "")
    if every and (schedule.due <= now.timestamp() or every[:3] in DAY_CODES):
        return schedule._replace(due=schedule.after(max(now.timestamp(), schedule.due - 1), now.tzinfo))
    return schedule


def _every(period: tuple[str, ...], weekdays: list[int]) -> str:
    every = f"{period[0] or 1} {period[1]}" if period else "1 day"
    if weekdays and every in ("1 day", "1 week"):
        return ",".join(DAY_CODES[day] for day in weekdays)
    if not re.fullmatch(EVERY, every) or len(weekdays) > every.endswith("week"):
        raise ValueError
    return every


def _days(text: _Text, today: datetime, weekdays: list[int], every: str) -> list[datetime]:
    """The days that may be meant, earliest first."""
    if not every and weekdays[1:] and weekdays != [5, 6]:
        raise ValueError
    if not (phrases := phrases_in(text.rest, today, "future")):
        first = bool(weekdays and text.take(r"\bnext\b"))
        return [day for at in range(first, 8) if (day := today + timedelta(at)).weekday() in weekdays]
    begins, ends, period = phrases[0]
    words, size = text.rest[begins:ends], (period.end - period.start).days
    text.cut(begins, ends)
    if re.fullmatch(r"\d+\D\D?", words) and size == 1 and not weekdays:
        # "The 31st". A monthly repeat counts from the last month that had one, or it would skip a short month.
        if every == "1 month":
            return [phrases_in(words, today, "past")[0].period.start]
        return [period.start, phrases_in(words, today + timedelta(1), "future")[0].period.start]
    if size > 1 and not (period.relative and (size == 7 or not weekdays)):
        raise ValueError
    days = [period.start + timedelta(at) for at in range(size)]
    if weekdays and (size > 1 or not every):
        if not (days := [day for day in days if day.weekday() in weekdays]):
            raise ValueError
        return days
    # Next week, month or year, on the same day of it as today.
    same_day = relativedelta(day=today.day, month=today.month if size > 31 else None)
    return days if size == 1 else [days[today.weekday()] if size == 7 else period.start + same_day]


def _first(days: list[datetime], clock: Clock, now: datetime, repeats: bool) -> datetime:
    """The first reading that is still to come, or else the last."""
    wall = now.replace(tzinfo=None, fold=0)
    today = wall.replace(hour=0, minute=0, second=0, microsecond=0)
    readings = clock.readings()
    # Only today gives a reason to take "at 8" for the evening.
    walls = [
        day + reading
        for day in days or [today, today + timedelta(1)]
        for reading in (readings if day == today and not repeats else readings[:1])
    ]
    if days in ([], [today]) and clock.is_at_night:
        # After midnight, tonight is still the night that began yesterday.
        walls.insert(0, walls[0] - timedelta(1))
    elif not days and not repeats and clock.is_open:
        early = (day + readings[0] % timedelta(hours=12) for day in (today, today + timedelta(1)))
        walls = [one for one in early if wall < one <= wall + _NIGHT_AHEAD] + walls
    moments = [one.replace(tzinfo=now.tzinfo) for one in walls]
    return next((moment for moment in moments if moment.timestamp() > now.timestamp()), moments[-1])
