"""A thread's entries in SQL: the index of what its checkpoints hold, and the source of its window."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mempage.entries import Entry, StoredEntry, is_searchable, is_spoken, opening_of, position
from mempage.entries.searchable import has_meaning, search_text
from mempage.stores.agent_store import AgentStore
from mempage.stores.locks import turn_lock
from mempage.stores.recall.threads import Thread
from mempage.stores.sql import codec
from mempage.stores.sql.database import Row

# Naming both values lets one index serve lookups by position and windows that skip imported history.
_THREAD = "thread = ? AND imported IN (0, 1)"
_PAGE = 500


@dataclass(frozen=True)
class Window:
    """What is in context at `head`."""

    head: str | None = None
    summary: StoredEntry | None = None
    rows: tuple[StoredEntry, ...] = ()
    since_summary: int = 0
    """How many of `rows` are newer than the summary."""
    searchable: int = 0
    epoch: int = 0
    blind_until: int = 0
    """Attachments before this position are left out, because the provider refused one."""
    call_ids: frozenset[str] = frozenset()
    rendered: dict[Any, Any] = field(default_factory=dict)
    """For the prompt's cache of these rows, or of those at an earlier head."""

    def then(self, new: Sequence[StoredEntry]) -> "Window":
        summary, rows, since, searchable = self.summary, list(self.rows), self.since_summary, self.searchable
        blind_until = self.blind_until
        for row in new:
            if row.entry.get("notice") == "attachments":
                blind_until = row.position
            elif row.entry.get("notice") == "filtered":
                # The provider would refuse every request that showed this turn, the summariser's too.
                rows = rows[: opening_of(rows)]
                since, searchable = min(since, len(rows)), sum(is_searchable(kept.entry) for kept in rows)
            if row.entry["role"] == "summary":
                start, anchor = row.entry["start"], row.entry.get("anchor")
                summary, rows, since = row, [r for r in rows if r.position >= start or r.position == anchor], 0
                searchable = sum(is_searchable(kept.entry) for kept in rows)
            elif not row.entry.get("imported"):
                rows.append(row)
                since += 1
                searchable += is_searchable(row.entry)
        head = new[-1].entry["key"] if new else self.head
        only_grew = len(rows) == len(self.rows) + len(new)
        call_ids = self.call_ids | _call_ids(new) if only_grew else _call_ids(rows)
        rendered = dict(self.rendered)
        return Window(head, summary, tuple(rows), since, searchable, self.epoch, blind_until, call_ids, rendered)


def _call_ids(rows: Sequence[StoredEntry]) -> frozenset[str]:
    return frozenset(call["id"] for row in rows for call in row.entry.get("calls", ()))


def stored(rows: Sequence[Row]) -> list[StoredEntry]:
    return [StoredEntry(row[0], codec.decode(row[1])) for row in rows]


class Log:
    def __init__(self, store: AgentStore, thread: Thread) -> None:
        self.store = store
        self.thread = thread
        self._db = store.db

    def _at(self, key: str, columns: str) -> Row | None:
        return self._db.row(
            f"SELECT {columns} FROM messages WHERE {_THREAD} AND position = ? AND key = ?",
            *(self.thread.id, position(key), key),
        )

    def has(self, key: str) -> bool:
        return self._at(key, "id") is not None

    def _side_branch(self, head: str | None) -> tuple[list[StoredEntry], int]:
        """The entries from the live branch out to `head`, and the position where they leave it."""
        branch: list[StoredEntry] = []
        while head and (row := self._at(head, "id, body, live")):
            if row[2]:
                return branch[::-1], position(head)
            branch += stored([row])
            head = branch[-1].entry["parent"]
        return branch[::-1], 0

    def checkout(self, head: str | None) -> None:
        """Make the branch that ends at `head` the live one, as after a fork, an edit or a crash."""
        if self._db.value("SELECT head FROM threads WHERE id = ?", self.thread.id) == head:
            return
        with self._db.transaction():
            self._fence()
            branch, fork = self._side_branch(head)
            dropped = self._db.column(
                f"UPDATE messages SET live = 0 WHERE {_THREAD} AND position > ? AND live = 1 RETURNING searchable",
                *(self.thread.id, fork),
            )
            revived = self._db.column(
                "UPDATE messages SET live = 1 WHERE id IN (*) RETURNING searchable",
                [row.row for row in branch],
            )
            self._db.run(
                "UPDATE threads SET consolidated = ? WHERE id = ? AND consolidated > ?",
                fork,
                self.thread.id,
                fork,
            )
            self._move_head(head, sum(revived) - sum(dropped))

    def _fence(self) -> None:
        self.store.storage.locks.fence(turn_lock(self.thread.thread_id))

    def _move_head(self, head: str | None, grown: int) -> None:
        self._db.run("UPDATE threads SET head = ? WHERE id = ?", head, self.thread.id)
        if grown:
            self._db.run("UPDATE scopes SET size = size + ? WHERE id = ?", grown, self.thread.agent)

    def append(self, entries: Sequence[Entry]) -> list[StoredEntry]:
        """Add chained entries and make them the live branch. A replayed entry is stored once."""
        if not entries:
            return []
        parent = entries[0]["parent"] or None
        with self._db.transaction():
            self._fence()
            self.checkout(parent)
            ordinal = (self._at(parent, "ordinal") or (0,))[0] if parent else 0
            added: list[StoredEntry] = []
            words: list[tuple[int, str]] = []
            grown, replaying = 0, True
            for entry in entries:
                ordinal += is_spoken(entry)
                searchable = is_searchable(entry) and not self.thread.hidden
                grown += searchable
                if replaying and (known := self._at(entry["key"], "id, body")):
                    self._db.run("UPDATE messages SET live = 1 WHERE id = ?", known[0])
                    added += stored([known])
                    continue
                replaying = False
                added.append(StoredEntry(self._insert(entry, ordinal, searchable), entry))
                if searchable:
                    words.append((added[-1].row, search_text(entry)))
            if words:
                self.store.storage.keywords.add("messages", self.thread.agent, words)
            self._move_head(entries[-1]["key"], grown)
        cached: Window | None = self.store.storage.windows.get(self.thread.id)
        if cached and cached.head == parent:
            self.store.storage.windows.put(self.thread.id, cached.then(added))
        return added

    def _insert(self, entry: Entry, ordinal: int, searchable: bool) -> int:
        row: int = self._db.value(
            "INSERT INTO messages (scope, thread, position, key, uid, role, time, size, live, imported, "
            "searchable, spoken, ordinal, unembedded, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?, 1, ?, ?, ?, ?, ?, ?) "
            "RETURNING id",
            *(self.thread.agent, self.thread.id, position(entry["key"]), entry["key"]),
            *(entry["id"] or None, entry["role"], entry["time"], len(entry["text"])),
            *(int("imported" in entry), int(searchable), int(is_spoken(entry)), ordinal),
            int(searchable and has_meaning(entry)),
            codec.encode(entry),
        )
        return row

    def restore(self, entry: Entry) -> None:
        """Write an entry from a checkpoint over its row, or make the row. Follow with `relight`."""
        if known := self._at(entry["key"], "id"):
            self.overwrite(StoredEntry(known[0], entry))
        else:
            ordinal = (self._at(entry["parent"], "ordinal") or (0,))[0] + is_spoken(entry)
            self._insert(entry, ordinal, is_searchable(entry))

    def overwrite(self, row: StoredEntry) -> None:
        self._db.run(
            "UPDATE messages SET body = ?, size = ? WHERE id = ?",
            codec.encode(row.entry),
            len(row.entry["text"]),
            row.row,
        )

    def relight(self, head: str) -> None:
        """Mark the live branch from the chain itself, trusting no earlier mark."""
        with self._db.transaction():
            self._db.run(f"UPDATE messages SET live = 0 WHERE {_THREAD}", self.thread.id)
            key = head
            while key and (row := self._at(key, "id, body")):
                self._db.run("UPDATE messages SET live = 1 WHERE id = ?", row[0])
                key = stored([row])[0].entry["parent"]
            self._move_head(head, 0)

    def window(self, head: str | None, epoch: int) -> Window:
        """Reads only, so it is safe beside a running turn."""
        cached: Window | None = self.store.storage.windows.get(self.thread.id)
        if cached and (cached.head, cached.epoch) == (head, epoch):
            return cached
        branch, fork = self._side_branch(head)
        summaries = self.summaries(fork + 1, 1)
        marks: Any = summaries[0].entry if summaries else {}
        shown = "SELECT id, body FROM messages WHERE thread = ? AND imported = 0 AND live = 1 AND position"
        rows = self._db.rows(f"{shown} = ?", self.thread.id, marks["anchor"]) if "anchor" in marks else []
        rows += self._db.rows(f"{shown} BETWEEN ? AND ? ORDER BY position", self.thread.id, marks.get("start", 0), fork)
        visible = self.store.marks.veiled(self.thread.name, stored(rows) + branch)
        window = replace(Window(epoch=epoch).then(visible), head=head)
        self.store.storage.windows.put(self.thread.id, window)
        return window

    def summaries(self, before: int, limit: int) -> list[StoredEntry]:
        """Newest first."""
        sql = "SELECT id, body FROM messages WHERE thread = ? AND role = 'summary' AND position < ? AND live = 1"
        return stored(self._db.rows(f"{sql} ORDER BY position DESC LIMIT ?", self.thread.id, before, limit))

    def by_id(self, ids: list[str]) -> dict[str, StoredEntry]:
        rows = self._db.rows(
            "SELECT id, body FROM messages WHERE scope = ? AND uid IN (*) AND uid IS NOT NULL AND thread = ? "
            "AND live = 1",
            *(self.thread.agent, ids, self.thread.id),
        )
        return {row.entry["id"]: row for row in stored(rows)}

    def last_spoken(self, count: int) -> list[StoredEntry]:
        rows = self._db.rows(
            "SELECT id, body FROM messages WHERE thread = ? AND spoken = 1 AND live = 1 ORDER BY ordinal DESC LIMIT ?",
            *(self.thread.id, count),
        )
        return stored(rows[::-1])

    def entries(self, after: int = 0) -> Iterator[StoredEntry]:
        """The live branch past a position, read in pages."""
        end = position(self._db.value("SELECT head FROM threads WHERE id = ?", self.thread.id))
        for start in range(after, end, _PAGE):
            yield from stored(
                self._db.rows(
                    f"SELECT id, body FROM messages WHERE {_THREAD} AND position > ? AND position <= ? "
                    "AND live = 1 ORDER BY position",
                    *(self.thread.id, start, start + _PAGE),
                )
            )

    def every_entry(self, role: str | None = None) -> Iterator[StoredEntry]:
        """Of all branches, read in pages."""
        end = max(
            self._db.value(
                "SELECT max(position) FROM messages WHERE thread = ? AND imported = ?",
                self.thread.id,
                imported,
            )
            or 0
            for imported in (0, 1)
        )
        for start in range(0, end, _PAGE):
            yield from stored(
                self._db.rows(
                    f"SELECT id, body FROM messages WHERE {_THREAD} AND position > ? AND position <= ? "
                    "AND role = coalesce(?, role) ORDER BY id",
                    *(self.thread.id, start, start + _PAGE, role),
                )
            )
