"""Whose run it is, and what else a run may choose."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime
from pydantic import BaseModel, ConfigDict, Field

from mempage.entries import checked_name
from mempage.errors import InputError
from mempage.tools.user import CALLER

log = logging.getLogger("mempage")

NOT_YOURS = "This thread belongs to another agent id. Use a new thread."
_HOW = "Give agent_id in the run's context or `configurable`, or pass a function of the runtime as agent_id."

AgentId = str | Callable[[Runtime[Any]], Any]


def _without_defaults(schema: dict[str, Any]) -> None:
    """Or a form that is made from the schema would send an agent id of null."""
    for spec in schema["properties"].values():
        del spec["default"]


class RunContext(BaseModel):
    """What a run may choose. Endpoints, keys and paths are fixed when the graph is built."""

    model_config = ConfigDict(json_schema_extra=_without_defaults)

    agent_id: str | None = Field(default=None, description="Whose memory to use. A thread keeps its first.")
    model: str | None = Field(default=None, description='A model on the configured endpoint, or "offline".')
    persona: str | None = Field(default=None, description='Sets the "agent" block whenever you change it.')
    context_window: int | None = Field(default=None, ge=0, description="Tokens for prompt and reply together.")


class OwnContext(dict[str, Any]):
    """A context that was given to the graph itself, not to a parent. It also reads like a `RunContext`."""

    def __getattr__(self, name: str) -> Any:
        if name not in RunContext.model_fields:
            raise AttributeError(name)
        return self.get(name)


def choices_in(context: Any) -> RunContext:
    if isinstance(context, OwnContext):
        return RunContext(**context | {"agent_id": None})
    return context if isinstance(context, RunContext) else RunContext()


def _checked(agent_id: Any) -> str:
    if isinstance(agent_id, bool) or not isinstance(agent_id, str | int | UUID) or not str(agent_id).strip():
        raise InputError(f"This run's agent id is {agent_id!r:.60}, which names nobody. It must be text or a number.")
    return checked_name(str(agent_id), "An agent id")


def _named(context: Any, config: RunnableConfig) -> str | None:
    if isinstance(context, RunContext):
        context = context.model_dump(exclude_unset=True)
    elif not isinstance(context, Mapping):
        context = {"agent_id": context.agent_id} if hasattr(context, "agent_id") else {}
    given = [place["agent_id"] for place in (context, config.get("configurable", {})) if "agent_id" in place]
    usable = [str(one) for one in given if one not in (None, "")]
    # Under `langgraph dev`, Studio's form sends a blank for a field that was left out.
    is_form = os.environ.get("LANGSMITH_LANGGRAPH_API_VARIANT") == "local_dev"
    return _checked((usable or given)[0]) if usable or (given and not is_form) else None


@dataclass
class Identity:
    """Tells whose memory a run uses."""

    given: AgentId | None = None
    required: bool = False
    _warned: bool = False

    def __post_init__(self) -> None:
        if not (self.given is None or callable(self.given)):
            checked_name(self.given, "An agent id")

    @property
    def own(self) -> str | None:
        return self.given if isinstance(self.given, str) else None

    def asked(self, runtime: Runtime[Any], config: RunnableConfig) -> str | None:
        """The id that this run gives, if it gives one."""
        if callable(self.given):
            try:
                return _checked(self.given(runtime))
            except (LookupError, AttributeError, TypeError) as error:
                raise InputError(f"The agent_id function found no id in this run: {error!r}.") from error
        named = _named(runtime.context, config)
        if self.own and named not in (None, self.own) and named == config.get("configurable", {}).get(CALLER):
            self._warn(f"The sub-agent {self.own!r} has one memory for all users. Give it a function as its id.")
            return self.own
        if self.required and not named:
            raise InputError(f"This run names no agent id. {_HOW}")
        return named

    def otherwise(self, context: Any) -> str:
        """For a new thread whose run gives no id."""
        if not self.own:
            keys = f" (its context has {', '.join(map(str, context))})" if isinstance(context, Mapping) else ""
            self._warn(f'A run names no agent id{keys}, so it gets "default", whose memory all such runs share. {_HOW}')
        return self.own or "default"

    def _warn(self, text: str) -> None:
        if not self._warned:
            self._warned = True
            log.warning("%s", text)
