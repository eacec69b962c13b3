"""Callers' messages as entries."""

from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, HumanMessage, ToolMessage

from mempage.entries import (
    MAX_MESSAGE_CHARS,
    Call,
    Entry,
    Role,
    checked_name,
    checked_text,
    new_id,
    own_args,
    well_formed,
)
from mempage.errors import InputError

MAX_NESTING = 100
_ROLES: dict[str, Role] = {"human": "user", "user": "user", "ai": "assistant", "assistant": "assistant"}
_KINDS: dict[type, Role] = {HumanMessage: "user", AIMessage: "assistant", ToolMessage: "tool"}
_NOT_CONTENT = {"thinking", "redacted_thinking", "reasoning", "tool_use", "tool_call", "function_call"}


def plain_json(value: Any, depth: int = 0) -> Any:
    """A copy that every checkpointer can store."""
    if depth > MAX_NESTING:
        raise InputError(f"The value is nested more than {MAX_NESTING} levels deep.")
    if isinstance(value, dict):
        return {well_formed(str(key)): plain_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_json(item, depth + 1) for item in value]
    if value is None or type(value) in (bool, float) or (type(value) is int and abs(value) < 2**63):
        return value
    return well_formed(str(value))


def _large_integers(value: Any) -> Iterator[list[Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from ([key, *path] for path in _large_integers(item))
    elif type(value) is int and abs(value) >= 2**63:
        yield []


def with_args(call: Call, args: dict[str, Any]) -> Call:
    """Checkpointers hold no integer over 64 bits, so the call stores such a one as text, and notes its place."""
    call["args"] = plain_json(args)
    if paths := list(_large_integers(args)):
        call["integers"] = plain_json(paths)
    return call


def sent_args(call: Call) -> dict[str, Any]:
    """A copy of the tool's own arguments, as the model sent them."""
    args: dict[str, Any] = plain_json(own_args(call))
    for *path, last in call.get("integers", ()):
        # A person's edit or a redaction may have changed what is there.
        with suppress(LookupError, TypeError, ValueError):
            holder = reduce(getitem, path, args)
            if isinstance(holder[last], str):
                holder[last] = int(holder[last])
    return args


def split_content(content: str | list[Any]) -> tuple[str, list[dict[str, Any]]]:
    """The text of a message, and its images and files."""
    if isinstance(content, str):
        return content, []
    texts: list[str] = []
    media: list[dict[str, Any]] = []
    for block in content:
        if isinstance(block, str):
            texts.append(block)
        elif block.get("type") in ("text", "input_text", "output_text"):
            texts.append(str(block.get("text", "")))
        elif block.get("type") not in _NOT_CONTENT:
            media.append(block)
    if media and len(str(media)) > MAX_MESSAGE_CHARS:
        raise InputError(f"A message's attachments are over the limit of {MAX_MESSAGE_CHARS:,} characters.")
    return "\n".join(texts), plain_json(media)


def role_of(message: BaseMessage) -> Role:
    """Whatever is neither speech nor a tool's result is an event."""
    for kind, its_role in _KINDS.items():
        if isinstance(message, kind):
            return its_role
    role = message.role if isinstance(message, ChatMessage) else message.type
    return _ROLES.get(role, "tool" if role in ("tool", "function") else "event")


def event_message(text: str) -> BaseMessage:
    """Its role is none that LangChain reads from JSON, so an app's users cannot send one."""
    return ChatMessage(content=text, role="event")


def entry_of(message: BaseMessage, time: float) -> Entry:
    text, media = split_content(message.content)
    entry = Entry(
        id=checked_name(message.id or new_id(), "A message's id"),
        role=role_of(message),
        text=checked_text(text, "The message"),
        time=time,
    )
    if media:
        entry["media"] = media
    if message.name:
        entry["name"] = well_formed(message.name)
    if isinstance(message, ToolMessage):
        entry["call_id"] = well_formed(message.tool_call_id)
        if message.status == "error":
            entry["failed"] = True
    if isinstance(message, AIMessage) and message.tool_calls:
        entry["calls"] = [
            Call(
                id=well_formed(call["id"] or new_id()),
                name=well_formed(call["name"]),
                args=plain_json(call["args"]),
            )
            for call in message.tool_calls
        ]
    return entry


def public_message(entry: Entry) -> BaseMessage:
    if entry["role"] == "user":
        content: Any = [{"type": "text", "text": entry["text"]}, *entry["media"]] if "media" in entry else entry["text"]
        return HumanMessage(content, id=entry["id"], name=entry.get("name"))
    return AIMessage(entry["text"], id=entry["id"])


def link_results(entries: list[Entry]) -> None:
    """Give each tool result the name and arguments of its call, by which recall finds it."""
    calls: dict[str, Call] = {}
    for entry in entries:
        calls |= {call["id"]: call for call in entry.get("calls", ())}
        if (call := calls.get(entry.get("call_id", ""))) and "args" not in entry:
            entry["name"], entry["args"] = call["name"], call["args"]
