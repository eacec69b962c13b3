"""The graph's state and run context."""

import logging
import zlib
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.graph import MessagesState
from pydantic import BaseModel, Field, model_validator
from typing_extensions import TypedDict

log = logging.getLogger("mempage")

Update = dict[str, Any]


class Owner(TypedDict):
    agent_id: str
    thread: str


class Progress(TypedDict, total=False):
    next: str
    """The node that runs next."""
    steps: int
    waiting: bool
    """The user has no reply yet."""
    heard: list[int]
    """The length and checksum of `messages` when recall last matched it."""
    recalled: list[str]
    """Ids of the prefetched memories."""
    overflows: int
    summariser_failed: bool
    decisions: dict[str, Any]
    """Approvals for the step in hand, by call id."""
    refusal: str
    """Why the run must fail. A node that has to clean up first leaves raising to the next."""
    filtered: bool
    stop_reason: str


class State(MessagesState, total=False):
    """`messages` is the public conversation: a bounded tail of what the user and the agent said.

    The model's window is not copied into the state. `head` names it, and recall holds it.
    """

    owner: Owner
    head: str
    journal: list[dict[str, Any]]
    """This turn's entries, whole. A thread's checkpoints together hold all of its messages."""
    turn: Progress
    scale: float
    prompt: dict[str, str]
    blocks: dict[str, dict[str, Any]]
    tokens: dict[str, int]


class Route(TypedDict):
    turn: Progress


class RunContext(BaseModel):
    """What a run may choose. Endpoints, keys and paths are fixed when the graph is built."""

    agent_id: str | None = Field(default=None, description="Whose memory to use. A thread keeps its first.")
    model: str | None = Field(default=None, description='A model on the configured endpoint, or "offline".')
    persona: str | None = Field(default=None, description='Sets the "agent" block whenever you change it.')
    context_window: int | None = Field(default=None, ge=0, description="Tokens for prompt and reply together.")

    @model_validator(mode="before")
    @classmethod
    def _lenient(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if given.get("agent_id") is not None:
            return given | {"agent_id": str(given["agent_id"])}
        if strange := given.keys() - cls.model_fields.keys():
            log.warning("The run's context has %s but no agent_id, so a new thread is the default agent's.", strange)
        return given


def fingerprint(messages: Sequence[BaseMessage], earlier: list[int] | None = None) -> list[int]:
    count, checksum = earlier or (0, 0)
    text = "".join(map("%s\0%s".__mod__, map(attrgetter("id", "content"), messages)))
    return [count + len(messages), zlib.crc32(text.encode(errors="replace"), checksum)]
