"""mempage's own checkpointer, with each message, summary and prompt stored once."""

import builtins
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import ormsgpack
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_checkpoint_metadata,
)

from mempage.entries import Entry
from mempage.errors import ThreadBusyError
from mempage.runtime.forks import in_each_child
from mempage.runtime.lru import Lru
from mempage.stores.checkpoints.format import PackedCheckpoint, Write, pack_id, read_writes, write_writes
from mempage.stores.checkpoints.saver import Saver, without_secrets
from mempage.stores.checkpoints.values import Values, row_range
from mempage.stores.locks import HELD_TURNS, Locks, turn_lock
from mempage.stores.sql import codec
from mempage.stores.sql.database import Database, Row, piecemeal

_AFTER_ALL_IDS = b"\xff"
# How the channels start that set off a graph's next step.
_NEXT_STEP = ("branch:", "__start__")
# Of a thread's cached values: what may be taken into its next run, and what one run may gather.
_KEPT_BYTES, _MAX_BYTES = 300_000, 4_000_000
# A row with an empty body only holds writes that arrived before their checkpoint.
_SAVED = "FROM checkpoints WHERE thread = ? AND length(body) > 0"
_NEW_THREAD = "INSERT INTO checkpoint_threads (thread_id, namespace) VALUES (?, ?) ON CONFLICT DO NOTHING"
_NEW_EPOCH = "UPDATE checkpoint_threads SET epoch = epoch + 1 WHERE id = ?"


class _Thread(NamedTuple):
    id: int
    epoch: int
    """Moves when stored values are rewritten."""
    pinned: bytes | None
    """The latest checkpoint, once the clock has been set back: ids follow the clock."""
    greatest: bytes | None

    @property
    def latest(self) -> bytes | None:
        return self.pinned or self.greatest


class _Task(NamedTuple):
    checkpoint_id: str
    id: str
    path: str
    writes: Sequence[tuple[str, Any]]


@dataclass
class _Run:
    """What this process last read or wrote of a thread, which the next checkpoint mostly repeats."""

    thread: _Thread
    values: Values
    checkpoint_id: str | None = None
    channels: dict[str, Any] = field(default_factory=dict)
    deferred: _Task | None = None


def _is_finished_node(run: _Run, task: _Task) -> bool:
    """If its writes are lost with the process, the step is replayed, as after a kill a moment earlier."""
    channels = {channel for channel, _ in task.writes}
    is_ours = "journal" in run.channels and task.path.startswith("~__pregel_pull")
    return is_ours and channels.isdisjoint(WRITES_IDX_MAP)


class CompactSaver(Saver):
    def __init__(self, db: Database, locks: Locks) -> None:
        super().__init__()
        self._db = db
        self._locks = locks
        self._start()
        in_each_child(self._start)

    def _start(self) -> None:
        self._deferring = threading.Lock()
        self._runs: Lru[tuple[str, str], _Run] = Lru(128)
        # Building on an older checkpoint is a fork if the caller asked for it by id, and a race if not.
        self._read_as_latest: Lru[tuple[int, str], bool] = Lru(1024)

    def _thread(self, key: tuple[str, str], lock: str = "") -> _Thread | None:
        row = self._db.row(
            "SELECT id, epoch, latest, (SELECT id FROM checkpoints WHERE thread = t.id AND length(body) > 0 "
            f"ORDER BY id DESC LIMIT 1) FROM checkpoint_threads t WHERE thread_id = ? AND namespace = ? {lock}",
            *key,
        )
        return _Thread(*row) if row else None

    @contextmanager
    def _writing(self, key: tuple[str, str]) -> Iterator[_Run]:
        # LangGraph writes from several threads, and none may find the run missing.
        with self._db.alone(key):
            with self._db.transaction():
                self._locks.fence(turn_lock(key[0]))
                run = self._run_for(key)
                # Until the commit succeeds, the run may know of rows that will never exist.
                with self._deferring:
                    self._runs.pop(key)
                    deferred, run.deferred = run.deferred, None
                if deferred:
                    self._store(run, deferred)
                yield run
            self._runs.put(key, run)

    def _run_for(self, key: tuple[str, str]) -> _Run:
        # SQLite's transaction excludes other writers already.
        while not (thread := self._thread(key, "FOR UPDATE" if self._db.dialect == "postgres" else "")):
            self._db.run(_NEW_THREAD, *key)
        if run := self._cached_run(key, thread, _MAX_BYTES):
            run.thread = thread
        return run or _Run(thread, Values(self._db, self.serde, thread.id))

    def _cached_run(self, key: tuple[str, str], thread: _Thread, limit: int) -> _Run | None:
        run = self._runs.get(key)
        is_valid = run and (run.thread.id, run.thread.epoch) == (thread.id, thread.epoch)
        return run if run and is_valid and run.values.cached_bytes <= limit else None

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        key, wanted = _key(config), get_checkpoint_id(config)
        with self._db.alone(key), self._db.snapshot():
            if not (thread := self._thread(key)):
                return None
            packed_id = pack_id(wanted) if wanted else thread.latest
            if not (row := self._db.row(f"SELECT id, body, writes {_SAVED} AND id = ?", thread.id, packed_id)):
                return None
            earlier = self._cached_run(key, thread, _KEPT_BYTES)
            values = earlier.values if earlier else Values(self._db, self.serde, thread.id)
            record = PackedCheckpoint.read(row[0], row[1])
            loaded = _tuple(key, record, row[2], values)
            with self._deferring:
                # A reader beside a running turn leaves that turn's record alone.
                if not ((run := self._runs.get(key)) and run.deferred and run.checkpoint_id == record.id):
                    self._runs.put(key, _Run(thread, values, record.id, record.channels))
            self._read_as_latest.put((thread.id, record.id), not wanted)
            return loaded

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        return islice(self._matching(config, filter or {}, before), limit)

    def _matching(
        self, config: RunnableConfig | None, filter: dict[str, Any], before: RunnableConfig | None
    ) -> Iterator[CheckpointTuple]:
        wanted = config["configurable"] if config else {}
        sql = "SELECT id, thread_id, namespace FROM checkpoint_threads"
        threads = (
            self._db.rows(f"{sql} WHERE thread_id = ?", str(wanted["thread_id"]))
            if "thread_id" in wanted
            else self._db.rows(sql)
        )
        keys = {row[0]: row[1:] for row in threads if wanted.get("checkpoint_ns") in (None, row[2])}
        only = pack_id(wanted["checkpoint_id"]) if wanted.get("checkpoint_id") else None
        last = get_checkpoint_id(before) if before else None
        bound, bound_thread = pack_id(last) if last else _AFTER_ALL_IDS, 0
        one = len(keys) == 1
        while rows := self._db.rows(
            f"SELECT thread, id, body, writes FROM checkpoints WHERE thread {'= ?' if one else 'IN (*)'} "
            "AND length(body) > 0 AND id BETWEEN ? AND ? AND (id < ? OR thread < ?) "
            "ORDER BY id DESC, thread DESC LIMIT 50",
            *(next(iter(keys)) if one else [*keys], only or b"", only or bound, bound, bound_thread),
        ):
            for thread, checkpoint_id, body, writes in rows:
                record, values = PackedCheckpoint.read(checkpoint_id, body), Values(self._db, self.serde, thread)
                with self._db.snapshot():
                    metadata = values.unpack(record.metadata)
                    matches = all(metadata.get(name) == value for name, value in filter.items())
                    loaded = _tuple(keys[thread], record, writes, values) if matches else None
                if loaded:
                    yield loaded
            bound_thread, bound = rows[-1][:2]

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        key, parent, packed_id = _key(config), get_checkpoint_id(config), pack_id(checkpoint["id"])
        with self._writing(key) as run:
            thread = run.thread
            if not key[1] and "journal" in checkpoint["channel_values"]:
                self._refuse_race(thread, parent, checkpoint["id"])
            unchanged = run.channels if parent and run.checkpoint_id == parent else {}
            channels = {
                name: unchanged[name] if name in unchanged and name not in new_versions else run.values.pack(v)
                for name, v in checkpoint["channel_values"].items()
            }
            about = get_checkpoint_metadata(without_secrets(config), metadata)
            packed = {name: run.values.pack(v) for name, v in about.items()}
            self._db.run(
                "INSERT INTO checkpoints (thread, id, body) VALUES (?, ?, ?) "
                "ON CONFLICT (thread, id) DO UPDATE SET body = excluded.body",
                thread.id,
                packed_id,
                PackedCheckpoint.of(checkpoint, parent, channels, packed, run.values).write(),
            )
            if "journal" in channels and (thread.pinned or (thread.greatest or b"") > packed_id):
                self._db.run("UPDATE checkpoint_threads SET latest = ? WHERE id = ?", packed_id, thread.id)
            run.checkpoint_id, run.channels = checkpoint["id"], channels
            self._read_as_latest.put((thread.id, checkpoint["id"]), True)
        values = checkpoint["channel_values"]
        if not (values.get("__pregel_tasks") or any(name.startswith(_NEXT_STEP) for name in values)):
            self._come_to_rest(config)
        return _config(key, checkpoint["id"])

    def _come_to_rest(self, config: RunnableConfig) -> None:
        """An app's own graph is about to answer its caller. Ours holds the turn, and syncs when that ends."""
        if not (config["configurable"].get("checkpoint_ns") or HELD_TURNS in config["configurable"]):
            self._db.sync()

    def _refuse_race(self, thread: _Thread, parent: str | None, checkpoint_id: str) -> None:
        overtaken = parent and thread.latest not in (None, pack_id(parent), pack_id(checkpoint_id))
        if parent and overtaken and self._read_as_latest.get((thread.id, parent)):
            raise ThreadBusyError("Another run wrote to this thread meanwhile. Send the message again.")

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        key, checkpoint_id = _key(config), config["configurable"]["checkpoint_id"]
        task = _Task(checkpoint_id, task_id, task_path, writes)
        with self._deferring:
            # Our nodes run alone, and their checkpoint follows at once. One commit for both halves the
            # commits, and keeps LangGraph's threads from taking turns at each statement.
            run = self._runs.get(key)
            if run and run.checkpoint_id == checkpoint_id and not run.deferred and _is_finished_node(run, task):
                run.deferred = task
                return
        with self._writing(key) as run:
            self._store(run, task)
        if any(channel == "__interrupt__" for channel, _ in writes):
            self._come_to_rest(config)

    def _store(self, run: _Run, task: _Task) -> None:
        row = (run.thread.id, pack_id(task.checkpoint_id))
        stored = self._db.value("SELECT writes FROM checkpoints WHERE thread = ? AND id = ?", *row)
        merged = {(write.task, write.index_in_task): write for write in read_writes(stored)}
        for index, (channel, value) in enumerate(task.writes):
            slot = WRITES_IDX_MAP.get(channel, index)
            # An error, interrupt or resume replaces the last; an ordinary write is made once.
            if slot < 0 or (task.id, slot) not in merged:
                merged[task.id, slot] = Write(task.path, task.id, slot, channel, run.values.pack(value))
        self._db.run(
            "INSERT INTO checkpoints VALUES (?, ?, ?, ?) "
            "ON CONFLICT (thread, id) DO UPDATE SET writes = excluded.writes",
            *(*row, b"", write_writes(merged.values())),
        )

    def _namespaces(self, thread_id: str) -> builtins.list[int]:
        return self._db.column("SELECT id FROM checkpoint_threads WHERE thread_id = ? ORDER BY id", str(thread_id))

    def namespaces(self, thread_id: str) -> builtins.list[str]:
        """The graph's own, which is empty, and those of graphs that ran inside it."""
        return self._db.column("SELECT namespace FROM checkpoint_threads WHERE thread_id = ?", thread_id)

    def rename(self, thread_id: str, new: str) -> None:
        with self._db.transaction():
            self._locks.fence(turn_lock(thread_id))
            self._db.run("UPDATE checkpoint_threads SET thread_id = ? WHERE thread_id = ?", new, thread_id)

    def swap(self, thread_id: str, spare: str, is_wanted: Callable[[], bool]) -> bool:
        """The two change places at once, if that is still wanted by then."""
        with self._db.transaction():
            if wanted := is_wanted():
                for old, new in ((thread_id, f"{spare}'"), (spare, thread_id), (f"{spare}'", spare)):
                    self.rename(old, new)
        return wanted

    def delete_thread(self, thread_id: str) -> None:
        """Most of a long thread goes in pieces, oldest first, so that others need not wait."""
        for thread in self._namespaces(thread_id):
            first, last = row_range(thread)
            ids = self._db.column("SELECT id FROM checkpoints WHERE thread = ? ORDER BY id", thread)
            for piece in piecemeal(ids, 500):
                self._db.run("DELETE FROM checkpoints WHERE thread = ? AND id <= ?", thread, piece[-1])
            used = self._db.value("SELECT max(id) FROM checkpoint_values WHERE id BETWEEN ? AND ?", first, last)
            for (end,) in piecemeal([*range(first + 1000, used or first, 1000)], 1):
                self._db.run("DELETE FROM checkpoint_values WHERE id BETWEEN ? AND ?", first, end)
            with self._db.transaction():
                self._locks.fence(turn_lock(str(thread_id)))
                self._db.run("DELETE FROM checkpoints WHERE thread = ?", thread)
                self._db.run("DELETE FROM checkpoint_values WHERE id BETWEEN ? AND ?", first, last)
                self._db.run("DELETE FROM checkpoint_threads WHERE id = ?", thread)

    def _pages(self, thread: int) -> Iterator[builtins.list[Row]]:
        after = b""
        while rows := self._db.rows(
            "SELECT id, body, writes FROM checkpoints WHERE thread = ? AND id > ? ORDER BY id LIMIT 500",
            *(thread, after),
        ):
            yield rows
            after = rows[-1][0]

    def journals(self, thread_id: str) -> Iterator[builtins.list[Entry]]:
        """Oldest first, on all branches. Not those of graphs that ran inside it, which may be other agents'."""
        if found := self._thread((thread_id, "")):
            thread, previous = found.id, None
            for rows in self._pages(thread):
                for checkpoint_id, body, _ in rows:
                    packed = PackedCheckpoint.read(checkpoint_id, body).channels.get("journal") if body else None
                    if packed and ormsgpack.packb(packed) != previous:
                        previous = ormsgpack.packb(packed)
                        yield Values(self._db, self.serde, thread).unpack(packed)

    def metadata(self, thread_id: str) -> Iterator[dict[str, Any]]:
        for thread in self._namespaces(thread_id):
            values = Values(self._db, self.serde, thread)
            for rows in self._pages(thread):
                yield from (values.unpack(PackedCheckpoint.read(row, body).metadata) for row, body, _ in rows if body)

    def rewrite(self, thread_id: str, change: Callable[[Any], Any]) -> None:
        """Replace each stored value by `change(value)`, which returns its argument if that can stay."""
        for thread in self._namespaces(thread_id):
            self._db.run(_NEW_EPOCH, thread)
            values = Values(self._db, self.serde, thread)
            after, last = row_range(thread)
            while rows := self._db.rows(
                "SELECT id, body FROM checkpoint_values WHERE id > ? AND id <= ? ORDER BY id LIMIT 500",
                *(after, last),
            ):
                changed = [(new, row) for row, body in rows if (new := values.rewritten(body, change))]
                for piece in piecemeal(changed):
                    self._db.run_many("UPDATE checkpoint_values SET body = ? WHERE id = ?", piece)
                after = rows[-1][0]
            for rows in self._pages(thread):
                for ids in piecemeal([row[0] for row in rows if _changed(row, change) != row[1:]], 20):
                    self._rewrite_checkpoints(thread, ids, change)
            # Again, for a reader that cached old values meanwhile.
            self._db.run(_NEW_EPOCH, thread)

    def _rewrite_checkpoints(self, thread: int, ids: builtins.list[bytes], change: Callable[[Any], Any]) -> None:
        """Read anew, since an app's graph may have added writes meanwhile."""
        this = "WHERE thread = ? AND id = ?"
        with self._db.transaction():
            for each in ids:
                for row in self._db.rows(f"SELECT id, body, writes FROM checkpoints {this}", thread, each):
                    self._db.run(
                        f"UPDATE checkpoints SET body = ?, writes = ? {this}", *_changed(row, change), thread, each
                    )


def _changed(row: Row, change: Callable[[Any], Any]) -> Row:
    checkpoint_id, body, writes = row
    return (
        body and PackedCheckpoint.read(checkpoint_id, body).changed(change).write(),
        writes and write_writes(write.changed(change) for write in read_writes(writes)),
    )


def _key(config: RunnableConfig) -> tuple[str, str]:
    return str(config["configurable"]["thread_id"]), config["configurable"].get("checkpoint_ns", "")


def _config(key: tuple[str, str], checkpoint_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": key[0], "checkpoint_ns": key[1], "checkpoint_id": checkpoint_id}}


def _tuple(key: tuple[str, str], record: PackedCheckpoint, writes: bytes | None, values: Values) -> CheckpointTuple:
    try:
        return CheckpointTuple(
            _config(key, record.id),
            record.checkpoint(values),
            values.unpack(record.metadata),
            _config(key, record.parent) if record.parent else None,
            [(write.task, write.channel, values.unpack(write.value)) for write in read_writes(writes)],
        )
    except ormsgpack.MsgpackDecodeError as error:
        raise codec.damaged() from error
