"""LangGraph's `PostgresSaver` on our pool: compressed, fenced, and open to redaction."""

import builtins
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from datetime import datetime
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
)
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from psycopg.types.json import Jsonb

from mempage.entries import Entry
from mempage.errors import StorageError
from mempage.stores.checkpoints.saver import Saver
from mempage.stores.locks import Locks, turn_lock
from mempage.stores.postgres.database import Postgres
from mempage.stores.postgres.server import Connection
from mempage.stores.sql import codec
from mempage.stores.sql.database import Row

_PAGE = 100
_MAX_SKEW_SECONDS = 5
_COMPRESSED = "+z"
_BLOB_KEY = ("checkpoint_ns", "channel", "version")
_CHECKPOINT_KEY = ("checkpoint_ns", "checkpoint_id")
_WRITE_KEY = (*_CHECKPOINT_KEY, "task_id", "idx")


class _Compressing(JsonPlusSerializer):
    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        kind, data = super().dumps_typed(obj)
        packed = codec.compress(data)
        return (kind + _COMPRESSED, packed) if len(packed) < len(data) else (kind, data)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, body = data
        if kind.endswith(_COMPRESSED):
            kind, body = kind.removesuffix(_COMPRESSED), codec.decompress(body)
        return super().loads_typed((kind, body))


class PooledSaver(PostgresSaver, Saver):
    """Each method borrows a connection for its thread, which the base class then finds as `conn`."""

    # Looks each blob up by its key. As a plain join, the planner may read all of a long thread's instead.
    SELECT_SQL = PostgresSaver.SELECT_SQL.replace(
        "join checkpoint_blobs bl",
        "join lateral (select * from checkpoint_blobs b where (b.thread_id, b.checkpoint_ns, b.channel, b.version) = "
        "(checkpoints.thread_id, checkpoints.checkpoint_ns, jsonb_each_text.key, jsonb_each_text.value) limit 1) bl",
    )

    def __init__(self, db: Postgres, locks: Locks) -> None:
        super().__init__(None, serde=_Compressing())  # type: ignore[arg-type]
        # The base class would let one thread in at a time.
        self.lock = nullcontext()  # type: ignore[assignment]
        self._db = db
        self._locks = locks

    @property
    def conn(self) -> Connection:
        return self._db.current

    @conn.setter
    def conn(self, _: Any) -> None:
        """The base class's constructor sets it."""

    def is_set_up(self) -> bool:
        return bool(
            self._db.value("SELECT to_regclass('checkpoint_migrations')::text")
            and self._db.row("SELECT 1 FROM checkpoint_migrations WHERE v = ?", len(self.MIGRATIONS) - 1)
        )

    def setup(self) -> None:
        with self._db.connection():
            super().setup()
        # The primary keys cover these. Given the choice, the planner reads a whole thread to load one checkpoint.
        for table in ("checkpoints", "checkpoint_blobs", "checkpoint_writes"):
            self._db.run(f"DROP INDEX IF EXISTS {table}_thread_id_idx")
        # The planner's statistics would keep samples of these, which outlive an erasure.
        self._db.run("ALTER TABLE checkpoints ALTER checkpoint SET STATISTICS 0, ALTER metadata SET STATISTICS 0")
        for table in ("checkpoint_blobs", "checkpoint_writes"):
            self._db.run(f"ALTER TABLE {table} ALTER blob SET STATISTICS 0")

    def get_next_version(self, current: str | None, channel: None) -> str:
        """Like the base class's in a third of the length, since a checkpoint lists some twenty."""
        step = int(str(current or 0).partition(".")[0]) + 1
        # The random part keeps apart the values of two forks.
        return f"{step:09}.{secrets.token_urlsafe(6)}"

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        with self._db.connection():
            found = super().get_tuple(_normal(config))
        # The base class takes the greatest id for the newest, and ids follow each worker's own clock.
        ahead = datetime.fromisoformat(found.checkpoint["ts"]).timestamp() - time.time() if found else 0
        if 0 < ahead <= _MAX_SKEW_SECONDS:
            time.sleep(ahead)
        return found

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """In pages, so that a slow reader holds no connection and a long thread fits in memory."""
        while size := _PAGE if limit is None else min(limit, _PAGE):
            with self._db.connection():
                page = [*super().list(config and _normal(config), filter=filter, before=before, limit=size)]
            yield from page
            if len(page) < size:
                return
            before, limit = page[-1].config, limit and limit - size

    def get_delta_channel_history(self, *, config: RunnableConfig, channels: Sequence[str]) -> Mapping[str, Any]:
        with self._db.connection():
            return super().get_delta_channel_history(config=_normal(config), channels=channels)

    @contextmanager
    def _writing(self, thread_id: object) -> Iterator[None]:
        with self._db.transaction():
            self._locks.fence(turn_lock(str(thread_id)))
            yield

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        if "journal" in checkpoint["channel_values"] and checkpoint["id"] < (get_checkpoint_id(config) or ""):
            raise StorageError(
                f"This machine's clock is over {_MAX_SKEW_SECONDS} s behind that of the thread's last writer, "
                "which would lose the turn. Synchronise the workers' clocks."
            )
        with self._writing(config["configurable"]["thread_id"]):
            return super().put(_normal(config), checkpoint, metadata, new_versions)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        with self._writing(config["configurable"]["thread_id"]):
            super().put_writes(_normal(config), writes, task_id, task_path)

    def delete_thread(self, thread_id: str) -> None:
        with self._writing(thread_id):
            super().delete_thread(thread_id)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        raise NotImplementedError("Old checkpoints are the record of recall memory. Use Memory.delete_thread.")

    def _pages(self, table: str, key: Sequence[str], columns: str, thread_id: str) -> Iterator[builtins.list[Row]]:
        """A thread's rows, each with its key first."""
        keys, after, last = ", ".join(key), "", builtins.list[Any]()
        while rows := self._db.rows(
            f"SELECT {keys}, {columns} FROM {table} WHERE thread_id = ? {after} ORDER BY {keys} LIMIT ?",
            *(thread_id, *last, _PAGE),
        ):
            yield rows
            after, last = f"AND ({keys}) > ({', '.join('?' * len(key))})", [*rows[-1][: len(key)]]

    def namespaces(self, thread_id: str) -> builtins.list[str]:
        return self._db.column("SELECT DISTINCT checkpoint_ns FROM checkpoints WHERE thread_id = ?", thread_id)

    def journals(self, thread_id: str) -> Iterator[builtins.list[Entry]]:
        columns = "type, CASE WHEN channel = 'journal' AND checkpoint_ns = '' THEN blob END"
        for rows in self._pages("checkpoint_blobs", _BLOB_KEY, columns, thread_id):
            yield from (self.serde.loads_typed((kind, blob)) for *_, kind, blob in rows if blob)

    def rewrite(self, thread_id: str, change: Callable[[Any], Any]) -> None:
        def in_blob(channel: str, kind: str, blob: bytes | None) -> Row | None:
            before = {channel: blob and self.serde.loads_typed((kind, blob))}
            return None if (after := change(before)) is before else self.serde.dumps_typed(after[channel])

        def in_checkpoint(checkpoint: dict[str, Any], metadata: dict[str, Any]) -> Row | None:
            before = [checkpoint["channel_values"], metadata]
            if (after := change(before)) is before:
                return None
            return Jsonb(checkpoint | {"channel_values": after[0]}), Jsonb(after[1])

        tables: Sequence[tuple[str, Sequence[str], str, str, Callable[..., Row | None]]] = (
            ("checkpoint_blobs", _BLOB_KEY, "channel AS name, type, blob", "type, blob", in_blob),
            ("checkpoint_writes", _WRITE_KEY, "channel, type, blob", "type, blob", in_blob),
            ("checkpoints", _CHECKPOINT_KEY, "checkpoint, metadata", "checkpoint, metadata", in_checkpoint),
        )
        for table, key, read, written, changed in tables:
            same_row = " AND ".join(f"{column} = ?" for column in (*key, "thread_id"))
            for rows in self._pages(table, key, read, thread_id):
                updates = [(*new, *row[: len(key)], thread_id) for row in rows if (new := changed(*row[len(key) :]))]
                with self._writing(thread_id) if updates else nullcontext():
                    self._db.run_many(f"UPDATE {table} SET ({written}) = (?, ?) WHERE {same_row}", updates)


def _normal(config: RunnableConfig) -> RunnableConfig:
    """Thread ids may be numbers or UUIDs, as with the embedded saver."""
    configurable = config["configurable"]
    return {**config, "configurable": configurable | {"thread_id": str(configurable["thread_id"])}}
