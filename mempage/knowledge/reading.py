"""A first reading: the model answers from a few memories, with nothing else in view.

Among instructions, tools and many memories, a small model searches again, passes over what it is shown, or answers a
recalled request in place of the new one. Asked alone it answers well, and in the turn itself it passes that answer on.
"""

import logging
import re
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from itertools import combinations
from typing import NamedTuple

from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.runnables import RunnableConfig

from mempage.entries import StoredEntry, is_spoken, well_formed
from mempage.errors import ProviderError
from mempage.knowledge.lines import HUMAN
from mempage.knowledge.prefetch import Recalled, closest
from mempage.knowledge.recalled import Line, day_told_of, days_told_of, filled, lines_of, span
from mempage.language import cues, tokens
from mempage.language.markup import defuse
from mempage.models.chat import ChatModel
from mempage.models.chat.endings import split_thinking
from mempage.models.chat.endpoint import Sampling
from mempage.runtime.flow import Flow
from mempage.search.query import Query
from mempage.stores.agent_store import AgentStore

log = logging.getLogger("mempage")

_ROLE = "You answer a user's question from the records of your earlier conversations with them."
_TASK = (
    "Say briefly what was said about this, in the order in which it happened, from every record that bears on it. "
    "End with the answer, worked out. Use the language of the question. "
    "If a later record changes an earlier one, it holds now. If the question names a place or thing that differs from "
    "the one in the records, say that you know only of that other one."
)
_ADVISE = (
    "Answer this new request in at most four sentences, in its language. Begin with what the user told you earlier "
    "that matters for it, by name, and give suggestions that build on that. Pass over records that have nothing to do "
    "with it."
)
_NOTE = (
    'Your memory has been searched already. Its answer is: "{answer}"\n'
    "No further search is needed. Give the user this answer, unless another tool can tell better."
)
_ANSWER_TOKENS = 250
_HEEDED = 6
_NUMBER = r"\d+(?:,\d{3})*(?:\.\d+)?"
_SUM = re.compile(
    rf"(?<![\w.,:/*×$€£-])(?<![\d)] [-+*/×x÷] )(?<!\d\s)"
    rf"((?:[$€£]?{_NUMBER} [-+] )+[$€£]?{_NUMBER}) = [$€£]?({_NUMBER})(?![\d:]|[.,\s]\d| ?[-+*/])"
)


class Reading(NamedTuple):
    note: str = ""
    """For the prompt. It is empty if nothing was read."""
    refs: frozenset[str] = frozenset()
    spent: int = 0

    @property
    def tokens(self) -> int:
        return tokens.estimate(self.note) + 1 if self.note else 0

    def narrowed(self, recalled: Sequence[str]) -> Sequence[str]:
        """Of the messages that a turn has recalled, only those that were read are still worth their room."""
        chosen = zip(recalled, map(Recalled.read, recalled), strict=True)
        return [stored for stored, one in chosen if not (self.note and one.row) or one.ref in self.refs]


def worth_reading(
    store: AgentStore, query: Query, recalled: Sequence[str], rows: Sequence[StoredEntry]
) -> list[Recalled]:
    """The memories for a first reading, if the message that ends `rows` needs one."""
    if not (query.asks_what_was_told or query.asks_advice) or query.asks_about_last_time or query.asks_about_period:
        return []
    chosen = [*map(Recalled.read, recalled)]
    sources = {ref: line.source for ref, line in lines_of(store, chosen, query).items()}
    # What a tool once told may have changed, and memory must not stand in for a new call.
    if "tool" in sources.values():
        return []
    if query.asks_what_was_told:
        return closest(store, query, rows[-1].row)
    own = [one for one in chosen if sources.get(one.ref) in ("user", "")][:_HEEDED]
    # "Which would you recommend?" means nothing without the exchange before it.
    before = [Recalled("brief", row.ref) for row in rows[:-1] if is_spoken(row.entry)][-2:]
    return before + own if own else []


def first_reading(
    store: AgentStore, query: Query, hits: Sequence[Recalled], room: int, model: ChatModel, config: RunnableConfig
) -> Flow[Reading]:
    """`room` is for the memories, in tokens."""
    if not (lines := filled(store, hits, lines_of(store, hits, query), query, room)):
        return Reading()
    messages = [SystemMessage(_ROLE), HumanMessage(defuse(_asked(store, query, [*lines.values()])))]
    try:
        answer = yield from model.ask(
            messages, (), {**config, "run_name": "read first"}, sampling=Sampling(0, _ANSWER_TOKENS)
        )
    except ProviderError as error:
        log.warning("The turn goes on without a first reading of its memories. %s", error)
        return Reading()
    text = with_sums_checked(split_thinking(well_formed(answer.message.text))[0].strip())
    note = _NOTE.format(answer=defuse(tokens.head(text, 2 * _ANSWER_TOKENS)))
    spent = usage["total_tokens"] if (usage := answer.message.usage_metadata) else 0
    return Reading(note if text else "", frozenset(lines), spent)


def _asked(store: AgentStore, query: Query, lines: Sequence[Line]) -> str:
    """Ages are given only where they may be asked for, since a small model takes one for the span between two days."""
    today, human = query.now.date(), store.core.all().get(HUMAN)
    parts = [f"Today is {today:%A}, {_named(today)}. Records of earlier conversations, oldest first:"]
    # A small model takes the order of the records for that of the events.
    for line in sorted(lines, key=lambda line: (day_told_of(store, line), line[:2])):
        day = store.local(line.time).date()
        named = "".join(f"\n({words} {_named(other)}.)" for words, other in line.days)
        parts.append(f'On {day:%A}, {_named(day)}: {line.lead}: "{line.text}"{line.notes}{named}')
    if human and human.value:
        parts.append(f"Your notes on the user today:\n{human.value}")
    if cues.ASKS_SPAN.search(query.text):
        days = days_told_of(store, lines)
        spans = [f"From {_named(a)} to {_named(b)}: {span((b - a).days)}." for a, b in combinations(days, 2)]
        ages = [f"{_named(day)} was {span((today - day).days)} ago." for day in days if day < today]
        parts.append("\n".join(spans + ages * bool(cues.ASKS_AGE.search(query.text))))
    parts.append(f"The user now asks: {query.text}")
    return "\n\n".join(filter(None, [*parts, _TASK if query.asks_what_was_told else _ADVISE]))


def _named(day: date) -> str:
    return f"{day.day} {day:%B %Y}"


def with_sums_checked(text: str) -> str:
    """Up to its first wrong sum, which is put right. What follows would build on the wrong one."""
    for found in _SUM.finditer(text):
        terms = re.findall(rf"(-?) ?[$€£]?({_NUMBER})", found[1])
        numbers = [*map("".join, terms), found[2]]
        *parts, given = (Decimal(number.replace(",", "")) for number in numbers)
        # Many languages write 1.200 for 1,200, and the other way round.
        *other_parts, other = (
            Decimal(number.replace(".", "").replace(",", ".", 1).replace(",", "")) for number in numbers
        )
        if (total := sum(parts)) != given and sum(other_parts) != other and not re.search(r"\.\d{3}", found[0]):
            return f"{text[: found.start(2)]}{total}."
    return text
