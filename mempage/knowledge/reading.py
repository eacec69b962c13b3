"""A first reading: the model answers from a few memories, with nothing else in view.

Among instructions, tools and many memories, a small model searches again, passes over what it is shown, or answers a
recalled request in place of the new one. Asked alone it answers well, and in the turn itself it passes that answer on.
"""

import logging
import re
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from itertools import accumulate, combinations
from typing import NamedTuple

from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.runnables import RunnableConfig

from mempage.entries import StoredEntry, is_spoken
from mempage.errors import ProviderError
from mempage.knowledge.lines import HUMAN
from mempage.knowledge.prefetch import BRIEF_TOKENS, Recalled, closest
from mempage.knowledge.recalled import Line, day_told_of, events, filled, lines_of, span, which_sitting
from mempage.language import cues, tokens
from mempage.language.markup import defuse
from mempage.language.terms import terms
from mempage.models.chat import ChatModel
from mempage.models.chat.endings import words_of
from mempage.models.chat.endpoint import Sampling
from mempage.runtime.flow import Flow
from mempage.search.query import Query
from mempage.stores.agent_store import AgentStore

log = logging.getLogger("mempage")

ROLE = "You answer a user's question from the records of your earlier conversations with them."
RECALL = (
    "Find the facts that are needed, which may stand in several records, and work out the answer step by step. "
    "If something has changed, the later record holds. If the records are about another place or thing than the "
    "question, say so. Use the language of the question."
)
_ADVISE = (
    "Answer the user's new request in at most four sentences, in its language. Name what the user told you earlier "
    "that matters for it, and give suggestions that build on that. Pass over records that have nothing to do with it."
)
_NOTE = (
    'Your memory has been searched already. Its answer is: "{answer}"\n'
    "No further search is needed. Give the user this answer as your instructions ask, unless another tool can tell "
    "better."
)
_ANSWER_TOKENS = 250
_HEEDED_TOKENS = 450
_INSTRUCTION_TOKENS = 200
_NUMBER = r"\d+(?:,\d{3})*(?:\.\d+)?"
_SUM = re.compile(
    rf"(?<![\w.,:/*×$€£-])(?<![\d)] [-+*/×x÷] )(?<!\d\s)"
    rf"((?:[$€£]?{_NUMBER} [-+] )+[$€£]?{_NUMBER}) = [$€£]?({_NUMBER})(?![\w:]|[.,\s]\d| ?[-+*/])"
)


class App(NamedTuple):
    """What the app has given the model, beside mempage's own."""

    instructions: str
    has_tools: bool


class Reading(NamedTuple):
    note: str = ""
    """For the prompt. It is empty if nothing was read."""
    refs: frozenset[str] = frozenset()
    spent: int = 0

    @property
    def tokens(self) -> int:
        return tokens.estimate(self.note) + 1 if self.note else 0

    def followed_by(self, instructions: str) -> "Reading":
        """The app's own, if they are short. A small model that passes an answer on forgets what stands far above it."""
        if not (self.note and instructions) or tokens.estimate(instructions) > _INSTRUCTION_TOKENS:
            return self
        return self._replace(note=f"{self.note}\nYour instructions are: {instructions}")

    def narrowed(self, recalled: Sequence[str]) -> Sequence[str]:
        """Of the messages that a turn has recalled, only those that were read are still worth their room."""
        chosen = zip(recalled, map(Recalled.read, recalled), strict=True)
        return [stored for stored, one in chosen if not (self.note and one.row) or one.ref in self.refs]


def _is_for_memory(query: Query, *, has_tools: bool) -> bool:
    """The reading has neither tools nor a pasted text, so it must not answer what those can."""
    if query.brings_material:
        return False
    if query.asks_about_a_sitting or query.asks_about_period:
        return True
    if has_tools:
        is_of_talk = cues.ASSISTANT_SAID.search(query.text) or cues.OF_THE_CHAT.search(query.text)
        return bool(query.names_the_chat and is_of_talk and cues.PAST_TENSE.search(query.text))
    if query.names_the_chat:
        return query.asks or bool(cues.ASKS_WHAT.search(query.text))
    return query.asks_what_was_told or query.wants_suggestions or _may_be_told(query)


def _may_be_told(query: Query) -> bool:
    """As in "what did the piano cost?", which does not say whose piano it is."""
    is_impersonal = cues.LISTENER.isdisjoint(terms(query.text)) and not cues.WANTS_HELP.search(query.text)
    return query.asks and query.asks_back and is_impersonal and not query.asks_advice


def worth_reading(
    store: AgentStore, query: Query, recalled: Sequence[str], rows: Sequence[StoredEntry], *, has_tools: bool
) -> list[Recalled]:
    """The memories for a first reading, if the message that ends `rows` needs one. The tools are the app's own."""
    if not _is_for_memory(query, has_tools=has_tools):
        return []
    chosen = [*map(Recalled.read, recalled)]
    lines = lines_of(store, chosen, query)
    # What a tool once told may have changed, and memory must not stand in for a new call.
    if any(line.source == "tool" for line in lines.values()):
        return []
    # No likeness picks these out: they were chosen by their time.
    if query.asks_about_a_sitting or query.asks_about_period:
        return chosen
    # "Which would you recommend?" and "is my draft too long?" mean nothing without the exchange before them.
    before = [Recalled("brief", row.ref) for row in rows[:-1] if is_spoken(row.entry)][-2:]
    has_own = any(line.source == "user" for line in lines.values())
    if query.asks_what_was_told or (_may_be_told(query) and has_own):
        near = closest(store, query, rows[-1].row)
        return near + before if near else []
    if not query.wants_suggestions:
        return []
    own = [one for one in chosen if one.ref in lines and lines[one.ref].source in ("user", "")]
    totals = accumulate(min(tokens.estimate(lines[one.ref].text), BRIEF_TOKENS) for one in own)
    own = own[: sum(total <= _HEEDED_TOKENS for total in totals)]
    return before + own if own else []


def first_reading(
    store: AgentStore, query: Query, hits: Sequence[Recalled], room: int, model: ChatModel, config: RunnableConfig
) -> Flow[Reading]:
    """`room` is for the memories, in tokens."""
    if not (lines := filled(store, hits, lines_of(store, hits, query), query, room)):
        return Reading()
    records = _records(store, query, [*lines.values()])
    if query.asks_what_was_told or query.asks_about_a_sitting or _may_be_told(query):
        asked = f"{records}\n\n{RECALL}\n\nQuestion: {query.text}"
    else:
        asked = f"{records}\n\n{_ADVISE}\n\nThe user now asks: {query.text}"
    messages = [SystemMessage(ROLE), HumanMessage(defuse(asked))]
    try:
        answer = yield from model.ask(
            messages, (), {**config, "run_name": "read first"}, sampling=Sampling(0, _ANSWER_TOKENS)
        )
    except ProviderError as error:
        log.warning("The turn goes on without a first reading of its memories. %s", error)
        return Reading()
    text = with_sums_checked(words_of(answer.message)[0].strip())
    note = _NOTE.format(answer=defuse(tokens.head(text, 2 * _ANSWER_TOKENS)))
    spent = usage["total_tokens"] if (usage := answer.message.usage_metadata) else 0
    return Reading(note if text else "", frozenset(lines), spent)


def _records(store: AgentStore, query: Query, lines: Sequence[Line]) -> str:
    today, human = query.now.date(), store.core.all().get(HUMAN)
    parts = [f"Today is {today:%A}, {_named(today)}. Records of earlier conversations, oldest first:"]
    # A small model takes the order of the records for that of the events.
    for line in sorted(lines, key=lambda line: (day_told_of(store, line), line[:2])):
        day = store.local(line.time).date()
        named = "".join(f"\n({one.lead()} {_named(one.day)}.)" for one in line.days)
        parts.append(f'On {day:%A}, {_named(day)}: {line.lead}: "{line.text}"{line.notes}{named}')
    if query.asks_about_a_sitting:
        parts.append(which_sitting(query))
    if human and human.value:
        parts.append(f"Your notes on the user today:\n{human.value}")
    if cues.ASKS_SPAN.search(query.text):
        parts += _timeline(store, query, lines)
    return "\n\n".join(filter(None, parts))


def _timeline(store: AgentStore, query: Query, lines: Sequence[Line]) -> list[str]:
    """The order of the first few events, and the days between them. A small model cannot compare two dates.

    Ages are given only where they may be asked for, since it takes one for the span between two days.
    """
    today, told = query.now.date(), events(store, query, lines)
    days, has_ages = sorted(told), cues.ASKS_AGE.search(query.text)
    ages = {day: f", which was {span((today - day).days)} ago" for day in days if has_ages and day < today}
    listed = [
        f'{"Later" if day > days[0] else "First"}, on {_named(day)}{ages.get(day, "")}: "{told[day]}"' for day in days
    ]
    spans = [f"From {_named(a)} to {_named(b)}: {span((b - a).days)}." for a, b in combinations(days, 2)]
    return ["\n".join(["In order of time:", *listed]), "\n".join(spans)] if spans or ages else []


def _named(day: date) -> str:
    return f"{day.day} {day:%B %Y}"


def with_sums_checked(text: str) -> str:
    """With a remark on its first wrong sum. The words stay, since those around a sum may make it right."""
    for found in _SUM.finditer(text):
        operands = re.findall(rf"(-?) ?[$€£]?({_NUMBER})", found[1])
        numbers = [*map("".join, operands), found[2]]
        *parts, given = (Decimal(number.replace(",", "")) for number in numbers)
        # Many languages write 1.200 for 1,200, and the other way round.
        *other_parts, other = (
            Decimal(number.replace(".", "").replace(",", ".", 1).replace(",", "")) for number in numbers
        )
        if 0 <= (total := sum(parts)) != given and sum(other_parts) != other and not re.search(r"\.\d{3}", found[0]):
            return f"{text} (But {found[1]} is {total}.)"
    return text
