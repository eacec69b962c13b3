"""Times of day as people say them: "5.30pm", "ten to six", "tonight at 1", 下午三点半."""

import re
from collections.abc import Callable
from datetime import time, timedelta
from typing import NamedTuple

from mempage.language.date_words import any_of, by_word

# The hour that a part of the day stands for, and the last one that is still in it.
_PARTS = by_word(
    {
        ("dawn", 5, 5): "dawn|凌晨",
        ("morning", 9, 11): "morning|早上|早晨|上午|清晨|午前|早",
        ("noon", 12, 12): "noon|midday|中午|正午",
        ("afternoon", 15, 17): "afternoon|下午|午後|午后",
        ("night", 19, 23): "evening|tonight|晚上|傍晚|晚",
        ("night", 21, 23): "night|夜里|夜裡|夜间|深夜|夜",
        ("night", 24, 24): "midnight|午夜|半夜",
    }
)
_PART = re.compile(rf"(?<![a-z])({any_of(_PARTS)})s?(?![a-z])")
_HOUR = r"(?<![\d:./-])(\d\d?)"
_FRACTIONS = {"half": 30, "quarter": 15, "半": 30, "1刻": 15, "3刻": 45}
_HALF_OF_DAY = r"(?: ?([ap])(?:\.? ?m\b\.?|\b))"


class Clock(NamedTuple):
    hour: int | None = None
    minutes: float = 0
    """Negative in "ten to six"."""
    half: str = ""
    """"a" or "p" as in am and pm, or "24" where the writing shows a 24-hour clock."""
    parts: tuple[str, ...] = ()
    """The words for a part of the day."""

    def readings(self) -> list[timedelta]:
        """Since the start of the day that was named, the likelier first. Its night ends in the next day."""
        return [timedelta(hours=hour, minutes=self.minutes) for hour in self._hours()]

    @property
    def is_at_night(self) -> bool:
        return any(_PARTS[word][0] == "night" for word in self.parts)

    @property
    def is_open(self) -> bool:
        """Nothing says in which half of the day it is."""
        return not (self.half or self.parts) and 0 < (self.hour or 0) <= 12

    def _hours(self) -> list[int]:
        parts, hour = {_PARTS[word][0] for word in self.parts}, self.hour
        if len(parts) > 1 and not (self.is_at_night and hour and parts <= {"night", "dawn", "morning"}):
            raise ValueError(parts)
        if hour is None:
            _, usual, last = max(_PARTS[word] for word in self.parts) if parts else ("", 9, 9)
            return list(range(usual, last + 1))
        if hour > 12:
            return [hour]
        if self.is_at_night:
            # An evening may begin at 4, where a night is ending.
            begins = 4 if self.parts[0] in ("evening", "傍晚") else 5
            is_early = self.half == "a" or len(parts) > 1 or (self.half != "p" and hour < begins)
            return [hour % 12 + (24 if is_early or hour == 12 else 12)]
        if self.half in ("a", "p"):
            return [hour % 12 + 12 * (self.half == "p")]
        if parts == {"morning"}:
            return [hour]
        if parts:
            return [hour % 12 + 12 * (parts == {"afternoon"} or (parts == {"noon"} and hour % 12 < 6))]
        # "Ten to six" is read as 5:50 is.
        begun = hour - (self.minutes < 0)
        if not self.is_open or begun == 12:
            return [hour]
        return [hour + 12] if begun < 6 else [hour, hour + 12]


def _written(hour: str, minute: str | None = None, second: str | None = None, half: str | None = None) -> Clock:
    time(int(hour) % 24 if hour == "24" else int(hour), int(minute or 0), int(second or 0))
    if half == "a" and int(hour) > 12:
        raise ValueError(hour)
    is_24 = hour.startswith("0") or second
    return Clock(int(hour), int(minute or 0) + int(second or 0) / 60, half or ("24" if is_24 else ""))


def _beside(amount: str, word: str, hour: str | None, half: str | None = None) -> Clock:
    minutes = _FRACTIONS.get(amount) or int(amount.rstrip("分"))
    time(0, minutes)
    clock = _written(hour, half=half) if hour else Clock()
    return clock._replace(minutes=-minutes if word in ("to", "before", "till", "差") else minutes)


_POINT = " ?[点點时時][钟鐘]? ?"
_AMOUNT = r"(半|[13]刻|\d\d?分?)[钟鐘]?"
_Form = tuple[str, Callable[..., Clock]]
_FORMS: list[_Form] = [
    (
        r"\b(?:a )?(half|quarter|\d\d?)(?: min(?:ute)?s?)? (past|after|to|before|till) "
        rf"(?:(\d\d?)(?![\d:]|st|nd|rd|th)(?: o'?clock)?{_HALF_OF_DAY}?|(?=noon|mid))",
        _beside,
    ),
    (rf"\bhalf (\d\d?){_HALF_OF_DAY}?", lambda hour, half: _written(hour, "30", half=half)),
    (rf"差{_AMOUNT}(\d\d?){_POINT}", lambda amount, hour: _beside(amount, "差", hour)),
    (rf"{_HOUR}{_POINT}(\d\d?)分(\d\d?)秒", _written),
    (rf"{_HOUR}{_POINT}([差过]?){_AMOUNT}", lambda hour, word, amount: _beside(amount, word, hour)),
    (rf"{_HOUR}{_POINT}", _written),
    (rf"(?<![\d:.])(\d\d?):(\d\d)(?::(\d\d)(?:\.\d+)?)?(?!\d)(?: ?(?:o'?clock|hrs?|h)\b)?{_HALF_OF_DAY}?", _written),
    (rf"{_HOUR}(?:\.?(\d\d))?(?: o'?clock)?(){_HALF_OF_DAY}", _written),
    (rf"{_HOUR} ?o'?clock", _written),
    (r"\bat (\d\d?)h(\d\d)?\b", lambda hour, minute: _written(hour, minute, half="24")),
    (r"\bat (\d\d?)(?:[. ]?(\d\d))?\b(?![-/]| (?:second|minute|hour))", _written),
]
# Any number may be a time, once the date has been taken out.
_BARE: _Form = (rf"(?<!\bin ){_HOUR}(?:[. ](\d\d))?\b", _written)


def take_clock(text: str, bare: bool = False) -> tuple[Clock | None, str]:
    """The hour in a lower-case text whose numbers are digits, and the text without it."""
    for pattern, read in [_BARE] if bare else _FORMS:
        if found := re.search(pattern, text, re.ASCII):
            return read(*found.groups()), f"{text[: found.start()]} | {text[found.end() :]}"
    return None, text


def take_parts(text: str) -> tuple[tuple[str, ...], str]:
    """The words for parts of the day, and the text without them."""
    return tuple(_PART.findall(text)), _PART.sub(" | ", text)
