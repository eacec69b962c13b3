"""Writes out the dates that depend on when they are said. Models are poor at that arithmetic."""

import re
from datetime import datetime, timedelta

from dateutil.relativedelta import relativedelta

from mempage.language.date_phrases import phrases_in

_DAYS_AHEAD = {"the day after tomorrow": 2, "tomorrow": 1, "大后天": 3, "后天": 2, "明天": 1, "明晚": 1}
_WEEKDAYS = ("monday tuesday wednesday thursday friday saturday sunday".split(), [*"一二三四五六日"])
_AHEAD = re.compile(
    rf"(?<![a-z])(?:(?P<day>{'|'.join(_DAYS_AHEAD)})|next (?P<weekday>{'|'.join(_WEEKDAYS[0])})"
    r"|下(?:周|个?星期)(?P<zh>[一二三四五六日])|(?P<week>next week|下周|下个?星期)|(?P<month>next month|下个月)"
    r"|(?P<year>next year|明年))(?![a-z])"
)
# Alone, these may lie ahead as well as behind.
_EITHER_WAY = re.compile(r"(?:on |this )?[a-z]+(?<!yester)(?<!to)day|(?:周|星期|礼拜).")


def _ahead(found: re.Match[str], today: datetime) -> tuple[datetime, int]:
    """The start, and the length in days."""
    monday = today + timedelta(7 - today.weekday())
    if found["day"]:
        return today + timedelta(_DAYS_AHEAD[found["day"]]), 1
    if found["weekday"]:
        return today + timedelta((_WEEKDAYS[0].index(found["weekday"]) - today.weekday() - 1) % 7 + 1), 1
    if found["zh"]:
        return monday + timedelta(_WEEKDAYS[1].index(found["zh"])), 1
    if found["week"]:
        return monday, 7
    return (today + relativedelta(months=1), 30) if found["month"] else (today + relativedelta(years=1), 365)


def _written(start: datetime, days: int, chinese: bool) -> str:
    if chinese:
        day = f"{start.year}年{start.month}月{start.day}日"
        return day if days == 1 else f"{day}那周" if days < 28 else day[: day.index("月" if days < 365 else "年") + 1]
    day = f"{start.day} {start:%B %Y}"
    return (
        f"on {day}"
        if days == 1
        else f"in the week of {day}"
        if days < 28
        else f"in {start:{'%B %Y' if days < 365 else '%Y'}}"
    )


def with_dates(text: str, said: datetime) -> str:
    lower, today = text.lower(), said.replace(hour=0, minute=0, second=0, microsecond=0)
    spans = [(*found.span(), *_ahead(found, today)) for found in _AHEAD.finditer(lower)]
    for begins, ends, period in phrases_in(lower, today):
        days = (period.end - period.start).days
        is_plain = (days < 32 or days > 364) and not _EITHER_WAY.fullmatch(lower[begins:ends])
        if period.relative and is_plain and all(ends <= other[0] or begins >= other[1] for other in spans):
            spans.append((begins, ends, period.start, days))
    for begins, ends, start, days in sorted(spans, reverse=True) if len(lower) == len(text) else ():
        text = text[:begins] + _written(start, days, not text[begins:ends].isascii()) + text[ends:]
    return text
