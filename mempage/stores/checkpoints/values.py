"""Checkpoint values, split into pieces so that what two checkpoints share is stored once.

Long strings, messages and containers become rows, and their holders keep a reference.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import ormsgpack
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from mempage.entries.convert import MAX_NESTING
from mempage.stores.sql import codec
from mempage.stores.sql.database import Database

_REFERENCE, _MESSAGE, _OPAQUE = 1, 2, 3
# Part of the stored format: only ever add to the end.
_MESSAGE_TYPES: tuple[type[BaseMessage], ...] = (
    HumanMessage,
    AIMessage,
    SystemMessage,
    ToolMessage,
    RemoveMessage,
    ChatMessage,
)
_ROW_BYTES = 64
_MAX_DEPTH = 40
_UNSET: tuple[Any, ...] = (None, [], {})
_OPTIONS = ormsgpack.OPT_REPLACE_SURROGATES
# With these, msgpack refuses whatever would not come back as it went in.
_EXACT = (
    _OPTIONS
    | ormsgpack.OPT_PASSTHROUGH_BIG_INT
    | ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
_MAX_SNAPSHOT_BYTES = 20_000
_BYTES_PER_KEY = 150
_THREAD_SHIFT = 32
_READ_AHEAD = 128

Snapshot = tuple[type, bytes]
"""A container or message, whole. Taking one is far quicker than splitting the value."""


def row_range(thread: int) -> tuple[int, int]:
    """A thread's rows are numbered within this range, so they lie together and need no index."""
    return thread << _THREAD_SHIFT, ((thread + 1) << _THREAD_SHIFT) - 1


class Values:
    """Packs and unpacks for one thread. Use it inside a transaction or a snapshot."""

    def __init__(self, db: Database, serde: SerializerProtocol, thread: int) -> None:
        self._db = db
        self._serde = serde
        self._first, self._last = row_range(thread)
        self._by_digest: dict[bytes, ormsgpack.Ext] = {}
        self._by_snapshot: dict[Snapshot, ormsgpack.Ext] = {}
        self._snapshots: dict[bytes, Snapshot] = {}
        self._read_ahead: dict[int, bytes] = {}
        self.cached_bytes = 0

    def pack(self, value: Any, depth: int = 0, in_args: bool = False) -> Any:
        """Something small that msgpack can write and `unpack` turns back into `value`.

        A tool's arguments stay in their holder's row, so that redaction can tell them from structure.
        """
        kind = type(value)
        if kind is str:
            return value if len(value) < _ROW_BYTES else self._row(value)
        if value is None or kind is bool or kind is float or (kind is int and abs(value) < 2**63):
            return value
        if snapshot := _snapshot(value):
            if len(snapshot[1]) < _ROW_BYTES and kind in (list, dict):
                return value
            if not in_args and (known := self._by_snapshot.get(snapshot)):
                return known
        packed = self._split(value, depth, in_args)
        if in_args and type(packed) is not ormsgpack.Ext:
            return packed
        return self._row(packed, snapshot)

    def _split(self, value: Any, depth: int, in_args: bool) -> Any:
        kind = type(value)
        if depth < _MAX_DEPTH or (in_args and depth < _MAX_DEPTH + MAX_NESTING):
            if kind is list:
                return [self.pack(item, depth + 1, in_args) for item in value]
            if kind is dict and set(map(type, value)) <= {str}:
                return {key: self.pack(item, depth + 1, in_args or key == "args") for key, item in value.items()}
            if kind in _MESSAGE_TYPES:
                fields = {
                    name: self.pack(item, depth + 1)
                    for name, item in (vars(value) | (value.model_extra or {})).items()
                    if name != "type" and (name == "content" or item not in _UNSET)
                }
                return self._tagged(_MESSAGE, [_MESSAGE_TYPES.index(kind), fields])
        return self._tagged(_OPAQUE, self._serde.dumps_typed(value))

    @staticmethod
    def _tagged(tag: int, value: Any) -> ormsgpack.Ext:
        return ormsgpack.Ext(tag, ormsgpack.packb(value, option=_OPTIONS))

    def _row(self, packed: Any, snapshot: Snapshot | None = None) -> Any:
        data = ormsgpack.packb(packed, option=_OPTIONS)
        if len(data) < _ROW_BYTES and type(packed) is not ormsgpack.Ext:
            return packed
        digest = _digest(data)
        if known := self._by_digest.get(digest):
            return known
        row = self._db.value(
            "INSERT INTO checkpoint_values VALUES "
            "(1 + coalesce((SELECT max(id) FROM checkpoint_values WHERE id BETWEEN ? AND ?), ?), ?) RETURNING id",
            *(self._first, self._last, self._first, codec.compress(data)),
        )
        number = row - self._first
        return self._remember(number.to_bytes((number.bit_length() + 7) // 8), digest, snapshot)

    def _remember(self, number: bytes, digest: bytes, snapshot: Snapshot | None) -> ormsgpack.Ext:
        self._by_digest[digest] = reference = ormsgpack.Ext(_REFERENCE, number)
        self.cached_bytes += _BYTES_PER_KEY
        if snapshot:
            self._by_snapshot[snapshot], self._snapshots[number] = reference, snapshot
            self.cached_bytes += len(snapshot[1]) + _BYTES_PER_KEY
        return reference

    def unpack(self, packed: Any) -> Any:
        """Always new objects, since callers may change what they get."""
        try:
            return self._loads(ormsgpack.packb(packed))
        finally:
            self._read_ahead.clear()

    def _body(self, row: int) -> bytes:
        """Values that are read together were mostly written together, and each query to a server is a round trip."""
        if row not in self._read_ahead:
            span = _READ_AHEAD if self._db.dialect == "postgres" else 1
            self._read_ahead |= self._db.rows(
                "SELECT id, body FROM checkpoint_values WHERE id BETWEEN ? AND ? AND (id = ? OR length(body) < 4096)",
                *(first := row - row % span, first + span - 1, row),
            )
        if row not in self._read_ahead:
            raise codec.damaged()
        return self._read_ahead[row]

    def _loads(self, data: bytes) -> Any:
        return _unpacked(data, self._resolve)

    def _resolve(self, tag: int, data: bytes) -> Any:
        if tag == _MESSAGE:
            kind, fields = self._loads(data)
            return _MESSAGE_TYPES[kind](**fields)
        if tag == _OPAQUE:
            return self._serde.loads_typed(tuple(ormsgpack.unpackb(data)))
        if snapshot := self._snapshots.get(data):
            kind, value = snapshot[0], ormsgpack.unpackb(snapshot[1])
            return value if kind in (list, dict) else kind(**value)
        stored = codec.decompress(self._body(self._first + int.from_bytes(data)))
        value = self._loads(stored)
        self._remember(data, _digest(stored), _snapshot(value))
        return value

    def rewritten(self, body: bytes, change: Any) -> bytes | None:
        """A row with `change` applied to what it holds itself, unless it stays. Those it refers to have their turn."""
        stored = codec.decompress(body)
        rewritten = ormsgpack.packb(self._changed(stored, change), option=_OPTIONS)
        return None if rewritten == stored else codec.compress(rewritten)

    def _changed(self, data: bytes, change: Any) -> Any:
        def within(tag: int, inner: bytes) -> ormsgpack.Ext:
            if tag == _MESSAGE:
                return self._tagged(tag, self._changed(inner, change))
            if tag == _OPAQUE:
                value = self._resolve(tag, inner)
                if (changed := change(value)) is not value:
                    return self._tagged(tag, self._serde.dumps_typed(changed))
            return ormsgpack.Ext(tag, inner)

        return change(_unpacked(data, within))


def _unpacked(data: bytes, hook: Callable[[int, bytes], Any]) -> Any:
    """msgpack reports whatever its hook raises as a ValueError, even a lost connection or Ctrl-C."""
    raised: list[BaseException] = []

    def watched(tag: int, inner: bytes) -> Any:
        try:
            return hook(tag, inner)
        except BaseException as error:
            raised.append(error)
            raise

    try:
        return ormsgpack.unpackb(data, ext_hook=watched)
    except ValueError:
        if raised:
            raise raised.pop() from None
        raise


def _snapshot(value: Any) -> Snapshot | None:
    kind = type(value)
    if kind in _MESSAGE_TYPES and not value.model_extra:
        value = vars(value)
    elif kind is not dict and kind is not list:
        return None
    try:
        data = ormsgpack.packb(value, option=_EXACT)
    except ormsgpack.MsgpackEncodeError:
        return None
    return (kind, data) if len(data) <= _MAX_SNAPSHOT_BYTES else None


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()


def keep_references(data: bytes) -> Any:
    """Decode a record, leaving its packed values packed."""
    return ormsgpack.unpackb(data, ext_hook=ormsgpack.Ext)
