"""A chat model with what mempage adds to it: retries, fallbacks, typed errors and a learned window."""

import asyncio
import logging
import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.constants import TAG_NOSTREAM

from mempage.errors import ProviderError
from mempage.models.chat import endings, faults
from mempage.models.chat.choosing import chosen
from mempage.models.chat.endpoint import Endpoint, Failure, Question, Sampling
from mempage.models.chat.exchange import Answer, Schema
from mempage.models.chat.listener import Habit, Listener, habit_in
from mempage.runtime.flow import Flow, Wait
from mempage.settings import AgentSettings, ModelChoice

log = logging.getLogger("mempage")

DEFAULT_WINDOW = 32_000
_MAX_WAIT_SECONDS = 60


class ChatModel:
    def __init__(self, choice: ModelChoice, settings: AgentSettings, window: int | None = None) -> None:
        # A model's full window may be a million tokens, and each turn pays for all that is in it.
        window = window or settings.context_window or DEFAULT_WINDOW
        self._endpoints = [
            Endpoint(model, window, settings, is_fallback=bool(number))
            for number, model in enumerate(chosen(choice, settings))
        ]
        self._first = self._endpoints[0]
        self._settings = settings
        self._habit: Habit = "unknown"
        self.name = self._first.name
        self.is_fake = self._first.is_fake
        self.is_local = self._first.is_local
        self.window = min(endpoint.window for endpoint in self._endpoints)
        self.cache_seconds = self._first.cache_seconds
        self.largest_taken = 0
        """The estimate of the largest prompt that was answered."""
        self.window_before_guess: int | None = None
        """Set while a smaller window is on trial."""

    def reply_tokens(self, window: int) -> int:
        """The space to keep free. A server may count the model's own `max_tokens` against the window."""
        own = max((e.reply_cap for e in self._endpoints if e.reply_cap <= window // 2), default=0)
        return self._settings.reply_tokens or own or max(256, min(window // 8, 4096))

    def fault(self, error: Exception) -> faults.Fault:
        """For a request that was made elsewhere."""
        return self._first.fault(error)

    def check(self, message: AIMessage) -> None:
        """Raises what `ask` would, for an answer that was got elsewhere."""
        endings.check(message, self._first.where)

    def relay(self, model: BaseChatModel, send: Callable[[BaseChatModel, bool], Any]) -> Flow[Any]:
        """A request that an app makes. `send` gets the model to use, and whether it may add cache marks."""
        if self._endpoints[1:]:
            return (yield Wait(partial(send, model, False), partial(send, model, False)))
        return (yield from self._first.relay(model, send))

    def ask(
        self,
        messages: list[BaseMessage],
        tools: Sequence[Schema],
        config: RunnableConfig,
        listener: Listener | None = None,
        *,
        schema: Schema | None = None,
        sampling: Sampling | None = None,
    ) -> Flow[Answer]:
        """Tool choice is never forced: many providers refuse or ignore that.

        With a JSON `schema` the call is a narrow one: short, at temperature 0, and held to it where that can be done.
        """
        config = merge_configs(config, {"tags": [TAG_NOSTREAM], "callbacks": [listener] if listener else None})
        question = Question(messages, tools, config, listener, schema, sampling or Sampling(), self.window)
        if not listener:
            return (yield from self._answer(question))
        listener.habit = self._habit
        try:
            answer = yield from self._answer(question)
        except ProviderError:
            listener.retract()
            raise
        self._habit = habit_in(answer.message) or self._habit
        return answer

    def _answer(self, question: Question) -> Flow[Answer]:
        """Each round asks the model and then its fallbacks, and the next those whose failure may pass."""
        endpoints, rounds = self._endpoints, 0
        failures: dict[Endpoint, Failure] = {}
        while True:
            waits: dict[Endpoint, float] = {}
            for endpoint in endpoints:
                outcome = yield from endpoint.ask(question)
                if isinstance(outcome, Answer):
                    if endpoint is not self._first:
                        log.warning("%s answered instead. %s", endpoint.name, failures[self._first].fault.error)
                    return outcome
                if outcome.fault.kind == "overflow":
                    raise outcome.fault.error from outcome.cause
                failures[endpoint] = outcome
                if (wait := self._wait(outcome.fault, rounds)) is not None:
                    waits[endpoint] = wait
                if not outcome.falls_back:
                    break
            if not waits:
                # A filter's refusal goes first, since the refused turn has to leave the window.
                last = min(failures.values(), key=lambda failure: failure.fault.kind != "filter")
                raise last.fault.error from last.cause
            if question.listener:
                question.listener.retract()
            endpoints, rounds, wait = list(waits), rounds + 1, max(waits.values())
            yield Wait(partial(time.sleep, wait), partial(asyncio.sleep, wait))

    def _wait(self, fault: faults.Fault, rounds: int) -> float | None:
        """The seconds until the next try, if there is to be one."""
        wait = fault.wait if fault.wait is not None else min(0.4 * 2**rounds, 8) * random.uniform(1, 1.25)
        used_up = rounds >= self._settings.max_retries or (fault.retries is not None and rounds >= fault.retries)
        return None if used_up or wait > _MAX_WAIT_SECONDS else wait
