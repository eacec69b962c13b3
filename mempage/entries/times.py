"""Times as callers and models write them."""

import re
from datetime import date, datetime, time, timedelta, tzinfo

from dateutil.relativedelta import relativedelta

from mempage.errors import InputError

When = datetime | date | str | float
_MILLISECONDS_FROM = 1e11


def timestamp(when: When, zone: tzinfo, *, end: bool = False) -> float:
    """A time without a zone is in `zone`. As an `end`, a day or month counts up to its close."""
    try:
        moment: date = _parsed(when, zone, end)
        if not isinstance(moment, datetime):
            moment = datetime.combine(moment + timedelta(end), time())
        elif end:
            moment += timedelta(microseconds=1)
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()
        datetime.fromtimestamp(seconds, zone)
    except (ValueError, TypeError, OverflowError, OSError):
        raise InputError(
            f"{str(when)[:60]!r} is not a time. Use ISO 8601, as in 2025-03-14 or 2025-03-14T09:30:00+08:00."
        ) from None
    return seconds


def _parsed(when: When, zone: tzinfo, end: bool) -> date:
    if isinstance(when, date):
        return when
    if re.fullmatch(r"[12]\d{3}", str(when).strip()):
        return date(int(when), 12, 31) if end else date(int(when), 1, 1)
    if isinstance(when, str):
        when = when.strip()
        if re.fullmatch(r"\d{4}-\d\d", when):
            return date.fromisoformat(f"{when}-01") + relativedelta(day=31 if end else 1)
        if not re.fullmatch(r"\d{9,}(\.\d+)?", when):
            return date.fromisoformat(when) if len(when) <= 10 else datetime.fromisoformat(when)
    if isinstance(when, bool):
        raise TypeError
    number = float(when)
    return datetime.fromtimestamp(number / 1000 if number >= _MILLISECONDS_FROM else number, zone)
