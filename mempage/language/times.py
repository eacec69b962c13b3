"""Times as callers, models and other programs write them."""

import re
import unicodedata
from datetime import date, datetime, time, timedelta, timezone, tzinfo

from dateutil import parser
from dateutil.relativedelta import relativedelta

from mempage.errors import InputError
from mempage.language.clock import take_clock, take_parts
from mempage.language.date_phrases import is_day_first
from mempage.language.date_words import ZH_WEEK
from mempage.runtime.zones import moment_at

When = datetime | date | str | float
_MILLISECONDS_FROM = 1e11
_COMPACT = re.compile(r"((?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d)([0-2]\d[0-5]\d(?:[0-5]\d)?)?")
_YEAR_LAST = re.compile(r"(?<![\d:./-])(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_RESPELLINGS = [
    (r"(\d{4})\s*[年년]\s*(\d\d?)\s*[月월]\s*(\d\d?)\s*[日号號일]?", r"\1-\2-\3 "),
    (r"(\d{4})\s*[年년]\s*(\d\d?)\s*[月월]份?|^(\d{4})[/.](\d\d?)$", r"\1\3-\2\4"),
    (rf"{ZH_WEEK}[一二三四五六日天]|\(.*\)|年$", ""),
    # dateutil reads GMT+8 as POSIX does, eight hours behind.
    (r"(?:GMT|UTC)(?=[+-]\d)", ""),
]
# Not CST, IST or BST, which each name several zones.
_ZONES = {"UTC": 0, "GMT": 0, "Z": 0, "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONES |= {"CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9}


class AmbiguousDate(InputError):
    pass


def timestamp(when: When, zone: tzinfo, *, end: bool = False, day_first: bool | None = None) -> float:
    """A time without a zone is in `zone`. As an `end`, a day or month counts up to its close."""
    try:
        moment = when if isinstance(when, date) else _parsed(when, zone, end, day_first)
        if not isinstance(moment, datetime):
            moment = datetime.combine(moment + timedelta(end), time())
        elif end:
            moment += timedelta(microseconds=1)
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()
        moment_at(seconds, zone)
    except AmbiguousDate:
        raise
    except (ValueError, TypeError, ArithmeticError):
        raise InputError(
            f"{str(when)[:60]!r} is not a time. Use ISO 8601, as in 2025-03-14 or 2025-03-14T09:30:00+08:00."
        ) from None
    return seconds


def _parsed(when: str | float, zone: tzinfo, end: bool, day_first: bool | None) -> date:
    text = unicodedata.normalize("NFKC", str(when)).strip().removesuffix(".0")
    if isinstance(when, bool) or len(text) > 100:
        raise TypeError
    if re.fullmatch(r"[12]\d{3}年?", text):
        return date(int(text[:4]), 12, 31) if end else date(int(text[:4]), 1, 1)
    if compact := _COMPACT.fullmatch(text):
        return datetime.fromisoformat(f"{compact[1]}T{compact[2]}") if compact[2] else date.fromisoformat(text)
    if not isinstance(when, str) or re.fullmatch(r"\d{9,}(\.\d+)?|\d\.\d+[eE]\+?\d+", text):
        number = float(when)
        # Milli-, micro- or nanoseconds.
        for _ in range(3):
            number /= 1000 if number >= _MILLISECONDS_FROM else 1
        return moment_at(number, zone)
    try:
        return date.fromisoformat(text) if len(text) <= 10 else datetime.fromisoformat(text)
    except ValueError:
        return _spelled(text, end, day_first)


def _spelled(text: str, end: bool, day_first: bool | None) -> date:
    for pattern, plain in _RESPELLINGS:
        text = re.sub(pattern, plain, text).strip()
    if not text.isascii():
        text = _with_plain_clock(text)
    if month := re.fullmatch(r"(\d{4})-(\d\d?)", text):
        return date(int(month[1]), int(month[2]), 1) + relativedelta(day=31 if end else 1)
    if not re.search(r"\d\D+\d|[A-Za-z]", text):
        raise ValueError
    text = _YEAR_LAST.sub(lambda found: _year_first(found, day_first), text)
    # What the text leaves open comes from the default, so it differs between the two.
    early, late = (
        parser.parse(text, default=default, tzinfos=_zone)
        for default in (datetime(2000, 1, 1, 0), datetime(2004, 12, 31, 1))
    )
    if (early.year, early.month) != (late.year, late.month):
        raise ValueError
    return early if early.hour == late.hour else (late if end else early).date()


def _with_plain_clock(text: str) -> str:
    """dateutil does not know 下午3点半. In a record of the past, an hour with no part of the day is what it says."""
    parts, rest = take_parts(text)
    clock, rest = take_clock(rest)
    if not clock or not (parts or rest.isascii()):
        return text
    reading = clock._replace(parts=parts, half=clock.half or "24").readings()[0] % timedelta(1)
    before, _, after = rest.rpartition("|")
    return f"{before.replace('|', '')} {reading} {after}"


def _year_first(found: re.Match[str], day_first: bool | None) -> str:
    first, second, year = int(found[1]), int(found[3]), int(found[4])
    if day_first is None and (day_first := is_day_first(first, found[2], second)) is None:
        raise AmbiguousDate(
            f"{found[0]!r} is not a time that can be read one way only: the day or the month may come first. "
            "Put the year first, as in 2025-03-14."
        )
    day, month = (first, second) if day_first else (second, first)
    return date(year if year > 99 else year + (2000 if year < 70 else 1900), month, day).isoformat()


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if name and name not in _ZONES:
        raise ValueError
    return timezone(timedelta(hours=_ZONES[name])) if name else None
