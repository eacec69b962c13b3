"""The base of models that run in the process: the offline stand-in and the fake for tests."""

import json
import secrets
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool

from mempage.entries import SEND, THOUGHTS

_CHUNK_CHARS = 12


def call(tool: str, /, **args: Any) -> AIMessage:
    """A model message that calls one tool."""
    return AIMessage("", tool_calls=[{"id": f"call_{secrets.token_hex(4)}", "name": tool, "args": args}])


def say(message: str, thought: str | None = None, **args: Any) -> AIMessage:
    """A model message that calls `send_message`."""
    return call(SEND, **({THOUGHTS: thought} if thought else {}), message=message, **args)


class ScriptedModel(BaseChatModel):
    @abstractmethod
    def _answer(self, messages: list[BaseMessage], tools: list[dict[str, Any]]) -> AIMessage: ...

    @property
    def _llm_type(self) -> str:
        return "mempage-scripted"

    def bind_tools(self, tools: Sequence[Any], **_: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self._answer(messages, kwargs.get("tools", [])))])

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        answer = self._answer(messages, kwargs.get("tools", []))
        yield ChatGenerationChunk(
            message=AIMessageChunk(
                content=answer.content,
                additional_kwargs=answer.additional_kwargs,
                response_metadata=answer.response_metadata,
                usage_metadata=answer.usage_metadata,
            )
        )
        calls = [(c["id"], c["name"], json.dumps(c["args"], ensure_ascii=False)) for c in answer.tool_calls]
        calls += [(c["id"], c["name"] or "", c["args"] or " ") for c in answer.invalid_tool_calls]
        for index, (call_id, name, args) in enumerate(calls):
            size = max(_CHUNK_CHARS, len(args) // 200)
            for at in range(0, len(args), size):
                piece = tool_call_chunk(
                    index=index, id=None if at else call_id, name=None if at else name, args=args[at : at + size]
                )
                yield ChatGenerationChunk(message=AIMessageChunk(content="", tool_call_chunks=[piece]))
