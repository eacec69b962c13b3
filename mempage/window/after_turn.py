"""What follows a turn, off its path: embedding, learning and any job that the entry point adds."""

import atexit
import logging
import threading
from collections.abc import Callable
from weakref import WeakSet

from mempage.errors import MempageError
from mempage.knowledge.learn import LearningRun
from mempage.models.chat import ChatModel
from mempage.runtime.workers import before_exit
from mempage.settings import AgentSettings
from mempage.stores.lease import Lease
from mempage.stores.recall.embedding import embed_later
from mempage.window.conversation import Conversation

log = logging.getLogger("mempage")

_WORKERS = 8


class AfterTurn:
    """What is owed is in the store, so work that a crash cuts short is made up for after the agent's next turn."""

    def __init__(self, settings: AgentSettings, lease: Lease, also: Callable[[str], None] | None = None) -> None:
        self._settings, self._lease, self._also = settings, lease, also
        self._due: dict[str, ChatModel] = {}
        self._workers: dict[str, threading.Thread] = {}
        self._changed = threading.Condition()
        self._closed = False
        self.learning_model = ChatModel(settings.learning_model, settings) if settings.learning_model else None
        _open.add(self)

    def after_turn(self, conversation: Conversation) -> None:
        embed_later(store := conversation.store)
        if store.embedder.enabled:
            store.storage.background.submit(("passages", store.agent_id), store.archival.catch_up, 3)
        if self._settings.learn or self._also:
            with self._changed:
                self._due[conversation.store.agent_id] = self.learning_model or conversation.model
                # After a fork, the threads are only the parent's.
                self._workers = {agent: thread for agent, thread in self._workers.items() if thread.is_alive()}
                self._start()

    def _start(self) -> None:
        """An agent has one worker at a time, so a slow model holds up no other agent."""
        for agent_id in [agent for agent in self._due if agent not in self._workers][: _WORKERS - len(self._workers)]:
            work = (agent_id, self._due.pop(agent_id))
            self._workers[agent_id] = threading.Thread(target=self._work, args=work, name="mempage-learn", daemon=True)
            self._workers[agent_id].start()

    def _work(self, agent_id: str, model: ChatModel) -> None:
        jobs = [lambda agent: LearningRun(self._lease.store(agent), model).of_turns()] if self._settings.learn else []
        for job in filter(None, [*jobs, self._also]):
            try:
                job(agent_id)
            except Exception as error:
                if not self._closed:
                    log.warning("Memory was not updated: %s", error, exc_info=not isinstance(error, MempageError))
        with self._changed:
            del self._workers[agent_id]
            self._start()
            self._changed.notify_all()

    def finish(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not any(t.is_alive() for t in self._workers.values()), seconds)

    def close(self) -> None:
        """Waits, or an `Agent` that lives for one request would never learn."""
        try:
            self.finish(self._settings.timeout)
        finally:
            self._closed = True
            self._due.clear()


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
