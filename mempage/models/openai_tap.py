"""Sits between `ChatOpenAI` and its HTTP client, to carry the fields that it drops both ways."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self

from langchain_core.language_models import BaseChatModel

# Gemini's documented stand-in, for a call that it did not write itself.
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


@dataclass
class RawCall:
    id: str = ""
    name: str = ""
    args: Any = ""
    """As the model wrote them, if known. LangChain would complete a fragment into a valid call."""


@dataclass
class Exchange:
    """What LangChain's messages leave out of one request and its answer."""

    quirks: set[str]
    replay: dict[str, dict[str, Any]]
    """What goes back with each earlier step, by the id of its first call."""
    schema: dict[str, Any] | None = None
    calls: list[RawCall] = field(default_factory=list)
    reasoning: str = ""
    reasoning_returns: bool = False
    signatures: dict[int, Any] = field(default_factory=dict)
    _numbered: list[tuple[Any, Any]] = field(default_factory=list)

    def outgoing(self, payload: dict[str, Any]) -> dict[str, Any]:
        if "no_stream_usage" in self.quirks:
            payload.pop("stream_options", None)
        if self.schema and "no_schema" not in self.quirks:
            wanted_format = {"name": self.schema["title"], "schema": self.schema, "strict": True}
            payload["response_format"] = {"type": "json_schema", "json_schema": wanted_format}
        if self.schema and "no_temperature" not in self.quirks:
            payload.setdefault("temperature", 0)
        if self.schema:
            payload.setdefault("max_completion_tokens", 1024)
        if not (self.replay or self.quirks):
            return payload
        signs = "needs_signature" in self.quirks or any(kept.get("signatures") for kept in self.replay.values())
        messages: list[dict[str, Any]] = []
        for message in payload["messages"]:
            if "bridge" in self.quirks and message["role"] == "user" and messages[-1]["role"] == "tool":
                messages.append({"role": "assistant", "content": "…"})
            messages.append(message)
            if calls := message.get("tool_calls"):
                kept = self.replay.get(calls[0]["id"], {})
                wanted = "reasoning_content" in kept or "needs_reasoning" in self.quirks
                if wanted and "refuses_reasoning" not in self.quirks:
                    message["reasoning_content"] = kept.get("reasoning_content", "")
                for call in calls:
                    if signature := kept.get("signatures", {}).get(call["id"]):
                        call["extra_content"] = signature
                if signs:
                    calls[0].setdefault("extra_content", _NO_SIGNATURE)
        return payload | {"messages": messages}

    def incoming(self, data: Any, part: str) -> Any:
        """`part` is "delta" for a chunk and "message" for a whole answer."""
        if not hasattr(data, "model_dump"):
            raise ValueError("the answer is not a chat completion; the base URL usually ends in /v1")
        data = data.model_dump(warnings=False)
        message = (data.get("choices") or [{}])[0].get(part) or {}
        self.reasoning_returns |= message.get("reasoning_content") is not None
        if isinstance(thought := message.get("reasoning_content") or message.get("reasoning"), str):
            self.reasoning += thought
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


_http_clients: dict[asyncio.AbstractEventLoop, Any] = {}
current: ContextVar[Exchange] = ContextVar("mempage_exchange")


def quirk_in(complaint: str, known: set[str]) -> str | None:
    """The quirk that a refusal reveals, if it is a new one."""
    text = complaint.lower()
    if "reasoning_content" in text:
        needed = any(word in text for word in ("missing", "must be passed", "required"))
        found = "needs_reasoning" if needed else "refuses_reasoning"
    else:
        signs = {"thought_signature": "needs_signature", "stream_options": "no_stream_usage"}
        signs |= {"response_format": "no_schema", "json_schema": "no_schema", "temperature": "no_temperature"}
        signs["role 'user' after role 'tool'"] = "bridge"
        found = next((quirk for sign, quirk in signs.items() if sign in text), "")
    return found if found and found not in known else None


class _Answer:
    """Stands in for both the SDK's raw response and its stream."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner
        self._exchange = current.get()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def parse(self) -> Any:
        parsed = self._inner.parse()
        return _Answer(parsed) if hasattr(parsed, "close") else self._exchange.incoming(parsed, "message")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._inner.close()

    def __iter__(self) -> Iterator[Any]:
        return (self._exchange.incoming(chunk, "delta") for chunk in self._inner)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._inner.close()

    def __aiter__(self) -> AsyncIterator[Any]:
        return (self._exchange.incoming(chunk, "delta") async for chunk in self._inner)


class _Tap:
    def __init__(self, completions: Any) -> None:
        self._completions = completions

    @property
    def with_raw_response(self) -> Self:
        return type(self)(self._completions.with_raw_response)

    def create(self, **payload: Any) -> Any:
        return _Answer(self._completions.create(**current.get().outgoing(payload)))


class _AsyncTap(_Tap):
    async def create(self, **payload: Any) -> Any:
        return _Answer(await self._completions.create(**current.get().outgoing(payload)))


class _PerLoopTap:
    """langchain-openai shares one HTTP client between event loops, whose connections die with the first."""

    def __init__(self, root: Any, raw: bool = False) -> None:
        self._root = root
        self._raw = raw

    @property
    def with_raw_response(self) -> Self:
        return type(self)(self._root, raw=True)

    async def create(self, **payload: Any) -> Any:
        from openai import DefaultAsyncHttpxClient

        if (loop := asyncio.get_running_loop()) not in _http_clients:
            for closed in [known for known in list(_http_clients) if known.is_closed()]:
                _http_clients.pop(closed, None)
            _http_clients.setdefault(loop, await asyncio.to_thread(DefaultAsyncHttpxClient))
        tap = _AsyncTap(self._root.with_options(http_client=_http_clients[loop]).chat.completions)
        return await (tap.with_raw_response if self._raw else tap).create(**payload)


def tapped(model: BaseChatModel, timeout: float) -> BaseChatModel:
    """A copy of an OpenAI-style model with the tap, a timeout, and retries left to us."""
    update: dict[str, Any] = {}
    for root_field, client_field, tap in (
        ("root_client", "client", _Tap),
        ("root_async_client", "async_client", _AsyncTap),
    ):
        root = getattr(model, root_field, None)
        if root is not None and getattr(model, client_field, None) is root.chat.completions:
            root = root.with_options(max_retries=0, timeout=getattr(model, "request_timeout", None) or timeout)
            update |= {root_field: root, client_field: tap(root.chat.completions)}
    if "async_client" in update and not any(getattr(model, own, None) for own in ("http_async_client", "openai_proxy")):
        update["async_client"] = _PerLoopTap(update["root_async_client"])
    if update and "stream_usage" not in model.model_fields_set:
        update["stream_usage"] = True
    return model.model_copy(update=update) if update else model
