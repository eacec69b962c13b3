"""Reads recall by place and not by words: a message by its id, the turns around it, and the last sitting."""

import re
from collections.abc import Collection, Iterable
from itertools import pairwise
from typing import Any, NamedTuple

from mempage.entries import StoredEntry
from mempage.stores.facts import Facts, stands
from mempage.stores.place import Place
from mempage.stores.recall.marks import UNSEEN, Kind, Marks, Named, identity, without_hidden
from mempage.stores.sql import codec

SITTING_GAP_SECONDS = 3 * 3600
_SITTING_MESSAGES = 300
_CITED = re.compile(r"^m([0-9]{1,16}) \(", re.MULTILINE)


class ThreadMessage(NamedTuple):
    thread: str
    row: StoredEntry

    @property
    def name(self) -> Named:
        return self.thread, identity(self.row.entry)


class RecallReader:
    """Sees the live branches of one agent, as a model may: without what is forgotten or was refused."""

    def __init__(self, store: Place, hiding: Collection[Kind] = UNSEEN) -> None:
        self._store, self._db, self._agent, self._hiding = store, store.db, store.agent, hiding
        self._marks = Marks(store.with_row(self._agent))

    def including(self, *kinds: Kind) -> "RecallReader":
        return RecallReader(self._store, [kind for kind in self._hiding if kind not in kinds])

    def shown(self, messages: Iterable[ThreadMessage]) -> list[ThreadMessage]:
        """Stored messages, without those that are hidden and without the forgotten words of the others."""
        messages = list(messages)
        marks = self._marks.on((message.name for message in messages), *self._hiding) if self._hiding else {}
        rows = (without_hidden(message.row, marks.get(message.name, ())) for message in messages)
        return [ThreadMessage(message.thread, row) for message, row in zip(messages, rows, strict=True) if row]

    def outdated(self, names: Iterable[Named]) -> set[Named]:
        """Those that told something which has been replaced or corrected since, or has lapsed."""
        facts, wanted = Facts(self._store), set(names)
        lapsed = [fact for fact in facts.from_messages(wanted) if fact.lapses and fact.until]
        return self._marks.among(wanted, "outdated") | {f.source for f in lapsed if not stands(facts.of(f.text))}

    def newest_row(self) -> int:
        """Of all agents. Whatever is stored later has a higher one."""
        return self._db.value("SELECT max(id) FROM messages") or 0

    def _select(self, condition: str, *params: Any) -> list[ThreadMessage]:
        rows = self._db.rows(
            "SELECT t.name, d.id, d.body FROM messages d CROSS JOIN threads t "
            f"WHERE t.id = d.thread AND t.hidden = 0 AND d.live = 1 AND {condition}",
            *params,
        )
        return self.shown(ThreadMessage(thread, StoredEntry(row, codec.decode(body))) for thread, row, body in rows)

    def by_row(self, rows: Iterable[int]) -> list[ThreadMessage]:
        return self._select("d.id IN (*) AND d.scope + 0 = ? ORDER BY d.id", list(rows), self._agent)

    def by_ref(self, ref: str) -> ThreadMessage | None:
        """By the short id that the model knows."""
        is_ref = ref.startswith("m") and ref[1:].isdecimal() and len(ref) < 18
        return next(iter(self.by_row([int(ref[1:])])), None) if is_ref else None

    def cited_in(self, row: int) -> list[ThreadMessage]:
        """The messages of a consolidation's transcript."""
        body = self._db.value("SELECT body FROM messages WHERE id = ?", row)
        return self.by_row(map(int, _CITED.findall(codec.decode(body)["text"]))) if body else []

    def by_id(self, ids: Iterable[str]) -> list[ThreadMessage]:
        """Oldest first."""
        return self._select(
            "d.scope = ? AND d.uid IN (*) AND d.uid IS NOT NULL ORDER BY d.time, d.id", self._agent, [*ids]
        )

    def by_name(self, names: Collection[Named]) -> list[ThreadMessage]:
        return [found for found in self.by_id({message for _, message in names}) if found.name in names]

    def at(self, time: float) -> list[ThreadMessage]:
        near = "d.scope = ? AND d.searchable = 1 AND d.time BETWEEN ? AND ?"
        return self._select(near, self._agent, time - 0.001, time + 0.001)

    def around(self, row: int, before: int, after: int) -> list[ThreadMessage]:
        """The row itself, among that many messages of the user and the agent."""
        thread, ordinal, spoken = self._db.rows("SELECT thread, ordinal, spoken FROM messages WHERE id = ?", row)[0]
        near = "d.thread = ? AND d.spoken = 1 AND d.ordinal BETWEEN ? AND ?"
        found = self._select(near, thread, ordinal - before + 1 - spoken, ordinal + after)
        return sorted(found + ([] if spoken else self.by_row([row])), key=lambda placed: placed.row.position)

    def leading_to(self, row: int, count: int) -> list[ThreadMessage]:
        """The entries of any kind that stand just before it in its thread, oldest first."""
        for thread, position in self._db.rows("SELECT thread, position FROM messages WHERE id = ?", row):
            near = "d.thread = ? AND d.imported IN (0, 1) AND d.position BETWEEN ? AND ? ORDER BY d.position"
            return self._select(near, thread, position - count, position - 1)
        return []

    def question_behind(self, step_id: str) -> Named | None:
        """The user's message that a model's step answered."""
        everything = self.including(*UNSEEN)
        for step in everything.by_id([step_id]):
            before = reversed(everything.around(step.row.row, 8, 0))
            return next((message.name for message in before if message.row.entry["role"] == "user"), None)
        return None

    def said_by_user(self) -> list[Named]:
        """All of it, oldest first."""
        hidden = self._marks.hidden(*self._hiding) if self._hiding else set()
        said = self._db.rows(
            "SELECT t.name, d.uid FROM messages d CROSS JOIN threads t WHERE t.id = d.thread AND d.scope = ? AND "
            "d.searchable = 1 AND d.live = 1 AND d.role = 'user' AND d.uid IS NOT NULL ORDER BY d.time, d.id",
            self._agent,
        )
        return [name for name in said if name not in hidden]

    def opening(self, count: int) -> list[ThreadMessage]:
        """The first things that were ever said, on any thread."""
        oldest = "d.scope = ? AND d.searchable = 1 AND d.spoken = 1 ORDER BY d.time, d.id LIMIT ?"
        return self._select(oldest, self._agent, count)

    def last_sitting(self, asking: int) -> list[ThreadMessage]:
        """The conversation before the one that row `asking` is part of. A long pause or another thread parts them."""
        newest = (
            "d.scope = ? AND d.searchable = 1 AND d.spoken = 1 AND d.id <> ? ORDER BY d.time DESC, d.id DESC LIMIT ?"
        )
        said = self.by_row([asking]) + self._select(newest, self._agent, asking, _SITTING_MESSAGES)
        breaks = [
            at
            for at, (later, earlier) in enumerate(pairwise(said), 1)
            if later.thread != earlier.thread
            or later.row.entry["time"] - earlier.row.entry["time"] > SITTING_GAP_SECONDS
        ]
        return said[breaks[0] : [*breaks, len(said)][1]][::-1] if breaks else []
