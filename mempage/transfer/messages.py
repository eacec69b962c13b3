"""Existing history, in the forms that LangChain and OpenAI give it, as entries."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, ChatMessage, convert_to_messages

from mempage.entries import Entry, to_json
from mempage.entries.convert import entry_of, link_results
from mempage.errors import InputError
from mempage.language.times import AmbiguousDate, timestamp
from mempage.records import Message
from mempage.stores.agent_store import AgentStore
from mempage.stores.embedding import check_embedder
from mempage.stores.recall.embedding import embed_batch
from mempage.stores.recall.history import add_history

OPENING_MESSAGES = 20
ROLE_NAMES = {
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "ai", "model", "bot", "gpt", "chatgpt", "gemini"], "assistant"),
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["tool", "function"], "tool"),
}
# Best first, in lower case and without separators.
_TIME_FIELDS = "time timestamp createdat createtime created datetime date".split()
_OTHER_TIME_FIELDS = (
    "sentat ts timestampms timems createdatms createdtime createdon creationtime creationdate sendtime senddate "
    "senttime sent postedat insertedat unixtime epoch 时间 日期"
).split()
_RANKS = {name: rank for rank, name in enumerate(_TIME_FIELDS + _OTHER_TIME_FIELDS)}
_HOLDERS = ("additional_kwargs", "response_metadata", "metadata", "meta")
# 1973. A smaller number counts something other than Unix seconds.
_EARLIEST_NUMBER = 1e8


class Read(NamedTuple):
    entry: Entry
    dated: bool
    """Whether the message states its time."""
    has_id: bool


def add_messages(store: AgentStore, messages: Iterable[Any], thread: str) -> int:
    """Returns how many were new."""
    entries = entries_of(store, messages)
    check_embedder(store, store.scope())
    existing = store.threads.lookup(thread)
    # A new thread goes on from its last few messages. The rest would only flood the summariser.
    for entry in entries if existing and existing.head else entries[:-OPENING_MESSAGES]:
        entry["imported"] = True
    added = add_history(store, thread, entries)
    while embed_batch(store, 512):
        pass
    return added


def read_messages(
    store: AgentStore, messages: Iterable[Any], start: float | None = None, day_first: bool | None = None
) -> Iterator[Read]:
    """One without a time is taken to follow the one before it, and the first to be from `start` or from now."""
    time = start or store.now().timestamp()
    for number, given in enumerate(messages, 1):
        try:
            message = _message(given)
            fields = {"additional_kwargs": message.additional_kwargs, "response_metadata": message.response_metadata}
            stated = time_of(store, stated_time(fields) or stated_time(message.model_extra or {}), day_first)
            entry = entry_of(message, time := stated or time)
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            NotImplementedError,
            RecursionError,
        ) as error:
            cause = str(error) if isinstance(error, InputError) else "It needs a `role` and a `content`."
            kind = AmbiguousDate if isinstance(error, AmbiguousDate) else InputError
            raise kind(f"Message {number} cannot be read. {cause}") from error
        yield Read(entry, stated is not None, bool(message.id))


def stated_time(fields: Mapping[str, Any], depth: int = 2) -> Any:
    """The value that says when a message or a chat is from, if any does."""
    found = {
        name: value
        for key, value in fields.items()
        if value and (name := re.sub("[-_ ]", "", str(key).lower())) in _RANKS
        # Under the rarer names, a flag or a running number is no mistake.
        if name in _TIME_FIELDS or not (isinstance(value, int | float) and value < 1e7)
    }
    if "date" in found and re.fullmatch(r"\d\d?:\d\d.{0,20}", str(found.get("time"))):
        return f"{found['date']} {found['time']}"
    if found:
        return found[min(found, key=_RANKS.__getitem__)]
    held = (
        stated_time(inner, depth - 1) for key in _HOLDERS if depth and isinstance(inner := fields.get(key), Mapping)
    )
    return next(filter(None, held), None)


def time_of(store: AgentStore, when: Any, day_first: bool | None = None) -> float | None:
    """None also for the zeros that programs write where they have no time."""
    while isinstance(when, Mapping) and (key := {"$date", "$numberLong", "seconds", "_seconds"} & when.keys()):
        when = when[key.pop()]
    if not when or str(when).startswith(("0001-01-01", "0000-00-00")) or when == "0":
        return None
    time = timestamp(when, store.settings.timezone, day_first=day_first)
    if isinstance(when, int | float) and time < _EARLIEST_NUMBER:
        raise InputError(f"{when} is not a time: as Unix seconds it would be in {store.local(time).year}.")
    return time or None


def entries_of(store: AgentStore, messages: Iterable[Any]) -> list[Entry]:
    """All are checked before any is stored."""
    entries: dict[str, Entry] = {}
    dated = False
    for number, (entry, has_time, _) in enumerate(read_messages(store, messages), 1):
        if has_time and not dated:
            dated = True
            # Such as the system message at the top of a dated chat.
            for earlier in entries.values():
                earlier["time"] = entry["time"]
        if entries.setdefault(entry["id"], entry)["text"] != entry["text"]:
            raise InputError(f"Message {number} has the id {entry['id']!r}, which an earlier one has too.")
    link_results(found := list(entries.values()))
    return found


def arguments_of(arguments: Any) -> dict[str, Any]:
    """A call's arguments, which a model may have written as broken JSON."""
    try:
        parsed = json.loads(arguments or "{}", strict=False) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        parsed = arguments
    return dict(parsed) if isinstance(parsed, dict) else {"arguments": parsed}


def _message(given: Any) -> BaseMessage:
    if isinstance(given, Message):
        said_by = "system" if given.role in ("event", "summary") else given.role
        given = {"role": said_by, "content": given.text, "name": given.name, "time": given.time, "id": given.id or None}
    if not isinstance(given, Mapping):
        if isinstance(given, list | tuple) and len(given) == 2:
            return _message({"role": given[0], "content": given[1]})
        return convert_to_messages([given])[0]
    fields = _unwrapped(given)
    kind = fields.pop("type", None)
    stated: Any = fields.pop("role", None) or (kind if "content" in fields else None)
    if not (role := ROLE_NAMES.get(stated.strip().lower().removesuffix("messagechunk"))):
        raise InputError(f"Its role is {stated[:40]!r}, not user, assistant, system or tool.")
    for name in ("id", "name", "tool_call_id"):
        if type(fields.get(name)) is int:
            fields[name] = str(fields[name])
    if legacy := fields.pop("function_call", None):
        fields.setdefault("tool_calls", [{"function": legacy}])
    if calls := fields.pop("tool_calls", None):
        fields |= {"tool_calls": list(map(_call, calls)), "content": fields.get("content")}
    content = fields["content"]
    if not isinstance(content, str | list):
        content = (fields.get("refusal") or "") if content is None else _plain(content)
    fields |= {"role": role, "content": content}
    if role == "tool" and not fields.get("tool_call_id"):
        extra = fields.pop("additional_kwargs", None) or {}
        return ChatMessage(
            content=content, role=role, id=fields.get("id"), name=fields.get("name"), additional_kwargs=fields | extra
        )
    return convert_to_messages([fields])[0]


def _unwrapped(given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a message, also from LangChain's `dumpd` and `messages_to_dict`."""
    if given.get("type") == "constructor":
        return {"type": given["id"][-1].removesuffix("Message"), "content": "", **given["kwargs"]}
    if "type" in given and isinstance(given.get("data"), Mapping):
        outer = {name: value for name, value in given.items() if name != "data"}
        return outer | {name: value for name, value in given["data"].items() if value is not None}
    return {name.lower() if name.istitle() or name.isupper() else name: value for name, value in given.items()}


def _plain(content: Any) -> str:
    return to_json(content) if isinstance(content, dict | bool) else str(content)


def _call(call: Mapping[str, Any]) -> dict[str, Any]:
    function = call.get("function") or call
    args = arguments_of(function.get("arguments", function.get("args")) or {})
    return {"id": call.get("id"), "name": function["name"], "args": args, "type": "tool_call"}
