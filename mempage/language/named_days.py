"""The days that an old message speaks of. A model believes what code states, so a doubtful one is left out."""

import re
from datetime import date, datetime, timedelta
from typing import NamedTuple

from mempage.language import cues
from mempage.language.date_phrases import Period, Phrase, phrases_in
from mempage.language.markup import CODE
from mempage.language.sentences import sentences
from mempage.language.small_words import small_words_of

_READ_CHARS = 2000
_FAR = timedelta(240)
_LATELY = timedelta(60)
# All that stands between two phrases that belong together, as in "two weeks ago on Monday".
_JOINT = re.compile(r",? ?(?:(?:on|in|from|after|before) )?")
# After these, a phrase is only the end of a longer one, as in "a year and two months ago".
_GOES_ON = re.compile(
    r"\b(?:half|of|(?:day|week|month|year|hundred)s?(?: and| from| after| before)?) $|[零百千在年一二三四五六七八九十]$"
)
# A title or someone else's words have their own "today", and a lunar date is of another calendar.
_NOT_THE_SPEAKERS = re.compile(
    rf'{CODE}|(?<!\d)"[^"]*"|“[^”]*”|「[^」]*」|《[^》]*》|(?:[农農阴陰][历曆]|旧暦|음력)[^，。,.]*'
)


class NamedDay(NamedTuple):
    words: str
    day: date
    hedge: str = ""

    def lead(self) -> str:
        """What is written before the date."""
        return f'"{self.words}": {self.hedge}'.rstrip()


def named_days(text: str, said: datetime) -> list[NamedDay]:
    own = _NOT_THE_SPEAKERS.sub("…", text[:_READ_CHARS])
    found = (day for sentence in sentences(own) for day in _days_in(sentence.lower(), _midnight(said)))
    return list({day.words: day for day in found}.values())


def tells_a_time(sentence: str, said: datetime) -> bool:
    """Whether it may place what it tells at another time, even one that cannot be read as a day."""
    if cues.TELLS_AGE.search(sentence) or cues.OCCASION.search(sentence) or small_words_of(sentence):
        return True
    text, today = sentence.lower(), _midnight(said)
    # "Ten years" and "next Friday" give a time, but "summer" alone may be part of a name.
    has_longer = any(" " in text[begins:ends] for begins, ends, _ in phrases_in(text, today, "past"))
    return has_longer or bool(phrases_in(text, today, "past", is_time=False))


def _midnight(time: datetime) -> datetime:
    return time.replace(hour=0, minute=0, second=0, microsecond=0)


def _days_in(sentence: str, said: datetime) -> list[NamedDay]:
    behind = _outermost(phrases_in(sentence, said, "past", is_time=False))
    if not behind:
        return []
    ahead = {phrase[:2]: phrase.period for phrase in phrases_in(sentence, said, "future", is_time=False)}
    years = [phrase for phrase in behind if (phrase.period.end - phrase.period.start).days >= 365]
    days = []
    for phrase in behind:
        words, period = sentence[phrase.begins : phrase.ends].rstrip("."), phrase.period
        if period.relative and _is_a_part(sentence, phrase, behind):
            continue
        if period.any_year and years:
            own = (year.period.start.year for year in years if _are_joined(sentence, phrase, year))
            meant = next(
                (period.years_earlier(period.start.year - year)._replace(any_year=False) for year in own), None
            )
        else:
            meant = _nearer(sentence, said, period, ahead.get(phrase[:2], period))
        if meant and (day := _day_of(words, meant, said)):
            days.append(day)
    return days


def _outermost(phrases: list[Phrase]) -> list[Phrase]:
    """`phrases` are longest first."""
    kept: list[Phrase] = []
    for phrase in phrases:
        if all(phrase.ends <= other.begins or other.ends <= phrase.begins for other in kept):
            kept.append(phrase)
    return kept


def _are_joined(sentence: str, one: Phrase, other: Phrase) -> bool:
    first, second = sorted((one, other))
    return one is not other and _JOINT.fullmatch(sentence[first.ends : second.begins]) is not None


def _is_a_part(sentence: str, phrase: Phrase, phrases: list[Phrase]) -> bool:
    is_continued = _GOES_ON.search(sentence[: phrase.begins]) or sentence.startswith(" of ", phrase.ends)
    return bool(is_continued) or any(_are_joined(sentence, phrase, other) for other in phrases)


def _nearer(sentence: str, said: datetime, past: Period, future: Period) -> Period | None:
    """A date without a year is in the nearer one, if that is no close call and the tense agrees."""
    if past == future:
        return past
    near, far = sorted((past, future), key=lambda one: abs(one.start - said))
    was, will_be = cues.TELLS_OF_PAST.search(sentence), cues.TELLS_OF_FUTURE.search(sentence)
    # Not every past tense is known, but nobody plans for a day that has only just gone by.
    is_recent = said - past.start <= _LATELY and past.end - past.start <= timedelta(1)
    agrees = was or (is_recent and not will_be) if near is past else will_be
    return near if agrees and abs(far.start - said) > _FAR else None


def _day_of(words: str, period: Period, said: datetime) -> NamedDay | None:
    start, length = period.start.date(), (period.end - period.start).days
    if length == 1:
        return NamedDay(words, start, "probably" * period.any_year)
    if period.end > said:
        return None
    # "Three weeks ago" is a whole week, and likeliest the same day of it. "Last year" is too wide for any day.
    if length == 7 and period.relative:
        offset = said.weekday()
    elif 28 <= length <= 31 and period.relative:
        offset = min(said.day, length) - 1
    elif length >= 365 and cues.TELLS_AGE.search(words):
        offset = min(said.timetuple().tm_yday, length) - 1
    elif length <= 31:
        offset = (length - 1) // 2
    else:
        return None
    return NamedDay(words, start + timedelta(offset), "about")
