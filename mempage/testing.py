"""A programmable fake model, for testing programs that use mempage."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from langchain_core.messages import AIMessage, BaseMessage
from pydantic import PrivateAttr

from mempage.models.offline import OfflineModel
from mempage.models.scripted import ScriptedModel, call, say

__all__ = ["FakeModel", "OfflineModel", "Request", "call", "say"]


@dataclass(frozen=True)
class Request:
    """What the model was sent."""

    messages: list[BaseMessage]
    tools: list[dict[str, Any]]

    @property
    def system(self) -> str:
        return self.messages[0].text

    @property
    def last(self) -> BaseMessage:
        return self.messages[-1]

    @property
    def text(self) -> str:
        """All messages as one string, with the arguments of their calls."""
        calls = (c for message in self.messages for c in getattr(message, "tool_calls", ()))
        return "\n".join([*(m.text for m in self.messages), *(str(v) for c in calls for v in c["args"].values())])


Step = AIMessage | str | list[AIMessage] | BaseException | Callable[[Request], Any]


class FakeModel(ScriptedModel):
    """Answers with the steps of `script` in turn, and then with `default`.

    A step is `say(...)`, `call(...)`, a list of those for parallel calls, plain text, an exception to
    raise, or a function from a `Request` to any of these. A function in place of the script answers
    every request. Requests for a summary do not use up the script: `summary` answers them. An agent with
    this model learns only if it is given `learn` or a `learning_model`.
    """

    is_fake: ClassVar[bool] = True
    _script: list[Step] = PrivateAttr()
    _default: Step | None = PrivateAttr()
    _summary: Step = PrivateAttr()
    _record: bool = PrivateAttr()
    _requests: list[Request] = PrivateAttr(default_factory=list)
    _summary_requests: list[Request] = PrivateAttr(default_factory=list)

    def __init__(
        self,
        script: Iterable[Step] | Callable[[Request], Any] = (),
        *,
        default: Step | None = None,
        summary: Step = "They talked.",
        record: bool = True,
    ) -> None:
        super().__init__()
        self._script, self._default = ([], script) if callable(script) else (list(script), default)
        self._summary, self._record = summary, record

    @property
    def requests(self) -> list[Request]:
        return self._requests

    @property
    def summary_requests(self) -> list[Request]:
        return self._summary_requests

    def then(self, *steps: Step) -> None:
        """Add to the script."""
        self._script += steps

    def _answer(self, messages: list[BaseMessage], tools: list[dict[str, Any]]) -> AIMessage:
        request = Request(messages, tools)
        if self._record:
            (self._requests if tools else self._summary_requests).append(request)
        step: Any = self._summary if not tools else self._script.pop(0) if self._script else self._default
        step = step(request) if callable(step) else step
        if step is None:
            raise AssertionError("FakeModel has run out of script; give it more steps or a default.")
        if isinstance(step, BaseException):
            raise step
        if isinstance(step, list):
            return AIMessage("", tool_calls=[c for part in step for c in part.tool_calls])
        return AIMessage(step) if isinstance(step, str) else step.model_copy()
