"""What a turn gives back: its `Reply` and, when streamed, the events on the way to it."""

from typing import Annotated, Any, Literal

from langchain_core.messages import AnyMessage, UsageMetadata
from pydantic import AfterValidator, Field

from mempage.records import Hits, Message, Passage, Record, Reminder, ToolUse

StopReason = Literal["reply", "max_steps", "interrupted", "silent"]


class Text(Record):
    """The next words of the reply."""

    type: Literal["text"] = "text"
    text: str


class Retract(Record):
    """Take back this much of the streamed text: its call was cut off or its connection lost."""

    type: Literal["retract"] = "retract"
    text: str


class Thought(Record):
    type: Literal["thought"] = "thought"
    text: str


class ToolCall(Record):
    type: Literal["tool_call"] = "tool_call"
    name: str
    args: dict[str, Any]


class ToolResult(Record):
    type: Literal["tool_result"] = "tool_result"
    name: str
    text: str
    failed: bool


class MemoryEdit(Record):
    """`target` is a block's label or a passage's id."""

    type: Literal["memory_edit"] = "memory_edit"
    tier: Literal["core", "archival"]
    target: str
    before: str
    after: str


class Compaction(Record):
    type: Literal["compaction"] = "compaction"
    evicted: int
    summary: str


class Finding(Record):
    """A fact that learning kept, ended or dropped, and why. The text of one that may be secret is left out."""

    text: str
    reason: str
    message: str | None = None


class Learning(Record):
    """What learning read, changed and spent. In a stream, it tells of the learning since the agent's last turn."""

    type: Literal["learning"] = "learning"
    messages: int
    failed: int
    """Messages for which the model's answer could not be used. The next `learn` tries them again."""
    kept: list[Finding]
    ended: list[Finding]
    dropped: list[Finding]
    edits: list[MemoryEdit]
    calls: int
    usage: UsageMetadata


class Usage(UsageMetadata, total=False):
    """The totals are those of the turn's own steps. These come on top, and stand only if there were any."""

    summary_tokens: int
    reading_tokens: int
    learning_tokens: int
    """Spent in this process since the agent's last reply, as learning follows a turn."""


class Reply(Record):
    """The outcome of a turn, and the last event of a stream."""

    type: Literal["reply"] = "reply"
    text: str
    thoughts: list[str]
    steps: int
    usage: Usage
    stop_reason: StopReason
    structured: Any = None
    """The validated value, if the turn had a `response_format` and the model gave one. `text` has it as JSON."""
    pending: list[ToolUse] = []
    """The calls that wait for approval, when `stop_reason` is "interrupted"."""
    interrupts: list[Any] = []
    """The values of the LangGraph interrupts that paused the turn."""
    recalled: Annotated[list[Message | Passage], AfterValidator(Hits)] = Hits()
    """The messages and passages that were looked up for the turn and shown to the model."""

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        from mempage.views.notebook import reply_html

        return reply_html(self)


Event = Annotated[
    Text | Retract | Thought | ToolCall | ToolResult | MemoryEdit | Compaction | Learning | Reply,
    Field(discriminator="type"),
]


class Wakeup(Reply):
    """The reply to a reminder."""

    reminder: Reminder


class Consolidation(Record):
    """What one pass of `Agent.consolidate` read and changed."""

    messages: int
    edits: list[MemoryEdit]


class Context(Record):
    """The prompt that a thread's next turn starts from."""

    system: str
    summary: str
    messages: list[AnyMessage]
    tokens: dict[str, int]
    """Estimated tokens by part, reply space included."""
    window: int

    @property
    def total(self) -> int:
        return sum(self.tokens.values())

    def __str__(self) -> str:
        parts = [self.system]
        for message in self.messages:
            calls = [f"{call['name']} {call['args']}" for call in getattr(message, "tool_calls", [])]
            parts.append(f"{message.type}: " + "\n".join(filter(None, [message.text, *calls])))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        from mempage.views.notebook import context_html

        return context_html(self)
