"""Lists of messages: OpenAI's and LangChain's, ShareGPT's turns and Gradio's pairs."""

from collections.abc import Iterable, Iterator
from typing import Any

from mempage.errors import InputError
from mempage.transfer.chats import MESSAGE_LISTS, UNKNOWN, Chat
from mempage.transfer.messages import ROLE_NAMES, stated_time

_SHAREGPT_ROLES = {"function_call": "assistant", "observation": "tool", "bing": "assistant", "bard": "assistant"}


def read(value: dict[str, Any] | list[Any]) -> Chat:
    if isinstance(value, list):
        return Chat(list(messages_in(value)))
    key = next(key for key in MESSAGE_LISTS if isinstance(value.get(key), list))
    chat = named(value, list(messages_in(value[key])))
    # One chat may be spread over several nameless lists of `messages`.
    chat.may_join = key == "messages"
    chat.apart |= not chat.may_join
    return chat


def named(value: dict[str, Any], messages: list[Any]) -> Chat:
    title, id = (
        str(next(filter(None, map(value.get, keys)), ""))
        for keys in (("title", "name"), ("id", "uuid", "conversation_id", "session_id", "sessionId", "thread_id"))
    )
    time = stated_time(value) or value.get("startTime") or value.get("started_at")
    return Chat(messages, title, id, time, apart=bool(title or id))


def messages_in(items: Iterable[Any]) -> Iterator[Any]:
    role_first: bool | None = None
    for item in items:
        if isinstance(item, list) and len(item) == 2:
            # The first pair tells (role, text) from Gradio's (user, assistant).
            if role_first is None:
                role_first = str(item[0]).strip().lower() in ROLE_NAMES
            yield from [item] if role_first else _exchange(item)
        elif not isinstance(item, dict):
            raise InputError(UNKNOWN)
        elif "content" in item:
            yield item
        elif "from" in item and ("value" in item or "text" in item):
            role = _SHAREGPT_ROLES.get(str(item["from"]), item["from"])
            yield {**item, "role": role, "content": item.get("value", item.get("text"))}
        elif "parts" in item:
            from mempage.transfer.chats.gemini import messages_of

            yield from messages_of(item)
        else:
            yield item


def _exchange(pair: list[Any]) -> Iterator[dict[str, Any]]:
    for role, said in zip(("user", "assistant"), pair, strict=True):
        if said:
            yield {"role": role, "content": "[file]" if isinstance(said, list | dict) else said}
