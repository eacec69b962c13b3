"""Other programs' histories, a file per format. Each turns one JSON value into a `Chat`."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from mempage.errors import InputError

UNKNOWN = "It is neither a mempage export, a Letta Agent File nor a chat history in a known format."


@dataclass
class Chat:
    messages: Iterable[Any] = ()
    """As `recall.add` takes them."""
    title: str = ""
    id: str = ""
    time: Any = None
    apart: bool = True
    """Whether it gets a thread of its own."""
    may_join: bool = False
    """Whether an earlier import may have put it into the default thread."""
    memories: list[dict[str, Any]] = field(default_factory=list)
    """For archival memory, each with `text`, `time` and `tags`."""
    left_out: Counter[str] = field(default_factory=Counter)


def chat_in(value: Any) -> Chat | None:
    """None for a single message."""
    if (name := _format_of(value)) is None:
        return None
    try:
        chat: Chat = import_module(f"{__name__}.{name}").read(value)
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"It starts like the {name} format, and then differs: {error!r:.100}.") from error
    return chat


def _format_of(value: Any) -> str | None:
    if isinstance(value, list):
        return "plain" if value and all(isinstance(item, dict | list) for item in value) else None
    if not isinstance(value, dict):
        raise InputError(UNKNOWN)
    if "role" in value or "Role" in value:
        return None
    if isinstance(value.get("mapping"), dict):
        return "chatgpt"
    if "chat_messages" in value:
        return "claude"
    if "chunkedPrompt" in value or "contents" in value or ("header" in value and "products" in value):
        return "gemini"
    if isinstance(value.get("memory"), str):
        return "mem0"
    return "plain" if any(isinstance(value.get(key), list) for key in MESSAGE_LISTS) else None


MESSAGE_LISTS = ("messages", "conversations", "conversation", "history", "chat", "items")


def live_branch(parents: dict[str, str | None], leaf: str | None) -> list[str]:
    """The ids from the root to `leaf`. Edited prompts and regenerated replies lie on other branches."""
    path: dict[str, None] = {}
    while leaf in parents and leaf not in path:
        path[leaf] = None
        leaf = parents[leaf]
    return list(reversed(path))
