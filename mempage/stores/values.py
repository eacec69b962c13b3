"""Checkpoint values, split into pieces so that what two checkpoints share is stored once.

Long strings, messages and containers become rows, and their holders keep a reference.
"""

import hashlib
from typing import Any

import ormsgpack
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, RemoveMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.base import SerializerProtocol

from mempage.context.convert import MAX_NESTING
from mempage.stores import codec
from mempage.stores.database import Sqlite

_REFERENCE, _MESSAGE, _OPAQUE = 1, 2, 3
# Part of the stored format: only ever add to the end.
_MESSAGE_TYPES: tuple[type[BaseMessage], ...] = (HumanMessage, AIMessage, SystemMessage, ToolMessage, RemoveMessage)
_ROW_BYTES = 64
_MAX_DEPTH = 40
_UNSET: tuple[Any, ...] = (None, [], {})
_OPTIONS = ormsgpack.OPT_REPLACE_SURROGATES
_THREAD_SHIFT = 32


def row_range(thread: int) -> tuple[int, int]:
    """A thread's rows are numbered within this range, so they lie together and need no index."""
    return thread << _THREAD_SHIFT, ((thread + 1) << _THREAD_SHIFT) - 1


class Values:
    """Packs and unpacks for one thread. Use it inside a transaction or a snapshot."""

    def __init__(self, db: Sqlite, serde: SerializerProtocol, thread: int) -> None:
        self._db = db
        self._serde = serde
        self._first, self._last = row_range(thread)
        self._known: dict[bytes, ormsgpack.Ext] = {}
        self._plain_messages: dict[tuple[Any, ...], ormsgpack.Ext] = {}

    def __len__(self) -> int:
        return len(self._known)

    def pack(self, value: Any, depth: int = 0, in_args: bool = False) -> Any:
        """Something small that msgpack can write and `unpack` turns back into `value`.

        A tool's arguments stay in their holder's row, so that redaction can tell them from structure.
        """
        kind = type(value)
        if kind is str:
            return value if len(value) < _ROW_BYTES else self._shared(value)
        if value is None or kind is bool or kind is float or (kind is int and abs(value) < 2**63):
            return value
        if depth < _MAX_DEPTH or (in_args and depth < _MAX_DEPTH + MAX_NESTING):
            if kind is list:
                items = [self.pack(item, depth + 1, in_args) for item in value]
                return items if in_args else self._shared(items)
            if kind is dict and all(type(key) is str for key in value):
                fields = {key: self.pack(item, depth + 1, in_args or key == "args") for key, item in value.items()}
                return fields if in_args else self._shared(fields)
            if kind in _MESSAGE_TYPES:
                return self._pack_message(value, depth)
        return self._shared(self._tagged(_OPAQUE, self._serde.dumps_typed(value)))

    def _pack_message(self, message: BaseMessage, depth: int) -> Any:
        plain = _plain_key(message)
        if plain and (known := self._plain_messages.get(plain)):
            return known
        fields = {
            name: self.pack(item, depth + 1)
            for name, item in (vars(message) | (message.model_extra or {})).items()
            if name != "type" and (name == "content" or item not in _UNSET)
        }
        packed = self._shared(self._tagged(_MESSAGE, [_MESSAGE_TYPES.index(type(message)), fields]))
        if plain:
            self._plain_messages[plain] = packed
        return packed

    @staticmethod
    def _tagged(tag: int, value: Any) -> ormsgpack.Ext:
        return ormsgpack.Ext(tag, ormsgpack.packb(value, option=_OPTIONS))

    def _shared(self, packed: Any) -> Any:
        data = ormsgpack.packb(packed, option=_OPTIONS)
        if len(data) < _ROW_BYTES and type(packed) is not ormsgpack.Ext:
            return packed
        digest = _digest(data)
        if digest not in self._known:
            row = self._db.value(
                "INSERT INTO checkpoint_values VALUES "
                "(1 + coalesce((SELECT max(id) FROM checkpoint_values WHERE id BETWEEN ? AND ?), ?), ?) "
                "RETURNING id",
                *(self._first, self._last, self._first, codec.compress(data)),
            )
            number = row - self._first
            self._known[digest] = ormsgpack.Ext(_REFERENCE, number.to_bytes((number.bit_length() + 7) // 8))
        return self._known[digest]

    def unpack(self, packed: Any) -> Any:
        """Always new objects, since callers may change what they get."""
        return self._loads(ormsgpack.packb(packed))

    def _loads(self, data: bytes) -> Any:
        return ormsgpack.unpackb(data, ext_hook=self._resolve)

    def _resolve(self, tag: int, data: bytes) -> Any:
        if tag == _MESSAGE:
            kind, fields = self._loads(data)
            return _MESSAGE_TYPES[kind](**fields)
        if tag == _OPAQUE:
            return self._serde.loads_typed(tuple(ormsgpack.unpackb(data)))
        body = self._db.value("SELECT body FROM checkpoint_values WHERE id = ?", self._first + int.from_bytes(data))
        if body is None:
            raise codec.damaged()
        stored = codec.decompress(body)
        self._known[_digest(stored)] = reference = ormsgpack.Ext(_REFERENCE, data)
        value = self._loads(stored)
        if type(value) in _MESSAGE_TYPES and (plain := _plain_key(value)):
            self._plain_messages[plain] = reference
        return value

    def rewrite(self, row: int, body: bytes, change: Any) -> None:
        """Apply `change` to what one row holds itself. The rows that it refers to have their own turn."""
        stored = codec.decompress(body)
        rewritten = ormsgpack.packb(self._changed(stored, change), option=_OPTIONS)
        if rewritten != stored:
            self._db.run("UPDATE checkpoint_values SET body = ? WHERE id = ?", codec.compress(rewritten), row)

    def _changed(self, data: bytes, change: Any) -> Any:
        def within(tag: int, inner: bytes) -> ormsgpack.Ext:
            if tag == _MESSAGE:
                return self._tagged(tag, self._changed(inner, change))
            if tag == _OPAQUE:
                value = self._resolve(tag, inner)
                if (changed := change(value)) is not value:
                    return self._tagged(tag, self._serde.dumps_typed(changed))
            return ormsgpack.Ext(tag, inner)

        return change(ormsgpack.unpackb(data, ext_hook=within))


def _plain_key(message: BaseMessage) -> tuple[Any, ...] | None:
    """All there is to a short message that has just a type, an id and text, as most have."""
    filled = sum(map(bool, vars(message).values()))
    if filled == 3 and message.id and type(message) in (HumanMessage, AIMessage) and not message.model_extra:
        content = message.content
        return (message.type, message.id, content) if type(content) is str and 0 < len(content) < 10_000 else None
    return None


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()


def keep_references(data: bytes) -> Any:
    """Decode a record, leaving its packed values packed."""
    return ormsgpack.unpackb(data, ext_hook=ormsgpack.Ext)
