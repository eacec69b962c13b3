"""Follows a streamed answer, and passes on the words of `send_message` as they come."""

from collections.abc import Callable
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from pydantic_core import from_json

from mempage.entries import SEND, THOUGHTS
from mempage.events import Retract, Text, Thought
from mempage.models.openai_tap import Exchange, RawCall

SEPARATOR = "\n\n"


def _so_far(call: RawCall) -> dict[str, Any]:
    try:
        args = from_json(call.args, allow_partial="trailing-strings")
    except (ValueError, TypeError):
        return {}
    return args if isinstance(args, dict) else {}


class Listener(BaseCallbackHandler):
    """Plain text is held back: it is a thought if a call follows, and only the end tells."""

    run_inline = True

    def __init__(self, emit: Callable[[Text | Retract | Thought], None], *, speaks: bool) -> None:
        self._emit = emit
        self._speaks = speaks
        self._said = ""
        self._thought: set[str] = set()
        self._exchange = Exchange(set(), {})
        self._calls: dict[Any, RawCall] = {}

    def restart(self, exchange: Exchange) -> None:
        self._exchange, self._calls = exchange, {}

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        """Without this, LangChain renders the whole prompt as text for `on_llm_start`."""

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        pieces = getattr(getattr(chunk, "message", None), "tool_call_chunks", None)
        for piece in pieces or ():
            index = piece["index"] if piece["index"] is not None else ("unnumbered", len(self._calls))
            if not (call := self._calls.get(index)):
                self._exchange.calls.append(call := self._calls.setdefault(index, RawCall()))
            call.id = call.id or piece["id"] or ""
            call.name += piece["name"] or ""
            call.args += piece["args"] or ""
        if not (pieces and self._speaks):
            return
        parsed = [(call.name, _so_far(call)) for call in self._calls.values()]
        messages = (args.get("message") for name, args in parsed if name == SEND)
        text = SEPARATOR.join(message for message in messages if isinstance(message, str) and message.strip())
        if text and not self._said:
            self.think([self._exchange.reasoning, *(args.get(THOUGHTS) for _, args in parsed)])
        if text.startswith(self._said):
            self.say(text)

    def think(self, thoughts: list[Any]) -> None:
        for thought in thoughts:
            if isinstance(thought, str):
                # What was passed on early may come again, as the start of a longer thought.
                for known in self._thought:
                    thought = thought.strip().removeprefix(known)
                if thought := thought.strip():
                    self._thought.add(thought)
                    self._emit(Thought(text=thought))

    def say(self, text: str) -> None:
        """Bring what the caller has been told to exactly `text`."""
        if not text.startswith(self._said):
            self.retract()
        if more := text[len(self._said) :]:
            self._said = text
            self._emit(Text(text=more))

    def retract(self) -> None:
        if self._said:
            self._emit(Retract(text=self._said))
            self._said = ""
