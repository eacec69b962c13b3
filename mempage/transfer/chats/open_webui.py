"""One conversation of Open WebUI's export."""

import re
from typing import Any

from mempage.transfer.chats import DISCARDED, STEPS, Chat, live_branch

# Its interface folds reasoning and tool use away in the reply's own text.
_FOLDED = re.compile(r'(?s)<details type="(?:reasoning|tool_calls|code_interpreter)".*?(?:</details>|\Z)')


def read(value: dict[str, Any]) -> Chat:
    inner = value.get("chat") or value
    history = inner.get("history") or {}
    messages: list[dict[str, Any]] = []
    chat = Chat(messages, value.get("title") or inner.get("title") or "", value.get("id") or "")
    chat.time = value.get("created_at") or inner.get("timestamp")
    live = inner.get("messages") or []
    if nodes := history.get("messages"):
        if (leaf := history.get("currentId")) not in nodes:
            leaf = max(reversed(nodes), key=lambda id: nodes[id].get("timestamp") or 0)
        live = [nodes[id] for id in live_branch({id: node.get("parentId") for id, node in nodes.items()}, leaf)]
        chat.left_out[DISCARDED] = len(nodes) - len(live)
    for message in live:
        # Newer versions may keep a reply only as the items of OpenAI's Responses API.
        parts = (part for item in message.get("output") or () if item["type"] == "message" for part in item["content"])
        text, steps = _FOLDED.subn("", message.get("content") or "\n".join(part.get("text", "") for part in parts))
        chat.left_out[STEPS] += steps
        files = (f"[file: {file['name']}]" if file.get("name") else "[image]" for file in message.get("files") or ())
        if text := "\n".join([text.strip(), *files]).strip():
            time = message.get("timestamp")
            messages.append({"role": message["role"], "content": text, "id": message.get("id"), "time": time})
    return chat
