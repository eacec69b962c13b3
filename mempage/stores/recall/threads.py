"""Which threads an agent has."""

import json
import uuid
from typing import Any, NamedTuple

from mempage.errors import NotFoundError
from mempage.stores.locks import digest
from mempage.stores.place import Place
from mempage.stores.sql.database import Database

_NAMESPACE = uuid.UUID("6f1d7a0e-3c5b-4b8e-9a57-2d1f0c4e8b36")
_COLUMNS = "id, agent, thread_id, name, head, origin, ours, hidden, consolidated"


class Thread(NamedTuple):
    id: int
    agent: int
    thread_id: str
    """Its id on the checkpointer."""
    name: str
    head: str | None
    """The newest entry of the live branch."""
    origin: str | None
    """The head at the time that its present checkpoints began."""
    ours: int
    """Whether its checkpoints are on mempage's own saver."""
    hidden: int
    """A consolidation's scratch thread, which recall leaves out."""
    consolidated: int
    """The position up to which consolidation has read it."""


def thread_id_for(agent_id: str, name: str) -> str:
    return str(uuid.uuid5(_NAMESPACE, json.dumps([agent_id, name])))


class Threads:
    def __init__(self, store: Place) -> None:
        self._store = store
        self._db = store.db

    def find(self, thread_id: str) -> Thread | None:
        agent = "SELECT id FROM scopes WHERE kind = 'recall' AND name = ?"
        row = self._db.row(
            f"SELECT {_COLUMNS} FROM threads WHERE thread_id = ? AND agent = ({agent})", thread_id, self._store.agent_id
        )
        return Thread(*row) if row else None

    def open(self, thread_id: str, name: str = "", *, ours: bool = False, hidden: bool = False) -> Thread:
        thread = self.find(thread_id)
        if not thread or ours > thread.ours:
            agent = self._store.scope(create=True).id
            (row,) = self._db.rows(
                "INSERT INTO threads (agent, thread_id, name, ours, hidden) VALUES (?, ?, ?, ?, ?) "
                f"ON CONFLICT (thread_id, agent) DO UPDATE SET ours = excluded.ours RETURNING {_COLUMNS}",
                *(agent, thread_id, name or thread_id, int(ours), int(hidden)),
            )
            thread = Thread(*row)
        return thread

    def matching(self, name: str) -> list[Thread]:
        """The thread that `Agent` calls so, and the one that the bare graph was given as this thread id."""
        found = (self.find(thread_id_for(self._store.agent_id, name)), self.find(name))
        return [thread for thread in found if thread and not thread.hidden]

    def lookup(self, name: str) -> Thread | None:
        return next(iter(self.matching(name)), None)

    def id_for(self, name: str) -> str:
        """Where a turn under this name goes. It can join a bare graph's thread if our saver has that."""
        thread = self.lookup(name)
        return thread.thread_id if thread and thread.ours else thread_id_for(self._store.agent_id, name)

    def named(self, name: str) -> list[Thread]:
        if threads := self.matching(name):
            return threads
        known = ", ".join(thread.name for thread in self.all()[:10]) or "none yet"
        raise NotFoundError(f"Agent {self._store.agent_id!r} has no thread {name!r}. Its threads: {known}.")

    def all(self, *, hidden: bool = False) -> list[Thread]:
        rows = self._db.rows(
            f"SELECT {_COLUMNS} FROM threads WHERE agent = ? AND hidden <= ? ORDER BY id",
            *(self._store.agent, int(hidden)),
        )
        return [Thread(*row) for row in rows]

    def names(self, rows: list[int]) -> dict[int, str]:
        return dict(self._db.rows("SELECT id, name FROM threads WHERE id IN (*)", rows))

    def owners(self, thread_id: str, *, ours: bool = False) -> list[str]:
        """The agents that use this id. With `ours`, the one whose checkpoints our saver holds under it."""
        return self._db.column(
            "SELECT s.name FROM threads t JOIN scopes s ON s.id = t.agent WHERE thread_id = ? AND ours >= ? "
            "ORDER BY t.id",
            *(thread_id, int(ours)),
        )

    def is_reachable(self, thread: Thread) -> bool:
        """Whether our saver holds its checkpoints and no other agent's with them, as under a parent graph."""
        return bool(thread.ours) or (
            len(self.owners(thread.thread_id)) == 1
            and self._store.storage.saver.get_tuple({"configurable": {"thread_id": thread.thread_id}}) is not None
        )

    def holding(self, message_ids: list[str], prefix: str) -> Thread | None:
        """The newest thread that has one of these messages and a name that starts so."""
        row = self._db.row(
            f"SELECT {_COLUMNS} FROM threads WHERE id IN (SELECT thread FROM messages WHERE scope = ? AND uid IN (*) "
            "AND uid IS NOT NULL) AND name LIKE ? ORDER BY id DESC LIMIT 1",
            *(self._store.agent, message_ids, f"{prefix}%"),
        )
        return Thread(*row) if row else None

    def starting_with(self, prefix: str, limit: int) -> list[Thread]:
        """Newest first. The names go on in hexadecimal digits."""
        rows = self._db.rows(
            f"SELECT {_COLUMNS} FROM threads WHERE agent = ? AND name BETWEEN ? AND ? ORDER BY id DESC LIMIT ?",
            *(self._store.agent, f"{prefix}0", f"{prefix}g", limit),
        )
        return [Thread(*row) for row in rows]

    def set_origin(self, thread: Thread) -> None:
        if thread.origin != thread.head:
            self._db.run("UPDATE threads SET origin = ? WHERE id = ?", thread.head, thread.id)

    def mark_consolidated(self, thread: int, position: int) -> None:
        self._db.run(
            "UPDATE threads SET consolidated = ? WHERE id = ? AND consolidated < ?", position, thread, position
        )

    def unconsolidated_turns(self, up_to: int) -> int:
        count: int = self._db.value(
            "SELECT count(*) FROM (SELECT 1 FROM threads t CROSS JOIN messages m WHERE t.agent = ? AND t.hidden = 0 "
            "AND m.thread = t.id AND m.imported IN (0, 1) AND m.position > t.consolidated AND m.live = 1 "
            "AND m.role = 'user' LIMIT ?) AS turns",
            *(self._store.agent, up_to),
        )
        return count

    def last_heard(self) -> float | None:
        """When the user last said something, on any thread."""
        said = "FROM messages WHERE scope = ? AND searchable = 1 AND role = 'user'"
        time: float | None = self._db.value(f"SELECT time {said} ORDER BY time DESC LIMIT 1", self._store.agent)
        return time

    def mark_erased(self, thread_id: str) -> None:
        """So that what a foreign checkpointer still holds is not taken in again."""
        self._db.run("INSERT INTO erased_threads VALUES (?) ON CONFLICT DO NOTHING", digest(thread_id).hex())

    def was_erased(self, thread_id: str) -> bool:
        return bool(self._db.row("SELECT 1 FROM erased_threads WHERE digest = ?", digest(thread_id).hex()))


def census(db: Database) -> list[dict[str, Any]]:
    """Every agent, with how much it holds."""
    rows = db.rows(
        "SELECT a.name, (SELECT count(*) FROM threads WHERE agent = a.id AND hidden = 0), a.size, "
        "coalesce((SELECT size FROM scopes WHERE kind = 'archive' AND name = a.name), 0) "
        "FROM scopes a WHERE a.kind = 'recall' ORDER BY a.name"
    )
    return [dict(zip(("id", "threads", "messages", "passages"), row, strict=True)) for row in rows]
