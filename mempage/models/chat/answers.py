"""Turns whatever a model answered into an entry that is safe to run, store and send back."""

import json
import re
from collections.abc import Container
from typing import Any

from mempage.entries import HEARTBEAT, SEND, THOUGHTS, Call, Entry, new_call_id, well_formed
from mempage.entries.convert import with_args
from mempage.language.markup import CODE
from mempage.models.chat import reasoning
from mempage.models.chat.echoes import split_calls, without_echoes
from mempage.models.chat.endings import was_cut_off, words_of
from mempage.models.chat.exchange import Answer, RawCall
from mempage.models.chat.listener import SEPARATOR

CUT_OFF = "Not run: your answer hit the length limit in the middle of this call. Call again with less text."
# A small model writes the tool's name instead of calling it, and its inner thoughts would reach the user.
_WRITTEN_SEND = re.compile(
    rf'(?:\[?{SEND}\]?\s*\(?(?P<args>\{{\s*(?=.*"(?:message|{THOUGHTS})")".*\}})\)?|\[{SEND}\]\s*(?P<words>[^{{].*?))'
    rf"\s*(?:\[(?:/?{SEND}|END)\])?",
    re.DOTALL,
)
# Or it says its words first. Then only the name in brackets on a line of its own, with inner thoughts, is no example.
_AFTER_WORDS = re.compile(rf'{CODE}|(?m:^)(?=\[{SEND}\]\s*\{{\s*"{THOUGHTS}")()')
_FENCE = re.compile(r"\A```(?:json)?|```\Z")
_VALID_ID = re.compile(r"[\w.:-]{1,40}", re.ASCII)


def _object(args: Any) -> dict[str, Any]:
    """Mends only what loses nothing: a code fence, raw line breaks, JSON encoded twice."""
    for _ in range(2):
        if isinstance(args, str):
            args = json.loads(_FENCE.sub("", args.strip()) or "{}", strict=False)
    if not isinstance(args or {}, dict):
        raise ValueError("they are not an object")
    return args or {}


def _written(text: str) -> RawCall:
    try:
        found = _object(text)
    except (ValueError, RecursionError):
        name = re.search(r'"name"\s*:\s*"([^"]*)"|<function=([\w.-]+)', text)
        return RawCall(name=name[1] or name[2] or "" if name else "", args=text or "{")
    return RawCall(name=str(found.get("name", "")), args=found.get("arguments", found.get("parameters")))


def _split_send(text: str) -> tuple[str, list[RawCall]]:
    """The words before a message that is written under the tool's name, and that message as a call."""
    at = next((found.start() for found in _AFTER_WORDS.finditer(text) if found.lastindex), 0)
    if sent := _WRITTEN_SEND.fullmatch(text[at:].lstrip()):
        return text[:at], [RawCall(name=SEND, args=sent["args"] or {"message": sent["words"]})]
    return text, []


def _call(raw: RawCall, cut_off: bool, taken: Container[str], used: set[str]) -> Call:
    call_id = raw.id
    if not _VALID_ID.fullmatch(call_id) or call_id in taken or call_id in used:
        call_id = new_call_id()
    used.add(call_id)
    call = Call(id=call_id, name=well_formed(raw.name[:100]), args={})
    if cut_off:
        call["error"] = CUT_OFF
        return call
    try:
        with_args(call, _object(raw.args))
    except (ValueError, RecursionError) as error:
        call["error"] = f"Not run: the arguments are not valid JSON ({error}). Call again."
    return call


def _raw_calls(answer: Answer) -> list[RawCall]:
    message = answer.message
    return answer.exchange.calls or [
        *(RawCall(call["id"] or "", call["name"], call["args"]) for call in message.tool_calls),
        *(RawCall(call["id"] or "", call["name"] or "", call["args"]) for call in message.invalid_tool_calls),
    ]


def step_of(answer: Answer, step: Entry, taken_ids: Container[str], *, speaks: bool) -> Entry:
    """Fill in `step`. Its text is what the user is told; all else that the model wrote is thought."""
    message, cut_off = answer.message, was_cut_off(answer.message)
    thoughts, kept = reasoning.thoughts_in(answer), reasoning.kept_of(answer)
    text, tagged = words_of(message)
    thoughts += tagged
    hidden = any(thought.strip() for thought in thoughts)
    raws = _raw_calls(answer)
    if not raws:
        text, written = split_calls(text)
        text, raws = without_echoes(text), [*map(_written, written)]
        if speaks and not raws:
            text, raws = _split_send(text)
    used: set[str] = set()
    calls = [_call(raw, cut_off and raw is raws[-1], taken_ids, used) for raw in raws]
    signed = reasoning.sign(calls, [raw.id for raw in raws], answer)
    if calls or not speaks:
        thoughts.append(text)
        text = ""
    if speaks and calls:
        text, calls = _deliver(calls, thoughts)
    step["text"] = text
    if calls:
        step["calls"] = calls
    if thinking := well_formed("\n".join(thought.strip() for thought in thoughts if thought.strip())):
        step["thoughts"] = thinking
    if hidden or kept or signed:
        step["reasoning"] = kept
    return step


def _deliver(calls: list[Call], thoughts: list[str]) -> tuple[str, list[Call]]:
    """Join the step's messages into one reply, carried by the first of their calls."""
    messages: list[str] = []
    kept: list[Call] = []
    carrier: Call | None = None
    for call in calls:
        args = call["args"]
        if call["name"] != SEND or "error" in call:
            kept.append(call)
        elif type(args.get("message")) not in (str, int, float):
            kept.append({**call, "error": "Not sent: `message` must be the text for the user."})
        else:
            if words := str(args.pop("message")) if str(args["message"]).strip() else "":
                messages.append(words)
            if words and not carrier:
                carrier = {**call, "sent": True}
                kept.append(carrier)
                continue
            thoughts.append(str(args.get(THOUGHTS) or ""))
            if carrier and args.get(HEARTBEAT):
                carrier["args"][HEARTBEAT] = args[HEARTBEAT]
    return SEPARATOR.join(messages), kept
