"""Finds the thread of a caller who names none, and resends its history instead."""

import uuid
from collections.abc import Sequence

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from mempage.stores.agent_store import AgentStore
from mempage.stores.locks import digest
from mempage.stores.recall.log import Log
from mempage.stores.recall.threads import Thread

_PREFIX = "unnamed-"
_TOOL_NODES = {"tools", "dispatch_tools"}
_CANDIDATES = 20
_COMPARED = 60


def open_log(store: AgentStore, config: RunnableConfig, pinned: str | None, messages: Sequence[BaseMessage]) -> Log:
    configurable = config.get("configurable", {})
    # An agent that a tool runs inherits the thread id of the agent that called the tool.
    outer = {part.partition(":")[0] for part in configurable.get("checkpoint_ns", "").split("|")[:-1]}
    thread_id = pinned if outer & _TOOL_NODES else configurable.get("thread_id", pinned)
    thread = _thread_of(store, messages) if thread_id is None else store.threads.open(str(thread_id))
    return Log(store.with_row(thread.agent), thread)


def _thread_of(store: AgentStore, messages: Sequence[BaseMessage]) -> Thread:
    """By a message's id or, failing that, by how the conversation began and what it was last told."""
    threads = store.threads
    said = [message for message in messages if message.type in ("human", "ai")]
    if thread := threads.holding([str(message.id) for message in said[-_COMPARED:]], _PREFIX):
        return thread
    opening = next((message.text for message in said if message.type == "human"), "")
    prefix = f"{_PREFIX}{digest(store.agent_id + ascii(opening[:1000])).hex()[:8]}-"
    asked = [message.text for message in said if message.type == "human"]
    replies = [message.text for message in said if message.type == "ai" and message.text]
    for thread in threads.starting_with(prefix, _CANDIDATES) if replies else ():
        recent = [row.entry for row in Log(store, thread).last_spoken(_COMPARED)]
        told = [entry["text"] for entry in recent if entry["role"] == "assistant"]
        heard = [entry["text"] for entry in recent if entry["role"] == "user"]
        if told and replies[-1].endswith(told[-1]) and set(heard[-1:]) <= set(asked):
            return thread
    return threads.open(prefix + uuid.uuid4().hex[:8])
