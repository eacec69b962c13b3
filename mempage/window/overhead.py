"""What every request carries besides memory and messages, and so the budget for those."""

import json
from dataclasses import dataclass, replace

from mempage.errors import ConfigError
from mempage.language import tokens
from mempage.models.chat import ChatModel
from mempage.runtime.forks import cached_property
from mempage.tools.tool import Schema
from mempage.window.budget import MIN_FREE_TOKENS, STATUS_TOKENS, Budget


def schema_tokens(schemas: list[Schema]) -> int:
    return tokens.estimate(json.dumps(schemas, ensure_ascii=False))


@dataclass(frozen=True)
class PromptOverhead:
    instructions: str
    tool_tokens: int
    prefetching: bool
    input_share: float = Budget.input_share
    speaks_by_tool: bool = True
    learns: bool | None = False
    """None if it is on by default."""
    reads_first: bool | None = False
    """None if only a local model does."""
    stable: bool = False
    reserved: int = 0
    """Tokens for what the caller adds to the rendered messages."""
    spare_tool_tokens: int = 0
    """Of further tools, which a small window goes without."""
    lessons_archive: str | None = None
    """The model is not invited to share notes there."""

    @cached_property
    def instruction_tokens(self) -> int:
        return tokens.estimate(self.instructions) + 2 * tokens.MESSAGE_OVERHEAD + self.reserved

    def with_prompt(self, text: str) -> "PromptOverhead":
        """With a caller's system prompt after the instructions."""
        return replace(self, instructions=f"{self.instructions}\n\n{text}") if text else self

    def has_spare_room(self, model: ChatModel) -> bool:
        fixed = self.instruction_tokens + self.tool_tokens + self.spare_tool_tokens
        return Budget(model.window, model.reply_tokens(model.window), fixed).free >= MIN_FREE_TOKENS * 1.5

    def budget(self, model: ChatModel, scale: float) -> Budget:
        reply = model.reply_tokens(model.window)
        spare = self.spare_tool_tokens if self.spare_tool_tokens and self.has_spare_room(model) else 0
        fixed = self.instruction_tokens + self.tool_tokens + spare
        return Budget(model.window, reply, fixed, scale, self.prefetching, self.input_share)

    def check_fit(self, model: ChatModel) -> Budget:
        if not (budget := self.budget(model, 1.0)).workable:
            needed = budget.fixed + budget.reply + STATUS_TOKENS + MIN_FREE_TOKENS
            raise ConfigError(
                f"A window of {budget.window} tokens is too small: instructions and tools take about {budget.fixed}, "
                f"the reply {budget.reply}, and memory and messages need {STATUS_TOKENS + MIN_FREE_TOKENS}, "
                f"{needed} in all. Raise context_window, or use fewer tools or shorter instructions."
            )
        return budget
