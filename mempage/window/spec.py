"""All that is fixed when a graph is built."""

import logging
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

from mempage.entries import FORGET, SEND, well_formed
from mempage.errors import ConfigError
from mempage.knowledge.asking import Screen
from mempage.models.chat import ChatModel
from mempage.models.chat.choice import Models
from mempage.models.chat.endpoint import Sampling
from mempage.runtime.forks import cached_property
from mempage.settings import AgentSettings
from mempage.stores.lease import Lease
from mempage.tools.registry import MEMORY_TOOLS, REMINDER_TOOLS, SEND_SCHEMA
from mempage.tools.respond import ResponseFormat
from mempage.tools.rules import check_rules
from mempage.tools.tool import Schema, with_thoughts
from mempage.tools.user import UserTool
from mempage.window import prompt
from mempage.window.after_turn import AfterTurn
from mempage.window.initial_memory import InitialMemory
from mempage.window.overhead import PromptOverhead, schema_tokens
from mempage.window.run_context import Identity


@dataclass(frozen=True)
class AgentSpec:
    settings: AgentSettings
    lease: Lease
    models: Models
    overhead: PromptOverhead
    schemas: list[Schema]
    initial_memory: InitialMemory
    screen: Screen
    user_tools: dict[str, UserTool] = field(default_factory=dict)
    after_turn: AfterTurn | None = None
    identity: Identity = field(default_factory=Identity)
    response_format: ResponseFormat | None = None
    sampling: Sampling | None = None
    app_keys: frozenset[str] = frozenset()
    """What the app has added to the state."""
    speaks: bool = True
    """False if nobody is there: its input is then a transcript to read, and all that it writes is thought."""
    reminder_tools: dict[str, Schema] = field(default_factory=dict)

    def __post_init__(self) -> None:
        approvals = self.settings.require_approval
        if SEND in approvals:
            raise ConfigError(f"{SEND} cannot require approval: its words are streamed as they are written.")
        if unknown := approvals - MEMORY_TOOLS.keys() - self.user_tools.keys() - self.reminder_tools.keys():
            raise ConfigError(f"require_approval names {min(unknown)!r}, which is not one of the agent's tools.")
        check_rules(self.settings.tool_rules, [schema["function"]["name"] for schema in self._all_schemas])
        self.overhead.check_fit(self.models.for_measuring)

    @cached_property
    def _all_schemas(self) -> list[Schema]:
        return [*self.schemas, *self.reminder_tools.values()]

    def schemas_for(self, model: ChatModel) -> list[Schema]:
        return self._all_schemas if self.reminder_tools and self.overhead.has_spare_room(model) else self.schemas

    @property
    def answer_schema(self) -> Schema:
        return with_thoughts(self.response_format.schema if self.response_format else SEND_SCHEMA)

    @property
    def answer_tool(self) -> str:
        return self.response_format.name if self.response_format else SEND

    def instructed(self, caller_prompt: str, model: ChatModel) -> "AgentSpec":
        """The same agent, with a caller's system prompt. That has to fit the model of its run."""
        overhead = self.overhead.with_prompt(caller_prompt)
        overhead.check_fit(model)
        # `replace` would hold it to the default model's window.
        vars(spec := copy(self)).update(overhead=overhead)
        return spec

    def answering_in(self, given: Any) -> "AgentSpec":
        """The same agent, with a tool for a value of this format in the place of `send_message`."""
        if given is None:
            return self
        wanted = ResponseFormat(given, self.user_tools)
        schemas = [with_thoughts(wanted.schema), *self.schemas[1:]]
        instructions = self.overhead.instructions.replace(SEND, wanted.name)
        overhead = replace(self.overhead, instructions=instructions, tool_tokens=schema_tokens(schemas))
        return replace(self, response_format=wanted, schemas=schemas, overhead=overhead)


def _instructions(built_in: str, settings: AgentSettings) -> str:
    return well_formed(f"{built_in}\n\n{settings.instructions}".strip())


def chat_spec(settings: AgentSettings, lease: Lease, after_turn: AfterTurn, identity: Identity) -> AgentSpec:
    own: dict[str, UserTool] = {}
    for tool in map(UserTool, settings.tools):
        if (tool.name != FORGET and tool.name in (SEND, *MEMORY_TOOLS)) or tool.name in own:
            raise ConfigError(f"Two tools are named {tool.name!r}. Rename yours.")
        own[tool.name] = tool
    built_in = [tool.schema for name, tool in MEMORY_TOOLS.items() if name not in own]
    offered = [SEND_SCHEMA, *built_in, *(tool.schema for tool in own.values())]
    schemas = list(map(with_thoughts, offered))
    spare = {n: with_thoughts(tool.schema) for n, tool in REMINDER_TOOLS.items() if settings.reminders and n not in own}
    overhead = PromptOverhead(
        _instructions(prompt.INSTRUCTIONS, settings),
        schema_tokens(schemas),
        settings.prefetch,
        learns=settings.learns,
        reads_first=settings.read_first,
        stable=settings.stable_prompt,
        spare_tool_tokens=schema_tokens([*spare.values()]) if spare else 0,
        lessons_archive=settings.lessons_archive,
    )
    models = Models(settings)
    if spare and not overhead.has_spare_room(model := models.for_measuring):
        logging.getLogger("mempage").warning("A window of %d has no room for the reminder tools.", model.window)
    return AgentSpec(
        settings,
        lease,
        models,
        overhead,
        schemas,
        InitialMemory(settings),
        Screen(settings),
        own,
        after_turn,
        identity,
        reminder_tools=spare,
    )


def consolidation_spec(settings: AgentSettings, lease: Lease) -> AgentSpec:
    model = settings.consolidation_model or settings.model
    settings = settings.model_copy(update={"model": model, "require_approval": frozenset(), "tool_rules": {}})
    schemas = [with_thoughts(tool.schema) for name, tool in MEMORY_TOOLS.items() if name != FORGET]
    instructions = _instructions(prompt.CONSOLIDATION_INSTRUCTIONS, settings)
    overhead = PromptOverhead(instructions, schema_tokens(schemas), prefetching=False, input_share=0.58)
    overhead = replace(overhead, lessons_archive=settings.lessons_archive)
    return AgentSpec(
        settings, lease, Models(settings), overhead, schemas, InitialMemory(settings), Screen(settings), speaks=False
    )
