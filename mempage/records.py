"""The frozen values that `Memory` returns."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, field_validator

MAX_BLOCK_LIMIT = 1_000_000
LESSON = "tool lesson"
"""The topic of a fact whose subject is a tool, and the tag of its passage."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Block(Record):
    """A section of core memory. In `blocks=`, `label` and `version` do not count."""

    value: str = ""
    limit: int = Field(default=2000, gt=0, le=MAX_BLOCK_LIMIT)
    description: str = ""
    read_only: bool = False
    label: str = ""
    version: int = 0
    shared: str | None = None

    def _repr_html_(self) -> str:
        from mempage.views.notebook import blocks_html

        return blocks_html([self])


class BlockVersion(Record):
    version: int
    value: str
    author: str
    time: datetime
    message: str | None = None
    """The id of the model's message that made this version."""


class ToolUse(Record):
    name: str
    args: dict[str, Any]


class ToolRule(Record):
    """When a tool is offered within a turn."""

    first: bool = False
    """Nothing else is offered until it, or another first tool, has worked."""
    then: tuple[str, ...] = ()
    """Once it has worked, only these are offered, until one of them has."""
    last: bool = False
    """Once it has worked, the turn ends."""
    limit: int | None = Field(default=None, gt=0)

    @field_validator("then", mode="before")
    @classmethod
    def _names(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names


class Reminder(Record):
    id: str
    text: str
    due: datetime
    every: str | None = None
    """Such as "day", "2 weeks" or "Mon, Thu". None if it fires once."""
    thread: str = "main"


class Message(Record):
    """A message in recall memory. `role` is user, assistant, tool, event or summary."""

    id: str
    thread: str
    role: str
    text: str
    time: datetime
    name: str | None = None
    thoughts: tuple[str, ...] = ()
    calls: tuple[ToolUse, ...] = ()
    score: float = 0.0
    outdated: bool = False
    """A fact that it stated has been replaced since."""


class Passage(Record):
    """A passage in archival memory."""

    id: str
    text: str
    time: datetime
    tags: tuple[str, ...] = ()
    source: str | None = None
    page: int | None = None
    shared: str | None = None
    score: float = 0.0
    until: datetime | None = None
    """When it ceased to hold. `time` is when it began to."""
    messages: tuple[str, ...] = ()
    """The ids of the messages that it came from."""


class Fact(Record):
    """Something that is known, with where it came from and when it held."""

    id: str
    text: str
    subject: str = ""
    """Who or what it is about. Only a learned fact has a subject, a topic and a quote."""
    topic: str = ""
    quote: str = ""
    """The words of the message that it rests on."""
    message: str | None = None
    """The id of that message."""
    thread: str | None = None
    time: datetime
    """When it was said."""
    happened: datetime | None = None
    until: datetime | None = None
    """When it ceased to hold."""
    lapses: datetime | None = None
    """When it ends by itself."""
    replaced_by: str | None = None
    """The id of the fact that took its place."""

    def _repr_html_(self) -> str:
        return Hits([self])._repr_html_()


Found = TypeVar("Found", bound=Message | Passage | Fact)


class Hits(list[Found], Generic[Found]):
    """A list that Jupyter shows as a table."""

    def _repr_html_(self) -> str:
        from mempage.views.notebook import hits_html

        return hits_html(self)


class LearningRules(Record):
    """How an app steers learning. Pass it as `learn=`."""

    instructions: str = ""
    never: tuple[str, ...] = ()
    """What must not be kept, in plain words. It also binds the model's own saves and consolidation."""
    topics: dict[str, str] = {}
    """Names and descriptions, beside the built-in topics."""
    check: Callable[[Fact], Fact | None] | None = None
    """Gets each fact before it is written, and returns it, a changed one or None."""

    @field_validator("never", mode="before")
    @classmethod
    def _listed(cls, rules: Any) -> Any:
        return [rules] if isinstance(rules, str) else rules


class IngestReport(Record):
    files: int = 0
    unchanged: int = 0
    added: int = 0
    removed: int = 0
    failed: dict[str, str] = {}
    """The cause, by path, for each file that could not be read."""
    no_text: dict[str, str] = {}
    """By path, what gave no text: the whole file, or pages, slides, sheets or attachments."""


class ReindexReport(Record):
    messages: int
    passages: int
    kept_threads: tuple[str, ...]
    """Threads whose checkpoints are elsewhere. Their messages were kept as they were."""


class ErasureReport(Record):
    """What `erase` or `redact` removed or, in a dry run, would remove."""

    threads: int = 0
    messages: int = 0
    block_versions: int = 0
    passages: int = 0
    reminders: int = 0
    checkpoints: int = 0
    """For `redact`: those that had the text in their metadata."""
    shared_kept: tuple[str, ...] = ()
    """Shared blocks and archives that were left as they are."""
    unreachable_threads: tuple[str, ...] = ()
    """Ids of threads on a checkpointer that mempage cannot see. Delete them there."""


class ImportReport(Record):
    blocks: int = 0
    threads: int = 0
    messages: int = 0
    passages: int = 0
    left_out: tuple[str, ...] = ()
    undated: int = 0
    """How many of the new messages and passages had no time, and took that of a neighbour or of the import."""
    reminders: int = 0
