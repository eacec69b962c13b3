"""The entry: one message of a thread, as checkpoints and recall store it.

A thread is a hash chain of entries. Its newest key, the head, fixes the window and the summary too.
"""

import hashlib
import json
import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from mempage.errors import InputError

Role = Literal["user", "assistant", "tool", "event", "summary"]

MAX_MESSAGE_CHARS = 20_000_000
MAX_NAME_CHARS = 500
SEND = "send_message"
FORGET = "memory_forget"
LOOKUP_TOOLS = frozenset({"conversation_search", "archival_memory_search", "memory_read"})
EDIT_TOOLS = frozenset(
    {
        "core_memory_save",
        "core_memory_replace",
        "core_memory_rewrite",
        "archival_memory_insert",
        "archival_memory_edit",
        FORGET,
    }
)
DELETED = "deleted"
"""The notice on the empty entry that keeps the place of a deleted one."""
THOUGHTS = "inner_thoughts"
HEARTBEAT = "request_heartbeat"
REASONING = "mempage_reasoning"
"""Where a rendered message carries its entry's `reasoning`."""

_SURROGATE = re.compile("[\ud800-\udfff]")


class Call(TypedDict):
    id: str
    name: str
    args: dict[str, Any]
    sent: NotRequired[bool]
    """A delivered `send_message`. Its words are the entry's text, and it needs no result."""
    error: NotRequired[str]
    """Why the call must not run."""
    integers: NotRequired[list[list[Any]]]
    """The paths in `args` of integers that are too large to store as such."""
    signature: NotRequired[Any]
    """Gemini's `extra_content`, which has to go back with the call."""


class Shown(TypedDict):
    """What a step's prompt had besides the conversation, by names that outlast a reindex and an export."""

    core: dict[str, int]
    """The version of each block."""
    messages: NotRequired[list[Annotated[list[str], Field(min_length=2, max_length=2)]]]
    """Those that were recalled, each as its thread's name and its identity."""
    passages: NotRequired[list[str]]
    summary: NotRequired[int]
    """Its position."""


class Entry(TypedDict):
    id: str
    role: Role
    text: str
    time: float
    key: NotRequired[str]
    parent: NotRequired[str]
    name: NotRequired[str]
    media: NotRequired[list[dict[str, Any]]]
    imported: NotRequired[bool]
    """Went straight to recall and was never in the window."""
    notice: NotRequired[str]
    """On an event that mempage wrote itself: its kind."""

    # On a model's step.
    calls: NotRequired[list[Call]]
    thoughts: NotRequired[str]
    tokens: NotRequired[list[int]]
    """Estimated input, reported input and output; then, if there were any, cache reads and cache writes."""
    core: NotRequired[dict[str, int]]
    """With `stable_prompt`, the versions of the blocks at the start of its prompt and the following ones."""
    shown: NotRequired[Shown]
    node: NotRequired[str]
    """The node of a parent graph that took it."""
    reasoning: NotRequired[dict[str, Any]]
    """Provider fields to send back, and the `model` that wrote them."""

    # On a tool's result.
    call_id: NotRequired[str]
    args: NotRequired[dict[str, Any]]
    failed: NotRequired[bool]

    # On a summary.
    start: NotRequired[int]
    """The position at which the window now starts."""
    spent: NotRequired[int]
    """The tokens that the summariser reported. On a step, those of its turn's first reading."""
    anchor: NotRequired[int]
    """The position of the user's message that stays although its turn was cut in two."""


@dataclass(slots=True)
class StoredEntry:
    """An entry with its row in recall."""

    row: int
    entry: Entry

    @property
    def ref(self) -> str:
        """The short id by which the model reads it."""
        return f"m{self.row}"

    @property
    def position(self) -> int:
        return position(self.entry["key"])


def new_id() -> str:
    """With no hyphen, since a command line would take a leading one for an option."""
    return secrets.token_urlsafe(12).replace("-", "_")


def new_call_id() -> str:
    """Nine letters and digits, which even the strictest provider takes."""
    return secrets.token_hex(5)[:9]


def position(key: str | None) -> int:
    """Entries count from 1; an empty thread's head is at 0."""
    return int(key.partition("-")[0]) if key else 0


def key_of(entry: Entry, parent: str | None) -> str:
    content = [parent or "", entry["id"], entry["role"], entry["text"]]
    digest = hashlib.blake2b("\0".join(content).encode(), digest_size=6)
    return f"{position(parent) + 1}-{digest.hexdigest()}"


def chain(entries: Iterable[Entry], head: str | None) -> list[Entry]:
    """Copies of the entries, linked one after another behind `head`."""
    linked: list[Entry] = []
    for entry in entries:
        key = key_of(entry, head)
        linked.append({**entry, "key": key, "parent": head or ""})
        head = key
    return linked


def is_spoken(entry: Entry) -> bool:
    """Whether it belongs to the public conversation."""
    return entry["role"] == "user" or (entry["role"] == "assistant" and bool(entry["text"]))


def is_model_step(entry: Entry) -> bool:
    """Written by the model in a turn, unlike an assistant's message that came with a history."""
    return "tokens" in entry


def replies(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry["text"] and is_model_step(entry)]


def opens_turn(entry: Entry) -> bool:
    return entry["role"] == "user" or (entry["role"] == "event" and entry.get("notice") in (None, "transcript"))


def opening_of(rows: Sequence[StoredEntry]) -> int:
    """Where the newest turn begins."""
    return next((at for at in range(len(rows) - 1, -1, -1) if opens_turn(rows[at].entry)), 0)


def newest_turn(rows: Sequence[StoredEntry]) -> Sequence[StoredEntry]:
    return rows[opening_of(rows) :]


def thoughts_of(entry: Entry) -> list[str]:
    found = [entry.get("thoughts"), *(call["args"].get(THOUGHTS) for call in entry.get("calls", ()))]
    return [thought for thought in found if isinstance(thought, str) and thought]


def own_args(call: Call) -> dict[str, Any]:
    """A call's arguments without the two that mempage adds to every tool."""
    return {name: value for name, value in call["args"].items() if name not in (THOUGHTS, HEARTBEAT)}


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def full_text(entry: Entry) -> str:
    """A tool's result only makes sense with the call that led to it."""
    if entry["role"] == "tool" and "name" in entry:
        args = ", ".join(f"{name}: {as_text(value)}" for name, value in entry.get("args", {}).items())
        return f"{entry['name']}({args}) → {entry['text']}"
    return entry["text"]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value)


def is_searchable(entry: Entry) -> bool:
    if entry["role"] == "tool":
        return entry.get("name") not in (*LOOKUP_TOOLS, SEND, FORGET)
    return entry["role"] != "summary" and "notice" not in entry and bool(entry["text"])


def well_formed(text: str) -> str:
    """Lone surrogates, as from a broken terminal or JSON escape, cannot be stored or sent."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def storable(text: str) -> str:
    """For SQL text columns, where Postgres refuses NUL."""
    return well_formed(text).replace("\0", "\ufffd")


def checked_text(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"{what} must be text, not {type(text).__name__}.")
    if len(text) > MAX_MESSAGE_CHARS:
        raise InputError(
            f"{what} has {len(text):,} characters and the limit is {MAX_MESSAGE_CHARS:,}. "
            "Split it, or save it as a file and use archival.ingest."
        )
    return well_formed(text)


def checked_name(name: object, what: str) -> str:
    if not isinstance(name, str):
        raise InputError(f"{what} must be text, not {type(name).__name__}.")
    if not 0 < len(name) <= MAX_NAME_CHARS or storable(name) != name:
        raise InputError(f"{what} must be 1 to {MAX_NAME_CHARS} characters of text, with no NUL.")
    return name
