"""Finds, with no model, the turns that may teach something about a tool."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from mempage.entries import Entry, opens_turn, to_json
from mempage.language import tokens
from mempage.language.markup import shown
from mempage.stores.agent_store import AgentStore

_ENTRIES = 60
_LINE_TOKENS = 300


class Attempt(NamedTuple):
    """One call of one of the app's tools."""

    step: Entry
    result: Entry

    @property
    def tool(self) -> str:
        return self.result["name"]

    def differences(self, other: "Attempt") -> set[str]:
        """The names of the arguments that are not the same in both."""
        own, others = self.result.get("args", {}), other.result.get("args", {})
        return {name for name in own | others if to_json(own.get(name)) != to_json(others.get(name))}


class Episode(NamedTuple):
    """A turn and the one before it."""

    thread: str
    entries: list[Entry]
    correction: Entry | None
    """The user's message that follows a turn with a tool call, and so may correct it."""
    mended: list[tuple[Attempt, Attempt]]
    """Each call that failed, with the changed one that worked in this turn."""
    relapsed: set[str]
    """The tools that failed in this turn although a lesson on them was shown."""
    tools: list[str]

    def transcript(self, room: int) -> list[tuple[str, str]]:
        """Who said what. A result that is no error is left out, so no order in it can become a lesson."""
        lines: list[tuple[str, str]] = []
        for entry in self.entries:
            if entry["role"] == "tool" and entry.get("name") in self.tools:
                lines.append(("call", f"{entry['name']} {to_json(entry.get('args', {}))}"))
                lines.append(("error", entry["text"]) if entry.get("failed") else ("worked", ""))
            elif entry["role"] in ("user", "assistant") and entry["text"]:
                lines.append(("follow-up" if entry is self.correction else entry["role"], entry["text"]))
        share = min(tokens.fair_share([tokens.estimate_up_to(text, room) for _, text in lines], room), _LINE_TOKENS)
        return [(who, shown(text, share, "")) for who, text in lines]


def episode_at(store: AgentStore, last: int, tools: Collection[str], advised: Collection[str]) -> Episode | None:
    """For the turn that ends in row `last`, unless it cannot teach anything. `advised` had a lesson shown in it."""
    if not (ending := store.recall.by_row([last])):
        return None
    entries = [message.row.entry for message in store.recall.leading_to(last, _ENTRIES) + ending]
    *_, start, opening = [0, 0, *(at for at, entry in enumerate(entries) if opens_turn(entry))]
    before, now = _attempts(entries[start:opening], tools), _attempts(entries[opening:], tools)
    correction = entries[opening] if before and entries[opening]["role"] == "user" else None
    mended = [pair for pair in _mended(before + now) if pair[1] in now]
    relapsed = {one.tool for one in now if one.result.get("failed") and one.tool in advised}
    if not (correction or mended or relapsed):
        return None
    used = list(dict.fromkeys(one.tool for one in before + now))
    return Episode(ending[0].thread, entries[start:], correction, mended, relapsed, used)


def _attempts(entries: Sequence[Entry], tools: Collection[str]) -> list[Attempt]:
    found, step = [], None
    for entry in entries:
        if "calls" in entry:
            step = entry
        elif step and entry["role"] == "tool" and entry.get("name") in tools:
            found.append(Attempt(step, entry))
    return found


def _mended(attempts: Sequence[Attempt]) -> list[tuple[Attempt, Attempt]]:
    """If the very same call works later, the fault was the tool's."""
    pairs = []
    for at, wrong in enumerate(attempts):
        later = [one for one in attempts[at:] if one.tool == wrong.tool and one.step is not wrong.step]
        worked = [one for one in later if not one.result.get("failed")]
        if wrong.result.get("failed") and worked and all(map(wrong.differences, worked)):
            pairs.append((wrong, worked[0]))
    return pairs
