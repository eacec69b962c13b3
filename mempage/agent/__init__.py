"""`Agent`: the graph, its checkpointer and its memory behind a few methods."""

from collections.abc import AsyncIterator, Iterator
from copy import copy
from dataclasses import replace
from datetime import date, timedelta
from typing import Any, Self, Unpack, cast

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.graph.state import CompiledStateGraph

from mempage.agent.reminders import gather, wake
from mempage.agent.runnable import AgentRunnable
from mempage.agent.turns import Input, Turn, TurnOptions
from mempage.entries import checked_name
from mempage.events import Consolidation, Context, Event, Learning, Reply, Wakeup
from mempage.graph.consolidation import Consolidator, after_turn_for
from mempage.graph.wiring import wire
from mempage.knowledge.profile import Profile, profile_of
from mempage.memory import Memory
from mempage.memory.tier import durable
from mempage.records import Reminder, ToolUse
from mempage.runtime.flow import async_twin, in_thread
from mempage.settings import AgentOptions, AgentSettings, MemoryOptions, MemorySettings
from mempage.stores.agent_store import AgentStore
from mempage.stores.recall.log import Log
from mempage.stores.recall.threads import Thread
from mempage.tools.reminders import remind
from mempage.window.conversation import Conversation
from mempage.window.run_context import AgentId, Identity
from mempage.window.spec import chat_spec

_NO_THREAD = Thread(-1, -1, "", "", None, None, 0, 0, 0)


class Agent:
    """An agent with lasting memory. An app makes one agent id per end user.

    Common options: `model` (a name, "offline" or a LangChain chat model), `tools`, `blocks`,
    `instructions`, `context_window`, `max_steps`, `prefetch`, `data_dir` and `embeddings`.
    docs/reference.md has them all.

    Turns on one thread queue, across processes too. A turn takes `config`, `context` and `response_format`.
    """

    def __init__(self, agent_id: str = "default", **options: Unpack[AgentOptions]) -> None:
        settings = AgentSettings.resolve(options)
        self.agent_id = checked_name(agent_id, "An agent id")
        where = {name: value for name, value in options.items() if name in MemorySettings.model_fields}
        self.memory = Memory(agent_id, **cast(MemoryOptions, where))
        lease = self.memory._lease
        self._consolidator = Consolidator(settings, lease)
        try:
            self._after_turn = after_turn_for(settings, lease, self._consolidator)
            self._spec = chat_spec(settings, lease, self._after_turn, Identity(agent_id))
            self._spec.initial_memory.give(lease.store(agent_id))
            answering = self._spec.answering_in(settings.response_format)
        except BaseException:
            self.memory.close()
            raise
        self.graph: CompiledStateGraph[Any, Any, Any, Any] = wire(answering, self.memory.checkpointer)

    @property
    def _store(self) -> AgentStore:
        return self.memory._store

    def _turn(self, thread: str, options: TurnOptions | None = None) -> Turn:
        return Turn(self.graph, self._spec, self._spec.lease.store(self.agent_id), thread, options or {})

    def _turn_of(self, agent_id: str, thread: str, options: TurnOptions) -> Turn:
        return (self if agent_id == self.agent_id else self._serving(agent_id))._turn(thread, options)

    def _serving(self, agent_id: str) -> "Agent":
        """The same graph and storage, for another id. It lasts as long as this one is open."""
        other = copy(self)
        other.memory = copy(self.memory)
        other.memory._open(agent_id)
        other.agent_id, other._spec = agent_id, replace(self._spec, identity=Identity(agent_id))
        return other

    def send(
        self, message: Input, thread: str = "main", *, id: str | None = None, **options: Unpack[TurnOptions]
    ) -> Reply:
        """Take one turn. A message with an `id` can be sent again safely: it is answered once."""
        return self._turn(thread, options).run(Turn.message, message, id)

    async def asend(
        self, message: Input, thread: str = "main", *, id: str | None = None, **options: Unpack[TurnOptions]
    ) -> Reply:
        return await self._turn(thread, options).arun(Turn.message, message, id)

    def stream(
        self, message: Input, thread: str = "main", *, id: str | None = None, **options: Unpack[TurnOptions]
    ) -> Iterator[Event]:
        """Like `send`, as the events of `mempage.events`. The last is the `Reply`."""
        return self._turn(thread, options).stream(Turn.message, message, id)

    def astream(
        self, message: Input, thread: str = "main", *, id: str | None = None, **options: Unpack[TurnOptions]
    ) -> AsyncIterator[Event]:
        return self._turn(thread, options).astream(Turn.message, message, id)

    def notify(self, event: str, thread: str = "main", **options: Unpack[TurnOptions]) -> Reply:
        """Wake the agent with a system event, which it may answer or pass over in silence."""
        return self._turn(thread, options).run(Turn.event, event)

    async def anotify(self, event: str, thread: str = "main", **options: Unpack[TurnOptions]) -> Reply:
        return await self._turn(thread, options).arun(Turn.event, event)

    @durable
    def remind(self, when: str | date | timedelta, text: str, thread: str = "main") -> Reminder:
        """`when` is a `datetime`, a `timedelta`, or words: "in 10 minutes", "Friday 9:00", "every day 8:00"."""
        return remind(self._store, when, text, thread)

    def reminders(self) -> list[Reminder]:
        """Soonest first."""
        reminders = self._store.reminders
        return list(map(reminders.public, reminders.all()))

    @durable
    def cancel_reminder(self, id: str) -> None:
        self._store.reminders.cancel(id)

    def _wakeups(self) -> Iterator[Wakeup]:
        return wake(self._store, self._turn)

    @durable
    def wake(self) -> list[Wakeup]:
        """Deliver each reminder that is due as an event on its thread, and return the replies."""
        return gather(self._wakeups())

    awake = async_twin(wake)

    def pending(self, thread: str = "main") -> list[ToolUse]:
        """The calls that wait for approval."""
        return self._turn(thread).pending()

    def resume(self, decision: Any, thread: str = "main", **options: Unpack[TurnOptions]) -> Reply:
        """Go on after a pause, with one decision for all pending calls or a list with one for each.

        A decision is "approve", "reject", {"type": "reject", "message": ...} or {"type": "edit", "args": ...}.
        If one of your tools called `interrupt`, pass the value that it waits for.
        """
        return self._turn(thread, options).run(Turn.decision, decision)

    async def aresume(self, decision: Any, thread: str = "main", **options: Unpack[TurnOptions]) -> Reply:
        return await self._turn(thread, options).arun(Turn.decision, decision)

    def context(self, thread: str = "main") -> Context:
        """The prompt that the thread's next turn starts from, with its tokens by part."""
        spec, store = self._spec, self._spec.lease.store(self.agent_id)
        found = store.threads.lookup(thread) or _NO_THREAD
        saved = self.graph.get_state({"configurable": {"thread_id": found.thread_id}}).values if found.ours else {}
        model, head = spec.models.for_measuring, saved.get("head", found.head)
        view = Conversation(Log(store, found), spec.overhead, model, head, saved.get("scale", 1.0)).view()
        messages: Any = [message.model_copy(deep=True) for message in view.messages()[1:]]
        return Context(
            system=view.system, summary=view.summary, messages=messages, tokens=view.tokens, window=model.window
        )

    def learn(
        self, *, again: bool = False, progress: bool | None = None, config: RunnableConfig | None = None
    ) -> Learning:
        """Take facts from all of the user's messages that are not learned yet, imported history included.

        With `again`, those that are learned are read anew, unless someone has corrected or forgotten their facts.
        A progress bar shows on a terminal or in Jupyter, unless `progress` says otherwise.
        """
        model = self._after_turn.learning_model or self._spec.models.get()
        return self._after_turn.learn(self.agent_id, model, again=again, progress=progress, config=config)

    alearn = async_twin(learn)

    def profile(self, schema: type[Profile]) -> Profile:
        """What is known, as an object of this pydantic model. What is not known has its default, or is None."""
        model = self._after_turn.learning_model or self._spec.models.get()
        self._after_turn.learn_waiting(self.agent_id, model)
        return profile_of(self._store, schema, model)

    async def aprofile(self, schema: type[Profile]) -> Profile:
        return await in_thread(self.profile, schema)

    @durable
    def consolidate(self) -> Consolidation:
        """Read the messages since the last pass, and update core and archival memory from them."""
        return self._consolidator.run(self.agent_id)

    aconsolidate = async_twin(consolidate)

    def as_runnable(self, agent_id: AgentId | None = None) -> Runnable[Any, Any]:
        """From text, messages or a prompt to an `AIMessage`. `configurable.thread_id` names the thread.

        With `agent_id`, a function of the runtime, it serves each user from their own memory.
        """
        return AgentRunnable(self.agent_id, agent_id, self._turn_of)

    def as_tool(
        self, name: str, description: str, thread: str = "main", *, agent_id: AgentId | None = None
    ) -> BaseTool:
        """This agent as a tool of another."""
        return AgentRunnable(self.agent_id, agent_id, self._turn_of).as_agent_tool(name, description, thread)

    def close(self) -> None:
        """Waits for the learning that its turns have left, for `timeout` seconds at most."""
        try:
            self._after_turn.close()
        finally:
            self.memory.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await in_thread(self.close)

    def __repr__(self) -> str:
        model = self._spec.models.default
        return f"Agent({self.agent_id!r}, model={model and model.name!r})"
