"""The opened storage and embedder behind a `Memory`, an `Agent` or a graph."""

import logging
import weakref

from mempage.entries import checked_name
from mempage.errors import StorageError
from mempage.models.embeddings import Embedder
from mempage.settings import MemorySettings
from mempage.stores.agent_store import AgentStore
from mempage.stores.storage import Storage, check_process
from mempage.stores.upkeep.jobs import finish_interrupted

log = logging.getLogger("mempage")


class Lease:
    def __init__(self, settings: MemorySettings) -> None:
        self.settings = settings
        self._embedder = Embedder(settings.embeddings)
        self.storage = Storage.open(settings)
        self._release = weakref.finalize(self, self.storage.release_later)
        self._release.atexit = False

    def store(self, agent_id: str) -> AgentStore:
        check_process()
        if not self._release.alive:
            raise StorageError("This memory is closed. Open it again.")
        return AgentStore(self.storage, checked_name(agent_id, "An agent id"), self._embedder, self.settings)

    def finish_erasures(self, agent_id: str) -> None:
        try:
            finish_interrupted(self.store(agent_id))
        except StorageError as error:
            log.warning("An interrupted erase or redact is not finished yet. %s", error)

    def close(self) -> None:
        if self._release.detach():
            self.storage.release()
