"""Compression for small records."""

from typing import Any

import ormsgpack
import zstandard

from mempage.errors import StorageError

# Part of the stored format: data written with this dictionary can only be read with it.
_COMMON = [
    ["the", " and ", " that ", " with ", " have ", " you ", " for ", " this ", " about ", " what ", "ing "],
    {"id": "", "role": "user", "text": "", "time": 0.0, "key": "", "parent": "", "imported": True},
    {"id": "", "role": "tool", "text": "", "time": 0.0, "name": "", "call_id": "call_", "args": {}},
    {
        "id": "",
        "role": "assistant",
        "calls": [
            {
                "id": "call_",
                "name": "send_message",
                "args": {"inner_thoughts": "", "request_heartbeat": True},
                "sent": True,
            }
        ],
        "tokens": [],
    },
    ["core_memory_save", "section", "human", "memory", "conversation_search", "query", "archival_memory_"],
    [0, {"content": "", "id": "lc_"}, "input", "loop", {"agent_id": "default", "thread": "main"}],
    dict.fromkeys(["instructions", "tools", "core", "summary", "messages", "recalled", "status", "reply"], 0),
    {"system": "", "summary": ""},
    {label: {"value": "", "version": 1, "cut": False} for label in ("human", "agent")},
    {"steps": 0, "waiting": True, "heard": [0, 0], "next": "compile_context"},
    {"steps": 1, "waiting": True, "heard": [0, 0], "next": "call_model"},
    {"steps": 1, "waiting": False, "heard": [0, 0], "next": "dispatch_tools"},
    {"steps": 2, "waiting": False, "heard": [0, 0], "next": "__end__", "stop_reason": "reply"},
]
_DICTIONARY = zstandard.ZstdCompressionDict(ormsgpack.packb(_COMMON), dict_type=zstandard.DICT_TYPE_RAWCONTENT)
_FORMAT = zstandard.FORMAT_ZSTD1_MAGICLESS
_RAW, _PACKED = b"\0", b"\1"
_WORTH_PACKING = 48
_READ_BYTES = 4096


_PARAMETERS = zstandard.ZstdCompressionParameters.from_level(
    3, source_size=4096, format=_FORMAT, write_dict_id=False, write_content_size=True, write_checksum=True, min_match=4
)
# Pools, since a coder is costly to make, serves one thread at a time, and LangGraph's threads last one turn.
_writers: list[zstandard.ZstdCompressor] = []
_readers: list[zstandard.ZstdDecompressor] = []


def compress(data: bytes) -> bytes:
    if len(data) < _WORTH_PACKING:
        return _RAW + data
    try:
        writer = _writers.pop()
    except IndexError:
        writer = zstandard.ZstdCompressor(dict_data=_DICTIONARY, compression_params=_PARAMETERS)
    packed = writer.compress(data)
    _writers.append(writer)
    return _PACKED + packed if len(packed) < len(data) else _RAW + data


def decompress(data: bytes) -> bytes:
    if data[:1] == _RAW:
        return data[1:]
    try:
        reader = _readers.pop()
    except IndexError:
        reader = zstandard.ZstdDecompressor(dict_data=_DICTIONARY, format=_FORMAT)
    try:
        unpacked = reader.decompressobj(write_size=_READ_BYTES).decompress(data[1:])
    except zstandard.ZstdError as error:
        raise damaged() from error
    _readers.append(reader)
    return unpacked


def damaged() -> StorageError:
    return StorageError("A stored record is damaged. Run `mempage reindex`, or restore from a backup.")


def encode(value: Any) -> bytes:
    return compress(ormsgpack.packb(value))


def decode(data: bytes) -> Any:
    try:
        return ormsgpack.unpackb(decompress(data))
    except ValueError as error:
        raise damaged() from error
