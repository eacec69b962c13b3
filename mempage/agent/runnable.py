"""The agent as a LangChain `Runnable`, and as another agent's tool."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, suppress
from typing import Any, cast

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config, set_config_context
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.runtime import Runtime, get_runtime

from mempage.agent.turns import Turn, TurnOptions
from mempage.events import Event, Reply, Retract, Text
from mempage.models.chat.listener import NO_RETRACTING
from mempage.window.run_context import AgentId, Identity, check_unshared

TurnOf = Callable[[str, str, TurnOptions], Turn]
"""Makes a turn for an agent id, on a thread."""


def _fields(reply: Reply) -> dict[str, Any]:
    about = reply.model_dump(include={"stop_reason", "steps", "pending"})
    parsed = {} if reply.structured is None else {"parsed": reply.structured}
    return {"response_metadata": about, "usage_metadata": reply.usage, "additional_kwargs": parsed}


def _chunk(event: Event, said: bool) -> AIMessageChunk | None:
    if isinstance(event, Reply):
        return AIMessageChunk(content="" if said else event.text, chunk_position="last", **_fields(event))
    if isinstance(event, Text | Retract):
        # Chunks cannot be taken back, so a second attempt starts on a line of its own.
        return AIMessageChunk(content=event.text if isinstance(event, Text) else "\n\n")
    return None


class AgentRunnable(Runnable[Any, AIMessage]):
    name = "mempage"

    def __init__(self, own_id: str, agent_id: AgentId | None, turn_of: TurnOf) -> None:
        self._own_id, self._identity, self._turn_of = own_id, Identity(agent_id), turn_of

    def _caller(self, config: RunnableConfig) -> tuple[str, Any]:
        """The id that serves this call, and the call's context. Outside a graph, `configurable` stands for that."""
        runtime: Runtime[Any] | None = None
        with set_config_context(config) as inside:
            with suppress(RuntimeError, KeyError):
                runtime = inside.run(cast(Any, get_runtime))
            if not runtime or runtime.context is None:
                own = {name: value for name, value in config["configurable"].items() if not name.startswith("__")}
                runtime = (runtime or Runtime()).override(context=own)
            identity = self._identity
            if identity.given is None:
                check_unshared(self._own_id, config, f"pass agent_id={self._own_id!r}")
            agent_id = inside.run(identity.asked, runtime, config) if callable(identity.given) else identity.own
        return agent_id or self._own_id, runtime.context

    def _turn(self, config: RunnableConfig | None) -> Turn:
        config = ensure_config(config)
        (agent_id, context), configurable = self._caller(config), config["configurable"]
        # `session_id` is what RunnableWithMessageHistory calls it.
        thread = configurable.get("thread_id") or configurable.get("session_id") or "main"
        config["metadata"] = {**config["metadata"], NO_RETRACTING: True}
        return self._turn_of(agent_id, str(thread), {"config": config, "context": context})

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> AIMessage:
        reply = self._turn(config).run(Turn.message, input, None)
        return AIMessage(reply.text, **_fields(reply))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> AIMessage:
        reply = await self._turn(config).arun(Turn.message, input, None)
        return AIMessage(reply.text, **_fields(reply))

    def stream(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Iterator[AIMessageChunk]:
        said = False
        for event in self._turn(config).stream(Turn.message, input, None):
            if chunk := _chunk(event, said):
                said = True
                yield chunk

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **_: Any
    ) -> AsyncIterator[AIMessageChunk]:
        said = False
        async with aclosing(self._turn(config).astream(Turn.message, input, None)) as events:
            async for event in events:
                if chunk := _chunk(event, said):
                    said = True
                    yield chunk

    def as_agent_tool(self, name: str, description: str, thread: str) -> BaseTool:
        def turn() -> Turn:
            agent_id, context = self._caller(ensure_config())
            return self._turn_of(agent_id, thread, {"context": context})

        def ask(message: str) -> str:
            return _text_of(turn().run(Turn.message, message, None))

        async def aask(message: str) -> str:
            return _text_of(await turn().arun(Turn.message, message, None))

        return StructuredTool.from_function(ask, aask, name=name, description=description)


def _text_of(reply: Reply) -> str:
    return reply.text or f"(No answer: {reply.stop_reason}.)"
