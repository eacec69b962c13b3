"""Whose run it is, and what else a run may choose."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import Runtime
from pydantic import BaseModel, ConfigDict, Field

from mempage.entries import checked_name
from mempage.errors import ConfigError, InputError
from mempage.tools.user import CALLER, Caller

NOT_YOURS = "This thread belongs to another agent id. Use a new thread."
SHARED_ID = "default"
_HOW = (
    'Give one for each user, as in context={"agent_id": "ada"} or in `configurable`, or pass agent_id= as a text or as '
    'a function of the runtime. With require_agent_id=False, all runs without one share the memory "default".'
)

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
    """A context that was given to the graph itself. A parent's may use the same keys for other things."""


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
    return _checked((usable or given)[0]) if usable or (given and not _is_dev_server()) else None


def _is_dev_server() -> bool:
    """Under `langgraph dev` there is one user, whose form sends a blank for a field that was left out."""
    return os.environ.get("LANGSMITH_LANGGRAPH_API_VARIANT") == "local_dev"


def check_unshared(own: str, config: RunnableConfig, how_to_share: str) -> None:
    """An agent with a fixed id, inside a run that is one user's of many, would tell each what the others said."""
    configurable = config.get("configurable", {})
    caller = configurable.get(CALLER) or Caller(configurable.get("agent_id") or own, is_one_of_many=True)
    if caller.is_one_of_many and str(caller.agent_id) != own:
        raise ConfigError(
            f"The agent {own!r} is called for the user {caller.agent_id!r}, and would keep one memory for all users. "
            f"Give it a function of the runtime as agent_id. If they are meant to share it, {how_to_share}."
        )


@dataclass(frozen=True)
class Identity:
    """Tells whose memory a run uses."""

    given: AgentId | None = None
    required: bool | None = None
    """True if each run must name its id, and False if one memory may serve everybody."""

    def __post_init__(self) -> None:
        if not (self.given is None or callable(self.given)):
            checked_name(self.given, "An agent id")

    @property
    def own(self) -> str | None:
        return self.given if isinstance(self.given, str) else None

    def asked(self, runtime: Runtime[Any], config: RunnableConfig) -> str | None:
        """The id that this run gives, or that its caller has, if there is one."""
        if callable(self.given):
            try:
                return _checked(self.given(runtime))
            except (LookupError, AttributeError, TypeError) as error:
                raise InputError(f"The agent_id function found no id in this run: {error!r}.") from error
        named = _named(runtime.context, config)
        if self.required and not named:
            raise InputError(f"This run names no agent id. {_HOW}")
        caller: Caller | None = config.get("configurable", {}).get(CALLER)
        if caller and named in (None, caller.agent_id):
            if self.own and self.required is not False:
                check_unshared(self.own, config, "pass require_agent_id=False")
            return self.own or caller.agent_id
        return named

    def otherwise(self, owner: str | None) -> str:
        """For a run that gives no id. `owner` is that of its thread, if it has one."""
        if (agent_id := owner or self.own or SHARED_ID) != SHARED_ID or self.own:
            return agent_id
        if self.required is False or _is_dev_server():
            return SHARED_ID
        raise InputError(f"This run names no agent id. {_HOW}")

    def as_caller(self, agent_id: str) -> Caller:
        return Caller(agent_id, is_one_of_many=agent_id not in (self.own, SHARED_ID))
