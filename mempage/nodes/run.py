"""What one node's run has to work with."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config
from langgraph.runtime import get_runtime

from mempage import flow
from mempage.entries import Entry, opens_turn
from mempage.entries.convert import public_message
from mempage.errors import InputError
from mempage.lru import Lru
from mempage.nodes.state import Progress, State, Update
from mempage.paging.conversation import Conversation
from mempage.paging.intake import fingerprint
from mempage.paging.run_context import NOT_YOURS, run_context
from mempage.paging.spec import AgentSpec
from mempage.paging.threadless import open_log
from mempage.paging.view import View

# Set by `Agent`. Keys that start with two underscores stay out of checkpoint metadata.
THREAD_NAME = "__mempage_thread"
# Set to the thread's id on a run that has no input, and so goes on from a checkpoint.
RESUMED = "__mempage_resumed"
# Building the view twice adds 3% to a turn. The key is the id of a progress, which is held so that it is not reused.
_handed_on: Lru[int, tuple[Progress, View]] = Lru(32)


class Run:
    def __init__(self, spec: AgentSpec, state: State, config: RunnableConfig) -> None:
        self.spec, self.state, self.config = spec, state, config
        self._runtime = get_runtime()
        self.context = run_context(self._runtime.context, config)
        self.turn: Progress = {**state.get("turn", {})}
        asked = self.context.agent_id or spec.agent_id
        self.agent_id = state["owner"]["agent_id"] if "owner" in state else asked or "default"
        self._said: list[BaseMessage] = []
        self.trespassing = asked not in (None, self.agent_id)

    @cached_property
    def conversation(self) -> Conversation:
        spec, state, write = self.spec, self.state, self._runtime.stream_writer
        if (model := spec.models.get(self.context.model, self.context.context_window)) is not spec.models.default:
            spec.frame.check_fit(model)
        pinned = state["owner"]["thread"] if "owner" in state else None
        journal = cast(list[Entry], state.get("journal") or [])
        opening = next(filter(opens_turn, reversed(journal)), journal[-1] if journal else None)
        return Conversation(
            open_log(spec.lease.store(self.agent_id), self.config, pinned, state["messages"]),
            spec.frame,
            model,
            state.get("head"),
            state.get("scale", 1.0),
            self.turn.get("recalled", []),
            opening["time"] if opening else None,
            journal,
            lambda event: write(event.model_dump()),
        )

    def compiled_view(self) -> View:
        """A node that starts from a checkpoint builds its own."""
        handed = _handed_on.pop(id(self.state["turn"]))
        return handed[1] if handed else self.conversation.view()

    @property
    def is_up_to_date(self) -> bool:
        """False after `update_state` has changed the conversation in the middle of a turn."""
        return fingerprint(self.state["messages"]) == self.turn.get("heard")

    def speak(self, step: Entry) -> None:
        """Record a step of the agent's. Its words, if it has any, join the public messages."""
        self.conversation.record([step])
        if step["text"]:
            self._said.append(public_message(step))
            self.turn.update({"waiting": False, "heard": fingerprint(self._said[-1:], self.turn["heard"])})

    def then(self, node: str, view: View | None = None, **turn: Any) -> Update:
        """The node's update. It leaves out what has not changed, which checkpointers would store again."""
        conversation, update = self.conversation, Update(turn={**self.turn, **turn, "next": node})
        if conversation.head and conversation.head != self.state.get("head"):
            update |= {"head": conversation.head, "journal": conversation.journal}
        if view and node == "call_model":
            _handed_on.put(id(update["turn"]), (update["turn"], view))
        if self._said:
            update["messages"] = self._said
        shown = view.for_state() if view else {}
        if conversation.scale != self.state.get("scale", 1.0):
            shown["scale"] = conversation.scale
        return update | {name: value for name, value in shown.items() if value != self.state.get(name)}


class Node(Runnable[State, Update]):
    """A step, as LangGraph runs it: inline for `invoke`, and off the event loop for `ainvoke`."""

    def __init__(self, spec: AgentSpec, step: Callable[[Run], Update | flow.Flow[Update]]) -> None:
        self.name = step.__name__
        self.spec = spec
        self._step = step

    def _flow(self, state: State, config: RunnableConfig | None) -> flow.Flow[Update]:
        run = Run(self.spec, state, ensure_config(config))
        if run.trespassing and self.name != "receive":
            raise InputError(NOT_YOURS)
        result = self._step(run)
        return result if isinstance(result, dict) else (yield from result)

    def invoke(self, input: State, config: RunnableConfig | None = None, **_: Any) -> Update:
        return flow.run(self._flow(input, config))

    async def ainvoke(self, input: State, config: RunnableConfig | None = None, **_: Any) -> Update:
        return await flow.arun(self._flow(input, config))
