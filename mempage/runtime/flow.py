"""Lets one body of logic serve sync and async callers.

A flow is a generator that yields a `Wait` wherever it would call a model or a user's tool.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator, Hashable, Iterable
from contextlib import aclosing, suppress
from functools import wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar
from weakref import WeakValueDictionary

import anyio

from mempage.runtime.workers import start

T = TypeVar("T")
Owner = TypeVar("Owner")
P = ParamSpec("P")
READER_SECONDS = 5.0
_END: Any = object()
_lines: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()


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
    work = asyncio.wrap_future(start(function, *args))
    try:
        return await asyncio.shield(work)
    finally:
        await _outlast(work)


def async_twin(
    method: Callable[Concatenate[Owner, P], T],
) -> Callable[Concatenate[Owner, P], Coroutine[Any, Any, T]]:
    """The same method for async callers, run `in_thread`. It is looked up by name, since a subclass may override it."""

    @wraps(method)
    async def twin(self: Owner, /, *args: P.args, **options: P.kwargs) -> T:
        own: Callable[P, T] = getattr(self, method.__name__)
        return await in_thread(lambda: own(*args, **options))

    return twin


async def beside(function: Callable[..., T], *args: Any) -> T:
    """For the user's blocking code. A cancel leaves it running."""
    return await asyncio.wrap_future(start(function, *args))


async def each_beside(source: Callable[[], Iterable[T]]) -> AsyncGenerator[T]:
    """`beside`, for a stream. A cancel ends it at its next item."""
    loop, items, is_wanted = asyncio.get_running_loop(), asyncio.Queue[T](), True

    def read() -> None:
        for item in source():
            if not is_wanted:
                return
            loop.call_soon_threadsafe(items.put_nowait, item)

    work = asyncio.wrap_future(start(read))
    work.add_done_callback(lambda _: items.put_nowait(_END))
    try:
        while (item := await items.get()) is not _END:
            yield item
        work.result()
    finally:
        is_wanted = False
        work.cancel()


async def in_order(key: Hashable, function: Callable[..., T], *args: Any) -> T:
    """`in_thread`, for calls that must end in the order that they were made."""
    async with _lines.setdefault((asyncio.get_running_loop(), key), asyncio.Lock()):
        return await in_thread(function, *args)


async def _outlast(work: asyncio.Future[Any]) -> None:
    """Wait for its end through any number of cancels. anyio, and so Starlette, sends one at every await."""
    cancel = None
    while not work.done():
        try:
            with anyio.CancelScope(shield=True):
                await asyncio.wait([work])
        except asyncio.CancelledError as error:
            cancel = error
    if not work.cancelled():
        work.exception()
    if cancel:
        raise cancel


async def relayed(stream: AsyncGenerator[T]) -> AsyncGenerator[T]:
    """Runs the stream in a task of its own, which is cancelled once and may then clean up in peace.

    It keeps step with its reader. If that stalls, or leaves without closing it, it runs on to its end.
    """
    chunks = asyncio.Queue[T]()

    async def pump() -> None:
        in_step = True
        async with aclosing(stream):
            async for chunk in stream:
                chunks.put_nowait(chunk)
                if in_step:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(READER_SECONDS) as wait:
                            await chunks.join()
                    in_step = not wait.expired()

    task = asyncio.create_task(pump())
    task.add_done_callback(lambda _: chunks.put_nowait(_END))
    try:
        while (chunk := await chunks.get()) is not _END:
            yield chunk
            chunks.task_done()
        task.result()
    finally:
        task.cancel()
        await _outlast(task)


def run_coroutine(coroutine: Coroutine[Any, Any, T]) -> T:
    """Finish a coroutine from sync code, even under a running loop such as Jupyter's."""
    return start(lambda: asyncio.run(coroutine)).result()
