"""One turn of an `Agent`: its input, its run on the graph and its `Reply`."""

from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, closing, suppress
from dataclasses import dataclass, field
from typing import Any, TypedDict, cast

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, Interrupt
from pydantic import TypeAdapter, ValidationError

from mempage.entries import Entry, checked_name, checked_text, is_model_step, new_id, opens_turn, thoughts_of
from mempage.entries.convert import entry_of, event_message, role_of
from mempage.errors import ConflictError, InputError
from mempage.events import Event, Reply, Usage
from mempage.knowledge.reports import take_spent
from mempage.memory.recalled import recalled_for
from mempage.models.chat.listener import SEPARATOR
from mempage.nodes.approve import read_decisions
from mempage.nodes.run import THREAD_NAME, TURN_SPEC
from mempage.records import ToolUse
from mempage.runtime.flow import in_order, in_thread
from mempage.runtime.forks import cached_property
from mempage.stores.agent_store import AgentStore
from mempage.stores.recall.log import Log
from mempage.tools.registry import MEMORY_TOOLS
from mempage.tools.respond import stored_format
from mempage.window.caller_prompt import NO_TURN, is_prompt
from mempage.window.intake import take_in
from mempage.window.spec import AgentSpec

Input = str | BaseMessage | PromptValue | Sequence[Any] | Mapping[str, Any]
"""Text, a message, a list of content blocks, or a history that ends in the new message."""

_EVENTS: TypeAdapter[Event] = TypeAdapter(Event)
_PASSED_ON = ("callbacks", "tags", "metadata", "run_name", "run_id", "max_concurrency")
_OUTPUT = ["journal", "turn"]
# Listening for messages is what makes LangChain stream the model's answer.
_STREAMS = ["custom", "messages", "values"]


def _usage(steps: list[Entry]) -> Usage:
    sent, written, read, cached = (sum(sum(step["tokens"][at : at + 1]) for step in steps) for at in range(1, 5))
    usage = Usage(input_tokens=sent, output_tokens=written, total_tokens=sent + written)
    if read or cached:
        usage["input_token_details"] = {"cache_read": read, "cache_creation": cached}
    return usage


def _is_content_block(item: Any) -> bool:
    return isinstance(item, dict) and "type" in item and not item.keys() & {"role", "content"}


def _words(text: str, what: str) -> str:
    if not (text := checked_text(text, what)).strip():
        raise InputError(f"{what} is empty.")
    return text


def _messages(given: Input) -> list[BaseMessage]:
    if isinstance(given, str):
        return [HumanMessage(_words(given, "The message"))]
    if isinstance(given, PromptValue):
        return given.to_messages()
    if isinstance(given, Mapping) and "messages" in given:
        return _messages(given["messages"])
    items: Any = given if isinstance(given, list) else [given]
    try:
        if items and all(map(_is_content_block, items)):
            return [HumanMessage(items)]
        if messages := convert_to_messages(items):
            return messages
    except (ValueError, TypeError, KeyError, NotImplementedError):
        pass
    raise InputError(f"Expected text, a message, content blocks or a list of messages, not {repr(given)[:80]}.")


def _requests(interrupts: Sequence[Interrupt]) -> list[ToolUse]:
    values = [pause.value for pause in interrupts if isinstance(pause.value, dict)]
    return [ToolUse(name=r["name"], args=r["args"]) for value in values for r in value.get("action_requests", ())]


class TurnOptions(TypedDict, total=False):
    config: RunnableConfig | None
    """Callbacks, tags, metadata and `configurable`."""
    context: Any
    """Reaches tools as `runtime.context`, and is never stored."""
    response_format: Any
    """A type or a JSON schema, for `Reply.structured`."""


@dataclass
class Turn:
    """`run` and its kin take the method that makes the input, so that the async ones call it off the loop."""

    _graph: CompiledStateGraph[Any, Any, Any, Any]
    _spec: AgentSpec
    _store: AgentStore
    _thread: str
    _options: TurnOptions
    _message_id: str | None = None
    _result: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if unknown := self._options.keys() - TurnOptions.__annotations__.keys():
            raise TypeError(f"A turn takes no argument {min(unknown)!r}.")

    @cached_property
    def _thread_id(self) -> str:
        return self._store.threads.id_for(checked_name(self._thread, "A thread's name"))

    @cached_property
    def _config(self) -> Any:
        given: dict[str, Any] = dict(self._options.get("config") or {})
        # A calling graph's own checkpoint coordinates must not become ours.
        own = {
            name: value
            for name, value in given.get("configurable", {}).items()
            if not name.startswith(("__", "checkpoint_")) and name not in ("assistant_id", "agent_id")
        }
        own |= {"thread_id": self._thread_id, THREAD_NAME: (self._thread, self._thread_id)}
        return {name: given[name] for name in _PASSED_ON if name in given} | {"configurable": own}

    def _answer_in(self, stored: str | None = None) -> None:
        wanted = self._options.get("response_format")
        if wanted is None:
            wanted = stored_format(stored) if stored else self._spec.settings.response_format
        self._spec = self._spec.answering_in(wanted)
        self._spec.models.get()
        self._config["configurable"][TURN_SPEC] = (lambda: self._spec, self._thread_id)

    def message(self, given: Input, message_id: str | None) -> dict[str, Any]:
        self._answer_in()
        everything, settings = [message.model_copy() for message in _messages(given)], self._spec.settings
        prompts = [message for message in everything if is_prompt(message, settings)]
        if not (messages := [message for message in everything if not is_prompt(message, settings)]):
            raise InputError(NO_TURN)
        messages[-1].id = self._message_id = message_id or messages[-1].id or new_id()
        for message in everything:
            # Refused here, a message leaves no checkpoint behind.
            entry_of(message, 0)
        if role_of(messages[-1]) not in ("user", "event"):
            raise InputError("The last message must be the user's. memory.recall.add takes history without a turn.")
        if role_of(messages[-1]) == "event" and self.pending():
            raise ConflictError(
                "Calls on this thread wait for approval, and an event would drop them. Resume it first."
            )
        if settings.prefetch:
            self._store.embedder.expect(messages[-1].text)
        unheard = messages if isinstance(given, str) and not message_id else self._unheard(messages)
        return {"messages": [*prompts, *unheard]}

    def _unheard(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        """Without most of what the thread has already, which each checkpointed input would store again."""
        if not (thread := self._store.threads.find(self._thread_id)):
            return messages
        log = Log(self._store, thread)
        intake = take_in(log, log.window(thread.head, self._store.scope().epoch), messages, 0, 0)
        if intake.rewritten:
            if len(messages) == 1:
                raise ConflictError(f"The thread has another message with the id {self._message_id!r}. Use a new id.")
            return messages
        new = {entry["id"] for entry in intake.new}
        # One old exchange stays, by which `receive` knows a resent history.
        old = [at for at, message in enumerate(messages[:-1]) if message.type == "human" and message.id not in new]
        return [message for at, message in enumerate(messages) if message.id in new or at >= max(old, default=0)]

    def event(self, text: str, event_id: str | None = None) -> dict[str, Any]:
        source = self.message(event_message(_words(text, "The event")), None)
        # Set afterwards, because a second attempt under this id may have other words.
        source["messages"][-1].id = self._message_id = event_id or self._message_id
        return source

    def is_paused(self) -> bool:
        return bool(self._graph.get_state(self._config).interrupts)

    def pending(self) -> list[ToolUse]:
        return _requests(self._graph.get_state(self._config).interrupts)

    def decision(self, answer: Any) -> Command[Any]:
        state = self._graph.get_state(self._config)
        self._answer_in(state.values.get("turn", {}).get("format"))
        if not state.interrupts:
            raise InputError("Nothing is waiting on this thread.")
        if "approve" in state.next:
            calls = _requests(state.interrupts)
            answer = read_decisions(answer, len(calls))
            known = (*MEMORY_TOOLS, *self._spec.reminder_tools, *self._spec.user_tools)
            for call, decision in zip(calls, answer, strict=True):
                if decision["type"] != "reject" and call.name not in known:
                    raise InputError(f"This agent was opened without the tool {call.name!r} (tools=, or --tools).")
        # By id, so that it cannot answer a later pause if someone else resumes this one first.
        return Command(resume={state.interrupts[0].id: answer})

    def run(self, begin: Callable[..., Any], *args: Any) -> Reply:
        return cast(Reply, next(self._stream(begin(self, *args), ["values"])))

    def stream(self, begin: Callable[..., Any], *args: Any) -> Iterator[Event]:
        return self._stream(begin(self, *args), _STREAMS)

    def _stream(self, source: Any, modes: Any) -> Iterator[Event]:
        stream: Any = self._graph.stream(source, self._config, **self._arguments(modes))
        with closing(stream):
            for mode, chunk in stream:
                yield from self._events(mode, chunk)
        yield self._reply()

    async def arun(self, begin: Callable[..., Any], *args: Any) -> Reply:
        (reply,) = [event async for event in self.astream(begin, *args, modes=["values"])]
        return cast(Reply, reply)

    async def astream(self, begin: Callable[..., Any], *args: Any, modes: Any = _STREAMS) -> AsyncGenerator[Event]:
        # So that messages reach the thread's queue as they were sent.
        source = await in_order((self._store.agent_id, str(self._thread)), begin, self, *args)
        stream: Any = self._graph.astream(source, self._config, **self._arguments(modes))
        async with aclosing(stream):
            async for mode, chunk in stream:
                for event in self._events(mode, chunk):
                    yield event
        yield await in_thread(self._reply)

    def _arguments(self, modes: list[str]) -> dict[str, Any]:
        return {"stream_mode": modes, "output_keys": _OUTPUT, "context": self._options.get("context")}

    def _events(self, mode: str, chunk: Any) -> Iterator[Event]:
        if mode == "values":
            self._result = chunk
        # The user's tools can write to the custom stream too.
        elif mode == "custom" and isinstance(chunk, dict):
            with suppress(ValidationError):
                yield _EVENTS.validate_python(chunk)

    def _reply(self) -> Reply:
        interrupts = self._result.get("__interrupt__", ())
        result = self._result if "turn" in self._result else self._graph.get_state(self._config).values
        turn = result["turn"]
        steps = list(filter(is_model_step, result["journal"])) if turn["steps"] else []
        # A tool's final answer comes on top of the model's steps.
        steps = steps[-turn["steps"] - sum(not step["tokens"][0] for step in steps) :]
        # A message that was sent again may have set off the answer to a later one, which was waiting.
        is_new = steps and any(entry["id"] == self._message_id for entry in result["journal"])
        said = steps if is_new else self._earlier_answer() or steps
        return Reply(
            text=SEPARATOR.join(step["text"] for step in said if step["text"]),
            thoughts=[thought for step in said for thought in thoughts_of(step)],
            steps=min(len(steps), turn["steps"]),
            usage=_usage(steps) | self._spent_beside(result["journal"] if steps else []),
            structured=wanted.value_in(said) if (wanted := self._spec.response_format) and not interrupts else None,
            stop_reason="interrupted" if interrupts else turn["stop_reason"],
            pending=_requests(interrupts),
            interrupts=[pause.value for pause in interrupts],
            recalled=recalled_for(self._store, said),
        )

    def _spent_beside(self, journal: list[Entry]) -> Any:
        summaries = sum(entry.get("spent", 0) for entry in journal if entry["role"] == "summary")
        reading = max((entry.get("spent", 0) for entry in journal if entry["role"] == "assistant"), default=0)
        learning = take_spent(self._store) if self._spec.settings.learn or self._spec.settings.lessons else 0
        spent = {"summary_tokens": summaries, "reading_tokens": reading, "learning_tokens": learning}
        return {name: count for name, count in spent.items() if count}

    def _earlier_answer(self) -> list[Entry]:
        """For a message that was sent again, and had been answered."""
        log = Log(self._store, self._store.threads.open(self._thread_id))
        if not (self._message_id and (asked := log.by_id([self._message_id]).get(self._message_id))):
            return []
        answer: list[Entry] = []
        answered = False
        for entry in (row.entry for row in log.entries(asked.position)):
            if answered and opens_turn(entry):
                break
            if entry["role"] == "assistant":
                answer.append(entry)
                # If a user's turn failed halfway, a later turn gave the reply.
                answered = answered or bool(entry["text"]) or asked.entry["role"] != "user"
        return answer
