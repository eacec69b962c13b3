"""Memories as lines for the model: id, time, source and as much text as fits."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from mempage.entries import full_text
from mempage.errors import InputError
from mempage.knowledge.listing import Span, id_of
from mempage.language import tokens
from mempage.language.markup import defuse
from mempage.search.excerpt import excerpt
from mempage.search.query import parse
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import StoredPassage
from mempage.stores.facts import StoredFact, stands
from mempage.stores.recall.reader import ThreadMessage
from mempage.stores.sql.scopes import Scope
from mempage.tools.outcome import Outcome, ToolContext

HEADING_TOKENS = 25
_MIN_TEXT_TOKENS = 30
_TOKENS_PER_HIT = 100
_MAX_SEARCH_PAGE = 200


class Line(NamedTuple):
    heading: str
    text: str


def message_line(store: AgentStore, message: ThreadMessage) -> Line:
    row, entry = message.row, message.row.entry
    who = f"{entry['role']} {entry['name'][:40]}" if "name" in entry and entry["role"] != "tool" else entry["role"]
    who += ", outdated" * bool(store.recall.outdated([message.name]))
    return Line(f"{row.ref} ({store.local(entry['time']):%Y-%m-%d %H:%M}, {who}): ", full_text(entry))


def passage_line(store: AgentStore, scope: Scope, filed: StoredPassage) -> Line:
    about = [f"{store.local(filed.time):%Y-%m-%d}"]
    for path, page in list(filed.sources.items())[:1]:
        about.append(PurePath(path).name[:60] + (f" p.{page}" if page else ""))
    about += [f"shared:{scope.name[:40]}"] if scope.kind == "shared" else []
    about += [f"#{tag[:30]}" for tag in filed.tags[:3]]
    tellings = store.facts_in(scope).of(filed.text)
    about += (
        _history(store, tellings) if tellings and scope.kind == "archive" else ["outdated"] * (not stands(tellings))
    )
    return Line(f"{filed.uid} ({', '.join(about)}): ", filed.text)


def fact_line(store: AgentStore, span: Span) -> Line:
    about = [f"{store.local(span[0].since):%Y-%m-%d}", *_history(store, span)]
    now = store.facts.current(span[0].text) if span[0].until is not None else None
    return Line(f"{id_of(span)} ({', '.join(about)}): ", span[0].text + (f" Now: {now}" if now else ""))


def _history(store: AgentStore, tellings: Sequence[StoredFact]) -> list[str]:
    """Its dates, and the message that it came from, which the model can read."""
    last = tellings[-1]
    ended = None if stands(tellings) else max(fact.until or 0 for fact in tellings)
    dates = {"happened": last.happened, "until": None if ended else last.lapses, "outdated since": ended}
    about = [f"{name} {store.local(time):%Y-%m-%d}" for name, time in dates.items() if time is not None]
    sources = store.recall.by_name({fact.source for fact in tellings if fact.message})
    return about + [f"from {message.row.ref}" for message in sources[-1:]]


def fitted(store: AgentStore, lines: Sequence[Line], query: str | None, limit: int) -> str:
    """At most `limit` tokens. Long texts are cut around the query's words before any line is dropped."""
    parsed = parse(query, store.now()) if query else None
    kept = list(lines)
    while kept:
        costs = [tokens.estimate_up_to(line.text, limit) for line in kept]
        room = limit - sum(tokens.estimate(line.heading) + 3 for line in kept)
        share = tokens.fair_share(costs, room)
        if share >= min(_MIN_TEXT_TOKENS, max(costs)) or (len(kept) == 1 and share > 8):
            text = "\n".join(line.heading + excerpt(line.text, parsed, share) for line in kept)
            return tokens.head(defuse(text), limit)
        kept.pop()
    return ""


def page_of(context: ToolContext, page: int) -> tuple[int, int]:
    """One more than a page holds, to learn whether there is a next one; and the offset."""
    if page > _MAX_SEARCH_PAGE:
        raise InputError(f"A search has {_MAX_SEARCH_PAGE} pages at most. Narrow it instead.")
    size = max(1, min(10, context.page_tokens // _TOKENS_PER_HIT))
    return size + 1, size * (page - 1)


def results(context: ToolContext, lines: list[Line], query: str | None, page: int, limit: int) -> Outcome:
    if not lines:
        return Outcome(text="No results." if page == 1 else f"No results on page {page}.")
    heading = f"Page {page}; more on page {page + 1}." if len(lines) == limit else f"Page {page}, the last."
    return Outcome(
        text=f"{heading}\n{fitted(context.store, lines[: limit - 1], query, context.page_tokens - HEADING_TOKENS)}"
    )
