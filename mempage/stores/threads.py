"""Which threads an agent has."""

import json
import uuid
from typing import NamedTuple

from mempage.errors import NotFoundError
from mempage.stores.locks import digest
from mempage.stores.space import Space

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
    def __init__(self, space: Space) -> None:
        self._space = space
        self._db = space.db

    def find(self, thread_id: str, agent: int | None = None) -> Thread | None:
        row = self._db.row(
            f"SELECT {_COLUMNS} FROM threads WHERE thread_id = ? AND agent = ?",
            *(thread_id, agent or self._space.scope().id),
        )
        return Thread(*row) if row else None

    def open(self, thread_id: str, name: str = "", *, ours: bool = False, hidden: bool = False) -> Thread:
        agent = self._space.scope(create=True).id
        thread = self.find(thread_id, agent)
        if not thread or ours > thread.ours:
            (row,) = self._db.rows(
                "INSERT INTO threads (agent, thread_id, name, ours, hidden) VALUES (?, ?, ?, ?, ?) "
                f"ON CONFLICT (thread_id, agent) DO UPDATE SET ours = excluded.ours RETURNING {_COLUMNS}",
                *(agent, thread_id, name or thread_id, int(ours), int(hidden)),
            )
            thread = Thread(*row)
        return thread

    def lookup(self, name: str) -> Thread | None:
        """By the name given to `Agent`, or by the thread id given to the graph."""
        return self.find(thread_id_for(self._space.agent_id, name)) or self.find(name)

    def named(self, name: str) -> Thread:
        if thread := self.lookup(name):
            return thread
        known = ", ".join(thread.name for thread in self.all()[:10]) or "none yet"
        raise NotFoundError(f"Agent {self._space.agent_id!r} has no thread {name!r}. Its threads: {known}.")

    def all(self, *, hidden: bool = False) -> list[Thread]:
        rows = self._db.rows(
            f"SELECT {_COLUMNS} FROM threads WHERE agent = ? AND hidden <= ? ORDER BY id",
            *(self._space.scope().id, int(hidden)),
        )
        return [Thread(*row) for row in rows]

    def names(self, rows: list[int]) -> dict[int, str]:
        return dict(self._db.rows("SELECT id, name FROM threads WHERE id IN (*)", rows))

    def owner_of(self, thread_id: str) -> str | None:
        """The agent whose checkpoints our saver holds under this id."""
        owner: str | None = self._db.value(
            "SELECT s.name FROM threads t JOIN scopes s ON s.id = t.agent WHERE thread_id = ? AND ours = 1",
            thread_id,
        )
        return owner

    def is_reachable(self, thread: Thread) -> bool:
        """Whether our saver holds its checkpoints, as it also does when it serves a parent graph."""
        return bool(thread.ours) or (
            self.owner_of(thread.thread_id) is None
            and self._space.storage.saver.get_tuple({"configurable": {"thread_id": thread.thread_id}}) is not None
        )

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
            *(self._space.scope().id, up_to),
        )
        return count

    def mark_erased(self, thread_id: str) -> None:
        """So that what a foreign checkpointer still holds is not taken in again."""
        self._db.run("INSERT INTO erased_threads VALUES (?) ON CONFLICT DO NOTHING", digest(thread_id).hex())

    def was_erased(self, thread_id: str) -> bool:
        return bool(self._db.row("SELECT 1 FROM erased_threads WHERE digest = ?", digest(thread_id).hex()))
