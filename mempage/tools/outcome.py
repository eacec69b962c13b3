"""What a memory tool is given, and what any tool gives back."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.runnables.config import ensure_config
from pydantic import BaseModel

from mempage.events import MemoryEdit
from mempage.stores.agent_store import AgentStore

TRANSCRIPT_ENDS = "__mempage_transcript_ends"


class Outcome(BaseModel):
    text: str
    failed: bool = False
    must_read: bool = True
    """Whether the model gets another step to read it."""
    edit: MemoryEdit | None = None
    media: list[dict[str, Any]] = []
    answer: str | None = None
    """The turn ends with these words."""
    says: list[str] = []
    """Words for the user, after which the turn goes on."""
    update: list[Any] = []
    """Pairs of a key of the app's state and its new value."""
    goto: list[Any] | None = None
    """The parent graph takes over, with `update`, at these nodes."""


def failure(text: str) -> Outcome:
    return Outcome(text=f"Error: {text}", failed=True)


@dataclass
class ToolContext:
    """The agent's memory as one model step saw it."""

    store: AgentStore
    page_tokens: int
    step_id: str
    seen: dict[str, int]
    """The version of each block in the prompt, moved on by the model's own edits."""
    cut: Collection[str]
    this_turn: Collection[int]
    """Rows that a search leaves out, or it would find the question that led to it."""
    consolidating_since: float | None = None
    receipt: str = ""
    """The key of the call in hand."""
    thread: str = "main"
    screen: Callable[[str], None] = lambda _: None
    """Raises if the app forbids keeping this text. It may ask a model."""
    learn_waiting: Callable[[], None] = lambda: None

    @classmethod
    def of(
        cls, store: AgentStore, page_tokens: int, step_id: str, blocks: Mapping[str, Any], this_turn: Collection[int]
    ) -> Self:
        """`blocks` is as in the graph's state."""
        seen = {label: block["version"] for label, block in blocks.items()}
        return cls(store, page_tokens, step_id, seen, [label for label in blocks if blocks[label]["cut"]], this_turn)

    @property
    def author(self) -> str:
        return self.store.authors[self.consolidating_since is not None]

    def said_at(self) -> float:
        """When what the model acts on was said: now or, in a consolidation, by the end of its transcript."""
        said: float | None = ensure_config()["configurable"].get(TRANSCRIPT_ENDS) if self.consolidating_since else None
        return said or self.store.now().timestamp()

    def done(self, text: str) -> None:
        """Call this in the transaction of a write, so that a replay does not repeat it."""
        self.store.keep_receipts({self.receipt: text})


def receipt_key(step_id: str, index: int) -> str:
    """Providers repeat call ids, and task ids change on replay, so neither would do."""
    return f"{step_id}:{index}"
