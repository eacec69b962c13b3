"""The unit that is searched, locked and erased."""

from typing import Literal, NamedTuple

Kind = Literal["recall", "archive", "shared"]
SCOPE_COLUMNS = "s.id, s.kind, s.name, s.token, s.size, s.epoch, s.generation, s.embedder, s.dimension, s.small"


class Scope(NamedTuple):
    """Something searchable: an agent's recall, its archive, or a shared archive.

    The recall scope also stands for the agent itself.
    """

    id: int
    kind: Kind
    name: str
    token: str = ""
    size: int = 0
    epoch: int = 0
    """Moves when stored messages or pooled vectors change, so that every process drops what it has cached."""
    generation: int = 0
    """Moves when the vectors are rebuilt or moved."""
    embedder: str | None = None
    dimension: int | None = None
    small: int = 0
    """Whether its vectors do without a collection of their own."""

    @property
    def exists(self) -> bool:
        return self.id > 0

    @property
    def collection(self) -> str:
        return f"{self.kind}-{self.token}-{self.generation}"

    @property
    def table(self) -> Literal["messages", "passages"]:
        return "messages" if self.kind == "recall" else "passages"

    @property
    def lock(self) -> str:
        return f"scope:{self.kind}:{self.name}"
