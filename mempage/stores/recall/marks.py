"""What has become of a message since it was stored.

Marks name a message by its thread's name and its id, so they outlast an edit, a reindex and an export.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from mempage.entries import Entry, StoredEntry, is_spoken
from mempage.stores.place import Place

MessageMark = Literal["owed", "learned", "outdated", "corrected", "refused", "forgotten"]
Kind = Literal[MessageMark, "forgotten_at", "unswept"]
"""These two name no message. They say when a forgetting took place, and that it is not finished."""
Named = tuple[str, str]
"""A thread's name and a message's identity."""

UNSEEN: tuple[Kind, ...] = ("refused", "forgotten")
"""What no model is shown again."""
PLACEHOLDER = "(forgotten on request)"
_KEPT = ("id", "role", "time", "key", "parent", "start", "anchor", "imported", "notice")


class Mark(NamedTuple):
    kind: Kind
    thread: str
    message: str
    cause: str = ""
    """Of forgetting: what was asked for, so that restoring it brings back all that went with it."""
    spans: str = ""
    """From `spans_of`, if only some of its words are forgotten."""

    @property
    def name(self) -> Named:
        return self.thread, self.message


def identity(entry: Entry) -> str:
    """Results and summaries have no id."""
    return entry["id"] or f"{entry['role']}:{entry.get('call_id') or entry.get('start', '')}:{entry['time']:.3f}"


def spans_of(text: str, parts: Iterable[str]) -> str:
    """Where the parts stand, without their words. Empty, which means all of it, if one is not there."""
    spans = []
    for part in parts:
        if not part or (at := text.find(part)) < 0:
            return ""
        while at >= 0:
            spans.append((at, at + len(part)))
            at = text.find(part, at + len(part))
    return json.dumps([len(text), *spans])


def joined(spans: str, more: str) -> str:
    return json.dumps(json.loads(spans) + json.loads(more)[1:]) if spans and more else ""


def parted(text: str, marks: Iterable[Mark]) -> list[str]:
    """What stays and what is hidden, by turns. If the text has changed since it was marked, none of it stays."""
    spans: list[list[int]] = []
    for mark in marks:
        length, *own = json.loads(mark.spans or "[-1]")
        spans += own if length == len(text) else [[0, len(text)]]
    cuts = [0]
    for start, end in sorted(spans):
        if len(cuts) > 1 and not text[cuts[-1] : start].strip():
            cuts[-1] = max(cuts[-1], end)
        else:
            cuts += [start, end]
    return [text[start:end] for start, end in zip(cuts, [*cuts[1:], len(text)], strict=True)]


def without_hidden(row: StoredEntry, marks: Sequence[Mark]) -> StoredEntry | None:
    """The row as its marks leave it, if they leave any of its words."""
    if not marks:
        return row
    kept = parted(row.entry["text"], marks)[::2]
    if not any(char.isalnum() for part in kept for char in part):
        return None
    # A result's arguments may say the same again.
    entry: Any = {name: value for name, value in row.entry.items() if name != "args"}
    return StoredEntry(row.row, entry | {"text": PLACEHOLDER.join(kept)})


class Marks:
    def __init__(self, store: Place) -> None:
        self._db, self._agent = store.db, store.agent

    def add(self, marks: Iterable[Mark]) -> None:
        if rows := [(self._agent, *mark) for mark in marks]:
            self._db.run_many("INSERT INTO marks VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", rows)

    def remove(self, marks: Iterable[Mark]) -> None:
        self._db.run_many(
            "DELETE FROM marks WHERE agent = ? AND kind = ? AND thread = ? AND message = ? AND cause = ?",
            [(self._agent, *mark[:4]) for mark in marks],
        )

    def _select(self, kinds: Sequence[Kind], condition: str = "", *params: Any) -> list[Mark]:
        sql = f"SELECT kind, thread, message, cause, spans FROM marks WHERE agent = ? AND kind IN (*) {condition}"
        return [Mark(*row) for row in self._db.rows(sql, self._agent, [*kinds], *params)]

    def of(self, *kinds: Kind, thread: str | None = None) -> list[Mark]:
        return self._select(kinds) if thread is None else self._select(kinds, "AND thread = ?", thread)

    def on(self, names: Iterable[Named], *kinds: Kind) -> dict[Named, list[Mark]]:
        """The marks of those that have any."""
        wanted, found = set(names), dict[Named, list[Mark]]()
        threads, messages = list({thread for thread, _ in wanted}), [message for _, message in wanted]
        for mark in self._select(kinds, "AND thread IN (*) AND message IN (*)", threads, messages) if wanted else ():
            if mark.name in wanted:
                found.setdefault(mark.name, []).append(mark)
        return found

    def among(self, names: Iterable[Named], *kinds: Kind) -> set[Named]:
        """Those that have one of these marks."""
        return set(self.on(names, *kinds))

    def named(self, *kinds: Kind) -> set[Named]:
        return {mark.name for mark in self.of(*kinds)}

    def hidden(self, *kinds: Kind) -> set[Named]:
        """Those that are hidden whole."""
        return {mark.name for mark in self._select(kinds or UNSEEN, "AND spans = ''")}

    def stamp(self, causes: Iterable[str], row: int) -> None:
        """These forgettings took place when this was the newest row of recall."""
        self.add(Mark("forgotten_at", "", f"{row:020}", cause) for cause in causes)

    def stamps(self, since: int = 0) -> dict[str, int]:
        """By cause, from that row on. A turn that had begun by then may have read what was forgotten."""
        found = self._select(["forgotten_at"], "AND thread = '' AND message >= ? ORDER BY message", f"{since:020}")
        return {mark.cause: int(mark.message) for mark in found}

    def causes(self) -> list[str]:
        return self._db.column("SELECT DISTINCT cause FROM marks WHERE agent = ? AND kind = 'forgotten'", self._agent)

    def hand_over(self, heir: int) -> None:
        self._db.run("UPDATE marks SET agent = ? WHERE agent = ?", heir, self._agent)

    def erase(self) -> None:
        self._db.run("DELETE FROM marks WHERE agent = ?", self._agent)

    def drop(self, thread: str) -> None:
        self._db.run("DELETE FROM marks WHERE agent = ? AND thread = ?", self._agent, thread)

    def drop_windows(self) -> None:
        """In every process."""
        self._db.run("UPDATE scopes SET epoch = epoch + 1 WHERE id = ?", self._agent)

    def veiled(self, thread: str, rows: Sequence[StoredEntry]) -> Sequence[StoredEntry]:
        """Without what is forgotten. What gives the window its shape keeps its place, with no words."""
        if not (gone := self.on(((thread, identity(row.entry)) for row in rows), "forgotten")):
            return rows
        left = (without_hidden(row, gone.get((thread, identity(row.entry)), ())) or _blank(row) for row in rows)
        return [row for row in left if row]


def _blank(row: StoredEntry) -> StoredEntry | None:
    if not (is_spoken(row.entry) or row.entry["role"] == "summary"):
        return None
    kept: Any = {name: value for name, value in row.entry.items() if name in _KEPT}
    return StoredEntry(row.row, kept | {"text": "" if row.entry["role"] == "summary" else PLACEHOLDER})
