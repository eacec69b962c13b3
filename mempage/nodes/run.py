"""What one node's run has to work with."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, cast

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config
from langgraph.runtime import get_runtime

from mempage import flow
from mempage.context.budget import Budget
from mempage.entries import Entry, chain, opens_turn
from mempage.errors import InputError
from mempage.models.chat import ChatModel
from mempage.nodes.state import Progress, RunContext, State, Update, fingerprint
from mempage.paging.spec import Setup
from mempage.paging.threadless import thread_of
from mempage.paging.view import Pager, View
from mempage.records import Record
from mempage.stores.agent_store import AgentStore
from mempage.stores.recall.log import Log
from mempage.stores.recall.threads import Threads

# Set by `Agent`. Keys that start with two underscores stay out of checkpoint metadata.
THREAD_NAME = "__mempage_thread"
# Set to the thread's id on a run that has no input, and so goes on from a checkpoint.
RESUMED = "__mempage_resumed"
NOT_YOURS = "This thread belongs to another agent id. Use a new thread."


def run_context(given: Any, config: RunnableConfig) -> RunContext:
    """Of a parent graph's own kind of context, only `agent_id` is meant for us."""
    if isinstance(given, RunContext) and given.agent_id:
        return given
    agent_id = given.get("agent_id") if isinstance(given, Mapping) else getattr(given, "agent_id", None)
    agent_id = agent_id or config.get("configurable", {}).get("agent_id")
    return (given if isinstance(given, RunContext) else RunContext()).model_copy(
        update={"agent_id": agent_id and str(agent_id)}
    )


def open_log(store: AgentStore, config: RunnableConfig, pinned: str | None, messages: Sequence[BaseMessage]) -> Log:
    thread_id = config.get("configurable", {}).get("thread_id", pinned)
    return Log(store, thread_of(store, messages) if thread_id is None else Threads(store).open(str(thread_id)))


class Run:
    def __init__(self, setup: Setup, state: State, config: RunnableConfig) -> None:
        self.setup = setup
        self.state = state
        self.config = config
        self._runtime = get_runtime()
        self.context = run_context(self._runtime.context, config)
        self.turn: Progress = state.get("turn") or {}
        self.head: str | None = state.get("head")
        self.journal = cast(list[Entry], state.get("journal") or [])
        self.scale = state.get("scale", 1.0)
        asked = self.context.agent_id or setup.agent_id
        self.agent_id = state["owner"]["agent_id"] if "owner" in state else asked or "default"
        self.trespassing = asked not in (None, self.agent_id)

    @cached_property
    def store(self) -> AgentStore:
        return self.setup.lease.store(self.agent_id)

    @cached_property
    def log(self) -> Log:
        pinned = self.state["owner"]["thread"] if "owner" in self.state else None
        return open_log(self.store, self.config, pinned, self.state["messages"])

    @cached_property
    def model(self) -> ChatModel:
        return self.setup.model(self.context.model, self.context.context_window)

    @property
    def budget(self) -> Budget:
        return self.setup.budget(self.model, self.scale).eased()

    @cached_property
    def pager(self) -> Pager:
        return Pager(self.log, self.budget, self.model.name, self.setup.instructions, self.setup.tool_tokens)

    def view(self) -> View:
        began = self.journal[-1]["time"] if self.journal else None
        began = next((entry["time"] for entry in reversed(self.journal) if opens_turn(entry)), began)
        return self.pager.view(self.head, self.turn.get("recalled", ()), began)

    def hand_on(self, view: View, update: Update) -> Update:
        """Keep the view for the node that gets this very update. One that starts from a checkpoint builds its own."""
        self.setup.handed_on.put(id(update["turn"]), (update["turn"], view))
        return update

    def compiled_view(self) -> View:
        handed = self.setup.handed_on.pop(id(self.turn))
        return handed[1] if handed else self.view()

    @property
    def is_up_to_date(self) -> bool:
        """False after `update_state` has changed the conversation in the middle of a turn."""
        return fingerprint(self.state["messages"]) == self.turn.get("heard")

    def now(self) -> float:
        return self.store.now().timestamp()

    def emit(self, event: Record) -> None:
        self._runtime.stream_writer(event.model_dump())

    def record(self, entries: Sequence[Entry]) -> None:
        """Recall gets them at once, and the checkpoint when the node returns."""
        if linked := chain(entries, self.head):
            self.log.append(linked)
            self.head, self.journal = linked[-1]["key"], [*self.journal, *linked]

    def then(self, node: str, view: View | None = None, **turn: Any) -> Update:
        """The node's update. It leaves out what has not changed, which checkpointers would store again."""
        update: Update = {"turn": {**self.turn, **turn, "next": node}}
        if self.head and self.head != self.state.get("head"):
            update |= {"head": self.head, "journal": self.journal}
        shown = view.for_state() if view else {}
        if self.scale != self.state.get("scale", 1.0):
            shown["scale"] = self.scale
        return update | {name: value for name, value in shown.items() if value != self.state.get(name)}


class Node(Runnable[State, Update]):
    """A step, as LangGraph runs it: inline for `invoke`, and off the event loop for `ainvoke`."""

    def __init__(self, setup: Setup, step: Callable[[Run], Update | flow.Flow[Update]]) -> None:
        self.name = step.__name__
        self._setup = setup
        self._step = step

    def _flow(self, state: State, config: RunnableConfig | None) -> flow.Flow[Update]:
        run = Run(self._setup, state, ensure_config(config))
        if run.trespassing and self.name != "receive":
            raise InputError(NOT_YOURS)
        result = self._step(run)
        return result if isinstance(result, dict) else (yield from result)

    def invoke(self, input: State, config: RunnableConfig | None = None, **_: Any) -> Update:
        return flow.run(self._flow(input, config))

    async def ainvoke(self, input: State, config: RunnableConfig | None = None, **_: Any) -> Update:
        return await flow.arun(self._flow(input, config))
