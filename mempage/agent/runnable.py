"""The agent as a LangChain `Runnable`, and as another agent's tool."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Any, cast

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config, set_config_context
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.runtime import Runtime, get_runtime

from mempage.events import Event, Reply, Retract, Text
from mempage.models.listener import NO_RETRACTING
from mempage.window.run_context import AgentId, Identity, check_unshared

if TYPE_CHECKING:
    from mempage.agent import Agent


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

    def __init__(self, agent: "Agent", agent_id: AgentId | None) -> None:
        self._agent, self._identity = agent, Identity(agent_id)

    def caller(self, config: RunnableConfig) -> tuple["Agent", Any]:
        """The agent that serves this call, and the call's context. Outside a graph, `configurable` stands for that."""
        runtime: Runtime[Any] | None = None
        with set_config_context(config) as inside:
            with suppress(RuntimeError, KeyError):
                runtime = inside.run(cast(Any, get_runtime))
            if not runtime or runtime.context is None:
                own = {name: value for name, value in config["configurable"].items() if not name.startswith("__")}
                runtime = (runtime or Runtime()).override(context=own)
            identity = self._identity
            if identity.given is None:
                check_unshared(self._agent.agent_id, config, f"pass agent_id={self._agent.agent_id!r}")
            agent_id = inside.run(identity.asked, runtime, config) if callable(identity.given) else identity.own
        return self._agent._serving(agent_id) if agent_id else self._agent, runtime.context

    def _turn(self, method: str, input: Any, config: RunnableConfig | None) -> Any:
        config = ensure_config(config)
        (agent, context), configurable = self.caller(config), config["configurable"]
        # `session_id` is what RunnableWithMessageHistory calls it.
        thread = configurable.get("thread_id") or configurable.get("session_id") or "main"
        config["metadata"] = {**config["metadata"], NO_RETRACTING: True}
        return getattr(agent, method)(input, str(thread), config=config, context=context)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> AIMessage:
        reply = self._turn("send", input, config)
        return AIMessage(reply.text, **_fields(reply))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> AIMessage:
        reply = await self._turn("asend", input, config)
        return AIMessage(reply.text, **_fields(reply))

    def stream(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Iterator[AIMessageChunk]:
        said = False
        for event in self._turn("stream", input, config):
            if chunk := _chunk(event, said):
                said = True
                yield chunk

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **_: Any
    ) -> AsyncIterator[AIMessageChunk]:
        said = False
        async with aclosing(self._turn("astream", input, config)) as events:
            async for event in events:
                if chunk := _chunk(event, said):
                    said = True
                    yield chunk


def agent_tool(runnable: AgentRunnable, name: str, description: str, thread: str) -> BaseTool:
    def text_of(reply: Reply) -> str:
        return reply.text or f"(No answer: {reply.stop_reason}.)"

    def ask(message: str) -> str:
        agent, context = runnable.caller(ensure_config())
        return text_of(agent.send(message, thread, context=context))

    async def aask(message: str) -> str:
        agent, context = runnable.caller(ensure_config())
        return text_of(await agent.asend(message, thread, context=context))

    return StructuredTool.from_function(ask, aask, name=name, description=description)
