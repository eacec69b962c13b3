"""The built-in tools' arguments, and all tools' schemas as the model sees them.

Every word here is paid for in every request.
"""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from mempage.entries import HEARTBEAT, SEND, THOUGHTS

Schema = dict[str, Any]


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) and value else value or None


Tags = Annotated[list[str] | None, BeforeValidator(_listed)]
Roles = Annotated[list[Literal["user", "assistant", "tool", "event"]] | None, BeforeValidator(_listed)]
Page = Annotated[int, BeforeValidator(lambda page: page or 1), Field(ge=1)]


class Arguments(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class SendMessage(Arguments):
    """Speak to the user."""

    message: str


class CoreSave(Arguments):
    """Add a line to a core memory block. section is the block's name."""

    section: str
    memory: str = Field(min_length=1)


class CoreReplace(Arguments):
    """Replace text that occurs exactly once in a block."""

    section: str
    old: str = Field(min_length=1)
    new: str


class CoreRewrite(Arguments):
    """Replace a whole block, to condense it."""

    section: str
    memory: str


class ConversationSearch(Arguments):
    """Search all past messages and tool results, by words, ISO dates or both."""

    query: str | None = None
    start: str | None = None
    end: str | None = None
    roles: Roles = None
    page: Page = 1


class ArchivalInsert(Arguments):
    """File a self-contained note in archival memory."""

    content: str
    tags: Tags = None


class ArchivalSearch(Arguments):
    """Search notes and documents."""

    query: str
    tags: Tags = None
    page: Page = 1


class ArchivalEdit(Arguments):
    """Correct a note. Empty content deletes it."""

    id: str
    content: str


class MemoryRead(Arguments):
    """Read all of something that was shown cut."""

    id: str
    page: Page = 1


ARGUMENTS: dict[str, type[Arguments]] = {
    SEND: SendMessage,
    "core_memory_save": CoreSave,
    "core_memory_replace": CoreReplace,
    "core_memory_rewrite": CoreRewrite,
    "conversation_search": ConversationSearch,
    "archival_memory_insert": ArchivalInsert,
    "archival_memory_search": ArchivalSearch,
    "archival_memory_edit": ArchivalEdit,
    "memory_read": MemoryRead,
}


@cache
def _full_schema(name: str) -> Schema:
    return ARGUMENTS[name].model_json_schema()


def builtin_schema(name: str) -> Schema:
    full = _full_schema(name)
    properties = {
        argument: {key: value for key, value in spec.get("anyOf", [spec])[0].items() if key in ("type", "items")}
        for argument, spec in full["properties"].items()
    }
    parameters = {"type": "object", "properties": properties}
    if "required" in full:
        parameters["required"] = full["required"]
    return {
        "type": "function",
        "function": {"name": name, "description": full["description"], "parameters": parameters},
    }


def with_thoughts(schema: Schema) -> Schema:
    """Thoughts come first, so that the model writes them before it acts."""
    function = schema["function"]
    parameters = function.get("parameters") or {"type": "object"}
    properties = {THOUGHTS: {"type": "string"}, **parameters.get("properties", {}), HEARTBEAT: {"type": "boolean"}}
    return {**schema, "function": {**function, "parameters": {**parameters, "properties": properties}}}
