"""What the three tiers of `Memory` have in common."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from mempage.errors import InputError
from mempage.stores.agent_store import AgentStore
from mempage.stores.lease import Lease

MAX_HITS = 10_000
Method = TypeVar("Method", bound=Callable[..., Any])


class Tier:
    def __init__(self, lease: Lease, agent_id: str) -> None:
        self._lease = lease
        self._agent_id = agent_id

    @property
    def _store(self) -> AgentStore:
        return self._lease.store(self._agent_id)


def durable(write: Method) -> Method:
    """For a method that writes to `self._store`. It returns once that would survive a power cut."""

    @wraps(write)
    def synced(self: Any, *args: Any, **options: Any) -> Any:
        result = write(self, *args, **options)
        self._store.db.sync()
        return result

    return cast(Method, synced)


def checked_limit(limit: int) -> int:
    if not isinstance(limit, int) or not 0 <= limit <= MAX_HITS:
        raise InputError(f"limit must be a whole number from 0 to {MAX_HITS:,}.")
    return limit
