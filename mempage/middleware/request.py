"""The request that goes on to the middleware after ours, and to the model."""

from collections.abc import Sequence
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import BaseMessage, SystemMessage

from mempage.models.chat import ChatModel
from mempage.window.prompt import MEMORY_GUIDE

_MARK = "cache_control"
_MAX_MARKS = 4


def extended(message: BaseMessage | None, text: str) -> Any:
    """The app's blocks stay as they are, with their cache marks."""
    if message is None or not message.content:
        return message.model_copy(update={"content": text}) if message else SystemMessage(text)
    own = message.content
    content = f"{own}\n\n{text}" if isinstance(own, str) else [*own, {"type": "text", "text": f"\n\n{text}"}]
    return message.model_copy(update={"content": content})


def _marks(request: ModelRequest[Any]) -> int:
    contents = [message.content for message in (request.system_message, *request.messages) if message]
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    tools = [tool if isinstance(tool, dict) else tool.extras for tool in request.tools]
    places = [*blocks, *tools, request.model_settings, request.model_settings.get("extra_body")]
    return sum(isinstance(place, dict) and (_MARK in place or "cachePoint" in place) for place in places)


class MemoryRequest(ModelRequest[Any]):
    """Keeps memory in the system prompt when a later middleware replaces that, and leaves room for its cache marks."""

    _memory: str
    _unmarked: dict[int, BaseMessage]
    """By the identity of a message that got one of our marks."""

    @classmethod
    def of(
        cls, request: ModelRequest[Any], model: ChatModel, memory: str, messages: Sequence[BaseMessage]
    ) -> ModelRequest[Any]:
        plain = [extended(request.system_message, memory), *messages]
        chat, marked, settings = model.prepared(request.model, plain, request.model_settings)
        ours = cls(**{name: getattr(request, name) for name in cls.__dataclass_fields__})
        unmarked = {id(new): old for new, old in zip(marked, plain, strict=True) if new is not old}
        # The marked messages are held too, so that no other object gets their identity.
        vars(ours).update(_memory=memory, _unmarked=unmarked, _marked=marked)
        return ours.override(model=chat, system_message=marked[0], messages=marked[1:], model_settings=settings)

    def override(self, **overrides: Any) -> ModelRequest[Any]:
        new = super().override(**overrides)
        # Past `__setattr__`, which warns.
        fields = vars(new)
        fields.update({name: value for name, value in vars(self).items() if name.startswith("_")})
        if MEMORY_GUIDE[:60] not in (new.system_message.text if new.system_message else ""):
            fields["system_message"] = extended(new.system_message, self._memory)
        if self._unmarked and _marks(new) > _MAX_MARKS:
            fields["system_message"], *fields["messages"] = (
                self._unmarked.get(id(message), message) for message in (new.system_message, *new.messages)
            )
        return new
