"""A Letta agent's messages as the entries of one thread, with the same summary and window."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from mempage.entries import HEARTBEAT, SEND, THOUGHTS, Call, Entry, Role, to_json
from mempage.entries.convert import link_results
from mempage.transfer.letta_schema import LettaAgent, LettaMessage, ToolReturn, time_of
from mempage.transfer.messages import OPENING_MESSAGES, arguments_of

_SUMMARY_INTRO = re.compile(r"\s*(?:Note: .*\n\s*)?The following is [^\n:]*summary[^\n:]*:\s*")
_COMPILED = re.compile(r"<memory_metadata>|<memory_blocks>|### Memory \[")
_SIGNALS = {"heartbeat": "heartbeat(s)", "login": "login event(s)", "system_alert": "system alert(s)"}


class History:
    def __init__(self, agent: LettaAgent, time: float) -> None:
        self._agent = agent
        self._dropped: Counter[str] = Counter()
        calls = [call for message in agent.messages for call in message.tool_calls]
        self._sends = {call.id for call in calls if call.function.name == SEND}
        self._sends -= {call.id for call in calls if call.function.name != SEND}
        ids, indices = set(agent.in_context_message_ids), set(agent.in_context_message_indices)
        entries: list[Entry] = []
        any_shown = False
        for index, message in enumerate(agent.messages):
            time = time_of(message.created_at, time)
            shown = message.id in ids or index in indices or message.in_context
            any_shown |= shown
            for entry in self._entries(message, index, time):
                entries.append(entry if shown else {**entry, "imported": True})
        entries = _with_results_after_calls(sorted(entries, key=lambda entry: entry["time"]))
        if not any_shown:
            for entry in entries[-OPENING_MESSAGES:]:
                del entry["imported"]
        link_results(entries)
        self.entries = _with_window(entries)
        self.left_out = [f"{number:,} {what}" for what, number in self._dropped.items()]

    def _entries(self, message: LettaMessage, index: int, time: float) -> Iterator[Entry]:
        text = _parts(message.content, "text", "text") or message.text
        for part in () if isinstance(message.content, str) else message.content:
            if (kind := str(part.get("type", "text"))) not in ("text", "image", "reasoning"):
                self._dropped[f"message part(s) of type {kind[:40]!r}"] += 1
        entry = Entry(id=message.id or f"message-{index}", role="user", text=text, time=time)
        if message.role in ("tool", "function"):
            yield from (result for result in _results(message, entry) if result["call_id"] not in self._sends)
        elif message.role == "assistant" or message.tool_calls:
            if (step := self._step(message, entry))["text"] or "calls" in step or "thoughts" in step:
                yield step
        elif message.role == "approval":
            self._dropped["approval(s)"] += 1
        elif message.role == "system" and (
            index == 0 or _COMPILED.search(text) or text.startswith(self._agent.system or "\0")
        ):
            self._dropped["compiled system message(s)"] += 1
        elif incoming := self._incoming(message, entry):
            yield incoming

    def _incoming(self, message: LettaMessage, entry: Entry) -> Entry | None:
        """Letta wraps its own signals, and in older versions the user's words too, in JSON."""
        packed = _unpacked(entry["text"])
        kind, inner = str(packed.get("type")), packed.get("message")
        role: Role = "user" if message.role == "user" else "summary" if message.role == "summary" else "event"
        if isinstance(inner, str) and kind in ("user_message", "system_message", "system_alert"):
            entry["text"] = inner
        if (kind == "system_alert" or role != "user") and (intro := _SUMMARY_INTRO.match(entry["text"])):
            return {**entry, "role": "summary", "text": entry["text"][intro.end() :]}
        # What another agent or the app sent as a system message is wrapped as an alert too.
        if kind in _SIGNALS and "time" in packed and (role == "user" or kind != "system_alert"):
            self._dropped[_SIGNALS[kind]] += 1
            return None
        entry["role"] = "event" if kind == "system_message" else role
        if name := message.name or (kind == "user_message" and packed.get("name")):
            entry["name"] = str(name)
        if media := self._images(message):
            entry["media"] = media
        return entry if entry["text"] or media else None

    def _images(self, message: LettaMessage) -> list[dict[str, Any]]:
        images = []
        for part in () if isinstance(message.content, str) else message.content:
            if part.get("type") == "image":
                source = part["source"] if isinstance(part.get("source"), dict) else {}
                data = source.get("data")
                if url := f"data:{source.get('media_type')};base64,{data}" if data else source.get("url"):
                    images.append({"type": "image_url", "image_url": {"url": url}})
                else:
                    self._dropped["image(s) that only Letta's server holds"] += 1
        return images

    def _step(self, message: LettaMessage, entry: Entry) -> Entry:
        thoughts = [_parts(message.content, "reasoning", "reasoning")]
        said, calls = [], []
        for number, given in enumerate(message.tool_calls):
            args = arguments_of(given.function.arguments)
            thoughts += (str(args.pop(name)) for name in (THOUGHTS, "thinking") if args.get(name))
            args.pop(HEARTBEAT, None)
            if given.function.name == SEND:
                said.append(_text(args.get("message", args.get("arguments"))))
            else:
                calls.append(Call(id=given.id or f"{entry['id']}-{number}", name=given.function.name, args=args))
        # Text beside a call is inner monologue, except in Letta's last design, which speaks in plain text.
        if said or (calls and self._agent.agent_type != "letta_v1_agent"):
            thoughts.insert(1, entry["text"])
            entry["text"] = "\n\n".join(said)
        entry["role"] = "assistant"
        if calls:
            entry["calls"] = calls
        if any(thoughts):
            entry["thoughts"] = "\n".join(dict.fromkeys(filter(None, thoughts)))
        return entry


def _parts(content: str | list[dict[str, Any]], kind: str, field: str) -> str:
    if isinstance(content, str):
        return content if kind == "text" else ""
    return "\n".join(_text(part.get(field)) for part in content if part.get("type", "text") == kind)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else to_json(value)


def _unpacked(text: str) -> dict[str, Any]:
    try:
        found = json.loads(text, strict=False) if text.lstrip().startswith("{") else {}
    except (ValueError, RecursionError):
        return {}
    return dict(found)


def _results(message: LettaMessage, entry: Entry) -> Iterator[Entry]:
    for number, returned in enumerate(message.tool_returns or [ToolReturn()]):
        text = _parts(returned.func_response, "text", "text") or entry["text"]
        packed = _unpacked(text)
        wrapped = packed.get("status") in ("OK", "Failed") and "message" in packed
        result: Entry = {
            **entry,
            "id": f"{entry['id']}-{number}" if number else entry["id"],
            "role": "tool",
            "text": _text(packed["message"]) if wrapped else text,
            "call_id": returned.tool_call_id or message.tool_call_id,
        }
        if message.name:
            result["name"] = message.name
        if returned.status == "error" or (wrapped and packed["status"] == "Failed"):
            result["failed"] = True
        yield result


def _with_results_after_calls(entries: list[Entry]) -> list[Entry]:
    """A result goes where its call goes, in the window or out of it."""
    groups = [[entry] for entry in entries]
    # Starts with each id's first call, for a result that is dated before it.
    by_call = {call["id"]: group for group in reversed(groups) for call in group[0].get("calls", ())}
    for entry, group in zip(entries, groups, strict=True):
        by_call |= {call["id"]: group for call in entry.get("calls", ())}
        if entry["role"] == "tool":
            if step := by_call.get(entry["call_id"]):
                group.clear()
                entry.pop("imported", None)
                step.append({**entry, "imported": True} if "imported" in step[0] else entry)
            elif entry.get("name") == SEND or entry["text"] in ("", "None"):
                group.clear()
            else:
                del entry["call_id"]
    return [entry for group in groups for entry in group]


def _with_window(entries: list[Entry]) -> list[Entry]:
    """Letta shows a summary before the messages that it kept. Here it follows them, and points back."""
    summaries = [entry for entry in entries if entry["role"] == "summary"]
    if not summaries:
        return entries
    current = next((entry for entry in reversed(summaries) if "imported" not in entry), summaries[-1])
    ordered = [*(entry for entry in entries if entry is not current), current]
    for summary in summaries:
        summary.pop("imported", None)
        summary["start"] = 1
    shown = (at for at, entry in enumerate(ordered, 1) if "imported" not in entry and entry["role"] != "summary")
    current["start"] = next(shown, len(ordered))
    return ordered
