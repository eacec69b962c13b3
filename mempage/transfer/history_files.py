"""Chat history in JSON, given ids by which a second import knows it."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from langchain_core.messages import BaseMessage

from mempage.entries import Entry, to_json
from mempage.errors import InputError
from mempage.stores.agent_store import AgentStore
from mempage.stores.recall.log import Log
from mempage.stores.recall.messages import read_messages
from mempage.stores.recall.threads import Threads


def history_in(store: AgentStore, values: Iterable[Any], thread: str) -> list[BaseMessage]:
    given = [message for value in values for message in _listed(value)]
    if not given:
        raise InputError("It has no messages.")
    read = list(read_messages(store, given))
    existing = Threads(store).lookup(thread)
    ids = [message.id for message, _, _ in read if message.id]
    taken = {id: row.entry for id, row in Log(store, existing).by_id(ids).items()} if existing else {}
    repeats: Counter[str] = Counter()
    previous = ""
    for message, entry, dated in read:
        # A message is known by its time or, without one, by all that came before it.
        previous = _digest(_content(entry), entry["time"] if dated else previous)
        repeats[previous] += 1
        # Another file, or another chat in this one, may number its messages from 1 too.
        holder = taken.setdefault(message.id, entry) if message.id else None
        if not holder or _content(holder) != _content(entry) or (dated and holder["time"] != entry["time"]):
            message.id = _digest(previous, repeats[previous])
    return [message for message, _, _ in read]


def _listed(value: Any) -> Iterator[Any]:
    if isinstance(value, dict) and isinstance(value.get("messages"), list):
        value = value["messages"]
    for item in value if isinstance(value, list) and not _is_pair(value) else [value]:
        if isinstance(item, dict) and isinstance(item.get("messages"), list):
            yield from item["messages"]
        elif isinstance(item, dict) or _is_pair(item):
            yield item
        else:
            raise InputError("It is neither a mempage export, a Letta Agent File nor a list of messages.")


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and isinstance(value[0], str)


def _content(entry: Entry) -> list[Any]:
    calls = [(call["name"], call["args"]) for call in entry.get("calls", ())]
    return [entry["role"], entry["text"], entry.get("media"), calls]


def _digest(*values: Any) -> str:
    return hashlib.blake2b(to_json(values).encode(), digest_size=12).hexdigest()
