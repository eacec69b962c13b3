"""What has become of a message since it was stored.

Marks name a message by its thread's name and its id, so they outlast an edit, a reindex and an export.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from mempage.entries import Entry, StoredEntry, is_spoken
from mempage.stores.place import Place

Kind = Literal["owed", "learned", "outdated", "refused", "forgotten"]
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


def identity(entry: Entry) -> str:
    """Results and summaries have no id."""
    return entry["id"] or f"{entry['role']}:{entry.get('call_id') or entry.get('start', '')}:{entry['time']:.3f}"


class Marks:
    def __init__(self, store: Place, agent: int | None = None) -> None:
        self._db, self._agent = store.db, agent or store.scope().id

    def add(self, marks: Iterable[Mark]) -> None:
        rows = [(self._agent, *mark) for mark in marks]
        if rows:
            self._db.run_many("INSERT INTO marks VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", rows)

    def remove(self, marks: Iterable[Mark]) -> None:
        self._db.run_many(
            "DELETE FROM marks WHERE agent = ? AND kind = ? AND thread = ? AND message = ? AND cause = ?",
            [(self._agent, *mark) for mark in marks],
        )

    def of(self, *kinds: Kind, thread: str | None = None) -> list[Mark]:
        sql = "SELECT kind, thread, message, cause FROM marks WHERE agent = ? AND kind IN (*)"
        more = [] if thread is None else [thread]
        return [Mark(*row) for row in self._db.rows(sql + " AND thread = ?" * len(more), self._agent, [*kinds], *more)]

    def named(self, *kinds: Kind) -> set[Named]:
        return {(mark.thread, mark.message) for mark in self.of(*kinds)}

    def among(self, names: Iterable[Named], *kinds: Kind) -> set[Named]:
        """Those that have one of these marks."""
        wanted = set(names)
        return wanted.intersection(
            self._db.rows(
                "SELECT thread, message FROM marks WHERE agent = ? AND kind IN (*) "
                "AND thread IN (*) AND message IN (*)",
                *(self._agent, [*kinds], list({thread for thread, _ in wanted}), [message for _, message in wanted]),
            )
        )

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
        if not (gone := {mark.message for mark in self.of("forgotten", thread=thread)}):
            return rows
        return [
            StoredEntry(row.row, _blank(row.entry)) if identity(row.entry) in gone else row
            for row in rows
            if identity(row.entry) not in gone or is_spoken(row.entry) or row.entry["role"] == "summary"
        ]


def _blank(entry: Entry) -> Entry:
    kept = {name: value for name, value in entry.items() if name in _KEPT}
    return {**kept, "text": "" if entry["role"] == "summary" else PLACEHOLDER}  # type: ignore[typeddict-item]
