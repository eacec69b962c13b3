"""The fields of a Letta Agent File that mempage reads. Both layouts fit, and any field may be null."""

from datetime import UTC
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from mempage.language.times import timestamp

# Letta writes UTC, and the older layout does not say so.
Stamp = Annotated[float | None, BeforeValidator(lambda when: timestamp(when, UTC) if when else None)]


def time_of(stamp: float | None, otherwise: float) -> float:
    return otherwise if stamp is None else stamp


class _Fields(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    id: str = ""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any) -> Any:
        return {k: v for k, v in fields.items() if v is not None} if isinstance(fields, dict) else fields


class LettaBlock(_Fields):
    label: str = ""
    value: str = ""
    limit: int = 0
    description: str = ""
    read_only: bool = False
    created_at: Stamp = None
    updated_at: Stamp = None


class Function(_Fields):
    name: str
    arguments: Any = ""


class ToolCall(_Fields):
    function: Function


class ToolReturn(_Fields):
    tool_call_id: str = ""
    status: str = ""
    func_response: str | list[dict[str, Any]] = ""


class LettaMessage(_Fields):
    role: Literal["system", "user", "assistant", "tool", "function", "approval", "summary"]
    content: str | list[dict[str, Any]] = ""
    text: str = ""
    name: str = ""
    created_at: Stamp = None
    in_context: bool = False
    tool_calls: list[ToolCall] = []
    tool_call_id: str = ""
    tool_returns: list[ToolReturn] = []


class Tool(_Fields):
    name: str = ""


class FileLink(_Fields):
    file_id: str = ""


class Document(_Fields):
    source_id: str = ""
    file_name: str = ""
    original_file_name: str = ""
    content: str = ""


class LettaAgent(_Fields):
    name: str = ""
    agent_type: str = ""
    system: str = ""
    created_at: Stamp = None
    messages: list[LettaMessage] = []
    in_context_message_ids: list[str] = []
    in_context_message_indices: list[int] = []
    block_ids: list[str] = []
    core_memory: list[LettaBlock] = []
    memory_blocks: list[LettaBlock] = []
    tool_ids: list[str] = []
    tools: list[Tool | str] = []
    source_ids: list[str] = []
    folder_ids: list[str] = []
    files_agents: list[FileLink] = []
    llm_config: Any = None
    tool_rules: Any = None
    tool_exec_environment_variables: Any = None
    secrets: Any = None


class LettaFile(_Fields):
    agents: list[LettaAgent]
    blocks: list[LettaBlock] = []
    tools: list[Tool] = []
    files: list[Document] = []
    created_at: Stamp = None
    groups: Any = None
    mcp_servers: Any = None
    skills: Any = None
