"""One memory, as mem0's `get_all` and its exports give it."""

from typing import Any

from mempage.transfer.chats import Chat


def read(value: dict[str, Any]) -> Chat:
    # One file may hold what is known of several people.
    owners = [f"{kind}:{value[f'{kind}_id']}" for kind in ("user", "agent") if value.get(f"{kind}_id")]
    time = value.get("created_at") or value.get("createdAt") or value.get("updated_at")
    return Chat(memories=[{"text": value["memory"], "time": time, "tags": [*(value.get("categories") or ()), *owners]}])
