"""Moves the checkpoints of format 1, which are in the tables of LangGraph's `PostgresSaver`, to our own saver."""

from itertools import groupby
from typing import Any

from langchain_core.runnables import RunnableConfig

from mempage.stores.checkpoints.compact import CompactSaver
from mempage.stores.sql import codec
from mempage.stores.sql.database import Database

_OF = "WHERE thread_id = ? AND checkpoint_ns = ?"


def is_left(db: Database) -> bool:
    return bool(db.value("SELECT to_regclass('checkpoints_1')::text"))


def move_checkpoints(db: Database, saver: CompactSaver) -> None:
    """A thread at a time, so an interrupted run loses little. The caller holds the migration lock."""
    for place in db.rows("SELECT DISTINCT thread_id, checkpoint_ns FROM checkpoints_1"):
        with db.transaction():
            previous = None
            for checkpoint_id in db.column(f"SELECT checkpoint_id FROM checkpoints_1 {_OF} ORDER BY 1", *place):
                _move(db, saver, place, checkpoint_id, previous)
                previous = checkpoint_id
            db.run(f"DELETE FROM checkpoints_1 {_OF}", *place)
    db.run("DROP TABLE IF EXISTS checkpoints_1, checkpoint_blobs, checkpoint_writes, checkpoint_migrations")


def _numbers(versions: dict[str, Any]) -> dict[str, int]:
    return {channel: int(str(version).partition(".")[0]) for channel, version in versions.items()}


def _move(db: Database, saver: CompactSaver, place: tuple[str, ...], checkpoint_id: str, previous: str | None) -> None:
    def at(checkpoint_id: str | None) -> RunnableConfig:
        return {"configurable": {"thread_id": place[0], "checkpoint_ns": place[1], "checkpoint_id": checkpoint_id}}

    def loaded(kind: str, blob: bytes) -> Any:
        return saver.serde.loads_typed((kind[:-2], codec.decompress(blob)) if kind.endswith("+z") else (kind, blob))

    this = (f"{_OF} AND checkpoint_id = ?", *place, checkpoint_id)
    ((parent, checkpoint, metadata),) = db.rows(
        f"SELECT parent_checkpoint_id, checkpoint, metadata FROM checkpoints_1 {this[0]}", *this[1:]
    )
    versions = checkpoint["channel_versions"]
    blobs = db.rows(
        "SELECT b.* FROM unnest(?::text[], ?::text[]) AS wanted (name, number), LATERAL "
        f"(SELECT channel, type, blob FROM checkpoint_blobs {_OF} AND channel = name AND version = number LIMIT 1) b",
        *(list(versions), list(map(str, versions.values())), *place),
    )
    values = {channel: loaded(kind, blob) for channel, kind, blob in blobs if kind != "empty"}
    checkpoint |= {
        "channel_values": (checkpoint.get("channel_values") or {}) | values,
        "channel_versions": _numbers(versions),
        "versions_seen": {node: _numbers(seen) for node, seen in checkpoint["versions_seen"].items()},
    }
    writes = db.rows(
        f"SELECT task_id, task_path, channel, type, blob FROM checkpoint_writes {this[0]} ORDER BY 1, idx < 0, idx",
        *this[1:],
    )
    # Before their checkpoint, since the saver may hold back those that come after it.
    for task, own in groupby(writes, lambda write: write[:2]):
        saver.put_writes(at(checkpoint_id), [(name, loaded(kind, blob)) for *_, name, kind, blob in own], *task)
    if parent and parent != previous:
        # Read by its id, so that the saver takes this for a fork and not for a race.
        saver.get_tuple(at(parent))
    saver.put(at(parent), checkpoint, metadata, checkpoint["channel_versions"])
