"""The bytes of a checkpoint and its writes.

A turn makes about nine checkpoints, so their bookkeeping would outweigh the messages. Known names
become small numbers, ids become 16 bytes and versions are counted back from the newest.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import chain, islice, repeat
from operator import itemgetter, sub
from typing import Any, NamedTuple, Self, cast

import ormsgpack
from langgraph.checkpoint.base import Checkpoint

from mempage.stores.checkpoints.values import Values, keep_references
from mempage.stores.sql import codec

# Part of the stored format: only ever add to the end. A name that is not here is stored as text.
_NAMES = """__start__|receive|compile_context|compact|call_model|approve|dispatch_tools
branch:to:__start__|branch:to:receive|branch:to:compile_context|branch:to:compact|branch:to:call_model
branch:to:approve|branch:to:dispatch_tools|~__pregel_pull, __start__|~__pregel_pull, receive
~__pregel_pull, compile_context|~__pregel_pull, compact|~__pregel_pull, call_model|~__pregel_pull, approve
~__pregel_pull, dispatch_tools|messages|owner|head|journal|turn|prompt|blocks|tokens|scale
__input__|__interrupt__|source|step|parents|run_id""".replace("\n", "|").split("|")
_NUMBERS = {name: number for number, name in enumerate(_NAMES)}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_STANDARD = {"v", "id", "ts", "channel_values", "channel_versions", "versions_seen", "updated_channels"}
_OPTIONS = ormsgpack.OPT_REPLACE_SURROGATES


@lru_cache(256)
def pack_id(text: str) -> bytes:
    """Keeps the order of ids. One that is no UUID is kept as text, behind a byte that no UUID6 has."""
    if len(text) == 36:
        try:
            packed = bytes.fromhex(text.replace("-", ""))
        except ValueError:
            packed = b""
        if len(packed) == 16 and packed[0] < 0xFE and unpack_id(packed) == text:
            return packed
    return b"\xfe" + text.encode()


def unpack_id(data: bytes) -> str:
    if data[0] == 0xFE:
        return data[1:].decode()
    digits = data.hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def _name(number: int | str) -> str:
    return number if isinstance(number, str) else _NAMES[number]


def _numbered(names: Collection[str]) -> list[int | str]:
    return list(map(_NUMBERS.get, names, names))


def _flat(mapping: dict[str, Any]) -> list[Any]:
    return _numbered(mapping) + list(mapping.values())


def _mapping(flat: list[Any]) -> dict[str, Any]:
    half = len(flat) // 2
    return dict(zip(map(_name, flat[:half]), flat[half:], strict=True))


def _pack_versions(checkpoint: Checkpoint) -> list[Any]:
    """The channels' versions and those that each node has seen, joined end to end."""
    tables = [checkpoint["channel_versions"], *checkpoint["versions_seen"].values()]
    versions: list[Any] = list(chain.from_iterable(map(dict.values, tables)))
    newest = max(versions) if set(map(type, versions)) == {int} else None
    return [
        _numbered(checkpoint["versions_seen"]),
        list(map(len, tables)),
        _numbered(list(chain.from_iterable(tables))),
        newest,
        _counted_back(newest, versions),
    ]


def _unpack_versions(packed: list[Any]) -> dict[str, Any]:
    nodes, sizes, channels, newest, versions = packed
    pairs = zip(map(_name, channels), _counted_back(newest, versions), strict=True)
    current, *seen = (dict(islice(pairs, size)) for size in sizes)
    return {"channel_versions": current, "versions_seen": dict(zip(map(_name, nodes), seen, strict=True))}


def _counted_back(newest: int | None, versions: list[Any]) -> list[Any]:
    """Its own inverse."""
    return versions if newest is None else list(map(sub, repeat(newest), versions))


def _pack_time(text: str) -> int | str:
    try:
        micros = (datetime.fromisoformat(text) - _EPOCH) // timedelta(microseconds=1)
    except (TypeError, ValueError):
        return text
    return micros if _unpack_time(micros) == text else text


def _unpack_time(packed: int | str) -> str:
    return packed if isinstance(packed, str) else (_EPOCH + timedelta(microseconds=packed)).isoformat()


def _loads(body: bytes) -> Any:
    try:
        return keep_references(codec.decompress(body))
    except ValueError as error:
        raise codec.damaged() from error


@dataclass(frozen=True)
class PackedCheckpoint:
    """A checkpoint whose channels and metadata are still packed."""

    id: str
    parent: str | None
    channels: dict[str, Any]
    metadata: dict[str, Any]
    bookkeeping: list[Any]

    @classmethod
    def of(
        cls,
        checkpoint: Checkpoint,
        parent: str | None,
        channels: dict[str, Any],
        metadata: dict[str, Any],
        values: Values,
    ) -> Self:
        updated = checkpoint.get("updated_channels")
        bookkeeping = [
            checkpoint["v"],
            _pack_time(checkpoint["ts"]),
            _pack_versions(checkpoint),
            updated and _numbered(updated),
            {name: values.pack(value) for name, value in checkpoint.items() if name not in _STANDARD},
        ]
        return cls(checkpoint["id"], parent, channels, metadata, bookkeeping)

    def checkpoint(self, values: Values) -> Checkpoint:
        version, time, versions, updated, extra = self.bookkeeping
        checkpoint = {
            "v": version,
            "id": self.id,
            "ts": _unpack_time(time),
            "channel_values": values.unpack(self.channels),
            **_unpack_versions(versions),
            "updated_channels": updated and [_name(number) for number in updated],
            **values.unpack(extra),
        }
        return cast(Checkpoint, checkpoint)

    def changed(self, change: Callable[[Any], Any]) -> Self:
        return replace(self, channels=change(self.channels), metadata=change(self.metadata))

    def write(self) -> bytes:
        fields = [self.parent and pack_id(self.parent), _flat(self.channels), _flat(self.metadata)]
        return codec.compress(ormsgpack.packb(fields + self.bookkeeping, option=_OPTIONS))

    @classmethod
    def read(cls, packed_id: bytes, body: bytes) -> Self:
        parent, channels, metadata, *bookkeeping = _loads(body)
        return cls(
            unpack_id(packed_id),
            parent and unpack_id(parent),
            _mapping(channels),
            _mapping(metadata),
            bookkeeping,
        )


class Write(NamedTuple):
    path: str
    task: str
    index_in_task: int
    channel: str
    value: Any

    def changed(self, change: Callable[[Any], Any]) -> "Write":
        return self._replace(value=change({self.channel: self.value})[self.channel])


def write_writes(writes: Iterable[Write]) -> bytes:
    tasks: dict[tuple[str, str], list[Any]] = {}
    for path, task, index, channel, value in sorted(writes, key=itemgetter(0, 1, 2)):
        row = tasks.setdefault((path, task), [_NUMBERS.get(path, path), pack_id(task)])
        row += (index, _NUMBERS.get(channel, channel), value)
    return codec.compress(ormsgpack.packb(list(tasks.values()), option=_OPTIONS))


def read_writes(body: bytes | None) -> list[Write]:
    return [
        Write(_name(path), unpack_id(task), flat[at], _name(flat[at + 1]), flat[at + 2])
        for path, task, *flat in (_loads(body) if body else ())
        for at in range(0, len(flat), 3)
    ]
