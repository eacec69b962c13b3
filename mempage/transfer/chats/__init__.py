"""Other programs' histories, a file per program. Each turns JSON values into `Chat`s."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

UNKNOWN = (
    "Its format is not known: it is neither a mempage export, a Letta Agent File nor a history that mempage reads."
)
DISCARDED = "message(s) on discarded branches"
STEPS = "step(s) of reasoning or tool use"


class Note(NamedTuple):
    """For archival memory. One with a title is a document, and is cut into passages."""

    text: str
    time: Any
    tags: list[str]
    title: str = ""


@dataclass
class Chat:
    messages: Iterable[Any] = ()
    """As `recall.add` takes them."""
    title: str = ""
    id: str = ""
    time: Any = None
    apart: bool = True
    """Whether it gets a thread of its own."""
    may_join: bool = False
    """Whether an earlier import may have put it into the default thread."""
    notes: list[Note] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)


def live_branch(parents: Mapping[str, str | None], leaf: str | None) -> list[str]:
    """The ids from the root to `leaf`. Edited prompts and regenerated replies lie on other branches."""
    path: dict[str, None] = {}
    while leaf is not None and leaf in parents and leaf not in path:
        path[leaf] = None
        leaf = parents[leaf]
    return list(reversed(path))
