"""Async methods for a chat model that lacks them.

LangChain's stand-ins use the event loop's default executor, whose few threads every user and the app itself wait for.
"""

from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableBinding

from mempage.runtime.flow import beside, each_beside


def threaded(model: Runnable[Any, Any]) -> Runnable[Any, Any]:
    """A copy for one async call. The work is done by the original, which may keep state."""
    if isinstance(model, RunnableBinding):
        return model if (bound := threaded(model.bound)) is model.bound else model.model_copy(update={"bound": bound})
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
