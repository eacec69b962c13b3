"""The blocks and shared archives that the options give to each agent."""

from collections.abc import Mapping

from mempage.entries import checked_name
from mempage.errors import ConfigError
from mempage.records import Block
from mempage.settings import AgentSettings, SharedArchives
from mempage.stores.agent_store import AgentStore
from mempage.stores.core import first_values


def _read_only(given: SharedArchives) -> dict[str, bool]:
    modes = given if isinstance(given, Mapping) else dict.fromkeys([given] if isinstance(given, str) else given, "read")
    if not set(modes.values()) <= {"read", "write"}:
        raise ConfigError('archives takes names, or a mapping from each name to "read" or "write".')
    return {checked_name(name, "A shared name"): mode == "read" for name, mode in modes.items()}


class InitialMemory:
    def __init__(self, settings: AgentSettings) -> None:
        blocks, archives = settings.blocks, settings.archives
        self._blocks = blocks if callable(blocks) else first_values(blocks)
        self._archives = archives if callable(archives) else _read_only(archives)
        self._for_lessons = {} if (name := settings.lessons_archive) is None else _read_only({name: "write"})

    def give(self, store: AgentStore, agent: int | None = None) -> None:
        """Only reads, once the agent has it all."""
        blocks: Mapping[str, Block] = (
            first_values(self._blocks(store.agent_id)) if callable(self._blocks) else self._blocks
        )
        store.core.ensure(blocks, agent)
        archives = _read_only(self._archives(store.agent_id)) if callable(self._archives) else self._archives
        if wanted := self._for_lessons | archives:
            attached = {(scope.name, read_only) for scope, read_only in store.archival.attached()}
            for link in wanted.items():
                if link not in attached:
                    store.archival.attach(*link)
