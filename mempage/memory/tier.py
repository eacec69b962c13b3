"""What the three tiers of `Memory` have in common."""

from mempage.errors import InputError
from mempage.stores.agent_store import AgentStore
from mempage.stores.lease import Lease

MAX_HITS = 10_000


class Tier:
    def __init__(self, lease: Lease, agent_id: str) -> None:
        self._lease = lease
        self._agent_id = agent_id

    @property
    def _store(self) -> AgentStore:
        return self._lease.store(self._agent_id)


def checked_limit(limit: int) -> int:
    if not isinstance(limit, int) or not 0 <= limit <= MAX_HITS:
        raise InputError(f"limit must be a whole number from 0 to {MAX_HITS:,}.")
    return limit
