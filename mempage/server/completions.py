"""The requests and answers of OpenAI's chat completions."""

import json
import time
from dataclasses import dataclass
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolCall, ToolMessage
from pydantic import BaseModel, Field

from mempage.entries import new_id, to_json
from mempage.models.chat.endpoint import Sampling
from mempage.tools.tool import Schema
from mempage.transfer.messages import arguments_of

Json = dict[str, Any]


class _Parameters(BaseModel, extra="allow"):
    type: str = "object"
    properties: Json | None = None


class _Function(BaseModel):
    name: str = Field(pattern=r"^[\w.-]{1,100}$")
    description: str | None = None
    parameters: _Parameters | None = None
    arguments: str | Json = ""


class _Tool(BaseModel):
    """One that is offered, chosen or called."""

    type: Literal["function"] = "function"
    function: _Function
    id: str = ""


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Json] | None = None
    name: str | None = None
    tool_calls: list[_Tool] | None = None
    tool_call_id: str | None = None

    def converted(self) -> BaseMessage:
        content: Any = self.content or ""
        if self.role == "assistant":
            calls = [
                ToolCall(id=call.id, name=call.function.name, args=arguments_of(call.function.arguments))
                for call in self.tool_calls or ()
            ]
            return AIMessage(content, tool_calls=calls)
        if self.role == "tool":
            return ToolMessage(content, tool_call_id=self.tool_call_id or "")
        return HumanMessage(content, name=self.name) if self.role == "user" else SystemMessage(content)


class _Format(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Json = {}


class Completion(BaseModel):
    """A request. Other fields are passed over."""

    model: str
    messages: list[_Message] = Field(min_length=1)
    stream: bool | None = None
    stream_options: Json | None = None
    tools: list[_Tool] | None = None
    tool_choice: Literal["none", "auto", "required"] | _Tool | None = None
    response_format: _Format | None = None
    n: Literal[1] | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    max_tokens: int | None = None
    max_completion_tokens: int | None = None

    @property
    def sampling(self) -> Sampling:
        """Some apps send 0 or -1 for no limit."""
        return Sampling(self.temperature, max(self.max_completion_tokens or self.max_tokens or 0, 0) or None)

    @property
    def history(self) -> list[BaseMessage]:
        return [message.converted() for message in self.messages]

    @property
    def tool_schemas(self) -> list[Schema]:
        return [
            {"type": "function", "function": tool.function.model_dump(exclude={"arguments"}, exclude_none=True)}
            for tool in (self.tools if self.tools and self.tool_choice != "none" else ())
        ]

    @property
    def required_tools(self) -> list[str]:
        """The model has to call one of these first."""
        if isinstance(self.tool_choice, _Tool):
            return [self.tool_choice.function.name]
        return [tool.function.name for tool in self.tools or ()] if self.tool_choice == "required" else []

    @property
    def answer_schema(self) -> Schema | None:
        if not self.response_format or self.response_format.type == "text":
            return None
        return self.response_format.json_schema.get("schema") or {"type": "object"}


@dataclass
class Answer:
    text: str
    calls: list[ToolCall]
    input_tokens: int
    output_tokens: int
    is_cut_off: bool = False

    @property
    def finish_reason(self) -> str:
        return "tool_calls" if self.calls else "length" if self.is_cut_off else "stop"

    @property
    def tool_calls(self) -> list[Json]:
        return [
            {
                "id": call["id"],
                "type": "function",
                "function": {"name": call["name"], "arguments": to_json(call["args"])},
            }
            for call in self.calls
        ]

    @property
    def usage(self) -> Json:
        sent, written = self.input_tokens, self.output_tokens
        return {"prompt_tokens": sent, "completion_tokens": written, "total_tokens": sent + written}


def event(data: Json) -> str:
    return f"data: {json.dumps(data)}\n\n"


class Writer:
    """Writes one answer, whole or as the events of a stream."""

    def __init__(self, request: Completion) -> None:
        self._frame = {"id": f"chatcmpl-{new_id()}", "created": int(time.time()), "model": request.model}
        self._tells_usage = (request.stream_options or {}).get("include_usage")

    def _object(self, kind: str, choices: list[Json], **more: Any) -> Json:
        return {**self._frame, "object": kind, "choices": choices, **more}

    def whole(self, answer: Answer) -> Json:
        message: Json = {"role": "assistant", "content": answer.text}
        if answer.calls:
            message |= {"content": answer.text or None, "tool_calls": answer.tool_calls}
        choice = {"index": 0, "message": message, "finish_reason": answer.finish_reason}
        return self._object("chat.completion", [choice], usage=answer.usage)

    def chunk(self, finish_reason: str | None = None, **delta: Any) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return event(self._object("chat.completion.chunk", [choice]))

    def ending(self, answer: Answer) -> str:
        events = [self.chunk(tool_calls=[{"index": at, **call}]) for at, call in enumerate(answer.tool_calls)]
        events.append(self.chunk(answer.finish_reason))
        if self._tells_usage:
            events.append(event(self._object("chat.completion.chunk", [], usage=answer.usage)))
        return "".join(events) + "data: [DONE]\n\n"
