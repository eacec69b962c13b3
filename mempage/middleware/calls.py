"""One model call of an app: with its history as it is, or paged."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple, cast

from langchain.agents.middleware.types import (
    ModelRequest,
    ModelResponse,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.config import get_config

from mempage.entries import Entry
from mempage.errors import ConfigError, InputError, ProviderError
from mempage.language import tokens
from mempage.middleware.originals import Originals, without_stale_thinking
from mempage.middleware.request import MemoryRequest, extended
from mempage.middleware.thread import AppThread
from mempage.models.chat import ChatModel
from mempage.models.chat.caching import with_notes
from mempage.models.chat.faults import Overflow, Refused
from mempage.runtime import flow
from mempage.runtime.lru import Lru
from mempage.window.budget import MIN_FREE_TOKENS
from mempage.window.calibration import check_read_whole
from mempage.window.caller_prompt import TOO_LONG
from mempage.window.overhead import schema_tokens
from mempage.window.view import View

# By identity. The entry keeps the tool alive, so the key cannot be reused.
_tool_tokens: Lru[int, tuple[Any, int]] = Lru(512)


class Called(NamedTuple):
    view: View
    sent: list[BaseMessage]
    response: ModelResponse[Any]
    page_tokens: int


def described(tool: Any) -> tuple[str, str]:
    """Its name and description. One that the provider runs is a dict, and may have only a type."""
    if isinstance(tool, BaseTool):
        return tool.name, tool.description
    schema = tool if isinstance(tool, dict) else convert_to_openai_tool(tool)
    fields = schema.get("function", schema)
    return fields.get("name") or fields.get("type", ""), fields.get("description", "")


def _cost(tool: Any) -> int:
    known = _tool_tokens.get(id(tool))
    return (known or _tool_tokens.put(id(tool), (tool, schema_tokens([convert_to_openai_tool(tool)]))))[1]


def _ask(
    request: ModelRequest[Any], handler: Callable[..., Any], model: ChatModel, memory: str, messages: list[BaseMessage]
) -> flow.Flow[ModelResponse[Any]]:
    def send(adapted: BaseChatModel, may_mark: bool) -> Any:
        return handler(MemoryRequest.of(request, memory, messages, adapted, may_mark))

    return model.relay(request.model, send)


def light(request: ModelRequest[Any], handler: Callable[..., Any], thread: AppThread) -> flow.Flow[Called]:
    thread.prepare(request.messages, paging=False)
    conversation, messages = thread.conversation, thread.veiled(thread.without_refused(request.messages))
    yield from conversation.read_first(get_config(), request.system_prompt or "")
    view = conversation.view()
    if (at := max((at for at, message in enumerate(messages) if message.type == "human"), default=None)) is None:
        messages.insert(0, HumanMessage(view.notes))
    else:
        messages[at] = with_notes(messages[at], view.notes)
    sent = [extended(request.system_message, view.system), *messages]
    fresh = without_stale_thinking(sent, thread.seen.get("prefixes", {}))[1:]
    response = yield from _ask(request, handler, conversation.model, view.system, fresh)
    # The provider's count is of a prompt that was not ours to measure.
    conversation.account(noted := cast(Entry, {}), view, None)
    thread.expect(response.result[0], noted)
    return Called(view, sent, response, conversation.pager.budget.page)


def paged(
    request: ModelRequest[Any], handler: Callable[..., Any], thread: AppThread, summariser: ChatModel | None
) -> flow.Flow[Called]:
    conversation, model = thread.conversation, thread.conversation.model
    own = tokens.estimate(request.system_prompt or "")
    conversation.overhead = replace(conversation.overhead, tool_tokens=sum(map(_cost, request.tools)), reserved=own)
    try:
        thread.room = conversation.overhead.check_fit(model).free - MIN_FREE_TOKENS
    except ConfigError as error:
        raise ConfigError(f"{error} If other middleware narrows the tools, list it before this one.") from None
    history, overhead = thread.prepare(request.messages, paging=True), conversation.overhead
    try:
        spare = overhead.check_fit(model).free - MIN_FREE_TOKENS
    except ConfigError as error:
        raise InputError(f"{TOO_LONG} Send a shorter one, or remove it from the state. {error}") from None
    added = min(sum(tokens.estimate(m.text) + tokens.MESSAGE_OVERHEAD for m in history.added), spare)
    originals = Originals(request.messages, room := (spare - added) // 2)
    conversation.overhead = replace(overhead, reserved=own + added + originals.tokens)
    yield from conversation.read_first(get_config(), request.system_prompt or "")
    for attempt in count(1):
        if (view := conversation.view()).must_compact:
            yield from conversation.compact(summariser, get_config())
            view = conversation.view()
        view = conversation.warned(view)
        sent = [extended(request.system_message, view.system), *history.around(view.messages()[1:])]
        messages = originals.restore(sent, thread.seen.get("prefixes", {}))[1:]
        try:
            response = yield from _ask(request, handler, model, view.system, messages)
            check_read_whole(model, view, response.result[0])
            break
        except Exception as error:
            fault = error if isinstance(error, Overflow) else model.fault(error).error
            if not conversation.recover(fault, view, attempt):
                raise
    noted = cast(Entry, {})
    conversation.account(noted, view, getattr(response.result[0], "usage_metadata", None))
    thread.evict(history)
    thread.expect(response.result[0], noted)
    try:
        model.check(cast(AIMessage, response.result[0]))
    except ProviderError as refusal:
        # The app gets the refusal as its model gave it, and later requests go without that turn.
        if isinstance(refusal, Refused):
            thread.take_at_once(response.result)
            conversation.recover(refusal, view, 1)
    # As if the originals took all their room: pages that changed in size between calls would skip text.
    page = replace(overhead, reserved=own + added + room).budget(model, conversation.scale).eased().page
    return Called(view, sent, response, page)
