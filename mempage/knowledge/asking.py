"""Puts a narrow question to the learning model, and reads its answer."""

import json
from collections.abc import Sequence
from typing import TypeVar

from langchain_core.messages import UsageMetadata
from langchain_core.messages.ai import add_usage
from langchain_core.runnables import RunnableConfig
from pydantic import BaseModel

from mempage.errors import InputError, ProviderError
from mempage.knowledge import prompts
from mempage.models.chat import ChatModel
from mempage.models.chat.endings import Starved, words_of
from mempage.models.chat.faults import Overflow, Refused
from mempage.runtime import flow
from mempage.settings import AgentSettings

Answer = TypeVar("Answer", bound=BaseModel)


class Unusable(ProviderError):
    """The model answered, but not with what was asked for."""


BAD_ANSWER = (Unusable, Starved, Overflow, Refused)
"""Failures that lie in one request, and would come again if it were repeated."""


class _Screened(BaseModel):
    number: int
    of_those_kinds: bool


class _Screening(BaseModel):
    texts: list[_Screened]


class Asker:
    """Counts what its questions cost."""

    def __init__(self, model: ChatModel) -> None:
        self.model = model
        self.calls = 0
        self.usage = UsageMetadata(input_tokens=0, output_tokens=0, total_tokens=0)

    @property
    def local_window(self) -> int:
        """Zero for a hosted model."""
        return self.model.window * self.model.is_local

    def ask(self, prompt: prompts.Prompt, answer: type[Answer]) -> Answer:
        self.calls += 1
        config: RunnableConfig = {"run_name": f"learn {prompt.schema['title']}"}
        try:
            message = flow.run(self.model.ask(prompt.messages, (), config, schema=prompt.schema)).message
        except Overflow as error:
            if not error.limit or error.limit >= self.model.window:
                raise
            # A server counts the room for the answer against its window, and has now said how large that is.
            self.model.window = error.limit
            return self.ask(prompt, answer)
        self.usage = add_usage(self.usage, message.usage_metadata)
        text = words_of(message)[0]
        try:
            # An endpoint that takes no schema may put a code fence or a remark around it.
            return answer.model_validate(json.JSONDecoder(strict=False).raw_decode(text, text.index("{"))[0])
        except (ValueError, RecursionError):
            raise Unusable(f"{self.model.name} did not answer with the JSON that learning asks for.") from None

    def forbidden(self, texts: Sequence[str], never: Sequence[str]) -> set[str]:
        """The texts that have something which must never be kept. A text passes only on the model's word."""
        if not (never and (texts := list(dict.fromkeys(filter(None, texts))))):
            return set()
        # A small model holds one text's illness against the others.
        if self.model.is_local and len(texts) > 1:
            return set().union(*(self.forbidden([text], never) for text in texts))
        judged = self.ask(prompts.screening(texts, never), _Screening).texts
        if {one.number for one in judged} != set(range(1, len(texts) + 1)):
            raise Unusable(f"{self.model.name} did not say of each text whether it may be kept.")
        return {texts[one.number - 1] for one in judged if one.of_those_kinds}


class Screen:
    """Holds the model's own saves to the app's `never`."""

    def __init__(self, settings: AgentSettings) -> None:
        self._never = settings.rules.never
        wanted = self._never and settings.learning_model
        self._model = ChatModel(wanted, settings) if wanted else None

    def check(self, chat_model: ChatModel | None, text: str) -> None:
        """Raises what the model is to read, unless the text may be kept."""
        if not (self._never and text.strip()):
            return
        if not (model := self._model or chat_model):
            raise InputError("Not saved, since it could not be checked against the app's rules. Try again.")
        try:
            is_forbidden = Asker(model).forbidden([text], self._never)
        except ProviderError as error:
            raise InputError(f"Not saved, since it could not be checked against the app's rules. {error}") from None
        if is_forbidden:
            raise InputError(f"Not saved. The app says never to keep: {'; '.join(self._never)}. Save only the rest.")
