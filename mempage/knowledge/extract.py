"""The narrow model calls of learning, and the checks on what comes back."""

import calendar
import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from langchain_core.messages import BaseMessage, UsageMetadata
from langchain_core.messages.ai import add_usage
from pydantic import BaseModel, Field

from mempage.entries import storable
from mempage.errors import ProviderError
from mempage.knowledge import prompts
from mempage.knowledge.statements import sentences_of
from mempage.language.date_phrases import MONTH
from mempage.language.vocabulary import content_of, is_pair
from mempage.models.chat import ChatModel
from mempage.models.endings import split_thinking
from mempage.runtime import flow
from mempage.search.topics import RELATIVES, TOPICS, topics_in
from mempage.window.prompt import is_chinese

_ANY_USER = content_of("user 用户")
# Less of a fact's words in its message means that it was made up, copied from an example or translated.
_GROUNDED = 0.25
_QUOTED_CHARS = 200
_YEAR = re.compile(r",? ?(?<!\d)(?P<year>20\d\d)(?:-(?P<month>0\d|1[012])-(?P<day>\d\d)|年|(?![\d-]))")
_WHOLE_DATE = re.compile(
    rf"(?: on| in|[在于])? ?(?:(?:\d\d? )?\b{MONTH}(?: \d\d?)?,? )?(?<!\d)(?P<year>20\d\d)"
    r"(?:-\d\d-\d\d|年(?:\d+月(?:\d+日)?)?)?(?![\d-])",
    re.IGNORECASE,
)
_NAMES_A_DAY = re.compile(rf"\b{MONTH}|\d[./-]\d|\d(?:st|nd|rd|th)\b|[月号]", re.IGNORECASE)
_NAME = re.compile(r"(?<=[a-z,] )(?![A-Z][a-z]+ \d|[A-Z][a-z]+day\b|Mrs?\b)[A-Z][a-z]{2,}")
_SOMEONE_ELSE = re.compile(
    r"(?:The user's (?:\w+ )?|用户的?[表堂男女]?)"
    rf"(friend|neighbou?r|colleague|boss|teacher|mentor|朋友|同事|同学|邻居|老板|老师|师傅|{RELATIVES})(?![a-z])"
)
_ENDS = re.compile(r"\b(?:no (?:more|longer)|any ?more|quit|stopped|g[ai]ven? up)\b", re.IGNORECASE)
_UNRELATED = re.compile(r"unrelated|not related|different (?:pieces|facts|topics|matters|things|subjects)")

Answer = TypeVar("Answer", bound=BaseModel)


class Unusable(ProviderError):
    """The model answered, but not with what was asked for."""


class _Extracted(BaseModel):
    fact: str = Field(max_length=1000)
    topic: str = "other"
    kind: str = "state"


class _Extraction(BaseModel):
    facts: list[_Extracted]


class _Comparison(BaseModel):
    reason: str = ""
    verdict: Literal["same", "no longer true", "still true"]


class Found(NamedTuple):
    text: str
    topic: str
    kind: str


def words_of(text: str) -> set[str]:
    return content_of(text) - _ANY_USER


def subject_of(fact: str) -> str:
    """Whom it is about, such as "sister". Empty for the user."""
    return found[1] if (found := _SOMEONE_ELSE.match(fact)) else ""


def _without_made_up_dates(fact: str, statement: str) -> str:
    if not _NAMES_A_DAY.search(statement):
        return _WHOLE_DATE.sub(lambda date: date[0] if date["year"] in statement else "", fact)

    def checked(date: re.Match[str]) -> str:
        if date["year"] in statement:
            return date[0]
        if not date["month"]:
            return ""
        month, day = int(date["month"]), int(date["day"])
        return f"{month}月{day}日" if is_chinese(fact) else f" {day} {calendar.month_name[month]}"

    return _YEAR.sub(checked, fact)


def _with_what_was_dropped(facts: list[Found], statement: str) -> list[Found]:
    """A small model may leave out the name that matters, or that something has ended. The fact then quotes it."""
    told, kept = " ".join(fact.text for fact in facts).casefold(), list(facts)
    for sentence in sentences_of(statement) if facts else ():
        at = max(range(len(facts)), key=lambda at: len(words_of(facts[at].text) & words_of(sentence)))
        lost = any(name.casefold() not in told for name in _NAME.findall(sentence))
        lost |= bool(_ENDS.search(sentence)) and not _ENDS.search(told)
        # Chinese marks no names, so any lost word counts, but only where it costs most.
        if is_chinese(sentence) and facts[at].topic in ("home", "work"):
            lost = any(is_pair(word) and not set(word) & set(told) for word in words_of(sentence))
        if lost and len(sentence) <= _QUOTED_CHARS and words_of(facts[at].text) & words_of(sentence):
            quote = f"（原话：{sentence.rstrip('，')}）" if is_chinese(sentence) else f' ("{sentence}")'
            kept[at] = kept[at]._replace(text=kept[at].text + quote)
    return kept


class Extractor:
    def __init__(self, model: ChatModel) -> None:
        self._model = model
        self.calls = 0
        self.usage = UsageMetadata(input_tokens=0, output_tokens=0, total_tokens=0)

    def _ask(self, messages: list[BaseMessage], schema: dict[str, Any], answer: type[Answer]) -> Answer:
        self.calls += 1
        message = flow.run(self._model.ask(messages, (), {"run_name": "learn"}, schema=schema)).message
        self.usage = add_usage(self.usage, message.usage_metadata)
        text = split_thinking(message.text)[0]
        try:
            # An endpoint that takes no schema may put a code fence or a remark around it.
            return answer.model_validate(json.JSONDecoder(strict=False).raw_decode(text, text.index("{"))[0])
        except (ValueError, RecursionError):
            raise Unusable(f"{self._model.name} did not answer with the JSON that learning asks for.") from None

    def facts_in(self, statements: Sequence[str]) -> list[list[Found]]:
        """For each statement. A small model mixes up which line a fact is from, so their words decide that."""
        extracted = self._ask(*prompts.extraction(statements), _Extraction).facts
        said, found = [words_of(statement) for statement in statements], [list[Found]() for _ in statements]
        facts_with = Counter(word for one in extracted for word in words_of(one.fact))
        for one in extracted:
            words = words_of(text := storable(" ".join(one.fact.split())))
            if words and max(len(words & own) for own in said) >= len(words) * _GROUNDED:
                topic, kind = one.topic if one.topic in TOPICS else "other", "event" if one.kind == "event" else "state"
                if topic in ("other", "media") and (named := {*topics_in(text)} & {"books", "travel"}):
                    topic = min(named)
                if topic in ("name", "home", "work", "vehicle") and subject_of(text):
                    topic = "family"
                # In "lives in York" beside "lives in Leeds", only the town tells which message it is from.
                shared = [sum(1 / (facts_with[word] or 1) for word in words & own) for own in said]
                at = shared.index(max(shared))
                found[at].append(Found(_without_made_up_dates(text, statements[at]), topic, kind))
        if extracted and not any(found):
            raise Unusable(
                f"{self._model.name} gave only facts that are not in the messages, or not in their language."
            )
        return [_with_what_was_dropped(*pair) for pair in zip(found, statements, strict=True)]

    def verdict(self, old: str, new: str) -> str:
        answer = self._ask(*prompts.comparison(old, new), _Comparison)
        # A small model may say that the two have nothing to do with each other, and end the old one all the same.
        return prompts.HOLDS if _UNRELATED.search(answer.reason) else answer.verdict
