"""How learning is told of: to callbacks as it runs, and to the agent's next turn once it has ended."""

from collections.abc import Callable
from typing import Any

from langchain_core.callbacks import BaseCallbackManager, dispatch_custom_event
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.runnables.config import ensure_config

from mempage.events import Learning
from mempage.knowledge.learn import LearningRun
from mempage.knowledge.lessons import LessonRun
from mempage.runtime.lru import Lru
from mempage.stores.agent_store import AgentStore

_STREAM_FEEDERS = ("langgraph.", "langchain_core.tracers.event_stream", "langchain_core.tracers.log_stream")
# Learning ends after its turn has, so these wait for the agent's next one. Both are by the token of its scope.
_spent: Lru[str, int] = Lru(4096)
_untold: Lru[str, list[tuple[int, Learning]]] = Lru(4096)


def take_spent(store: AgentStore) -> int:
    """The tokens that learning after its turns has spent since this was last asked."""
    return _spent.pop(store.scope().token) or 0


def take_untold(store: AgentStore) -> list[Learning]:
    scope = store.scope()
    # In another epoch, a report may name what has been forgotten or redacted since.
    return [report for epoch, report in _untold.pop(scope.token) or () if epoch == scope.epoch]


def for_next_turn(
    store: AgentStore, run: LearningRun | LessonRun, work: Callable[[], None], config: RunnableConfig
) -> None:
    """Does the work, and keeps its cost and its report until the agent's next turn can tell of them."""
    scope = store.scope()
    try:
        traced(run, work, store.agent_id, config)
    finally:
        report = run.report
        _spent.put(scope.token, (_spent.pop(scope.token) or 0) + report.usage["total_tokens"])
        if report.kept or report.ended or report.dropped:
            _untold.put(scope.token, [*(_untold.pop(scope.token) or ()), (scope.epoch, report)])


def observers() -> RunnableConfig:
    """The turn's callbacks, for a run of its own. Those that feed the turn's stream have ended with it."""
    given = ensure_config().get("callbacks")
    handlers = given.inheritable_handlers if isinstance(given, BaseCallbackManager) else given or []
    return {"callbacks": [one for one in handlers if not type(one).__module__.startswith(_STREAM_FEEDERS)]}


def traced(run: LearningRun | LessonRun, work: Callable[[], None], agent_id: str, config: RunnableConfig) -> Learning:
    """Callbacks see one run named "learn", with the model's calls within it and the report as an event."""

    def learn(_: Any) -> Learning:
        try:
            work()
        finally:
            dispatch_custom_event("learning", run.report)
        return run.report

    return RunnableLambda(learn).invoke({"agent_id": agent_id}, config)
