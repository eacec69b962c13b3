"""What LangChain's messages leave out of one request and its answer, and the wire format that carries it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage

from mempage.models.chat.quirks import Quirk

# Gemini's documented stand-in, for a call that it did not write itself.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


Schema = dict[str, Any]


def strictly(schema: Schema) -> dict[str, Any]:
    """OpenAI's form, which LangChain's other classes translate."""
    return {"name": schema["title"], "schema": schema, "strict": True}


@dataclass
class RawCall:
    id: str = ""
    name: str = ""
    args: Any = ""
    """As the model wrote them, if known. LangChain would complete a fragment into a valid call."""


@dataclass
class Exchange:
    quirks: set[Quirk] = field(default_factory=set)
    replay: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What goes back with each earlier step, by the id of its first call."""
    schema: Schema | None = None
    by_fallback: bool = False
    by_responses: bool = False
    began: bool = False
    """Part of a streamed answer has come."""
    is_over: bool = False
    """Nobody waits for the answer any more."""
    is_cancelled: Callable[[], bool] = bool
    """Python 3.11's `wait_for`, in which LangChain awaits each chunk, loses a cancel that comes with a chunk."""
    calls: list[RawCall] = field(default_factory=list)
    refusal: str = ""
    reasoning: str = ""
    reasoning_returns: bool = False
    reasoning_details: list[dict[str, Any]] = field(default_factory=list)
    signatures: dict[int, Any] = field(default_factory=dict)
    _numbered: list[tuple[Any, Any]] = field(default_factory=list)

    def to_responses(self, payload: dict[str, Any]) -> dict[str, Any]:
        self.by_responses = True
        if self.schema:
            payload["text"] = payload.get("text", {}) | {"format": {"type": "json_schema", **strictly(self.schema)}}
        if Quirk.REFUSES_REASONING in self.quirks:
            payload["input"] = [item for item in payload["input"] if item.get("type") != "reasoning"]
        elif self.quirks & {Quirk.REASONS, Quirk.RESPONSES_API}:
            payload.setdefault("include", ["reasoning.encrypted_content"])
        # OpenAI would keep a copy of the user's memory for 30 days, which nothing here could erase.
        return {"store": False} | payload

    def to_completions(self, payload: dict[str, Any]) -> dict[str, Any]:
        if Quirk.NO_STREAM_USAGE in self.quirks:
            payload.pop("stream_options", None)
        if "max_completion_tokens" in payload and Quirk.COMPLETION_TOKENS not in self.quirks:
            payload["max_tokens"] = payload.pop("max_completion_tokens")
        if "tools" in payload and self.quirks >= {Quirk.RESPONSES_API, Quirk.NO_RESPONSES_API}:
            payload["reasoning_effort"] = "none"
        if self.schema:
            payload["response_format"] = {"type": "json_schema", "json_schema": strictly(self.schema)}
        signs = Quirk.NEEDS_SIGNATURE in self.quirks or any(kept["signatures"] for kept in self.replay.values())
        messages: list[dict[str, Any]] = []
        for message in payload["messages"]:
            follows_tool = message["role"] == "user" and messages and messages[-1]["role"] == "tool"
            if follows_tool and Quirk.NO_USER_AFTER_TOOL in self.quirks:
                messages.append({"role": "assistant", "content": "…"})
            messages.append(message)
            if message.get("tool_calls"):
                self._give_back(message, signs=signs)
        return payload | {"messages": messages}

    def _give_back(self, message: dict[str, Any], *, signs: bool) -> None:
        calls = message["tool_calls"]
        kept = self.replay.get(calls[0]["id"], {})
        wanted = "reasoning_content" in kept or Quirk.NEEDS_REASONING in self.quirks
        if wanted and Quirk.REFUSES_REASONING not in self.quirks:
            message["reasoning_content"] = kept.get("reasoning_content", "")
        for call in calls:
            if signature := kept.get("signatures", {}).get(call["id"]):
                call["extra_content"] = signature
        if kept.get("reasoning_details"):
            message["reasoning_details"] = kept["reasoning_details"]
        elif signs:
            calls[0].setdefault("extra_content", _NO_SIGNATURE)

    def incoming(self, data: Any, part: str) -> Any:
        """`part` is "delta" for a chunk and "message" for a whole answer."""
        if not hasattr(data, "model_dump"):
            raise ValueError("the answer is not a chat completion; the base URL usually ends in /v1")
        data = data.model_dump(warnings=False)
        message = (data.get("choices") or [{}])[0].get(part) or {}
        self.reasoning_returns |= message.get("reasoning_content") is not None
        if isinstance(thought := message.get("reasoning_content") or message.get("reasoning"), str):
            self.reasoning += thought
        self.reasoning_details += message.get("reasoning_details") or ()
        self.refusal += message.get("refusal") or ""
        for number, call in enumerate(message.get("tool_calls") or ()):
            function = call["function"] = call.get("function") or {}
            if not isinstance(function.get("arguments"), str | None):
                function["arguments"] = json.dumps(function["arguments"])
            if part == "message":
                self.calls.append(RawCall(call.get("id") or "", function.get("name") or "", function.get("arguments")))
                # LangChain fails the whole answer over arguments that are no object.
                if not (function.get("arguments") or "").lstrip().startswith("{"):
                    function["arguments"] = "{}"
            call["index"] = self._index(call) if part == "delta" else number
            if call.get("extra_content"):
                self.signatures[call["index"]] = call["extra_content"]
        return data

    def _index(self, call: dict[str, Any]) -> int:
        """Some servers number no call, or all as 0. Their calls would be glued together."""
        index, named = call.get("index"), bool(call["function"].get("name"))
        for number in reversed(range(len(self._numbered))):
            known_index, known_id = self._numbered[number]
            if known_index == index and not (named and (index is None or call.get("id") not in (None, "", known_id))):
                if named:
                    call["function"]["name"] = call["id"] = None
                return number
        self._numbered.append((index, call.get("id")))
        return len(self._numbered) - 1


class Answer(NamedTuple):
    message: AIMessage
    exchange: Exchange
