"""Plain lists: the messages of OpenAI, LangChain, Gemini and ShareGPT, Gradio's pairs, and mem0's memories."""

from collections.abc import Iterable, Iterator
from typing import Any

from mempage.errors import InputError
from mempage.transfer.chats import STEPS, UNKNOWN, Chat, Note
from mempage.transfer.messages import ROLE_NAMES, stated_time

MESSAGE_LISTS = ("messages", "conversations", "conversation", "history", "chat", "items", "contents", "data")
_SHAREGPT_ROLES = {"function_call": "assistant", "observation": "tool", "bing": "assistant", "bard": "assistant"}


def is_message(value: dict[str, Any]) -> bool:
    keys = set(map(str.lower, value))
    says = keys & {"content", "data", "kwargs", "value", "text"}
    # In LangChain's messages the type is the role. Other programs' "message" says nothing of who spoke.
    has_speaker = "from" in keys or ("type" in keys and value.get("type") != "message")
    return bool(keys & {"role", "parts"} or (says and has_speaker))


def read(value: dict[str, Any] | list[Any]) -> Chat:
    if isinstance(value, list):
        return Chat(list(messages_in(value)))
    if "chunkedPrompt" in value:  # AI Studio
        chunks = value["chunkedPrompt"].get("chunks") or ()
        spoken = [
            {"role": c["role"], "content": c.get("text") or "[file]", "time": c.get("createTime")} for c in chunks
        ]
        chat = named(value, [said for said, chunk in zip(spoken, chunks, strict=True) if not chunk.get("isThought")])
        chat.left_out[STEPS] = sum(bool(chunk.get("isThought")) for chunk in chunks)
        return chat
    key = next(key for key in MESSAGE_LISTS if isinstance(value.get(key), list))
    chat = named(value, list(messages_in(value[key])))
    # One chat may be spread over several nameless lists of `messages`.
    chat.may_join = key == "messages"
    chat.apart |= key not in ("messages", "contents")
    return chat


def read_mem0(value: dict[str, Any]) -> Chat:
    # One file may hold what is known of several people.
    owners = [f"{kind}:{value[f'{kind}_id']}" for kind in ("user", "agent") if value.get(f"{kind}_id")]
    time = value.get("created_at") or value.get("createdAt") or value.get("updated_at")
    return Chat(notes=[Note(value["memory"], time, [*(value.get("categories") or ()), *owners])])


def named(value: dict[str, Any], messages: list[Any]) -> Chat:
    title, id = (
        str(next(filter(None, map(value.get, keys)), ""))
        for keys in (("title", "name"), ("id", "uuid", "conversation_id", "session_id", "sessionId", "thread_id"))
    )
    time = stated_time(value) or value.get("startTime") or value.get("started_at")
    return Chat(messages, title, id, time, apart=bool(title or id))


def messages_in(items: Iterable[Any]) -> Iterator[Any]:
    role_first: bool | None = None
    for at, item in enumerate(items):
        if isinstance(item, list) and len(item) == 2:
            # The first pair tells (role, text) from Gradio's (user, assistant).
            if role_first is None:
                role_first = str(item[0]).strip().lower() in ROLE_NAMES
            yield from [item] if role_first else _exchange(item)
        elif not isinstance(item, dict) or not (at or is_message(item)):
            raise InputError(UNKNOWN)
        elif "content" in item:
            yield item
        elif "from" in item and ("value" in item or "text" in item):
            role = _SHAREGPT_ROLES.get(str(item["from"]), item["from"])
            yield {**item, "role": role, "content": item.get("value", item.get("text"))}
        elif "parts" in item:
            yield from _gemini_messages(item)
        else:
            yield item


def _gemini_messages(content: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Gemini's tool results travel among a user's parts."""
    texts, calls = [], []
    for part in content["parts"] if isinstance(content["parts"], list) else [content["parts"]]:
        if isinstance(part, str):
            texts.append(part)
        elif call := part.get("functionCall") or part.get("function_call"):
            calls.append({"id": call.get("id") or call["name"], "name": call["name"], "args": call.get("args")})
        elif result := part.get("functionResponse") or part.get("function_response"):
            call_id = result.get("id") or result["name"]
            yield {"role": "tool", "tool_call_id": call_id, "name": result["name"], "content": result.get("response")}
        elif any(map(part.get, ("inlineData", "inline_data", "fileData", "file_data"))):
            texts.append("[file]")
        elif part.get("text") and not part.get("thought"):
            texts.append(part["text"])
    if texts or calls:
        rest = {name: field for name, field in content.items() if name != "parts"}
        yield rest | {"role": content.get("role") or "user", "content": "\n".join(texts), "tool_calls": calls}


def _exchange(pair: list[Any]) -> Iterator[dict[str, Any]]:
    for role, said in zip(("user", "assistant"), pair, strict=True):
        if said:
            yield {"role": role, "content": "[file]" if isinstance(said, list | dict) else said}
