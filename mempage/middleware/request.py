"""The request that goes on to the middleware after ours, and to the model."""

from collections.abc import Sequence
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, SystemMessage

from mempage.models.chat.caching import marked, unmarked
from mempage.window.prompt import MEMORY_GUIDE


def extended(message: BaseMessage | None, text: str) -> Any:
    """The app's blocks stay as they are, with their cache marks."""
    if message is None or not message.content:
        return message.model_copy(update={"content": text}) if message else SystemMessage(text)
    own = message.content
    content = f"{own}\n\n{text}" if isinstance(own, str) else [*own, {"type": "text", "text": f"\n\n{text}"}]
    return message.model_copy(update={"content": content})


class MemoryRequest(ModelRequest[Any]):
    """Whatever a later middleware changes, memory stays in the system prompt, and the cache marks suit the model."""

    _memory: str
    _may_mark: bool
    _replaced: dict[int, tuple[Any, Any]]
    """Each message or setting with a mark of ours, and what it was before, by the identity of the former."""

    @classmethod
    def of(
        cls,
        request: ModelRequest[Any],
        memory: str,
        messages: Sequence[BaseMessage],
        model: BaseChatModel,
        may_mark: bool,
    ) -> ModelRequest[Any]:
        ours = cls(**{name: getattr(request, name) for name in cls.__dataclass_fields__})
        vars(ours).update(_memory=memory, _may_mark=may_mark, _replaced={})
        return ours.override(model=model, system_message=extended(request.system_message, memory), messages=messages)

    def override(self, **overrides: Any) -> ModelRequest[Any]:
        new = super().override(**overrides)
        system = self._unmarked(new.system_message)
        if MEMORY_GUIDE[:60] not in (system.text if system else ""):
            system = extended(system, self._memory)
        plain = [system, *map(self._unmarked, new.messages)]
        own = {
            k: self._unmarked(v) for k, v in new.model_settings.items() if v is None or self._unmarked(v) is not None
        }
        can_mark = self._may_mark and isinstance(new.model, BaseChatModel)
        messages, settings = marked(new.model, plain, own, new.tools) if can_mark else (plain, own)
        pairs = [*zip(messages, plain, strict=True), *((value, own.get(name)) for name, value in settings.items())]
        replaced = self._replaced | {id(now): (now, before) for now, before in pairs if now is not before}
        # Past `__setattr__`, which warns.
        vars(new).update(system_message=messages[0], messages=messages[1:], model_settings=settings)
        vars(new).update(_memory=self._memory, _may_mark=self._may_mark, _replaced=replaced)
        return new

    def _unmarked(self, value: Any) -> Any:
        if id(value) in self._replaced:
            return self._replaced[id(value)][1]
        return unmarked(value) if isinstance(value, BaseMessage) else value
