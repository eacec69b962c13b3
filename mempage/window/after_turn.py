"""Decides when the work that a turn leaves is done: later and off its path, on request, or at the latest on closing."""

import atexit
import time
from collections.abc import Callable
from functools import partial
from weakref import WeakSet

from langchain_core.runnables import RunnableConfig

from mempage.events import Learning
from mempage.knowledge.episodes import episode_at
from mempage.knowledge.learn import BATCH_MESSAGES, LearningRun
from mempage.knowledge.lessons import LessonRun, standing_lessons
from mempage.knowledge.reports import for_next_turn, observers, take_untold, traced
from mempage.models.chat import ChatModel
from mempage.runtime.background import Background
from mempage.runtime.lru import Lru
from mempage.runtime.workers import before_exit
from mempage.settings import AgentSettings
from mempage.stores.lease import Lease
from mempage.stores.recall.embedding import embed_later
from mempage.stores.recall.marks import Named
from mempage.window.conversation import Conversation

_AGENTS_AT_ONCE = 8
_PATIENCE_SECONDS = 60
# How long a message waits for others to share the cost of the prompt. An agent's first hardly does, so that a faulty
# learning model shows early, and what an earlier process has left is made up for.
_WAIT_SECONDS, _FIRST_WAIT_SECONDS = 600, 2


class AfterTurn:
    """What is owed is in the store, so work that a crash cuts short is made up for after the agent's next turn."""

    def __init__(self, settings: AgentSettings, lease: Lease, also: Callable[[str], None] | None = None) -> None:
        self._settings, self._lease, self._also = settings, lease, also
        # Keyed by agent, so a slow model holds up no other agent.
        self._learning = Background("mempage-learn", patience=0, at_once=_AGENTS_AT_ONCE)
        self._met: Lru[str, bool] = Lru(4096)
        self._being_read: dict[str, set[Named]] = {}
        self._lessons_under_way: set[tuple[str, int]] = set()
        self.learning_model = ChatModel(settings.learning_model, settings) if settings.learning_model else None
        _open.add(self)

    def after_turn(self, conversation: Conversation) -> None:
        embed_later(store := self._lease.store(conversation.store.agent_id))
        if store.embedder.enabled:
            store.storage.background.submit(("passages", store.agent_id), store.archival.catch_up, 3)
        if conversation.learns or self._settings.lessons:
            for report in take_untold(conversation.store):
                conversation.emit(report)
        if self._settings.lessons and conversation.tools:
            self._learn_lesson(conversation)
        if conversation.learns:
            self._learn_later(conversation)
        if self._also:
            self._learning.submit(("also", store.agent_id), partial(self._also, store.agent_id))

    def _learn_later(self, conversation: Conversation) -> None:
        store = conversation.store
        # Asked first, since a batch that ends between the two would seem to wait.
        being_read = self._being_read.get(store.agent_id, set())
        if owed := store.marks.named("owed"):
            wait = _WAIT_SECONDS if self._met.get(store.agent_id) else _FIRST_WAIT_SECONDS
            self._met.put(store.agent_id, True)
            # Other threads know of waiting messages through prefetch alone, and should not have to for long.
            threads = [thread for thread, _ in owed - being_read]
            is_due = len(threads) >= BATCH_MESSAGES or len(set(threads)) > 1 or not self._settings.prefetch
            job = partial(self._learn_owed, store.agent_id, conversation.model, observers())
            self._learning.submit(store.agent_id, job, 0 if is_due else wait)

    def _learn_owed(self, agent_id: str, model: ChatModel, config: RunnableConfig) -> None:
        store = self._lease.store(agent_id)
        run = LearningRun(store, self.learning_model or model, self._settings.rules)
        self._being_read[agent_id] = store.marks.named("owed")
        try:
            for_next_turn(store, run, run.of_turns, config)
        finally:
            del self._being_read[agent_id]

    def _learn_lesson(self, conversation: Conversation) -> None:
        store, settings = self._lease.store(conversation.store.agent_id), self._settings
        last = conversation.window().rows[-1].row
        advised = {fact.subject for uid, fact in standing_lessons(store).items() if uid in conversation.recalled}
        read = partial(episode_at, store, last, set(conversation.tools), advised)
        if not read():
            return
        run = LessonRun(store, self.learning_model or conversation.model, settings.rules, read)
        key, config = (store.agent_id, last), observers()

        def job() -> None:
            try:
                for_next_turn(store, run, partial(run.learn, settings.lessons_archive), config)
            finally:
                self._lessons_under_way.discard(key)

        self._lessons_under_way.add(key)
        self._learning.submit(key, job)

    def wait_for_lessons(self, agent_id: str) -> None:
        """For those that this process is still writing for the agent."""
        for other in list(_open):
            for key in (key for key in other._lessons_under_way.copy() if key[0] == agent_id):
                other._learning.hurry(key, min(self._settings.timeout, _PATIENCE_SECONDS))
                other._lessons_under_way.discard(key)

    def learn(
        self, agent_id: str, model: ChatModel, *, again: bool, progress: bool | None, config: RunnableConfig | None
    ) -> Learning:
        """All that is not learned yet, now and on the caller's thread. It returns once that is on the disk."""
        self._learning.withdraw(agent_id, self._settings.timeout)
        run = LearningRun(store := self._lease.store(agent_id), model, self._settings.rules)
        report = traced(run, partial(run.of_everything, progress, again=again), agent_id, config or {})
        store.db.sync()
        return report

    def hurry(self, agent_id: str, seconds: float = 0) -> None:
        """Learn the agent's waiting messages now, in the background, and wait that long for it."""
        self._learning.hurry(agent_id, seconds)

    def learn_waiting(self, agent_id: str, model: ChatModel) -> None:
        """For work that needs the facts of what was just said, also in another process. The wait is bounded."""
        if self._settings.learns is not False and self._lease.store(agent_id).marks.named("owed"):
            self._learning.submit(agent_id, partial(self._learn_owed, agent_id, model, {}))
            self.hurry(agent_id, min(self._settings.timeout, _PATIENCE_SECONDS))

    def finish(self, seconds: float) -> bool:
        return self._learning.finish(seconds)

    def close(self) -> None:
        """Waits, or an `Agent` that lives for one request would never learn."""
        try:
            if not self._learning.closed:
                self.finish(self._settings.timeout)
        finally:
            self._learning.close()


_open: WeakSet[AfterTurn] = WeakSet()


@before_exit
def _finish_all() -> None:
    """They work side by side, so the process waits for one `timeout` in all. What is not done by then stays owed."""
    began, waiting = time.monotonic(), [one for one in list(_open) if not one._learning.closed and not one.finish(0)]
    for after_turn in waiting:
        if not after_turn.finish(began + after_turn._settings.timeout - time.monotonic()):
            after_turn._learning.close()


@atexit.register
def _close_all() -> None:
    """For a script, which may end right after its turn. A graph has no `close`."""
    for after_turn in list(_open):
        after_turn.close()
