"""What a memory tool is given, and what any tool gives back."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from mempage.events import MemoryEdit
from mempage.stores.space import Space


class Outcome(BaseModel):
    text: str
    failed: bool = False
    must_read: bool = True
    """Whether the model gets another step to read it."""
    edit: MemoryEdit | None = None
    media: list[dict[str, Any]] = []


def failure(text: str) -> Outcome:
    return Outcome(text=f"Error: {text}", failed=True)


@dataclass
class Desk:
    """The agent's memory as one model step saw it."""

    space: Space
    page_tokens: int
    author: str
    step_id: str
    seen: dict[str, int]
    """The version of each block in the prompt, moved on by the model's own edits."""
    cut: Collection[str] = ()
    this_turn: Collection[int] = ()
    """Rows that a search leaves out, or it would find the question that led to it."""
    passages_as_of: float | None = None
    receipt: str = field(default="")
    """The key of the call in hand."""

    def done(self, text: str) -> None:
        """Call this in the transaction of a write, so that a replay does not repeat it."""
        self.space.keep_receipts({self.receipt: text})


def receipt_key(step_id: str, index: int) -> str:
    """Providers repeat call ids, and task ids change on replay, so neither would do."""
    return f"{step_id}:{index}"
