"""One request to a LangChain chat model, in its sync and async forms."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig

from mempage.models.chat import openai_tap
from mempage.models.chat.exchange import Exchange
from mempage.runtime.flow import beside, each_beside
from mempage.runtime.workers import start


class Call(NamedTuple):
    """`seconds` limits its whole time. A client's own limit starts afresh with each byte."""

    model: Runnable[Any, Any]
    messages: list[BaseMessage]
    config: RunnableConfig
    arguments: dict[str, Any]
    exchange: Exchange
    seconds: float

    @contextmanager
    def _current(self) -> Iterator[None]:
        token = openai_tap.current.set(self.exchange)
        try:
            yield
        finally:
            self.exchange.is_over = True
            openai_tap.current.reset(token)

    def invoke(self) -> Any:
        with self._current():
            return start(partial(self.model.invoke, self.messages, self.config, **self.arguments)).result(self.seconds)

    async def ainvoke(self) -> Any:
        if task := asyncio.current_task():
            earlier = task.cancelling()
            self.exchange.is_cancelled = lambda: task.cancelling() > earlier
        with self._current():
            async with asyncio.timeout(self.seconds):
                return await _threaded(self.model).ainvoke(self.messages, self.config, **self.arguments)


def _threaded(model: Runnable[Any, Any]) -> Runnable[Any, Any]:
    """A copy with the async methods that the model lacks. The work is done by the original, which may keep state.

    LangChain's stand-ins use the event loop's default executor, whose few threads every user and the app wait for.
    """
    if isinstance(model, RunnableBinding):
        return model if (bound := _threaded(model.bound)) is model.bound else model.model_copy(update={"bound": bound})
    if not isinstance(model, BaseChatModel):
        return model

    async def generate(messages: Any, stop: Any = None, run_manager: Any = None, **options: Any) -> Any:
        return await beside(partial(model._generate, messages, stop, run_manager and run_manager.get_sync(), **options))

    async def stream(messages: Any, stop: Any = None, run_manager: Any = None, **options: Any) -> AsyncIterator[Any]:
        source = partial(model._stream, messages, stop, run_manager and run_manager.get_sync(), **options)
        async with aclosing(each_beside(source)) as chunks:
            async for chunk in chunks:
                yield chunk

    ours = {"_agenerate": generate, "_astream": stream}
    if not (lacking := [name for name in ours if getattr(type(model), name) is getattr(BaseChatModel, name)]):
        return model
    copy = model.model_copy()
    vars(copy).update({name: ours[name] for name in lacking})
    return copy
