"""The words that dates are made of, in English, Chinese, Japanese and Korean. All are in lower case."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

from dateutil.relativedelta import relativedelta

_Meaning = TypeVar("_Meaning")


def by_word(spellings: Mapping[_Meaning, str]) -> dict[str, _Meaning]:
    return {word: meaning for meaning, words in spellings.items() for word in words.split("|")}


def any_of(words: Iterable[str]) -> str:
    """A pattern that tries the longest first."""
    return "|".join(sorted(words, key=len, reverse=True))


_SMALL = """one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen
    eighteen nineteen""".split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
_ORDINALS = """first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth
    fifteenth sixteenth seventeenth eighteenth nineteenth twentieth""".split()
_ROUGHLY = by_word({1: "a|an", 2: "couple", 3: "few|several|几|幾"})
_NUMBERS = {word: at for words in (_SMALL, _ORDINALS) for at, word in enumerate(words, 1)}
_NUMBERS |= {word: 10 * at for at, word in enumerate(_TENS, 2)} | {"thirtieth": 30} | _ROUGHLY
HAN_DIGITS = "〇零一二两兩三四五六七八九十"
_ARABIC = str.maketrans(HAN_DIGITS[:-1], "0012223456789")
_SPELLED = rf"(?:{any_of(_TENS)})(?:[ -](?:{any_of(_SMALL[:9])}))?|{any_of(_SMALL)}"
_ORDINAL = rf"(?:(?:twenty|thirty)[ -])?(?:{any_of(_ORDINALS)})|thirtieth"
COUNT = rf"\d{{1,3}}|{_SPELLED}|{any_of(_ROUGHLY)}"

MONTHS = "january february march april may june july august september october november december".split()
MONTH = "(" + "|".join(f"{name[:3]}(?:{name[3:]})?" for name in MONTHS) + r"|sept)\b\.?"
# The first month of each, north of the equator.
SEASONS = by_word({3: "spring|春", 6: "summer|夏", 9: "autumn|fall|秋", 12: "winter|冬"})

DAY_NAMES = "monday tuesday wednesday thursday friday saturday sunday".split()
WEEKDAYS = {
    name: min(day, 6)
    for names in (DAY_NAMES, "一二三四五六日天", "月火水木金土日", "월화수목금토일")
    for day, name in enumerate(names)
}
ZH_WEEK = "(?:周|週|星期|礼拜|禮拜)"

UNITS = by_word(
    {
        "days": "day|天|日|일",
        "weeks": "week|周|星期|礼拜|禮拜|週間|週|주",
        "months": "month|月|개월|달",
        "years": "year|年|년",
    }
)
# A day, week, month or year, and how many of them it lies from the present one.
RELATIVE = by_word(
    {
        ("days", -2): "day before yesterday|night before last|一昨日|おととい|그저께|그제",
        ("days", -1): "yesterday|last night|昨天|昨晚|昨夜|昨日|어제",
        ("days", 0): "today|this morning|this afternoon|this evening|tonight|今天|今早|今晚|今日|오늘",
        ("days", 1): "tomorrow|明天|明早|明晚|明日|あした|내일",
        ("days", 2): "day after tomorrow|后天|後天|明後日|あさって|모레",
        ("days", 3): "大后天|大後天",
        ("weeks", -2): "week before last|先々週|지지난주|지지난 주",
        ("weeks", -1): "last week|先週|지난주|지난 주",
        ("weeks", 0): "this week|今週|이번 주|이번주",
        ("weeks", 1): "next week|来週|다음 주|다음주",
        ("weeks", 2): "week after next|再来週",
        ("months", -2): "month before last|先々月|지지난달",
        ("months", -1): "last month|先月|지난달|지난 달",
        ("months", 0): "this month|今月|이번 달",
        ("months", 1): "next month|来月|다음 달|다음달",
        ("years", -3): "大前年",
        ("years", -2): "year before last|前年|一昨年|재작년",
        ("years", -1): "last year|去年|昨年|작년",
        ("years", 0): "this year|今年|올해",
        ("years", 1): "next year|明年|来年|내년",
        ("years", 2): "year after next|后年|後年",
    }
)


def number(text: str) -> int:
    """Of digits, English words or Chinese numerals."""
    if (words := text.replace("-", " ").split())[0] in _NUMBERS:
        return sum(_NUMBERS[word] for word in words)
    tens, ten, ones = text.translate(_ARABIC).partition("十")
    return 10 * int(tens or 1) + int(ones or 0) if ten else int(tens)


def in_digits(text: str) -> str:
    """With English numbers as digits. "Second" is a number only where it cannot be the unit."""
    ordinal = rf"\b(?:(?<=the )|(?!second\b(?! of)))(?:{_ORDINAL})\b"
    text = re.sub(ordinal, lambda found: f"{number(found[0])}th", text)
    return re.sub(rf"\b(?:{_SPELLED})\b", lambda found: str(number(found[0])), text)


def month_number(name: str) -> int:
    return [month[:3] for month in MONTHS].index(name[:3]) + 1


def length(unit: str, count: float) -> relativedelta:
    """The unit is plural, as in "weeks"."""
    return relativedelta(**{unit: count})  # type: ignore[arg-type]
