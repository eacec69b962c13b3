"""What follows a turn, off its path: embedding, learning and any job that the entry point adds."""

import atexit
from collections.abc import Callable
from functools import partial
from weakref import WeakSet

from mempage.knowledge.learn import LearningRun
from mempage.models.chat import ChatModel
from mempage.runtime.background import Background
from mempage.runtime.workers import before_exit
from mempage.settings import AgentSettings
from mempage.stores.lease import Lease
from mempage.stores.recall.embedding import embed_later
from mempage.window.conversation import Conversation

_AGENTS_AT_ONCE = 8


class AfterTurn:
    """What is owed is in the store, so work that a crash cuts short is made up for after the agent's next turn."""

    def __init__(self, settings: AgentSettings, lease: Lease, also: Callable[[str], None] | None = None) -> None:
        self._settings, self._lease, self._also = settings, lease, also
        # Keyed by agent, so a slow model holds up no other agent.
        self._learning = Background("mempage-learn", patience=0, at_once=_AGENTS_AT_ONCE)
        self.learning_model = ChatModel(settings.learning_model, settings) if settings.learning_model else None
        _open.add(self)

    def after_turn(self, conversation: Conversation) -> None:
        embed_later(store := conversation.store)
        if store.embedder.enabled:
            store.storage.background.submit(("passages", store.agent_id), store.archival.catch_up, 3)
        if self._settings.learn or self._also:
            model = self.learning_model or conversation.model
            self._learning.submit(store.agent_id, partial(self._update_memory, store.agent_id, model))

    def _update_memory(self, agent_id: str, model: ChatModel) -> None:
        try:
            if self._settings.learn:
                LearningRun(self._lease.store(agent_id), model).of_turns()
        finally:
            if self._also:
                self._also(agent_id)

    def finish(self, seconds: float) -> bool:
        return self._learning.finish(seconds)

    def close(self) -> None:
        """Waits, or an `Agent` that lives for one request would never learn."""
        try:
            self.finish(self._settings.timeout)
        finally:
            self._learning.close()


_open: WeakSet[AfterTurn] = WeakSet()


@before_exit
def _finish_all() -> None:
    for after_turn in list(_open):
        after_turn.finish(after_turn._settings.timeout)


@atexit.register
def _close_all() -> None:
    """For a script, which may end right after its turn. A graph has no `close`."""
    for after_turn in list(_open):
        after_turn.close()
