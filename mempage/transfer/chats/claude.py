"""Claude's export: a conversation, what Claude remembers, or a project."""

from collections.abc import Iterator
from typing import Any

from mempage.transfer.chats import DISCARDED, STEPS, Chat, Note, live_branch

_WRITING_TOOLS = ("artifacts", "create_file", "str_replace")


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
        chat.left_out[DISCARDED] = len(given) - len(live)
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
        elif block.get("type") == "tool_use" and block.get("name") in _WRITING_TOOLS:
            given = block.get("input") or {}
            edit = f"[edit] {given['new_str']}" if given.get("new_str") else None
            yield given.get("content") or given.get("file_text") or edit
        elif block.get("type") in ("thinking", "tool_use", "tool_result"):
            chat.left_out[STEPS] += 1
    files = {file.get("file_name"): None for file in message.get("files") or ()}
    files |= {file.get("file_name"): file.get("extracted_content") for file in message.get("attachments") or ()}
    for name, content in files.items():
        yield f"[file: {name or 'pasted'}]\n{content or ''}".strip()


def read_memory(value: dict[str, Any]) -> Chat:
    texts = [value.get("conversations_memory"), *(value.get("project_memories") or {}).values()]
    found = [("Claude's memory", text, value.get("updated_at")) for text in texts]
    found += ((file["path"], file.get("content"), file.get("updated_at")) for file in value.get("memory_files") or ())
    return Chat(notes=[Note(text.strip(), time, ["claude:memory"], title) for title, text, time in found if text])


def read_project(value: dict[str, Any]) -> Chat:
    name, time = " ".join((value.get("name") or "Project").split())[:100], value.get("created_at")
    found = [(name, value.get("description"), time), (f"{name}: instructions", value.get("prompt_template"), time)]
    for document in value.get("docs") or ():
        found.append((f"{name}: {document['filename']}", document.get("content"), document.get("created_at") or time))
    chat = Chat(notes=[Note(text.strip(), time, [f"project:{name}"], title) for title, text, time in found if text])
    chat.left_out["project file(s) whose text is not in the export"] = sum(not text for _, text, _ in found[2:])
    return chat
