"""The agent as a LangChain `Runnable`, and as another agent's tool."""

from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config
from langchain_core.tools import BaseTool, StructuredTool

from mempage.events import Event, Reply, Retract, Text
from mempage.models.listener import NO_RETRACTING

if TYPE_CHECKING:
    from mempage.agent import Agent


def _arguments(config: RunnableConfig | None) -> dict[str, Any]:
    config = ensure_config(config)
    configurable = config["configurable"]
    # `session_id` is what RunnableWithMessageHistory calls it.
    thread = configurable.get("thread_id") or configurable.get("session_id") or "main"
    return {"thread": str(thread), "config": config | {"metadata": {**config["metadata"], NO_RETRACTING: True}}}


def _fields(reply: Reply) -> dict[str, Any]:
    about = reply.model_dump(include={"stop_reason", "steps", "pending"})
    return {"response_metadata": about, "usage_metadata": reply.usage}


def _chunk(event: Event, said: bool) -> AIMessageChunk | None:
    if isinstance(event, Reply):
        return AIMessageChunk(content="" if said else event.text, chunk_position="last", **_fields(event))
    if isinstance(event, Text | Retract):
        # Chunks cannot be taken back, so a second attempt starts on a line of its own.
        return AIMessageChunk(content=event.text if isinstance(event, Text) else "\n\n")
    return None


class AgentRunnable(Runnable[Any, AIMessage]):
    name = "mempage"

    def __init__(self, agent: "Agent") -> None:
        self._agent = agent

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> AIMessage:
        reply = self._agent.send(input, **_arguments(config))
        return AIMessage(reply.text, **_fields(reply))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> AIMessage:
        reply = await self._agent.asend(input, **_arguments(config))
        return AIMessage(reply.text, **_fields(reply))

    def stream(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> Iterator[AIMessageChunk]:
        said = False
        for event in self._agent.stream(input, **_arguments(config)):
            if chunk := _chunk(event, said):
                said = True
                yield chunk

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **_: Any
    ) -> AsyncIterator[AIMessageChunk]:
        said = False
        async for event in self._agent.astream(input, **_arguments(config)):
            if chunk := _chunk(event, said):
                said = True
                yield chunk


def agent_tool(agent: "Agent", name: str, description: str, thread: str) -> BaseTool:
    def text_of(reply: Reply) -> str:
        return reply.text or f"(No answer: {reply.stop_reason}.)"

    def ask(message: str) -> str:
        return text_of(agent.send(message, thread))

    async def aask(message: str) -> str:
        return text_of(await agent.asend(message, thread))

    return StructuredTool.from_function(ask, aask, name=name, description=description)
