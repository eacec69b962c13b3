"""Lets one body of logic serve sync and async callers.

A flow is a generator that yields a `Wait` wherever it would call a model or a user's tool.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Wait(NamedTuple):
    """One slow call, in both of its forms."""

    blocking: Callable[[], Any]
    awaitable: Callable[[], Awaitable[Any]]


Flow = Generator[Wait, Any, T]


def _advance(flow: Flow[Any], value: Any, error: Exception | None) -> tuple[bool, Any]:
    try:
        return False, flow.throw(error) if error else flow.send(value)
    except StopIteration as stop:
        return True, stop.value


def run(flow: Flow[T]) -> T:
    done, result = _advance(flow, None, None)
    while not done:
        try:
            value, error = result.blocking(), None
        except Exception as caught:  # noqa: BLE001 - handed to the flow
            value, error = None, caught
        done, result = _advance(flow, value, error)
    return result  # type: ignore[no-any-return]


async def arun(flow: Flow[T]) -> T:
    """Await the slow calls on the loop, and run the storage work between them in a thread."""
    done, result = await in_thread(_advance, flow, None, None)
    while not done:
        try:
            value, error = await result.awaitable(), None
        except Exception as caught:  # noqa: BLE001 - handed to the flow
            value, error = None, caught
        done, result = await in_thread(_advance, flow, value, error)
    return result  # type: ignore[no-any-return]


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Like `asyncio.to_thread`, but a cancel waits for the work, so no write outlives its turn."""
    work = asyncio.ensure_future(asyncio.to_thread(function, *args))
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        with suppress(Exception):
            await work
        raise


def run_coroutine(coroutine: Coroutine[Any, Any, T]) -> T:
    """Finish a coroutine from sync code, even under a running loop such as Jupyter's."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.copy_context().run, asyncio.run, coroutine).result()
