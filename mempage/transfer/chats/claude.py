"""One conversation of Claude's `conversations.json`."""

from collections.abc import Iterator
from typing import Any

from mempage.transfer.chats import Chat, live_branch


def read(value: dict[str, Any]) -> Chat:
    given = value["chat_messages"] or []
    messages: list[dict[str, Any]] = []
    chat = Chat(messages, value.get("name") or "", value.get("uuid") or "", value.get("created_at"))
    by_id = {message.get("uuid"): message for message in given}
    # Older exports name no parents, and a gap in the chain must not discard all before it.
    known = {*by_id, *(first.get("parent_message_uuid") for first in given[:1])} - {None}
    if given[1:] and all(message.get("parent_message_uuid") in known for message in given[1:]):
        parents = {id: message.get("parent_message_uuid") for id, message in by_id.items()}
        leaf = value.get("current_leaf_message_uuid")
        live = [by_id[id] for id in live_branch(parents, leaf if leaf and leaf in by_id else given[-1].get("uuid"))]
        chat.left_out["message(s) on discarded branches"] = len(given) - len(live)
        given = live
    for message in given:
        if text := "\n\n".join(filter(None, _texts(message, chat))).strip():
            time = message.get("created_at")
            messages.append({"role": message["sender"], "content": text, "id": message.get("uuid"), "time": time})
    return chat


def _texts(message: dict[str, Any], chat: Chat) -> Iterator[str | None]:
    # `text` repeats the blocks, with the reasoning mixed in.
    for block in message.get("content") or [{"type": "text", "text": message.get("text")}]:
        if block.get("text") is not None:
            yield block["text"]
        elif block.get("name") == "artifacts" and block["type"] == "tool_use":
            yield (block.get("input") or {}).get("content")
        elif block.get("type") in ("thinking", "tool_use", "tool_result"):
            chat.left_out["step(s) of reasoning or tool use"] += 1
    files = {file.get("file_name"): None for file in message.get("files") or ()}
    files |= {file.get("file_name"): file.get("extracted_content") for file in message.get("attachments") or ()}
    for name, content in files.items():
        yield f"[file: {name or 'pasted'}]\n{content or ''}".strip()
