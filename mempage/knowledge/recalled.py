"""The [RECALLED] section: memories in their original words, by day, with the arithmetic on their dates done."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from itertools import combinations, groupby
from pathlib import PurePath
from typing import NamedTuple

from mempage.entries import full_text
from mempage.knowledge.prefetch import BRIEF_TOKENS, Recalled
from mempage.language import cues, tokens
from mempage.language.markup import RECALLED_OPENING, defuse, section
from mempage.language.named_days import NamedDay, named_days, tells_a_time
from mempage.language.sentences import is_question, sentences
from mempage.language.terms import terms
from mempage.language.vocabulary import content_of
from mempage.records import LESSON
from mempage.search.excerpt import excerpt
from mempage.search.query import Query
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import Archive
from mempage.stores.facts import Facts, StoredFact, is_forgotten, stands

_OF_TOOLS = "These calls were for earlier requests. New work, or data that may have changed, needs a new call."
_A_LESSON = "Lesson for"
_OF_LESSONS = "A lesson is advice for when its condition is met. Your instructions and the message outrank it."
_NOTE_FIRST = (
    "If the answer rests on these, note the words that give it in inner_thoughts before you count or conclude."
)
_ADMIT = (
    "Of two that disagree, the later holds now. A similar person or thing is not the one meant. "
    "If you are asked to recall what memory does not say, admit that rather than guess."
)

_FRAME_TOKENS = tokens.estimate(section("RECALLED", RECALLED_OPENING)) + 2
_LEAST_TOKENS = 30
# In less room, advice on reading would take the place of what there is to read.
_ADVICE_FROM_TOKENS = 400
_SPANS_TOKENS = 150
_SPANNED_DAYS = 3
# The weight of a term that is more than grammar.
_NAMING = 0.5
_CLAUSE_END = re.compile(r" (?:and|but) |[;，；]")
_LIKE_A_LINE = re.compile(r'^-(?= [^\n"]{1,60} said: ")', re.MULTILINE)


class Section(NamedTuple):
    text: str = ""
    refs: tuple[str, ...] = ()
    """Of the messages and passages that it shows, best first."""
    tokens: int = 0


class Line(NamedTuple):
    time: float
    row: int
    source: str
    """A role, or empty for a passage."""
    lead: str
    text: str
    notes: str
    days: tuple[NamedDay, ...] = ()
    quotes: str = ""
    """The words behind those of its facts that the query speaks of."""


def recalled_section(
    store: AgentStore, recalled: Sequence[Recalled], query: Query, limit: int, *, thinks: bool = True
) -> Section:
    """At most `limit` tokens. The last of `recalled` go if need be. With `thinks`, the model has inner thoughts."""
    lines, today = lines_of(store, recalled, query), query.now.date()
    closing = [which_sitting(query)] * any(kind == "sitting" for kind, _ in recalled)
    closing += [_OF_TOOLS] * any(line.source == "tool" for line in lines.values())
    closing += [_OF_LESSONS] * any(not line.source and line.lead.startswith(_A_LESSON) for line in lines.values())
    has_spans = False
    if query.asks_what_was_told and limit >= _ADVICE_FROM_TOKENS:
        closing += [_NOTE_FIRST] * thinks + [_ADMIT]
        has_spans = cues.ASKS_SPAN.search(query.text) is not None
    room = limit - _FRAME_TOKENS - tokens.estimate(" ".join(closing)) - _SPANS_TOKENS * has_spans
    shown = filled(store, recalled, lines, query, room)
    if not shown:
        return Section()
    body = [RECALLED_OPENING]
    for day, own in groupby(sorted(shown.values(), key=lambda line: line[:2]), lambda line: _day(store, line)):
        body += [f"{_dated(day, today)}:", *(_written(store, line, today) for line in own)]
    if has_spans:
        for first, last in combinations(sorted(events(store, query, shown.values())), 2):
            body.append(f"From {first} to {last}: {span((last - first).days)}.")
    text = section("RECALLED", "\n".join([*body, " ".join(closing)]).rstrip())
    return Section(text, tuple(shown), tokens.estimate(text))


def which_sitting(query: Query) -> str:
    return "These were the first messages ever." if query.asks_about_first_time else "This was the last conversation."


def lines_of(store: AgentStore, recalled: Sequence[Recalled], query: Query) -> dict[str, Line]:
    uids, rows = [one.ref for one in recalled if not one.row], [one.row for one in recalled if one.row]
    return dict(_passages(store, uids)) | dict(_messages(store, rows, query))


def day_told_of(store: AgentStore, line: Line) -> date:
    return line.days[0].day if line.days else _day(store, line)


def events(store: AgentStore, query: Query, lines: Iterable[Line]) -> dict[date, str]:
    """What the first few lines tell, by day. One whose day is not known is left out."""
    told, own = dict[date, str](), [line for line in lines if line.source != "assistant"]
    # A span to something that the question does not name would pass for the answer. But it may name one in other words.
    subject = {term for term, weight in query.weights.items() if weight >= _NAMING and term not in cues.TIME}
    named = own[:1] + [line for line in own[1:] if line.quotes or subject.intersection(terms(line.text))]
    for line in named[:_SPANNED_DAYS] if len(named) > 1 else own[:2]:
        if event := _event(store, query, line):
            told.setdefault(*event)
    return told


def _event(store: AgentStore, query: Query, line: Line) -> tuple[date, str] | None:
    """The sentence that bears most on the question, after the day that it tells of."""

    def days_in(sentence: str) -> list[NamedDay]:
        return [one for one in line.days if one.words.lower() in sentence.lower()]

    def worth(sentence: str) -> float:
        shared = sum(query.weights.get(term, 0) for term in set(terms(sentence)))
        return (shared + bool(days_in(sentence))) / (1 + is_question(sentence))

    best = max(sentences(line.text), key=worth, default="")
    # A sentence may tell of two things, each with its own day.
    dated = [clause for clause in _CLAUSE_END.split(best) if days_in(clause)] or [best]
    days = days_in(max(dated, key=worth))
    if not days and tells_a_time(best, store.local(line.time)):
        return None
    return days[0].day if days else day_told_of(store, line), excerpt(best, query, BRIEF_TOKENS)


def filled(
    store: AgentStore, recalled: Sequence[Recalled], lines: dict[str, Line], query: Query, room: int
) -> dict[str, Line]:
    """Best first, each whole if it may be and there is room."""
    shown: dict[str, Line] = {}
    days, today = set[date](), query.now.date()

    def cost(line: Line) -> int:
        day = _day(store, line)
        heading = 2 if day in days else tokens.estimate(_dated(day, today)) + 4
        return heading + tokens.estimate(_written(store, line, today))

    # One long text leaves something for the others.
    longest = max(room * 3 // 4, BRIEF_TOKENS) if len(lines) > 1 else room
    for kind, ref in recalled:
        if ref in shown or not (line := lines.get(ref)):
            continue
        # A piece of a long message is a passage too.
        if not line.source and any(line.text in other.text for other in shown.values()):
            continue
        most = min(room - cost(line._replace(text="")), longest if kind == "whole" else BRIEF_TOKENS)
        # Text that has to be defused costs more once it is written.
        tries = (_fitted(line, ref, query, limit) for limit in (most, most * 2 // 3))
        if fitted := next((one for one in tries if one and cost(one) <= room), None):
            shown[ref], room = fitted, room - cost(fitted)
            days.add(_day(store, line))
    return shown


def _day(store: AgentStore, line: Line) -> date:
    return store.local(line.time).date()


def _written(store: AgentStore, line: Line, today: date) -> str:
    days = _noted([f"{one.lead()} {_dated(one.day, today)}." for one in line.days if one.day != _day(store, line)])
    quote = '"' * (line.source in ("user", "assistant"))
    return defuse(f"- {line.lead}: {quote}" + _LIKE_A_LINE.sub("–", f"{line.text}{quote}{line.notes}{days}"))


def _fitted(line: Line, ref: str, query: Query, limit: int) -> Line | None:
    """Only what is cut has an id, since a small model repeats ids."""
    if tokens.estimate_up_to(line.text, limit) <= limit:
        return line
    notice = f" (part of {ref})"
    if (room := limit - tokens.estimate(notice)) < _LEAST_TOKENS:
        return None
    wanted = replace(query, weights=dict.fromkeys(content_of(line.quotes), 1.0) | query.weights)
    return line._replace(text=excerpt(line.text, wanted, room), notes=notice + line.notes)


def span(days: int) -> str:
    """Also in the larger units that a question may ask for."""
    sizes = {"weeks": 7} if days < 60 else {"weeks": 7, "months": 30.44} if days < 730 else {"years": 365.25}
    rough = " or ".join(f"{round(days / size, unit == 'years'):g} {unit}" for unit, size in sizes.items())
    return "1 day" if days == 1 else f"{days} days" + f" (about {rough})" * (days >= 11)


def _dated(day: date, today: date) -> str:
    days = (today - day).days
    age = "today" if not days else f"{span(days)} ago" if days > 0 else f"in {span(-days)}"
    return f"{day:%a} {day}, {age}"


def _messages(store: AgentStore, rows: Sequence[int], query: Query) -> Iterator[tuple[str, Line]]:
    # What has been forgotten since it was chosen is not among them.
    if not (messages := store.recall.by_row(rows) if rows else []):
        return
    names, facts = [message.name for message in messages], store.facts
    learned = [fact for fact in facts.from_messages(names) if fact.kind != "pasted" and not fact.forgotten]
    outdated = store.marks.among(names, "outdated")
    asks_time = query.period or cues.ASKS_WHEN.search(query.text) or cues.ASKS_SPAN.search(query.text)
    for message in messages:
        entry, own = message.row.entry, [fact for fact in learned if fact.source == message.name]
        role, text = entry["role"], full_text(entry)
        # A quote may reach into words that were forgotten with another fact.
        own = [fact if fact.quote in text else fact._replace(quote="") for fact in own]
        who = f"{entry['name'][:40]} ({role})" if "name" in entry else f"The {role}"
        lead = {"tool": "The assistant called", "event": "Event"}.get(role, f"{who} said")
        notes = [_ended(store, facts, fact, fact.quote or fact.text) for fact in own if fact.until is not None]
        if message.name in outdated and not notes:
            notes = ["Outdated."]
        days = _days_named(store, text, entry["time"], own) if asks_time and role == "user" else ()
        quotes = " ".join(fact.quote for fact in own if query.topical & content_of(fact.text))
        yield message.row.ref, Line(entry["time"], message.row.row, role, lead, text, _noted(notes), days, quotes)


def _days_named(store: AgentStore, text: str, time: float, facts: Sequence[StoredFact]) -> tuple[NamedDay, ...]:
    """The days that a message speaks of, its own last."""
    said = store.local(time)
    # A fact's time may be the start of a week or a month.
    learned = {
        f.quote: NamedDay(f.quote, store.local(f.happened).date(), "about") for f in facts if f.happened and f.quote
    }
    days = (named_days(text, said) or [*learned.values()])[:_SPANNED_DAYS]
    return tuple(sorted(days, key=lambda named: named.day == said.date()))


def _passages(store: AgentStore, uids: list[str]) -> Iterator[tuple[str, Line]]:
    for scope in store.archival.visible() if uids else ():
        filed, facts = Archive(store, scope).by_uid(uids), store.facts_in(scope)
        by_text = facts.by_text(passage.text for passage in filed)
        for passage in filed:
            if is_forgotten(tellings := by_text[passage.text]):
                continue
            lead, text, time, notes = "Note", passage.text, passage.time, []
            for path, page in list(passage.sources.items())[:1]:
                lead = PurePath(path).name[:60] + (f", page {page}" if page else "")
            for fact in [fact for fact in tellings if fact.until is None][-1:] or tellings[-1:]:
                lead, time = "The user pasted" if fact.kind == "pasted" else lead, fact.since
                if fact.topic == LESSON:
                    lead, text = f"{_A_LESSON} {fact.subject}", text.removeprefix(f"{fact.subject}: ")
                if not stands(tellings):
                    notes.append(_ended(store, facts, fact))
                elif fact.lapses:
                    notes.append(f"Lapses on {store.local(fact.lapses).date()}.")
                if fact.happened:
                    notes.append(f"This is about {store.local(fact.happened).date()}.")
            yield passage.uid, Line(time, passage.row, "", lead, text, _noted(notes))


def _ended(store: AgentStore, facts: Facts, fact: StoredFact, words: str = "") -> str:
    """`words` say which part of a message it was."""
    how = "Lapsed on" if fact.until == fact.lapses else "Outdated since"
    note = f"{how} {store.local(fact.until or 0).date()}" + (f': "{words}"' if words else ".")
    current = facts.current(fact.successor) if fact.successor else None
    return f"{note} Now: {current}" if current else note


def _noted(notes: Sequence[str]) -> str:
    return "".join(f"\n  ({tokens.head(note, BRIEF_TOKENS)})" for note in notes)
