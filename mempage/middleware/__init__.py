"""mempage's memory for an agent made with LangChain's `create_agent`."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, NotRequired, Unpack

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
from mempage.context import prompt, tokens
from mempage.context.budget import MIN_FREE_TOKENS, Budget
from mempage.entries import Entry, chain, new_id, opening_of, opens_turn
from mempage.entries.convert import entry_of, link_results
from mempage.errors import InputError
from mempage.middleware.originals import Originals
from mempage.models import faults
from mempage.models.chat import ChatModel, prefix_digest
from mempage.nodes.run import NOT_YOURS, open_log, run_context
from mempage.nodes.state import fingerprint
from mempage.paging import calibration
from mempage.paging.intake import take_in
from mempage.paging.spec import check_fit, schema_tokens
from mempage.paging.summarising import summarise
from mempage.paging.view import Pager, View, notice
from mempage.settings import AgentSettings, PagingOptions
from mempage.stores.core import Blocks, first_values
from mempage.stores.lease import Lease
from mempage.stores.lru import Lru
from mempage.stores.recall.corpus import embed_later
from mempage.stores.recall.log import Log
from mempage.stores.recall.threads import Threads
from mempage.tools.outcome import ToolContext, receipt_key
from mempage.tools.registry import MEMORY_TOOLS, run_memory_tool
from mempage.tools.schemas import builtin_schema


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
        self._first_blocks = first_values(self._settings.blocks)
        summariser = self._settings.summary_model
        self._summariser = ChatModel(summariser, self._settings) if summariser else None
        self._lease = Lease(self._settings)
        self._lease.finish_erasures(agent_id)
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
            status = "error" if outcome.failed else "success"
            return ToolMessage(outcome.text, name=name, tool_call_id=runtime.tool_call_id, status=status)

        schema = builtin_schema(name)["function"]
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
        config, state = get_config(), dict[str, Any](request.state).get("mempage", {})
        if _is_trespassing(state, request.runtime):
            raise InputError(NOT_YOURS)
        asked = run_context(request.runtime.context, config).agent_id
        store = self._lease.store(state.get("agent_id") or asked or self._agent_id)
        log = open_log(store, config, state.get("thread"), request.messages)
        Blocks(store).ensure(self._first_blocks, log.thread.agent)
        # Keyed by identity; the entry keeps the object alive, so the key cannot be reused.
        _, model = self._models.get(id(request.model)) or self._models.put(
            id(request.model), (request.model, ChatModel(request.model, self._settings))
        )
        call = _Call(log, state, model, request, sum(map(self._cost, request.tools)), self._settings.prefetch)
        call.take_in(request.messages)
        for attempt in range(1, calibration.MAX_OVERFLOWS + 1):
            view = call.view()
            if view.must_compact:
                summary = yield from summarise(call.pager, view, self._summariser or model, config)
                view = call.record([summary.entry] if summary.entry else [])
            if view.must_warn:
                view = call.record([notice("pressure", prompt.PRESSURE_WARNING, store.now().timestamp())])
            system, *messages = call.messages(view)
            ask = partial(handler, request.override(system_message=SystemMessage(system.content), messages=messages))  # type: ignore[arg-type]
            try:
                response: ModelResponse[Any] = yield flow.Wait(ask, ask)
                break
            except Exception as error:
                if not isinstance(overflow := model.fault(error).error, faults.Overflow):
                    raise
                call.scale = calibration.after_overflow(overflow, attempt, model, view, call.scale, call.budget)
        embed_later(store)
        return ExtendedModelResponse(response, Command(update=call.finish(view, request.messages, response.result)))

    def _cost(self, tool: Any) -> int:
        known = self._tool_tokens.get(id(tool))
        return (known or self._tool_tokens.put(id(tool), (tool, schema_tokens([convert_to_openai_tool(tool)]))))[1]

    def close(self) -> None:
        self._lease.close()


class _Call:
    """One model call's view of the thread."""

    def __init__(
        self, log: Log, state: dict[str, Any], model: ChatModel, request: ModelRequest[Any], tools: int, prefetch: bool
    ) -> None:
        self._log = log
        self._state = state
        self._model = model
        self._instructions = f"{request.system_prompt or ''}\n\n{prompt.MEMORY_GUIDE}".strip()
        self._tools = tools
        self._prefetch = prefetch
        self._recalled: list[str] = state.get("recalled", [])
        self._head: str | None = state.get("head", log.thread.head)
        self.scale: float = state.get("scale", 1.0)
        self._began: float | None = state.get("began")
        self._prefixes: dict[str, str] = state.get("prefixes", {})
        self._sent: list[BaseMessage] = []
        self._originals = Originals((), 0)
        self._originals = Originals(request.messages, (check_fit(self.budget(model, 1.0)).free - MIN_FREE_TOKENS) // 2)

    def budget(self, model: ChatModel, scale: float) -> Budget:
        fixed = tokens.estimate(self._instructions) + 2 * tokens.MESSAGE_OVERHEAD + self._tools + self._originals.tokens
        return Budget(model.window, model.reply_tokens(model.window), fixed, scale, self._prefetch)

    @property
    def pager(self) -> Pager:
        budget = self.budget(self._model, self.scale).eased()
        return Pager(self._log, budget, self._model.name, self._instructions, self._tools, speaks_by_tool=False)

    def view(self) -> View:
        return self.pager.view(self._head, self._recalled, self._began)

    def messages(self, view: View) -> list[BaseMessage]:
        self._sent = view.messages()
        return self._originals.restore(self._sent, self._prefixes)

    def _append(self, entries: list[Entry]) -> None:
        if linked := chain(entries, self._head):
            self._log.append(linked)
            self._head = linked[-1]["key"]

    def record(self, entries: list[Entry]) -> View:
        self._append(entries)
        return self.view()

    def take_in(self, messages: list[Any]) -> None:
        store, (count, _) = self._log.store, self._state.get("heard", (0, 0))
        settled = count if fingerprint(messages[:count]) == self._state.get("heard") else 0
        if self._head and not self._log.has(self._head):
            self._head, settled = None, count if Threads(store).was_erased(self._log.thread.thread_id) else 0
        self._log.checkout(self._head)
        window = self.pager.window(self._head)
        intake = take_in(self._log, window, messages[settled:], store.now().timestamp(), whole=not settled)
        link_results([*(row.entry for row in window.rows[-1:]), *intake.new])
        self._head = intake.head
        self._append(intake.rewritten + intake.new)
        if any(map(opens_turn, intake.rewritten + intake.new)):
            self._recalled, self._began, self._prefixes = self.pager.prefetch(self._head), store.now().timestamp(), {}

    def finish(self, view: View, messages: list[Any], result: list[BaseMessage]) -> dict[str, Any]:
        """Record the answer, and return the update to the app's state."""
        for message in result:
            message.id = message.id or new_id()
        entries = [entry_of(message, self._log.store.now().timestamp()) for message in result]
        usage = getattr(result[0], "usage_metadata", None) or {"input_tokens": 0, "output_tokens": 0}
        entries[0]["tokens"] = [view.prompt_tokens, usage["input_tokens"], usage["output_tokens"]]
        if not calibration.was_truncated(self._model, view, usage["input_tokens"], self.budget):
            self.scale = calibration.calibrated(self.scale, view.prompt_tokens, usage["input_tokens"])
        self._append(entries)
        if not isinstance(result[0].content, str):
            self._prefixes = self._prefixes | {str(result[0].id): prefix_digest(self._sent, ())}
        rows = view.window.rows
        shown = {row.entry["id"] for row in rows}
        kept = [message for message in messages if message.id in shown or not message.id or not view.window.summary]
        staying = {message.id for message in kept}
        return {
            "messages": [RemoveMessage(id=message.id) for message in messages if message.id not in staying],
            "mempage": {
                "agent_id": self._log.store.agent_id,
                "thread": self._log.thread.thread_id,
                "head": self._head,
                "heard": fingerprint([*kept, *result]),
                "recalled": self._recalled,
                "scale": self.scale,
                "began": self._began,
                "prefixes": self._prefixes,
                "page": self.pager.budget.page,
                "blocks": {label: block | {"value": ""} for label, block in view.for_state()["blocks"].items()},
                "rows": [row.row for row in rows[opening_of(rows) :]],
            },
        }
