"""One conversation of ChatGPT's `conversations.json`."""

import re
from typing import Any

from mempage.transfer.chats import DISCARDED, STEPS, Chat, live_branch

# Its interface draws citations and cards from marks in private-use characters. An entity's mark holds its name.
_ENTITY = re.compile('\ue200(?:entity|product_entity)\ue202\\["[^"]*", ?"([^"]*)"[^\ue200\ue201]*\ue201')
_MARK = re.compile(" ?\ue200[^\ue200\ue201]*\ue201|[\ue203-\ue206]|【\\d+(?::\\d+)?†[^【】]*】")
_STANDS_FOR = {"image_asset_pointer": "[image]"}


def read(value: dict[str, Any]) -> Chat:
    nodes = {id: node.get("message") for id, node in value["mapping"].items()}
    if (leaf := value.get("current_node")) not in nodes:
        leaf = max(reversed(nodes), key=lambda id: (nodes[id] or {}).get("create_time") or 0, default=None)
    branch = live_branch({id: node.get("parent") for id, node in value["mapping"].items()}, leaf)
    messages: list[dict[str, Any]] = []
    chat = Chat(messages, value.get("title") or "", value.get("conversation_id") or value.get("id") or "")
    chat.time = value.get("create_time")
    chat.left_out[DISCARDED] = sum(bool(nodes[id]) for id in nodes.keys() - set(branch))
    for id in branch:
        if not (message := nodes[id]):
            continue
        role, details = message["author"]["role"], message.get("metadata") or {}
        if role == "system" or details.get("is_visually_hidden_from_conversation"):
            continue
        content = message.get("content") or {}
        if role == "tool" or message.get("recipient") not in (None, "all") or "parts" not in content:
            chat.left_out[STEPS] += 1
            continue
        files = (f"[file: {file['name']}]" for file in details.get("attachments") or () if file.get("name"))
        text = "\n".join(filter(None, [*map(_text, content["parts"] or ()), *files]))
        if text.strip():
            messages.append({"role": role, "content": text, "id": id, "time": message.get("create_time")})
    return chat


def _text(part: Any) -> str:
    if isinstance(part, dict):
        return str(part.get("text") or _STANDS_FOR.get(part.get("content_type", ""), ""))
    return _MARK.sub("", _ENTITY.sub(r"\1", part or ""))
