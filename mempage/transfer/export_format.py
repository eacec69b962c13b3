"""The lines of an export (see docs/import-export.md). Letta files are translated into these too."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from mempage.entries import Entry, checked_name, checked_text, storable
from mempage.entries.schedule import EVERY
from mempage.records import MAX_BLOCK_LIMIT
from mempage.stores.archival.passages import MAX_TAGS, checked_passage
from mempage.stores.core import checked_label
from mempage.stores.recall.marks import MessageMark
from mempage.stores.reminders import MAX_REMINDER_CHARS

FORMAT = "mempage"
VERSION = 3

# Years 1 to 9999, less a day or two for time zones.
_EARLIEST, _LATEST = -62_135_400_000, 253_402_000_000

Time = Annotated[float, Field(ge=_EARLIEST, le=_LATEST)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Text = Annotated[str, AfterValidator(storable)]
Name = Annotated[str, AfterValidator(lambda name: checked_name(name, "It"))]
SourcePath = Annotated[Text, Field(max_length=4096)]


class Line(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True)


class Header(Line):
    format: str = FORMAT
    version: int = VERSION
    agent: Name


class Version(Line):
    version: Annotated[Count, Field(gt=0)]
    value: Annotated[Text, Field(max_length=MAX_BLOCK_LIMIT)]
    author: Text
    time: Time
    message: Text | None = None


class BlockLine(Line):
    type: Literal["block"] = "block"
    label: Annotated[str, AfterValidator(checked_label)]
    description: Text = ""
    limit: int = Field(gt=0, le=MAX_BLOCK_LIMIT)
    read_only: bool = False
    history: list[Version] = Field(min_length=1)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        numbers = [version.version for version in self.history]
        if numbers != sorted(set(numbers)):
            raise ValueError("The versions of a block must rise.")
        return self


class SharedLine(Line):
    """Only the name of something attached: a file must not open the door to what others share."""

    type: Literal["shared"] = "shared"
    name: Name
    label: Name | None = None
    """Of a block. None for an archive."""
    read_only: bool = False


class ReminderLine(Line):
    type: Literal["reminder"] = "reminder"
    id: Annotated[Name, Field(max_length=100)]
    thread: Name = "main"
    text: Annotated[Text, Field(min_length=1, max_length=MAX_REMINDER_CHARS)]
    due: Time
    every: str = Field(default="", pattern=f"^{EVERY}?$")
    start: str = ""
    zone: Text = ""
    forgotten: Text | None = None

    @model_validator(mode="after")
    def _has_a_start(self) -> Self:
        if self.every or self.start:
            datetime.fromisoformat(self.start)
        return self


class ThreadLine(Line):
    type: Literal["thread"] = "thread"
    name: Name
    consolidated: Count = 0


class MessageLine(Line):
    """Belongs to the last thread before it."""

    type: Literal["message"] = "message"
    message: Entry

    @model_validator(mode="after")
    def _storable(self) -> Self:
        entry = self.message
        checked_name(entry["id"] or "-", "A message's id")
        checked_text(entry["text"], "The message")
        if not _EARLIEST <= entry["time"] <= _LATEST:
            raise ValueError("The time is out of range.")
        if entry["role"] == "summary" and "start" not in entry:
            raise ValueError("A summary needs a `start`.")
        # The stores go by whether this field is there.
        if entry.get("imported") is False:
            del entry["imported"]
        return self


class PassageLine(Line):
    type: Literal["passage"] = "passage"
    id: Name | None = None
    text: Annotated[str, AfterValidator(checked_passage)]
    time: Time
    tags: list[Text] = Field(default=[], max_length=MAX_TAGS * 100)
    sources: dict[SourcePath, Count | None] = {}
    noted: bool = True


class FileLine(Line):
    type: Literal["file"] = "file"
    path: SourcePath
    digest: Text


class FactLine(Line):
    type: Literal["fact"] = "fact"
    text: Annotated[Text, Field(min_length=1)]
    since: Time
    topic: Text = ""
    kind: Text = "state"
    thread: Text = ""
    message: Text = ""
    until: Time | None = None
    successor: Text | None = None
    forgotten: Text | None = None
    block: Text | None = None
    subject: Text = ""
    quote: Text = ""
    happened: Time | None = None
    lapses: Time | None = None
    uid: Text = ""
    parent: Text = ""


class MarkLine(Line):
    type: Literal["mark"] = "mark"
    kind: MessageMark
    thread: Name
    message: Text
    cause: Text = ""
    spans: str = Field(default="", pattern=r"^(\[[0-9]{1,9}(, \[[0-9]{1,9}, [0-9]{1,9}\])*\])?$")


class End(Line):
    type: Literal["end"] = "end"
    lines: Count
    """How many stand between the header and this one."""


Part = BlockLine | SharedLine | ReminderLine | ThreadLine | MessageLine | PassageLine | FileLine | FactLine | MarkLine


class Carried(NamedTuple):
    """An agent in a file."""

    name: str | None
    parts: Callable[[], Iterable[Part]]
    """Reads them anew on each call."""
    left_out: tuple[str, ...] = ()
