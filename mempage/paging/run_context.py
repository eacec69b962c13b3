"""Whose run it is, and what else a run may choose."""

import logging
from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from pydantic import BaseModel, Field, model_validator

log = logging.getLogger("mempage")

NOT_YOURS = "This thread belongs to another agent id. Use a new thread."


class RunContext(BaseModel):
    """What a run may choose. Endpoints, keys and paths are fixed when the graph is built."""

    agent_id: str | None = Field(default=None, description="Whose memory to use. A thread keeps its first.")
    model: str | None = Field(default=None, description='A model on the configured endpoint, or "offline".')
    persona: str | None = Field(default=None, description='Sets the "agent" block whenever you change it.')
    context_window: int | None = Field(default=None, ge=0, description="Tokens for prompt and reply together.")

    @model_validator(mode="before")
    @classmethod
    def _lenient(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if given.get("agent_id") is not None:
            return given | {"agent_id": str(given["agent_id"])}
        if strange := given.keys() - cls.model_fields.keys():
            log.warning("The run's context has %s but no agent_id, so a new thread is the default agent's.", strange)
        return given


def run_context(given: Any, config: RunnableConfig) -> RunContext:
    """Of a parent graph's own kind of context, only `agent_id` is meant for us."""
    if isinstance(given, RunContext) and given.agent_id:
        return given
    agent_id = given.get("agent_id") if isinstance(given, Mapping) else getattr(given, "agent_id", None)
    agent_id = agent_id or config.get("configurable", {}).get("agent_id")
    return (given if isinstance(given, RunContext) else RunContext()).model_copy(
        update={"agent_id": agent_id and str(agent_id)}
    )
