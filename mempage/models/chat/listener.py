"""Follows a streamed answer, and passes on the reply's words as they come: plain text, or those of `send_message`."""

import re
from asyncio import CancelledError
from collections.abc import Callable
from typing import Any, Literal

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from pydantic_core import from_json

from mempage.entries import SEND, THOUGHTS, well_formed
from mempage.events import Retract, Text, Thought
from mempage.models.chat.echoes import split_calls, without_echoes
from mempage.models.chat.endings import end_of_untagged_thinking, split_thinking, words_of
from mempage.models.chat.exchange import Exchange, RawCall
from mempage.models.chat.openai_tap import current

SEPARATOR = "\n\n"
NO_RETRACTING = "mempage_no_retracting"
"""In a run's metadata: its caller cannot take words back, so doubtful ones wait."""
# The remark with which a model leads up to a call is seldom longer.
_PREFACE_CHARS = 300
_OPEN_TAG = re.compile(r"</?[a-z_]{0,9}\Z")

Habit = Literal["unknown", "replies", "prefaces", "thinks"]
"""What a model's plain text was last time: the reply, a thought before a call, or reasoning with no opening tag."""


def habit_in(message: AIMessage) -> Habit | None:
    if end_of_untagged_thinking(message.text):
        return "thinks"
    text, written = split_calls(words_of(message)[0])
    if not text.strip():
        return None
    return "prefaces" if written or message.tool_calls or message.invalid_tool_calls else "replies"


def _so_far(call: RawCall) -> dict[str, Any]:
    try:
        args = from_json(call.args, allow_partial="trailing-strings")
    except (ValueError, TypeError):
        return {}
    return args if isinstance(args, dict) else {}


class Listener(BaseCallbackHandler):
    """Plain text is passed on as the reply, and taken back if a call follows, which makes it a thought."""

    run_inline = True

    def __init__(self, emit: Callable[[Text | Retract | Thought], None], *, speaks: bool) -> None:
        self.habit: Habit = "unknown"
        self.is_sure = True
        """Whether the words just passed on are likely to stand, for a stream that cannot take any back."""
        self._emit = emit
        self._speaks = speaks
        self._said = ""
        self._thought: set[str] = set()
        self.restart(Exchange())

    def restart(self, exchange: Exchange) -> None:
        self.retract()
        self._exchange, self._text, self._reasoning = exchange, "", ""
        self._calls: dict[Any, RawCall] = {}

    @property
    def heard_plain_text(self) -> bool:
        """Whether the reply came as the text of the model's own stream."""
        return bool(self._text.strip()) and not self._calls

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        """Without this, LangChain renders the whole prompt as text for `on_llm_start`."""

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        if (exchange := current.get(self._exchange)).is_over or exchange.is_cancelled():
            # Its call was stopped, or has run out of time. LangChain would log any ordinary error, and stream on.
            raise CancelledError
        self._exchange.began = True
        if not isinstance(message := getattr(chunk, "message", None), AIMessage):
            return
        self._text += message.text
        self._reasoning += message.additional_kwargs.get("reasoning_content") or ""
        if isinstance(message.content, list):
            self._reasoning += "".join(b.get("thinking") or "" for b in message.content if isinstance(b, dict))
        if pieces := getattr(message, "tool_call_chunks", None):
            self._follow_calls(pieces)
        elif message.text and self._speaks and not self._calls:
            self._follow_text()

    def _follow_text(self) -> None:
        if self.habit == "thinks" and "</think>" not in self._text:
            return
        text, tagged = split_thinking(
            _OPEN_TAG.sub("", self._text) if "<" in self._text[-12:] else self._text, is_whole=False
        )
        # A long reply that began cleanly is not read again for every piece. The whole answer still is.
        if len(self._said) <= _PREFACE_CHARS or not text.startswith(self._said):
            text = without_echoes(text, is_whole=False)
        is_long = len(text) > _PREFACE_CHARS
        if split_calls(text)[1] or not text:
            self.retract()
        elif is_long or self.habit != "prefaces":
            self._pass_on(well_formed(text), tagged, sure=is_long or self.habit == "replies")

    def _follow_calls(self, pieces: list[Any]) -> None:
        if not self._calls:
            self.retract()
        for piece in pieces:
            index = piece["index"] if piece["index"] is not None else ("unnumbered", len(self._calls))
            if not (call := self._calls.get(index)):
                self._exchange.calls.append(call := self._calls.setdefault(index, RawCall()))
            call.id = call.id or piece["id"] or ""
            call.name += piece["name"] or ""
            call.args += piece["args"] or ""
        if not self._speaks:
            return
        parsed = [(call.name, _so_far(call)) for call in self._calls.values()]
        messages = (args.get("message") for name, args in parsed if name == SEND)
        text = SEPARATOR.join(message for message in messages if isinstance(message, str) and message.strip())
        if text and text.startswith(self._said):
            self._pass_on(text, [args.get(THOUGHTS) for _, args in parsed], sure=True)

    def _pass_on(self, text: str, thoughts: list[Any], *, sure: bool) -> None:
        if not text.startswith(self._said):
            self.retract()
        if not self._said:
            self.think([self._exchange.reasoning or self._reasoning, *thoughts])
        self.say(text, sure=sure)

    def think(self, thoughts: list[Any]) -> None:
        for thought in thoughts:
            if isinstance(thought, str):
                # What was passed on early may come again, as the start of a longer thought.
                for known in self._thought:
                    thought = thought.strip().removeprefix(known)
                if thought := thought.strip():
                    self._thought.add(thought)
                    self._emit(Thought(text=thought))

    def say(self, text: str, *, sure: bool = True) -> None:
        """Bring what the caller has been told to exactly `text`."""
        self.is_sure = sure
        if not text.startswith(self._said):
            self.retract()
        if more := text[len(self._said) :]:
            self._said = text
            self._emit(Text(text=more))

    def retract(self) -> None:
        if self._said:
            self._emit(Retract(text=self._said))
            self._said = ""
