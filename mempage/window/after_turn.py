"""What follows a turn, off its path: embedding, learning and any job that the entry point adds."""

import atexit
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakSet

from langchain_core.callbacks import BaseCallbackManager, dispatch_custom_event
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.runnables.config import ensure_config

from mempage.entries import is_spoken
from mempage.events import Learning
from mempage.knowledge.episodes import episode_at
from mempage.knowledge.learn import BATCH_MESSAGES, LearningRun
from mempage.knowledge.lessons import LessonRun, lessons_for, standing_lessons
from mempage.knowledge.profile import Profile, profile_of
from mempage.models.chat import ChatModel
from mempage.runtime.background import Background
from mempage.runtime.lru import Lru
from mempage.runtime.workers import before_exit
from mempage.settings import AgentSettings
from mempage.stores.agent_store import AgentStore
from mempage.stores.lease import Lease
from mempage.stores.recall.embedding import embed_later
from mempage.window.conversation import Conversation

_AGENTS_AT_ONCE = 8
_PATIENCE_SECONDS = 60
_REQUEST_CHARS, _SHORT_CHARS = 1000, 30
# How long a message waits for others to share the cost of the prompt. An agent's first hardly does, so that a faulty
# learning model shows early, and what an earlier process has left is made up for.
_WAIT_SECONDS, _FIRST_WAIT_SECONDS = 600, 2
_STREAM_FEEDERS = ("langgraph.", "langchain_core.tracers.event_stream", "langchain_core.tracers.log_stream")
# Learning ends after its turn has, so these wait for the agent's next one. Both are by the token of its scope.
_spent: Lru[str, int] = Lru(4096)
_untold: Lru[str, list[tuple[int, Learning]]] = Lru(4096)


def take_spent(store: AgentStore) -> int:
    """The tokens that learning after its turns has spent since this was last asked."""
    return _spent.pop(store.scope().token) or 0


class AfterTurn:
    """What is owed is in the store, so work that a crash cuts short is made up for after the agent's next turn."""

    def __init__(self, settings: AgentSettings, lease: Lease, also: Callable[[str], None] | None = None) -> None:
        self._settings, self._lease, self._also = settings, lease, also
        # Keyed by agent, so a slow model holds up no other agent.
        self._learning = Background("mempage-learn", patience=0, at_once=_AGENTS_AT_ONCE)
        self._met: Lru[str, bool] = Lru(4096)
        self._lessons_under_way: set[tuple[str, int]] = set()
        self.learning_model = ChatModel(settings.learning_model, settings) if settings.learning_model else None
        _open.add(self)

    def after_turn(self, conversation: Conversation) -> None:
        embed_later(store := self._lease.store(conversation.store.agent_id))
        if store.embedder.enabled:
            store.storage.background.submit(("passages", store.agent_id), store.archival.catch_up, 3)
        if conversation.learns or self._settings.lessons:
            _tell_untold(conversation)
        if self._settings.lessons and conversation.tools:
            self._learn_lesson(conversation)
        if conversation.learns:
            self._learn_later(conversation)
        if self._also:
            self._learning.submit(("also", store.agent_id), partial(self._also, store.agent_id))

    def _learn_later(self, conversation: Conversation) -> None:
        store = conversation.store
        if owed := store.marks.named("owed"):
            wait = _WAIT_SECONDS if self._met.get(store.agent_id) else _FIRST_WAIT_SECONDS
            self._met.put(store.agent_id, True)
            # Other threads know of waiting messages through prefetch alone, and should not have to for long.
            is_due = (
                len(owed) >= BATCH_MESSAGES or len({thread for thread, _ in owed}) > 1 or not self._settings.prefetch
            )
            job = partial(self._learn_owed, store.agent_id, conversation.model, _observers(ensure_config()))
            self._learning.submit(store.agent_id, job, 0 if is_due else wait)

    def _learn_owed(self, agent_id: str, model: ChatModel, config: RunnableConfig) -> None:
        store = self._lease.store(agent_id)
        run = LearningRun(store, self.learning_model or model, self._settings.rules)
        _for_next_turn(store, run, run.of_turns, config)

    def _learn_lesson(self, conversation: Conversation) -> None:
        store, settings = self._lease.store(conversation.store.agent_id), self._settings
        last = conversation.window().rows[-1].row
        advised = {fact.subject for uid, fact in standing_lessons(store).items() if uid in conversation.recalled}
        read = partial(episode_at, store, last, set(conversation.tools), advised)
        if not read():
            return
        run = LessonRun(store, self.learning_model or conversation.model, settings.rules, read)
        key, config = (store.agent_id, last), _observers(ensure_config())

        def job() -> None:
            try:
                _for_next_turn(store, run, partial(run.learn, settings.lessons_archive), config)
            finally:
                self._lessons_under_way.discard(key)

        self._lessons_under_way.add(key)
        self._learning.submit(key, job)

    def lessons(self, conversation: Conversation) -> list[str]:
        """For a turn that begins. It waits for those that this process is still writing for the agent."""
        if not (self._settings.lessons and conversation.tools):
            return []
        for other in list(_open):
            for key in (key for key in other._lessons_under_way.copy() if key[0] == conversation.store.agent_id):
                other._learning.hurry(key, min(self._settings.timeout, _PATIENCE_SECONDS))
                other._lessons_under_way.discard(key)
        said = [row.entry["text"][:_REQUEST_CHARS] for row in conversation.window().rows if is_spoken(row.entry)]
        # A short message leans on what it answers.
        request = said[-1:] if said and len(said[-1]) > _SHORT_CHARS else said[-3:]
        return lessons_for(conversation.store, "\n".join(request), conversation.tools)

    def learn(
        self, agent_id: str, model: ChatModel, *, again: bool, progress: bool | None, config: RunnableConfig | None
    ) -> Learning:
        """All that is not learned yet, now and on the caller's thread."""
        self._learning.withdraw(agent_id, self._settings.timeout)
        run = LearningRun(self._lease.store(agent_id), model, self._settings.rules)
        return _traced(run, partial(run.of_everything, progress, again=again), agent_id, config or {})

    def hurry(self, agent_id: str, seconds: float = 0) -> None:
        """Learn the agent's waiting messages now, in the background, and wait that long for it."""
        self._learning.hurry(agent_id, seconds)

    def learn_waiting(self, agent_id: str, model: ChatModel) -> None:
        """For work that needs the facts of what was just said, also in another process. The wait is bounded."""
        if self._settings.learns is not False and self._lease.store(agent_id).marks.named("owed"):
            self._learning.submit(agent_id, partial(self._learn_owed, agent_id, model, {}))
            self.hurry(agent_id, min(self._settings.timeout, _PATIENCE_SECONDS))

    def profile(self, agent_id: str, schema: type[Profile], model: ChatModel) -> Profile:
        self.learn_waiting(agent_id, model)
        return profile_of(self._lease.store(agent_id), schema, model)

    def finish(self, seconds: float) -> bool:
        return self._learning.finish(seconds)

    def close(self) -> None:
        """Waits, or an `Agent` that lives for one request would never learn."""
        try:
            self.finish(self._settings.timeout)
        finally:
            self._learning.close()


def _for_next_turn(
    store: AgentStore, run: LearningRun | LessonRun, work: Callable[[], None], config: RunnableConfig
) -> None:
    """Does the work, and keeps its cost and its report until the agent's next turn can tell of them."""
    scope = store.scope()
    try:
        _traced(run, work, store.agent_id, config)
    finally:
        report = run.report
        _spent.put(scope.token, (_spent.pop(scope.token) or 0) + report.usage["total_tokens"])
        if report.kept or report.ended or report.dropped:
            _untold.put(scope.token, [*(_untold.pop(scope.token) or ()), (scope.epoch, report)])


def _tell_untold(conversation: Conversation) -> None:
    scope = conversation.store.scope()
    for epoch, report in _untold.pop(scope.token) or ():
        # In another epoch, it may name what has been forgotten or redacted since.
        if epoch == scope.epoch:
            conversation.emit(report)


def _observers(turn: RunnableConfig) -> RunnableConfig:
    """The turn's callbacks, for a run of its own. Those that feed the turn's stream have ended with it."""
    given = turn.get("callbacks")
    handlers = given.inheritable_handlers if isinstance(given, BaseCallbackManager) else given or []
    return {"callbacks": [one for one in handlers if not type(one).__module__.startswith(_STREAM_FEEDERS)]}


def _traced(run: LearningRun | LessonRun, work: Callable[[], None], agent_id: str, config: RunnableConfig) -> Learning:
    """Callbacks see one run named "learn", with the model's calls within it and the report as an event."""

    def learn(_: Any) -> Learning:
        try:
            work()
        finally:
            dispatch_custom_event("learning", run.report)
        return run.report

    return RunnableLambda(learn).invoke({"agent_id": agent_id}, config)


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
