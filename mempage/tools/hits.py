"""Memories as lines for the model: id, time, source and as much text as fits."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from mempage.context import tokens
from mempage.context.markup import defuse
from mempage.entries import StoredEntry, full_text
from mempage.stores.agent_store import AgentStore, Scope
from mempage.stores.archival.passages import StoredPassage
from mempage.stores.search.excerpt import excerpt
from mempage.stores.search.query import parse

_MIN_TEXT_TOKENS = 30


class Line(NamedTuple):
    heading: str
    text: str


def message_line(store: AgentStore, row: StoredEntry) -> Line:
    entry = row.entry
    who = f"{entry['role']} {entry['name'][:40]}" if "name" in entry and entry["role"] != "tool" else entry["role"]
    return Line(f"{row.ref} ({store.local(entry['time']):%Y-%m-%d %H:%M}, {who}): ", full_text(entry))


def passage_line(store: AgentStore, scope: Scope, filed: StoredPassage) -> Line:
    about = [f"{store.local(filed.time):%Y-%m-%d}"]
    for path, page in list(filed.sources.items())[:1]:
        about.append(PurePath(path).name[:60] + (f" p.{page}" if page else ""))
    about += [f"shared:{scope.name[:40]}"] if scope.kind == "shared" else []
    about += [f"#{tag[:30]}" for tag in filed.tags[:3]]
    return Line(f"{filed.uid} ({', '.join(about)}): ", filed.text)


def fitted(store: AgentStore, lines: Sequence[Line], query: str | None, limit: int, each: int | None = None) -> str:
    """At most `limit` tokens. Long texts are cut around the query's words before any line is dropped."""
    parsed = parse(query, store.now()) if query else None
    kept = list(lines)
    while kept:
        costs = [tokens.estimate_up_to(line.text, each or limit) for line in kept]
        room = limit - sum(tokens.estimate(line.heading) + 3 for line in kept)
        share = min(tokens.fair_share(costs, room), each or limit)
        if share >= min(_MIN_TEXT_TOKENS, max(costs)) or (len(kept) == 1 and share > 8):
            text = "\n".join(line.heading + excerpt(line.text, parsed, share) for line in kept)
            return tokens.head(defuse(text), limit)
        kept.pop()
    return ""
