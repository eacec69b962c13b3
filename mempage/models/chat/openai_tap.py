"""Sits between `ChatOpenAI` and its HTTP client, to carry the fields that it drops both ways."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from functools import cache, reduce
from typing import Any, Self

from langchain_core.language_models import BaseChatModel

from mempage.models.chat.exchange import Exchange

_COMPLETIONS = ("chat", "completions")
_FIRST_PROCESS = os.getpid()
_http_clients: dict[asyncio.AbstractEventLoop, Any] = {}
current: ContextVar[Exchange] = ContextVar("mempage_exchange")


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
    """Stands in for the SDK's client, and for each of its parts on the way to `create`."""

    def __init__(self, root: Any, path: tuple[str, ...] = ()) -> None:
        self._root = root
        self._path = path

    def __getattr__(self, name: str) -> Any:
        if name in (*_COMPLETIONS, "responses", "with_raw_response"):
            return type(self)(self._root, (*self._path, name))
        return reduce(getattr, (*self._path, name), self._root)

    def _send(self, root: Any, payload: dict[str, Any]) -> Any:
        exchange = current.get()
        outgoing = exchange.to_responses if "responses" in self._path else exchange.to_completions
        return reduce(getattr, self._path, root).create(**outgoing(payload))

    def _tapped(self, answer: Any) -> Any:
        return answer if "responses" in self._path else _Answer(answer)

    def create(self, **payload: Any) -> Any:
        return self._tapped(self._send(self._root, payload))


@cache
def _http_client_of(process: int) -> Any:
    from openai import DefaultHttpxClient

    return DefaultHttpxClient()


class _PerProcessTap(_Tap):
    """A forked worker must not use the connections that it inherits, or it would read another's answers."""

    def create(self, **payload: Any) -> Any:
        root = self._root
        if os.getpid() != _FIRST_PROCESS:
            root = root.with_options(http_client=_http_client_of(os.getpid()))
        return self._tapped(self._send(root, payload))


class _AsyncTap(_Tap):
    async def _client(self) -> Any:
        return self._root

    async def create(self, **payload: Any) -> Any:
        return self._tapped(await self._send(await self._client(), payload))


class _PerLoopTap(_AsyncTap):
    """langchain-openai shares one HTTP client between event loops, whose connections die with the first."""

    async def _client(self) -> Any:
        from openai import DefaultAsyncHttpxClient

        if (loop := asyncio.get_running_loop()) not in _http_clients:
            for closed in [known for known in list(_http_clients) if known.is_closed()]:
                _http_clients.pop(closed, None)
            _http_clients.setdefault(loop, await asyncio.to_thread(DefaultAsyncHttpxClient))
        return self._root.with_options(http_client=_http_clients[loop])


def tapped(model: BaseChatModel, timeout: float) -> BaseChatModel:
    """A copy of an OpenAI-style model with the tap, a timeout, and retries left to us. Any other as it is."""
    proxy, own, own_async = (getattr(model, f, None) for f in ("openai_proxy", "http_client", "http_async_client"))
    update: dict[str, Any] = {}
    for root_field, client_field, tap in (
        ("root_client", "client", _Tap if proxy or own else _PerProcessTap),
        ("root_async_client", "async_client", _AsyncTap if proxy or own_async else _PerLoopTap),
    ):
        root = getattr(model, root_field, None)
        if root is not None and getattr(model, client_field, None) is root.chat.completions:
            root = root.with_options(max_retries=0, timeout=getattr(model, "request_timeout", None) or timeout)
            update |= {root_field: tap(root), client_field: tap(root, _COMPLETIONS), "max_retries": 0}
    if update and "stream_usage" not in model.model_fields_set:
        update["stream_usage"] = True
    if update and "stream_chunk_timeout" in type(model).model_fields.keys() - model.model_fields_set:
        # Its own two minutes would cut `timeout` short while a local model reads a long prompt.
        update["stream_chunk_timeout"] = timeout
    return model.model_copy(update=update) if update else model
