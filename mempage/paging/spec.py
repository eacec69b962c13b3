"""All that is fixed when a graph is built."""

import json
from collections.abc import Callable
from functools import cached_property

from langchain_core.language_models import BaseChatModel

from mempage.context import prompt, tokens
from mempage.context.budget import MIN_FREE_TOKENS, STATUS_TOKENS, Budget, default_reply_tokens
from mempage.entries import SEND, well_formed
from mempage.errors import NO_MODEL, ConfigError
from mempage.models.chat import DEFAULT_WINDOW, ChatModel
from mempage.nodes.state import Progress
from mempage.paging.view import View
from mempage.settings import AgentSettings
from mempage.stores.core import first_values
from mempage.stores.lease import Lease
from mempage.stores.lru import Lru
from mempage.tools.registry import MEMORY_TOOLS
from mempage.tools.schemas import ARGUMENTS, Schema, builtin_schema, with_thoughts
from mempage.tools.user import UserTool


def schema_tokens(schemas: list[Schema]) -> int:
    return tokens.estimate(json.dumps(schemas, ensure_ascii=False))


def check_fit(budget: Budget) -> Budget:
    if not budget.workable:
        needed = budget.fixed + budget.reply + STATUS_TOKENS + MIN_FREE_TOKENS
        raise ConfigError(
            f"A window of {budget.window} tokens is too small: instructions and tools take about {budget.fixed}, "
            f"the reply {budget.reply}, and memory and messages need {STATUS_TOKENS + MIN_FREE_TOKENS}, "
            f"{needed} in all. Raise context_window, or use fewer tools or shorter instructions."
        )
    return budget


class Setup:
    def __init__(
        self, settings: AgentSettings, lease: Lease, agent_id: str | None = None, *, consolidating: bool = False
    ) -> None:
        self.settings = settings
        self.lease = lease
        self.agent_id = agent_id
        self.consolidating = consolidating
        self.after_turn: Callable[[str], None] = lambda agent_id: None
        self.first_blocks = first_values(settings.blocks)
        self.user_tools: dict[str, UserTool] = {}
        for user_tool in map(UserTool, () if consolidating else settings.tools):
            if user_tool.name in ARGUMENTS or user_tool.name in self.user_tools:
                raise ConfigError(f"Two tools are named {user_tool.name!r}. Rename yours.")
            self.user_tools[user_tool.name] = user_tool
        builtin = [builtin_schema(name) for name in (MEMORY_TOOLS if consolidating else ARGUMENTS)]
        self.schemas = [with_thoughts(s) for s in (*builtin, *(tool.schema for tool in self.user_tools.values()))]
        self.needs_approval = self._checked_approvals()
        built_in = prompt.CONSOLIDATION_INSTRUCTIONS if consolidating else prompt.INSTRUCTIONS
        self.instructions = well_formed(f"{built_in}\n\n{settings.instructions}".strip())
        self.instruction_tokens = tokens.estimate(self.instructions) + 2 * tokens.MESSAGE_OVERHEAD
        self.tool_tokens = schema_tokens(self.schemas)
        self._choice = (consolidating and settings.consolidation_model) or settings.model
        self.default_model = ChatModel(self._choice, settings) if self._choice else None
        self._chosen: Lru[tuple[str | None, int | None], ChatModel] = Lru(16)
        # By the id of a turn's record, which is held too, so that the id cannot be reused.
        self.handed_on: Lru[int, tuple[Progress, View]] = Lru(32)
        check_fit(self.budget(self.default_model))

    def _checked_approvals(self) -> frozenset[str]:
        names = self.settings.require_approval
        if self.consolidating:
            return frozenset()
        if SEND in names:
            raise ConfigError(f"{SEND} cannot require approval: its words are streamed as they are written.")
        if unknown := names - ARGUMENTS.keys() - self.user_tools.keys():
            raise ConfigError(f"require_approval names {min(unknown)!r}, which is not one of the agent's tools.")
        return names

    @cached_property
    def summariser(self) -> ChatModel | None:
        return ChatModel(self.settings.summary_model, self.settings) if self.settings.summary_model else None

    def model(self, name: str | None = None, window: int | None = None) -> ChatModel:
        """The graph's model, or the one that a run's context asks for."""
        if not (name or window) and self.default_model:
            return self.default_model
        if name and isinstance(self._choice, BaseChatModel):
            raise ConfigError("This graph was built with a model object, so a run cannot choose a model by name.")
        if not (choice := name or self._choice):
            raise ConfigError(NO_MODEL)
        if not (model := self._chosen.get((name, window))):
            model = ChatModel(choice, self.settings, window)
            check_fit(self.budget(model))
            self._chosen.put((name, window), model)
        return model

    def budget(self, model: ChatModel | None, scale: float = 1.0) -> Budget:
        window = model.window if model else self.settings.context_window or DEFAULT_WINDOW
        return Budget(
            window,
            model.reply_tokens(window) if model else default_reply_tokens(window),
            self.instruction_tokens + self.tool_tokens,
            scale,
            prefetching=self.settings.prefetch and not self.consolidating,
            input_share=0.58 if self.consolidating else 0.45,
        )
