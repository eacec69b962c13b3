"""One LangChain chat model, and what has been learned about the server behind it."""

import asyncio
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import merge_configs

from mempage.errors import MempageError, UnavailableError
from mempage.language import tokens
from mempage.models import caching, endings, faults, openai_tap, quirks, reasoning
from mempage.models.choosing import OPENAI_URL, Chosen, is_a
from mempage.models.exchange import Answer, Exchange, Schema
from mempage.models.listener import Listener
from mempage.models.quirks import Quirk
from mempage.models.secrets import quotes_secret, scrubbed
from mempage.models.threaded import threaded
from mempage.runtime.flow import Flow, Wait
from mempage.runtime.lru import Lru
from mempage.runtime.workers import start
from mempage.settings import AgentSettings

log = logging.getLogger("mempage")

NARROW_TOKENS = 1024
NARROW_REASONING_TOKENS = 8192
_CAP_FIELDS = ("max_tokens", "num_predict", "max_output_tokens")
# Call arguments that turn a client's own retries off. OpenRouter's would go on for minutes.
_NO_RETRIES: dict[str, dict[str, Any]] = {
    "ChatGoogleGenerativeAI": {"max_retries": 1},
    "ChatOpenRouter": {"retries": None},
}


class Question(NamedTuple):
    messages: list[BaseMessage]
    tools: Sequence[Schema]
    config: RunnableConfig
    listener: Listener | None
    schema: Schema | None


class Failure(NamedTuple):
    fault: faults.Fault
    cause: Exception | None
    """For the traceback, unless it quotes a secret."""
    falls_back: bool


class Endpoint:
    def __init__(self, chosen: Chosen, window: int, settings: AgentSettings, *, is_fallback: bool = False) -> None:
        given, self._chosen, self._is_fallback = chosen.model, chosen, is_fallback
        names = (getattr(given, field, None) for field in ("model_name", "model", "model_id"))
        self.name: str = next((name for name in names if isinstance(name, str)), type(given).__name__)
        url = str(getattr(getattr(given, "root_client", None), "base_url", ""))
        self.where = self.name + (f" at {scrubbed(url).partition('?')[0].rstrip('/')}" if url else "")
        profile = getattr(given, "profile", None) or {}
        self.window: int = min(filter(None, (window, profile.get("max_input_tokens"), getattr(given, "num_ctx", 0))))
        self._model = openai_tap.tapped(self.with_window(given), settings.timeout)
        self._temperature, self._timeout = settings.temperature, settings.timeout
        caps = (chosen.arguments.get(field) or getattr(given, field, None) for field in _CAP_FIELDS)
        self.reply_cap: int = next((cap for cap in caps if isinstance(cap, int) and cap > 0), 0)
        no_retries = next((value for kind, value in _NO_RETRIES.items() if is_a(given, kind)), {})
        self._arguments = {**no_retries, **chosen.arguments}
        # Bedrock's None stands for boto's default.
        self._retries_itself = not no_retries and getattr(self._model, "max_retries", 0) != 0
        self._bound: Lru[str, Runnable[Any, Any]] = Lru(32)
        self._quirks = {Quirk.REASONS} if profile.get("reasoning_output") else set()
        if url.startswith(OPENAI_URL) or is_a(given, "AzureChatOpenAI"):
            self._quirks.add(Quirk.COMPLETION_TOKENS)
        if url.startswith(OPENAI_URL) and re.match(r"gpt-(5\.[6-9]|[6-9])", self.name):
            self._quirks.add(Quirk.RESPONSES_API)

    def with_window(self, model: BaseChatModel) -> BaseChatModel:
        """Left to itself, Ollama mostly takes 4,096 tokens, and drops the rest in silence."""
        lacks_one = is_a(model, "ChatOllama") and not getattr(model, "num_ctx", None)
        return model.model_copy(update={"num_ctx": self.window}) if lacks_one else model

    def fault(self, error: Exception) -> faults.Fault:
        key = next(iter(getattr(self._model, "lc_secrets", {}).values()), "the key")
        detail = scrubbed(faults.detail_of(error), self._model)
        return faults.classify(error, self.where, detail, key, self.reply_cap)

    def adapted(self, model: BaseChatModel) -> BaseChatModel:
        """An app's model, for a request with our tools that the app makes itself."""
        if Quirk.RESPONSES_API in self._quirks and "use_responses_api" in type(model).model_fields:
            return model.model_copy(update={"use_responses_api": True, "store": bool(getattr(model, "store", None))})
        return self.with_window(model)

    def adapts_to(self, error: Exception) -> bool:
        """Whether `adapted` and `marked` now give a request that may work."""
        found = quirks.revealed(faults.complaint_of(error), self.fault(error).kind, narrow=False, by_responses=False)
        self._quirks |= (new := found - self._quirks)
        return bool(new & {Quirk.RESPONSES_API, Quirk.NO_CACHE_MARKS})

    def marked(
        self, messages: list[BaseMessage], arguments: dict[str, Any], turns: int = 2
    ) -> tuple[list[BaseMessage], dict[str, Any]]:
        if Quirk.NO_CACHE_MARKS in self._quirks:
            return messages, arguments
        return caching.marked(self._model, self.name, messages, arguments, turns)

    def ask(self, question: Question) -> Flow[Answer | Failure]:
        """One try, and one more for each new quirk that a refusal reveals."""
        listener, guessed, may_stream = question.listener, set[Quirk](), True
        messages, replay = (question.messages, {}) if self._is_fallback else reasoning.restored(*question[:2])
        config = merge_configs(self._chosen.config, question.config)
        while True:
            exchange = Exchange(self._quirks | guessed, replay, question.schema, self._is_fallback)
            # A call without tools is never repeated, and writing to the cache costs extra.
            sent, arguments = self.marked(messages, self._arguments) if question.tools else (messages, self._arguments)
            if not may_stream or Quirk.STREAM_ONLY in exchange.quirks:
                arguments = arguments | {"stream": may_stream}
            if listener:
                listener.restart(exchange)
            try:
                call = _Call(
                    self._runnable(question, exchange.quirks), sent, config, arguments, exchange, self._timeout
                )
                answer = Answer((yield Wait(call.invoke, call.ainvoke)), exchange)
            except MempageError:
                raise
            except Exception as error:  # noqa: BLE001 - any provider's error, as a typed one
                fault, complaint, narrow = self.fault(error), faults.complaint_of(error), bool(question.schema)
                found = quirks.revealed(complaint, fault.kind, narrow=narrow, by_responses=exchange.by_responses)
                if found - exchange.quirks:
                    self._quirks |= found
                elif may_stream and quirks.needs_whole_answer(complaint):
                    may_stream = False
                elif exchange.sent_schema and fault.kind == "refused":
                    guessed.add(Quirk.NO_SCHEMA)
                else:
                    return self._failure(fault, error, exchange)
                continue
            if question.schema and not self.reply_cap and Quirk.REASONS not in exchange.quirks and _starved(answer):
                self._quirks.add(Quirk.REASONS)
                continue
            self._quirks |= guessed | ({Quirk.REASONS} if self._chosen.is_local and _has_thought(answer) else set())
            try:
                endings.check(answer.message, self.where, exchange.refusal)
            except UnavailableError as error:
                return Failure(faults.Fault("passing", error, None), None, True)
            return answer

    def _failure(self, fault: faults.Fault, error: Exception, exchange: Exchange) -> Failure:
        if self._retries_itself and not (fault.in_answer or exchange.began):
            fault = fault._replace(retries=0)
        cause = None if quotes_secret(str(error), self._model) else error
        return Failure(fault, cause, isinstance(error, self._chosen.falls_back_on))

    def _runnable(self, question: Question, known: set[Quirk]) -> Runnable[Any, Any]:
        update = self._narrowed(question, known) if question.schema else {}
        if self._temperature is not None and not question.schema:
            update["temperature"] = self._temperature
        # Reasoning models refuse another temperature, or go round in circles at 0.
        elif (question.schema or self._chosen.is_local) and not known & {Quirk.NO_TEMPERATURE, Quirk.REASONS}:
            # At a local server's usual 0.8, a small model passes over what it is shown, or copies the prompt.
            update["temperature"] = getattr(self._model, "temperature", None) or 0
        if known & {Quirk.RESPONSES_API, Quirk.NO_RESPONSES_API}:
            update["use_responses_api"] = Quirk.NO_RESPONSES_API not in known
        fields = getattr(type(self._model), "model_fields", ())
        update = {field: value for field, value in update.items() if field in fields}
        model = self._model.model_copy(update=update) if update else self._model
        if not question.tools:
            return model
        # Only the first tool, which gives the answer, can have another schema under the same name.
        key = repr([update, question.tools[0], *(tool["function"]["name"] for tool in question.tools)])
        if not (bound := self._bound.get(key)):
            try:
                bound = model.bind_tools(list(question.tools))
            except NotImplementedError:
                log.warning("%s cannot call tools, so it can talk but cannot edit or search its memory.", self.name)
                bound = model
        return self._bound.put(key, bound)

    def _narrowed(self, question: Question, known: set[Quirk]) -> dict[str, Any]:
        """The fields for a short answer in the schema, where the user has set none."""
        room = self.window - sum(tokens.estimate(m.text) + tokens.MESSAGE_OVERHEAD for m in question.messages)
        cap = min(NARROW_REASONING_TOKENS if Quirk.REASONS in known else NARROW_TOKENS, max(room * 3 // 4, 256))
        wanted: dict[str, Any] = {} if self.reply_cap else dict.fromkeys(_CAP_FIELDS, cap)
        if is_a(self._model, "ChatOllama") and Quirk.NO_SCHEMA not in known:
            wanted["format"] = question.schema
        return {field: value for field, value in wanted.items() if getattr(self._model, field, None) is None}


def _has_thought(answer: Answer) -> bool:
    usage, (_, tagged) = answer.message.usage_metadata, endings.split_thinking(answer.message.text)
    hidden = usage and usage.get("output_token_details", {}).get("reasoning")
    return bool(hidden) or any(thought.strip() for thought in tagged + reasoning.thoughts_in(answer))


def _starved(answer: Answer) -> bool:
    """Cut off, and not for running on: reasoning took some or all of the tokens."""
    text, _ = endings.split_thinking(answer.message.text)
    return endings.was_cut_off(answer.message) and (not text or _has_thought(answer))


class _Call(NamedTuple):
    """One request, with a limit on its whole time. A client's own limit starts afresh with each byte."""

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
        with self._current():
            async with asyncio.timeout(self.seconds):
                return await threaded(self.model).ainvoke(self.messages, self.config, **self.arguments)
