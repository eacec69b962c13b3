"""The graph's state."""

from typing import Any, cast, get_type_hints

from langgraph.graph import MessagesState
from typing_extensions import TypedDict

Update = dict[str, Any]


class Owner(TypedDict):
    agent_id: str
    thread: str


class Progress(TypedDict, total=False):
    next: str
    """The node that runs next. `graph/wiring.py` gives each of these ways its name."""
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
    """Why the run must fail. `refuse` raises it."""
    filtered: bool
    stop_reason: str
    format: str
    """The JSON schema of the answer, for whoever resumes the turn."""
    command: dict[str, Any]
    """What `hand_off` sends to the parent graph."""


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
    caller_prompt: str
    """The system messages that came with this turn."""
    prompt: dict[str, str]
    blocks: dict[str, dict[str, Any]]
    tokens: dict[str, int]


def joined(first: Any, second: Any) -> Any:
    """A state with the keys and reducers of both. The first has the say."""
    hints = get_type_hints(second, include_extras=True) | get_type_hints(first, include_extras=True)
    return cast(Any, TypedDict)(first.__name__, hints, total=False)


class Route(TypedDict):
    turn: Progress
