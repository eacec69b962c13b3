"""One LangChain chat model, and what has been learned about the server behind it."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import merge_configs

from mempage.errors import MempageError, UnavailableError
from mempage.models.chat import caching, endings, faults, narrow, openai_tap, quirks, reasoning
from mempage.models.chat.call import Call
from mempage.models.chat.choosing import LOOPBACK, OPENAI_URL, Chosen, is_a, is_recent_gpt, name_of
from mempage.models.chat.exchange import Answer, Exchange, Schema
from mempage.models.chat.listener import Listener
from mempage.models.chat.quirks import Quirk
from mempage.models.secrets import quotes_secret, scrubbed
from mempage.runtime.flow import Flow, Wait
from mempage.runtime.lru import Lru
from mempage.settings import AgentSettings

log = logging.getLogger("mempage")

_CAP_FIELDS = ("max_tokens", "num_predict", "max_output_tokens")
# Call arguments that turn a client's own retries off. OpenRouter's would go on for minutes.
_NO_RETRIES: dict[str, dict[str, Any]] = {
    "ChatGoogleGenerativeAI": {"max_retries": 1},
    "ChatOpenRouter": {"retries": None},
}


class Sampling(NamedTuple):
    """What one request asks for, in the place of the settings."""

    temperature: float | None = None
    max_tokens: int | None = None


class Question(NamedTuple):
    messages: list[BaseMessage]
    tools: Sequence[Schema]
    config: RunnableConfig
    listener: Listener | None
    schema: Schema | None
    sampling: Sampling
    window: int
    """As far as it is known by now."""


class Failure(NamedTuple):
    fault: faults.Fault
    cause: Exception | None
    """For the traceback, unless it quotes a secret."""
    falls_back: bool


class Endpoint:
    def __init__(self, chosen: Chosen, window: int, settings: AgentSettings, *, is_fallback: bool = False) -> None:
        given, self._chosen, self._is_fallback = chosen.model, chosen, is_fallback
        self.name, self.cache_seconds = name_of(given), caching.lifetime(given, chosen.arguments)
        self.is_fake: bool = getattr(given, "is_fake", False)
        url = str(getattr(getattr(given, "root_client", None), "base_url", ""))
        self.where = self.name + (f" at {scrubbed(url).partition('?')[0].rstrip('/')}" if url else "")
        profile = getattr(given, "profile", None) or {}
        # A gateway on this machine may lead to a hosted model, which LangChain then knows by its name.
        self.is_local = chosen.is_local or is_a(given, "ChatOllama") or bool(LOOPBACK.match(url))
        self.is_local &= not (profile.get("max_input_tokens") and is_a(given, "BaseChatOpenAI"))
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
        self._quirks |= narrow.quirks_of(given, chosen.arguments)
        # What a gateway passes on to the model that it names is found out by asking.
        is_gateway = is_a(given, "BaseChatOpenAI") and not url.startswith(OPENAI_URL)
        self._doubts_marks = is_gateway and caching.rule_of(given) != "prefix"
        if url.startswith(OPENAI_URL) or is_a(given, "AzureChatOpenAI"):
            self._quirks |= {Quirk.COMPLETION_TOKENS, Quirk.NO_BOUNDS}
        if url.startswith(OPENAI_URL) and is_recent_gpt(self.name):
            self._quirks.add(Quirk.RESPONSES_API)

    def with_window(self, model: BaseChatModel) -> BaseChatModel:
        """Left to itself, Ollama mostly takes 4,096 tokens, and drops the rest in silence."""
        lacks_one = is_a(model, "ChatOllama") and not getattr(model, "num_ctx", None)
        return model.model_copy(update={"num_ctx": self.window}) if lacks_one else model

    def fault(self, error: Exception) -> faults.Fault:
        key = next(iter(getattr(self._model, "lc_secrets", {}).values()), "the key")
        detail = scrubbed(faults.detail_of(error), self._model)
        return faults.classify(error, self.where, detail, key, self.reply_cap)

    def relay(self, model: BaseChatModel, send: Callable[[BaseChatModel, bool], Any]) -> Flow[Any]:
        """Has an app make its request, with our tools, and again if a refusal shows how it may work."""
        guessed = set[Quirk]()
        while True:
            known, adapted = self._quirks | guessed, self.with_window(model)
            if Quirk.RESPONSES_API in known and "use_responses_api" in type(model).model_fields:
                store = bool(getattr(model, "store", None))
                adapted = model.model_copy(update={"use_responses_api": True, "store": store})
            call = partial(send, adapted, Quirk.NO_CACHE_MARKS not in known)
            try:
                response = yield Wait(call, call)
            except Exception as error:
                kind = self.fault(error).kind
                found = quirks.revealed(faults.complaint_of(error), kind, by_responses=False) - known
                self._quirks |= found
                if not found & {Quirk.RESPONSES_API, Quirk.NO_CACHE_MARKS}:
                    if kind != "refused" or not (guess := self._guess(known, None)):
                        raise
                    guessed.add(guess)
                continue
            self._quirks, self._doubts_marks = self._quirks | guessed, False
            return response

    def _guess(self, known: set[Quirk], schema: Schema | None) -> Quirk | None:
        """What to leave out after a refusal that names no cause. It stays out only if the request then works."""
        if self._doubts_marks and Quirk.NO_CACHE_MARKS not in known:
            return Quirk.NO_CACHE_MARKS
        return (Quirk.NO_SCHEMA if schema == narrow.without_bounds(schema) else Quirk.NO_BOUNDS) if schema else None

    def ask(self, question: Question) -> Flow[Answer | Failure]:
        """One try, and one more for each new quirk that a refusal reveals."""
        listener, guessed, may_stream = question.listener, set[Quirk](), True
        messages, replay = (question.messages, {}) if self._is_fallback else reasoning.restored(*question[:2])
        config = merge_configs(self._chosen.config, question.config)
        while True:
            known = self._quirks | guessed
            exchange = Exchange(known, replay, narrow.to_send(question.schema, known), self._is_fallback)
            sent, arguments = messages, self._arguments
            if Quirk.NO_CACHE_MARKS not in known:
                sent, arguments = caching.marked(self._model, sent, arguments, question.tools, may_split=True)
            if exchange.schema:
                arguments = arguments | narrow.held_to(self._model, exchange.schema)
            if not may_stream or Quirk.STREAM_ONLY in known:
                arguments = arguments | {"stream": may_stream}
            if listener:
                listener.restart(exchange)
            try:
                call = Call(self._runnable(question, known), sent, config, arguments, exchange, self._timeout)
                answer = Answer((yield Wait(call.invoke, call.ainvoke)), exchange)
            except MempageError:
                raise
            except Exception as error:  # noqa: BLE001 - any provider's error, as a typed one
                fault, complaint = self.fault(error), faults.complaint_of(error)
                found = quirks.revealed(complaint, fault.kind, by_responses=exchange.by_responses)
                if found - known:
                    self._quirks |= found
                elif may_stream and quirks.needs_whole_answer(complaint):
                    may_stream = False
                elif quirks.may_be_ours(complaint, fault.kind) and (guess := self._guess(known, exchange.schema)):
                    guessed.add(guess)
                else:
                    return self._failure(fault, error, exchange)
                continue
            endings.note_subject(answer.message, question.messages)
            by_app = question.sampling.max_tokens and _has_thought(answer)
            if (by_app or (question.schema and not self.reply_cap)) and Quirk.REASONS not in known and _starved(answer):
                self._quirks.add(Quirk.REASONS)
                continue
            self._quirks |= guessed | ({Quirk.REASONS} if self._chosen.is_local and _has_thought(answer) else set())
            self._doubts_marks = False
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
        update: dict[str, Any] = {}
        # A limit of ours might fall under a thinking budget.
        if question.schema and not self.reply_cap and Quirk.THINKING_BUDGET not in known:
            limit = narrow.reply_limit(self._model, question.messages, question.window, reasons=Quirk.REASONS in known)
            update = dict.fromkeys(_CAP_FIELDS, limit)
        # An app's limit is meant for the answer, and reasoning would use it up.
        if (wanted := question.sampling.max_tokens) and not known & {Quirk.REASONS, Quirk.THINKING_BUDGET}:
            update = dict.fromkeys(_CAP_FIELDS, min(wanted, self.reply_cap or wanted))
        reasons = known & {Quirk.NO_TEMPERATURE, Quirk.REASONS, Quirk.THINKING_BUDGET}
        if question.sampling.temperature is not None and not reasons:
            update["temperature"] = question.sampling.temperature
        elif self._temperature is not None and not question.schema:
            update["temperature"] = self._temperature
        # Reasoning models refuse another temperature, or go round in circles at 0.
        elif (question.schema or self._chosen.is_local) and not reasons:
            # At a local server's usual 0.8, a small model passes over what it is shown, or copies the prompt.
            update["temperature"] = getattr(self._model, "temperature", None) or 0
        if known & {Quirk.RESPONSES_API, Quirk.NO_RESPONSES_API}:
            update["use_responses_api"] = Quirk.NO_RESPONSES_API not in known
        fields = getattr(type(self._model), "model_fields", ())
        update = {field: value for field, value in update.items() if field in fields}
        model = self._model.model_copy(update=update) if update else self._model
        if not question.tools:
            return model
        key = repr([update, question.tools])
        if not (bound := self._bound.get(key)):
            try:
                bound = model.bind_tools(list(question.tools))
            except NotImplementedError:
                log.warning("%s cannot call tools, so it can talk but cannot edit or search its memory.", self.name)
                bound = model
        return self._bound.put(key, bound)


def _has_thought(answer: Answer) -> bool:
    usage, (_, tagged) = answer.message.usage_metadata, endings.words_of(answer.message)
    hidden = usage and usage.get("output_token_details", {}).get("reasoning")
    return bool(hidden) or any(thought.strip() for thought in tagged + reasoning.thoughts_in(answer))


def _starved(answer: Answer) -> bool:
    """Cut off, and not for running on: reasoning took some or all of the tokens."""
    return endings.was_cut_off(answer.message) and (not endings.words_of(answer.message)[0] or _has_thought(answer))
