"""mempage's memory for an agent made with LangChain's `create_agent`."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Annotated, Any, NotRequired, Unpack, cast

from langchain.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
)
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.config import get_config
from langgraph.runtime import Runtime
from langgraph.types import Command

from mempage import flow
from mempage.context import prompt
from mempage.context.budget import MIN_FREE_TOKENS
from mempage.entries import new_id, opening_of, opens_turn
from mempage.entries.convert import entry_of
from mempage.errors import ConfigError, InputError, ProviderError
from mempage.lru import Lru
from mempage.middleware.originals import Originals
from mempage.models.chat import ChatModel, prefix_digest
from mempage.models.faults import Refused
from mempage.paging.afterwork import Afterwork
from mempage.paging.conversation import Conversation
from mempage.paging.frame import Frame, schema_tokens
from mempage.paging.intake import fingerprint
from mempage.paging.run_context import NOT_YOURS, run_context
from mempage.paging.threadless import open_log
from mempage.paging.view import View
from mempage.settings import AgentSettings, PagingOptions
from mempage.stores.core import Blocks, first_values
from mempage.stores.lease import Lease
from mempage.tools.outcome import ToolContext, receipt_key
from mempage.tools.registry import MEMORY_TOOLS, run_memory_tool

log = logging.getLogger("mempage")

_GRAPH_ONLY = (
    "reminders",
    "tool_rules",
    "model",
    "tools",
    "instructions",
    "max_steps",
    "consolidate_every",
    "consolidation_model",
)
# The fields of a conversation that the app's state keeps between model calls.
_KEPT = ("head", "scale", "recalled", "began")


class MemoryState(AgentState[Any]):
    mempage: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]


def _is_trespassing(state: dict[str, Any], runtime: Runtime[Any]) -> bool:
    return bool(state) and run_context(runtime.context, get_config()).agent_id not in (None, state["agent_id"])


class MemoryMiddleware(AgentMiddleware[MemoryState, Any]):
    """Core memory in the prompt, the memory tools, prefetch, and compaction that loses nothing.

    A run may name its agent with `agent_id` in its context or `configurable`. Messages that
    compaction evicts leave the app's state and stay in recall.
    """

    state_schema = MemoryState

    def __init__(self, agent_id: str = "default", **options: Unpack[PagingOptions]) -> None:
        self._agent_id = agent_id
        self._settings = AgentSettings.resolve(options)
        if self._settings.require_approval:
            raise ConfigError("MemoryMiddleware has no require_approval. Add LangChain's HumanInTheLoopMiddleware.")
        if ignored := [name for name in _GRAPH_ONLY if dict(options).get(name) is not None]:
            log.warning("MemoryMiddleware ignores %s: create_agent runs the loop.", ", ".join(ignored))
        self._first_blocks = first_values(self._settings.blocks)
        summariser = self._settings.summary_model
        self._summariser = ChatModel(summariser, self._settings) if summariser else None
        self._lease = Lease(self._settings)
        self._lease.finish_erasures(agent_id)
        self._afterwork = Afterwork(self._settings, self._lease)
        self._models: Lru[int, tuple[Any, ChatModel]] = Lru(16)
        self._tool_tokens: Lru[int, tuple[Any, int]] = Lru(512)
        self.tools = [self._tool(name) for name in MEMORY_TOOLS]

    def _tool(self, name: str) -> BaseTool:
        def run(runtime: ToolRuntime[Any, Any], **args: Any) -> ToolMessage:
            seen = runtime.state["mempage"]
            store = self._lease.store(seen["agent_id"])
            step = next(m for m in reversed(runtime.state["messages"]) if isinstance(m, AIMessage))
            index = [call["id"] for call in step.tool_calls].index(runtime.tool_call_id)
            context = ToolContext.of(store, seen["page"], str(step.id), seen["blocks"], set(seen["rows"]))
            outcome = run_memory_tool(context, name, args, receipt_key(str(step.id), index))
            if outcome.edit:
                runtime.stream_writer(outcome.edit.model_dump())
            status = "error" if outcome.failed else "success"
            return ToolMessage(outcome.text, name=name, tool_call_id=runtime.tool_call_id, status=status)

        schema = MEMORY_TOOLS[name].schema["function"]
        return StructuredTool(name=name, description=schema["description"], args_schema=schema["parameters"], func=run)

    def before_agent(self, state: MemoryState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        """Drop a trespasser's input, which the owner's next run would take. The model call then refuses."""
        if not _is_trespassing(state.get("mempage", {}), runtime):
            return None
        unheard = state["messages"][state["mempage"]["heard"][0] :]
        return {"messages": [RemoveMessage(id=str(message.id)) for message in unheard if message.type != "tool"]}

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        return flow.run(self._call(request, handler))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ExtendedModelResponse[Any]:
        return await flow.arun(self._call(request, handler))

    def _call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> flow.Flow[ExtendedModelResponse[Any]]:
        state = dict[str, Any](request.state).get("mempage", {})
        conversation, originals, page = self._open(request, state)
        intake, prefixes = conversation.read(request.messages, state.get("heard")), state.get("prefixes", {})
        conversation.take_in(intake)
        if any(map(opens_turn, intake.rewritten + intake.new)):
            conversation.begin_turn()
            prefixes = {}
        for attempt in count(1):
            if (view := conversation.view()).must_compact:
                yield from conversation.compact(self._summariser, get_config())
                view = conversation.view()
            sent = (view := conversation.warned(view)).messages()
            ask = partial(handler, _overridden(request, conversation.model, originals.restore(sent, prefixes)))
            try:
                response: ModelResponse[Any] = yield flow.Wait(ask, ask)
                break
            except Exception as error:
                if not conversation.recover(conversation.model.fault(error).error, view, attempt):
                    raise
        _record(conversation, view, response.result)
        if not isinstance((answer := response.result[0]).content, str):
            prefixes = prefixes | {str(answer.id): prefix_digest(sent, ())}
        if not getattr(response.result[-1], "tool_calls", None):
            self._afterwork.after_turn(conversation)
        update = _update(conversation, view, request.messages, response.result)
        update["mempage"] |= {"prefixes": prefixes, "page": page}
        return ExtendedModelResponse(response, Command(update=update))

    def _open(self, request: ModelRequest[Any], state: dict[str, Any]) -> tuple[Conversation, Originals, int]:
        if _is_trespassing(state, request.runtime):
            raise InputError(NOT_YOURS)
        asked = run_context(request.runtime.context, get_config()).agent_id
        store = self._lease.store(state.get("agent_id") or asked or self._agent_id)
        thread = open_log(store, get_config(), state.get("thread"), request.messages)
        Blocks(store).ensure(self._first_blocks, thread.thread.agent)
        # Keyed by identity; the entry keeps the object alive, so the key cannot be reused.
        _, model = self._models.get(id(request.model)) or self._models.put(
            id(request.model), (request.model, ChatModel(request.model, self._settings))
        )
        instructions = f"{request.system_prompt or ''}\n\n{prompt.MEMORY_GUIDE}".strip()
        frame = Frame(instructions, sum(map(self._cost, request.tools)), self._settings.prefetch, speaks_by_tool=False)
        ours = any(tool is self.tools[-1] for tool in request.tools)
        frame = replace(frame, learns=self._settings.learn, forgets=ours, stable=self._settings.stable_prompt)
        originals = Originals(request.messages, room := (frame.check_fit(model).free - MIN_FREE_TOKENS) // 2)
        kept = {"head": thread.thread.head} | {name: state[name] for name in _KEPT if name in state}
        conversation = Conversation(thread, replace(frame, reserved=originals.tokens), model, **kept)  # type: ignore[arg-type]
        conversation.emit = lambda event: request.runtime.stream_writer(event.model_dump())
        # As if the originals took all their room: pages that changed in size between calls would skip text.
        return conversation, originals, replace(frame, reserved=room).budget(model, conversation.scale).eased().page

    def _cost(self, tool: Any) -> int:
        known = self._tool_tokens.get(id(tool))
        return (known or self._tool_tokens.put(id(tool), (tool, schema_tokens([convert_to_openai_tool(tool)]))))[1]

    def close(self) -> None:
        self._afterwork.close()
        self._lease.close()


def _overridden(request: ModelRequest[Any], model: ChatModel, sent: list[BaseMessage]) -> ModelRequest[Any]:
    given, (system, *messages), settings = model.prepared(request.model, sent, request.model_settings)
    return request.override(
        model=given, system_message=SystemMessage(system.content), messages=cast(Any, messages), model_settings=settings
    )


def _record(conversation: Conversation, view: View, result: list[BaseMessage]) -> None:
    for message in result:
        message.id = message.id or new_id()
    entries = [entry_of(message, conversation.now()) for message in result]
    conversation.account(entries[0], view, getattr(result[0], "usage_metadata", None))
    conversation.record(entries)
    try:
        conversation.model.check(cast(AIMessage, result[0]))
    except ProviderError as fault:
        # The app gets the refusal as its model gave it, and later requests go without that turn.
        if isinstance(fault, Refused):
            conversation.recover(fault, view, 1)


def _update(conversation: Conversation, view: View, messages: list[Any], result: list[BaseMessage]) -> dict[str, Any]:
    rows = view.window.rows
    shown = {row.entry["id"] for row in rows}
    kept = [message for message in messages if message.id in shown or not message.id or not view.window.summary]
    staying = {message.id for message in kept}
    return {
        "messages": [RemoveMessage(id=message.id) for message in messages if message.id not in staying],
        "mempage": {
            **{name: getattr(conversation, name) for name in _KEPT},
            "agent_id": conversation.store.agent_id,
            "thread": conversation.log.thread.thread_id,
            "heard": fingerprint([*kept, *result]),
            "blocks": {label: block | {"value": ""} for label, block in view.for_state()["blocks"].items()},
            "rows": [row.row for row in rows[opening_of(rows) :]],
        },
    }
