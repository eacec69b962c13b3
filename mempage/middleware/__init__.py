"""mempage's memory for an agent made with LangChain's `create_agent`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, NotRequired, Unpack, cast

from langchain.agents.middleware.types import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
    ToolCallRequest,
)
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.config import get_config
from langgraph.runtime import Runtime, get_runtime
from langgraph.types import Command

from mempage.entries import checked_name, newest_turn
from mempage.errors import ConfigError, InputError
from mempage.events import Learning
from mempage.knowledge.asking import Screen
from mempage.knowledge.profile import Profile, profile_of
from mempage.middleware.calls import described, light, paged
from mempage.middleware.history import AppLog
from mempage.middleware.thread import KEPT, AppThread, note_refusal
from mempage.models.chat import ChatModel
from mempage.models.chat.reasoning import prefix_digest
from mempage.runtime import flow
from mempage.runtime.lru import Lru
from mempage.settings import AgentSettings, PagingOptions
from mempage.stores.lease import Lease
from mempage.stores.recall.embedding import embed_later
from mempage.tools.outcome import ToolContext, receipt_key
from mempage.tools.registry import MEMORY_TOOLS, run_memory_tool
from mempage.tools.tool import listed
from mempage.tools.user import CALLER
from mempage.window import prompt
from mempage.window.after_turn import AfterTurn
from mempage.window.conversation import Conversation
from mempage.window.initial_memory import InitialMemory
from mempage.window.overhead import PromptOverhead
from mempage.window.run_context import NOT_YOURS, SHARED_ID, AgentId, Identity
from mempage.window.threadless import open_log

_INSTEAD = {
    "require_approval": "Add LangChain's HumanInTheLoopMiddleware",
    "instructions": "Give them to create_agent as system_prompt",
    **dict.fromkeys(["model", "tools", "response_format"], "Give it to create_agent"),
}


class MemoryState(AgentState[Any]):
    mempage: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]


class MemoryMiddleware(AgentMiddleware[MemoryState, Any]):
    """Core memory in the prompt, the memory tools, prefetch, and compaction that loses nothing.

    All callers of one agent id share its memory. For many users, make `agent_id` a function of the runtime, or give
    `agent_id` in each run's context or `configurable`. A run with no id is an error. Messages that compaction evicts
    leave the app's state and stay in recall.

    With `paging=False`, the app's history goes to the model as it is. `memory_tools` names the tools to offer.
    """

    state_schema = MemoryState

    def __init__(
        self,
        agent_id: AgentId | None = None,
        *,
        require_agent_id: bool | None = None,
        paging: bool = True,
        memory_tools: Sequence[str] | None = None,
        **options: Unpack[PagingOptions],
    ) -> None:
        self._identity, self._paging = Identity(agent_id, require_agent_id), paging
        for name, value in options.items():
            if value is not None and name not in PagingOptions.__annotations__:
                instead = _INSTEAD.get(name, f"Its options are {', '.join(PagingOptions.__annotations__)}")
                raise ConfigError(f"MemoryMiddleware has no option {name!r}. {instead}.")
        chosen = MEMORY_TOOLS.keys() if memory_tools is None else set(listed(memory_tools) or ())
        if unknown := chosen - MEMORY_TOOLS.keys():
            raise ConfigError(f"There is no memory tool {unknown.pop()!r}. They are {', '.join(MEMORY_TOOLS)}.")
        self._settings = settings = AgentSettings.resolve(options)
        self._initial_memory = InitialMemory(settings)
        self._summariser = ChatModel(settings.summary_model, settings) if settings.summary_model else None
        self._overhead = PromptOverhead(
            prompt.MEMORY_GUIDE,
            0,
            settings.prefetch,
            speaks_by_tool=False,
            learns=settings.learns,
            reads_first=settings.read_first,
            stable=settings.stable_prompt,
            lessons_archive=settings.lessons_archive,
        )
        self._lease = Lease(settings)
        self._lease.finish_erasures(self._identity.own or SHARED_ID)
        self._after_turn = AfterTurn(settings, self._lease)
        self._models: Lru[int, tuple[Any, ChatModel]] = Lru(16)
        self._last_model: ChatModel | None = None
        # An app may choose a provider or a key for each user, and nobody's words may go to another's.
        self._model_of: Lru[str, ChatModel] = Lru(1024)
        self._screen = Screen(settings)
        self._tools_met: dict[str, str] = {}
        self.tools = [self._tool(name) for name in MEMORY_TOOLS if name in chosen]

    @property
    def name(self) -> str:
        """Not the class's own: deepagents has a MemoryMiddleware too, and replaces one by name."""
        return "mempage" if type(self) is MemoryMiddleware else f"mempage_{type(self).__name__}"

    def _tool(self, name: str) -> BaseTool:
        def run(runtime: ToolRuntime[Any, Any], **args: Any) -> ToolMessage:
            seen = runtime.state["mempage"]
            store = self._lease.store(seen["agent_id"])
            step = next(m for m in reversed(runtime.state["messages"]) if isinstance(m, AIMessage))
            index = [call["id"] for call in step.tool_calls].index(runtime.tool_call_id)
            context = ToolContext.of(store, seen["page"], str(step.id), seen["blocks"], set(seen["rows"]))
            context.screen = partial(self._screen.check, own := self._model_of.get(store.agent_id))
            if model := self._after_turn.learning_model or own:
                context.learn_waiting = partial(self._after_turn.learn_waiting, store.agent_id, model)
            outcome = run_memory_tool(context, name, args, receipt_key(str(step.id), index))
            if outcome.edit:
                runtime.stream_writer(outcome.edit.model_dump())
            status = "error" if outcome.failed else "success"
            return ToolMessage(outcome.text, name=name, tool_call_id=runtime.tool_call_id, status=status)

        schema = MEMORY_TOOLS[name].schema["function"]
        return StructuredTool(name=name, description=schema["description"], args_schema=schema["parameters"], func=run)

    def _agent_id(self, state: Mapping[str, Any], runtime: Runtime[Any]) -> str:
        owner: str | None = state.get("mempage", {}).get("agent_id")
        try:
            asked = self._identity.asked(runtime, get_config()) or self._identity.otherwise(owner)
            if owner not in (None, asked):
                raise InputError(NOT_YOURS)
        except InputError as error:
            if owner:
                note_refusal(self._lease.store(owner), state, self._settings, str(error))
            raise
        return asked

    def _open(self, state: Mapping[str, Any], runtime: Runtime[Any], model: ChatModel | None = None) -> AppThread:
        """Only to record, any model will do."""
        store, seen = self._lease.store(self._agent_id(state, runtime)), state.get("mempage", {})
        model = model or self._model_of.get(store.agent_id) or self._last_model or ChatModel("offline", self._settings)
        opened = open_log(store, get_config(), seen.get("thread"), state["messages"])
        kept: dict[str, Any] = {"head": opened.thread.head} | {name: seen[name] for name in KEPT if name in seen}
        conversation = Conversation(AppLog(opened.store, opened.thread), self._overhead, model, **kept)
        conversation.emit = lambda event: runtime.stream_writer(event.model_dump())
        if self._settings.lessons:
            conversation.tools, conversation.wait_for_lessons = self._tools_met, self._after_turn.wait_for_lessons
        return AppThread(conversation, state, self._settings)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        return flow.run(self._call(request, handler))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ExtendedModelResponse[Any]:
        return await flow.arun(self._call(request, handler))

    def _call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> flow.Flow[ExtendedModelResponse[Any]]:
        # Keyed by identity; the entry keeps the object alive, so the key cannot be reused.
        _, model = self._models.get(id(request.model)) or self._models.put(
            id(request.model), (request.model, ChatModel(request.model, self._settings))
        )
        self._last_model = model
        thread = self._open(request.state, request.runtime, model)
        conversation = thread.conversation
        self._model_of.put(conversation.store.agent_id, model)
        conversation.tools = {name: about for name, about in map(described, request.tools) if name not in MEMORY_TOOLS}
        if self._settings.lessons:
            self._tools_met |= conversation.tools
        self._initial_memory.give(conversation.store, conversation.log.thread.agent)
        call = paged(request, handler, thread, self._summariser) if self._paging else light(request, handler, thread)
        view, sent, response, page = yield from call
        answer = response.result[0]
        if not isinstance(answer.content, str):
            thread.seen["prefixes"] = thread.seen.get("prefixes", {}) | {str(answer.id): prefix_digest(sent, ())}
        update = thread.update(
            page=page,
            blocks={label: block | {"value": ""} for label, block in view.for_state()["blocks"].items()},
            rows=[row.row for row in newest_turn(view.window.rows)],
        )
        return ExtendedModelResponse(response, Command(update=update))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        self._admit(request)
        return handler(request)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        await flow.in_thread(self._admit, request)
        return await handler(request)

    def _admit(self, request: ToolCallRequest) -> None:
        """A run that resumes a pause comes here first. A tool may raise or hand off, so its step is recorded now."""
        state, runtime = request.state, cast(Any, get_runtime)()
        request.runtime.config["configurable"][CALLER] = self._identity.as_caller(self._agent_id(state, runtime))
        step = next((m for m in reversed(state["messages"]) if isinstance(m, AIMessage)), None)
        if step and [call["id"] for call in step.tool_calls[:1]] == [request.tool_call["id"]]:
            thread = self._open(state, runtime)
            if not thread.conversation.log.by_id([str(step.id)]):
                thread.take_in()

    def after_agent(self, state: MemoryState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        """The only node that this adds to the app's graph, since each one counts against its recursion limit."""
        thread = self._open(state, runtime)
        update = thread.finish()
        self._lease.storage.db.sync()
        if self._model_of.get(thread.conversation.store.agent_id):
            self._after_turn.after_turn(thread.conversation)
        else:
            embed_later(thread.conversation.store)
        return update

    async def aafter_agent(self, state: MemoryState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return await flow.in_thread(self.after_agent, state, runtime)

    def _learner(self, agent_id: str | None) -> tuple[str, ChatModel]:
        """Outside a run, which would say whose memory it is and what the app's model is."""
        if agent_id is None and not (agent_id := self._identity.own) and self._identity.required is not False:
            raise ConfigError("This MemoryMiddleware serves many users. Say which one, as agent_id.")
        agent_id = checked_name(SHARED_ID if agent_id is None else agent_id, "An agent id")
        if not (model := self._after_turn.learning_model or self._model_of.get(agent_id) or self._last_model):
            raise ConfigError("MemoryMiddleware has not seen your model yet. Give it learning_model, or take a turn.")
        return agent_id, model

    def learn(self, agent_id: str | None = None, *, again: bool = False, progress: bool | None = None) -> Learning:
        """As `Agent.learn`."""
        return self._after_turn.learn(*self._learner(agent_id), again=again, progress=progress, config=None)

    alearn = flow.async_twin(learn)

    def profile(self, schema: type[Profile], agent_id: str | None = None) -> Profile:
        """As `Agent.profile`."""
        agent_id, model = self._learner(agent_id)
        self._after_turn.learn_waiting(agent_id, model)
        return profile_of(self._lease.store(agent_id), schema, model)

    async def aprofile(self, schema: type[Profile], agent_id: str | None = None) -> Profile:
        return await flow.in_thread(self.profile, schema, agent_id)

    def close(self) -> None:
        self._after_turn.close()
        self._lease.close()
