"""The chats in a download, read as a stream, and what it shows to be missing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, groupby, islice
from typing import Any

from mempage.errors import InputError
from mempage.transfer.chats import UNKNOWN, Chat, chatgpt, claude, open_webui, plain, takeout
from mempage.transfer.downloads import Download

_WRAPPERS = ("conversations", "chats", "sessions", "threads", "results", "memories", "data")
_READERS: dict[str, Callable[[Any], Chat]] = {
    "chatgpt": chatgpt.read,
    "claude": claude.read,
    "claude memory": claude.read_memory,
    "claude project": claude.read_project,
    "open webui": open_webui.read,
    "mem0": plain.read_mem0,
    "plain": plain.read,
    "empty": lambda value: plain.named(value, []),
}
# How many memories mem0's `get_all` gives by default, now and in earlier versions.
_MEM0_DEFAULTS = (20, 100)


def _format_of(value: Any) -> str | None:
    if isinstance(value, list):
        return "plain" if value and all(isinstance(item, dict | list) for item in value) else "message"
    if not isinstance(value, dict):
        return None
    signs = {
        "message": plain.is_message(value),
        "chatgpt": isinstance(value.get("mapping"), dict),
        "claude": "chat_messages" in value,
        "claude memory": not value.keys().isdisjoint({"conversations_memory", "project_memories", "memory_files"}),
        "claude project": "uuid" in value and ("docs" in value or "prompt_template" in value),
        "open webui": any(isinstance(value.get(key), dict) and "messages" in value[key] for key in ("chat", "history"))
        or (isinstance(value.get("chat"), dict) and "history" in value["chat"]),
        "takeout": "header" in value and ("products" in value or "safeHtmlItem" in value),
        "mem0": isinstance(value.get("memory"), str),
        "plain": "chunkedPrompt" in value or any(isinstance(value.get(key), list) for key in plain.MESSAGE_LISTS),
        "empty": not value.keys().isdisjoint({"title", "name", "id", "uuid", "conversation_id"})
        and value.keys().isdisjoint({"content", "text", "message"}),
    }
    return next((name for name, fits in signs.items() if fits), None)


@contextmanager
def _read_as(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"It starts like the {name} format, and then differs: {error!r:.100}.") from error


class HistoryFile:
    def __init__(self, download: Download) -> None:
        self.download = download
        self._pages: list[tuple[int, int | None, bool]] = []
        """Of an API's results: how many each has, how many there are in all, and whether more follow."""
        self._memories = 0

    def chats(self) -> Iterator[Chat]:
        """Each must be read before the next is asked for."""
        self._pages, self._memories = [], 0
        values = self._unwrapped()
        start = list(islice(values, 2))
        alone = len(start) == 1 and not start[0][1]
        numbered = enumerate((value for value, _ in chain(start, values)), 1)
        names: set[str] = set()
        for name, run in groupby(numbered, key=lambda pair: _format_of(pair[1])):
            if name is None:
                raise InputError(f"Item {next(run)[0]} is no message or chat." if names - {"empty"} else UNKNOWN)
            names.add(name)
            with _read_as(name):
                if name == "message":
                    yield Chat(plain.messages_in(value for _, value in run), apart=False)
                elif name == "takeout":
                    yield from takeout.read([value for _, value in run])
                else:
                    for _, value in run:
                        chat = _READERS[name](value)
                        chat.apart &= not (alone and name == "plain")
                        self._memories += name == "mem0"
                        yield chat
        if names == {"empty"}:
            raise InputError(UNKNOWN)

    def missing(self) -> Iterator[str]:
        """Once the chats have been read."""
        held = sum(count for count, _, _ in self._pages)
        _, total, has_more = self._pages[-1] if self._pages else (0, None, False)
        if total and total > held:
            yield f"{total - held:,} of {total:,} items, which are on other pages: fetch and import those too"
        elif has_more and total is None:
            yield "the further pages that the file points to: fetch and import those too"
        elif total is None and len(self._pages) < 2 and self._memories in _MEM0_DEFAULTS:
            yield f"any beyond these {self._memories}, where mem0's get_all stops unless it is given a larger top_k"
        if names := self.download.passed_over:
            yield f"{len(names):,} other file(s): {', '.join(names[:5])}{', ...' * (len(names) > 5)}"
        if names := self.download.parts_beside():
            yield f"{', '.join(names)} in the same folder: to get every part of an export, import its folder"

    def _unwrapped(self) -> Iterator[tuple[Any, bool]]:
        for value, _, listed in self.download.values():
            if value in ([], {}, None):
                continue
            if not isinstance(value, dict) or _format_of(value) not in (None, "plain", "empty"):
                yield value, listed
                continue
            if "data_files" in value:
                raise InputError("It only lists the parts of an export. Download its zips, and import their folder.")
            lists = [items for key in _WRAPPERS if isinstance(items := value.get(key), list)]
            inner = [item for items in lists if _holds_chats(items) for item in items if item]
            has_more = bool(value.get("next") or value.get("has_more"))
            if has_more or (inner and "results" in value):
                total = str(value.get("count") or value.get("total")).removesuffix(".0")
                self._pages.append((len(inner), int(total) if inner and total.isdecimal() else None, has_more))
            yield from [(item, True) for item in inner] or [(value, listed)]


def _holds_chats(items: list[Any]) -> bool:
    """ShareGPT's `conversations` are the messages of one chat."""
    names = (name for item in items if (name := _format_of(item)) != "empty")
    return next(names, None) not in (None, "message")
