"""What one node's run has to work with."""

from collections.abc import Callable, Generator
from typing import Any, cast

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config
from langgraph.runtime import get_runtime

from mempage.entries import Entry, opens_turn
from mempage.entries.convert import public_message
from mempage.errors import InputError
from mempage.models.chat import ChatModel
from mempage.nodes.state import Progress, State, Update
from mempage.runtime import flow
from mempage.runtime.forks import cached_property
from mempage.runtime.lru import Lru
from mempage.window.conversation import Conversation
from mempage.window.intake import fingerprint
from mempage.window.run_context import NOT_YOURS, choices_in
from mempage.window.spec import AgentSpec
from mempage.window.threadless import open_log
from mempage.window.view import View

# Set by `Agent`. Keys that start with two underscores stay out of checkpoint metadata.
THREAD_NAME = "__mempage_thread"
# Set by `Agent` too: the turn's own spec, behind a function so that nothing serialises it, and the thread's id.
TURN_SPEC = "__mempage_spec"
# Set to the thread's id on a run that has no input, and so goes on from a checkpoint.
RESUMED = "__mempage_resumed"
# Set to the key of an entry, for a turn that goes on from there and leaves what followed it behind.
FORK_AT = "__mempage_fork_at"
# Building the view twice adds 3% to a turn. The key is the id of a progress, which is held so that it is not reused.
_handed_on: Lru[int, tuple[Progress, View]] = Lru(32)


def spec_of_turn(config: RunnableConfig) -> AgentSpec | None:
    """A graph that a tool runs inherits the config, and must not take it for its own."""
    configurable = config.get("configurable", {})
    spec, thread_id = configurable.get(TURN_SPEC, (None, None))
    is_ours = thread_id == configurable.get("thread_id") and "|" not in configurable.get("checkpoint_ns", "")
    return spec() if spec and is_ours else None


class Run:
    def __init__(self, spec: AgentSpec, state: State, config: RunnableConfig) -> None:
        self._runtime = get_runtime()
        of_agent = spec_of_turn(config)
        self.spec, self.state, self.config = of_agent or spec, state, config
        self.context = choices_in(None if of_agent else self._runtime.context)
        self.turn: Progress = {**state.get("turn", {})}
        identity = self.spec.identity
        owner = state["owner"]["agent_id"] if "owner" in state else None
        try:
            asked = (None if of_agent else identity.asked(self._runtime, config)) or identity.own
            asked = asked or identity.otherwise(owner)
            self.refusal = NOT_YOURS if owner not in (None, asked) else None
        except InputError as error:
            if not owner:
                raise
            asked, self.refusal = owner, str(error)
        self.agent_id = owner or asked
        self.caller = spec.identity.as_caller(self.agent_id)
        self._said: list[BaseMessage] = []

    def instruct(self, caller_prompt: str) -> None:
        """Call this before `conversation` is used."""
        if caller_prompt:
            self.spec = self.spec.instructed(caller_prompt, self.model)

    @property
    def model(self) -> ChatModel:
        return self.spec.models.get(self.context.model, self.context.context_window)

    @property
    def node_of_parent(self) -> str | None:
        """The name under which a parent graph runs this one."""
        *outer, _ = self.config["configurable"].get("checkpoint_ns", "").split("|")
        return outer[-1].partition(":")[0] if outer else None

    @cached_property
    def conversation(self) -> Conversation:
        spec, state, write = self.spec, self.state, self._runtime.stream_writer
        if (model := self.model) is not spec.models.default:
            spec.overhead.check_fit(model)
        pinned = state["owner"]["thread"] if "owner" in state else None
        journal = cast(list[Entry], state.get("journal") or [])
        opening = next(filter(opens_turn, reversed(journal)), journal[-1] if journal else None)
        return Conversation(
            open_log(spec.lease.store(self.agent_id), self.config, pinned, state["messages"]),
            spec.overhead,
            model,
            state.get("head"),
            state.get("scale", 1.0),
            self.turn.get("recalled", []),
            opening["time"] if opening else None,
            journal,
            lambda event: write(event.model_dump()),
            {name: tool.schema["function"].get("description", "") for name, tool in spec.user_tools.items()},
            spec.after_turn.wait_for_lessons if spec.after_turn and spec.settings.lessons else None,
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
        if node := self.node_of_parent:
            step["node"] = node
        self.conversation.record([step])
        if step["text"]:
            self._said.append(public_message(step))
            self.turn["heard"] = fingerprint(self._said[-1:], self.turn["heard"])
            # Words are not the value that was asked for.
            self.turn["waiting"] &= bool(self.spec.response_format)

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

    def __init__(self, spec: AgentSpec, step: Callable[[Run], Any]) -> None:
        self.name = step.__name__
        self.spec = spec
        self._step = step

    def _flow(self, state: State, config: RunnableConfig | None) -> flow.Flow[Any]:
        run = Run(self.spec, state, ensure_config(config))
        # `receive` opens the turn, and sees to both itself.
        if self.name != "receive":
            if run.refusal:
                raise InputError(run.refusal)
            if self.name != "refuse":
                run.instruct(state.get("caller_prompt", ""))
        result = self._step(run)
        return (yield from result) if isinstance(result, Generator) else result

    def invoke(self, input: State, config: RunnableConfig | None = None, **_: Any) -> Update:
        return cast(Update, flow.run(self._flow(input, config)))

    async def ainvoke(self, input: State, config: RunnableConfig | None = None, **_: Any) -> Update:
        return cast(Update, await flow.arun(self._flow(input, config)))
