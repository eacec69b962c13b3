"""A chat model with what mempage adds to it: retries, typed errors and a learned window."""

import asyncio
import hashlib
import logging
import random
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.constants import TAG_NOSTREAM

from mempage.context.budget import default_reply_tokens
from mempage.context.render import REASONING
from mempage.errors import ConfigError, MempageError
from mempage.flow import Flow, Wait
from mempage.models import endings, faults, openai_tap
from mempage.models.listener import Listener
from mempage.models.offline import OfflineModel
from mempage.models.secrets import quotes_secret, scrubbed
from mempage.settings import AgentSettings

log = logging.getLogger("mempage")

DEFAULT_WINDOW = 32_000
_MAX_WAIT_SECONDS = 60

Schema = dict[str, Any]


class Answer(NamedTuple):
    message: AIMessage
    exchange: openai_tap.Exchange


def _named(name: str, settings: AgentSettings) -> BaseChatModel:
    if name == "offline":
        return OfflineModel()
    if not (settings.api_key or settings.base_url):
        raise ConfigError(
            f"The model {name!r} needs OPENAI_API_KEY, or OPENAI_BASE_URL for a local server. "
            "To try mempage without either, use --model offline."
        )
    url = settings.base_url.get_secret_value() if settings.base_url else "https://api.openai.com/v1"
    if not url.startswith(("http://", "https://")):
        raise ConfigError(f"The base URL must start with http:// or https://, unlike {scrubbed('//' + url)[2:]!r}.")
    from langchain_openai import ChatOpenAI
    from pydantic import SecretStr

    return ChatOpenAI(
        model=name,
        base_url=url,
        api_key=settings.api_key or SecretStr("none"),
        max_completion_tokens=settings.reply_tokens,
        # Some names would switch to the Responses API, which compatible servers lack.
        use_responses_api=None if url.startswith("https://api.openai.com") else False,
    )


class ChatModel:
    def __init__(self, choice: BaseChatModel | str, settings: AgentSettings, window: int | None = None) -> None:
        given = _named(choice, settings) if isinstance(choice, str) else choice
        self._model = openai_tap.tapped(given, settings.timeout)
        self._settings = settings
        self._bound: dict[tuple[str, ...], Runnable[Any, Any]] = {(): self._model}
        self._quirks: set[str] = set()
        names = (getattr(given, field, None) for field in ("model_name", "model"))
        self.name: str = next((name for name in names if isinstance(name, str)), type(given).__name__)
        url = getattr(getattr(given, "root_client", None), "base_url", None)
        self._where = self.name + (f" at {scrubbed(str(url)).partition('?')[0].rstrip('/')}" if url else "")
        known = (given.profile or {}).get("max_input_tokens")
        # A model's full window may be a million tokens, and each turn pays for all that is in it.
        self.window: int = min(window or settings.context_window or DEFAULT_WINDOW, known or 10**9)

    def reply_tokens(self, window: int) -> int:
        """The space to keep free. A server may count the model's own `max_tokens` against the window."""
        own = getattr(self._model, "max_tokens", None)
        own = own if isinstance(own, int) and 0 < own <= window // 2 else None
        return self._settings.reply_tokens or own or default_reply_tokens(window)

    def _with_tools(self, tools: Sequence[Schema]) -> Runnable[Any, Any]:
        key = tuple(tool["function"]["name"] for tool in tools)
        if key not in self._bound:
            try:
                self._bound[key] = self._model.bind_tools(list(tools))
            except NotImplementedError:
                log.warning("%s cannot call tools, so it can talk but cannot edit or search its memory.", self.name)
                self._bound[key] = self._model
        return self._bound[key]

    def fault(self, error: Exception) -> faults.Fault:
        return faults.classify(error, self._where, scrubbed(faults.detail_of(error), self._model))

    def check(self, message: AIMessage) -> None:
        """Raises what `ask` would, for an answer that was got elsewhere."""
        endings.check(message, self._where)

    def ask(
        self,
        messages: list[BaseMessage],
        tools: Sequence[Schema],
        config: RunnableConfig,
        listener: Listener | None = None,
        *,
        schema: Schema | None = None,
    ) -> Flow[Answer]:
        """Tool choice is never forced: many providers refuse or ignore that.

        With a JSON `schema` the call is a narrow one: short, at temperature 0, and held to it where that can be done.
        """
        model = self._with_tools(tools)
        config = merge_configs(config, {"tags": [TAG_NOSTREAM], "callbacks": [listener] if listener else None})
        messages, replay = _with_reasoning(messages, tools)
        failures, may_stream = 0, True
        while True:
            exchange = openai_tap.Exchange(self._quirks, replay, schema)
            if listener:
                listener.restart(exchange)
            try:
                arguments = (model, messages, config, exchange)
                message = yield Wait(partial(_invoke, *arguments), partial(_ainvoke, *arguments))
                self.check(message)
                return Answer(message, exchange)
            except MempageError:
                if listener:
                    listener.retract()
                raise
            except Exception as error:  # noqa: BLE001 - any provider's error, as a typed one
                fault = self.fault(error)
                if listener:
                    listener.retract()
                if fault.retries == 0 and (quirk := openai_tap.quirk_in(str(error), self._quirks)):
                    self._quirks.add(quirk)
                    continue
                if may_stream and faults.needs_whole_answer(error):
                    model, may_stream = model.bind(stream=False), False
                    continue
                allowed = min(self._settings.max_retries, 10**9 if fault.retries is None else fault.retries)
                wait = fault.wait if fault.wait is not None else min(0.4 * 2**failures, 8) * random.uniform(1, 1.25)
                if failures >= allowed or wait > _MAX_WAIT_SECONDS:
                    raise fault.error from (None if quotes_secret(str(error), self._model) else error)
            failures += 1
            yield Wait(partial(time.sleep, wait), partial(asyncio.sleep, wait))


def _invoke(model: Runnable[Any, Any], messages: Any, config: RunnableConfig, exchange: openai_tap.Exchange) -> Any:
    token = openai_tap.current.set(exchange)
    try:
        return model.invoke(messages, config)
    finally:
        openai_tap.current.reset(token)


async def _ainvoke(
    model: Runnable[Any, Any], messages: Any, config: RunnableConfig, exchange: openai_tap.Exchange
) -> Any:
    token = openai_tap.current.set(exchange)
    try:
        return await model.ainvoke(messages, config)
    finally:
        openai_tap.current.reset(token)


def prefix_digest(messages: Sequence[BaseMessage], tools: Sequence[Schema]) -> str:
    seen = [tools, [(message.content, getattr(message, "tool_calls", None)) for message in messages]]
    return hashlib.blake2b(repr(seen).encode(), digest_size=8).hexdigest()


def _with_reasoning(
    messages: list[BaseMessage], tools: Sequence[Schema]
) -> tuple[list[BaseMessage], dict[str, dict[str, Any]]]:
    """Claude takes a thinking block back only behind the very prefix that it was written for."""
    sent, replay = list(messages), {}
    for at, message in enumerate(messages):
        if (kept := message.response_metadata.get(REASONING)) and isinstance(message, AIMessage):
            if message.tool_calls:
                replay[str(message.tool_calls[0]["id"])] = kept
            if "blocks" in kept and kept["prefix"] == prefix_digest(messages[:at], tools):
                text = [{"type": "text", "text": message.text}] if message.text else []
                sent[at] = message.model_copy(update={"content": [*kept["blocks"], *text]})
    return sent, replay
