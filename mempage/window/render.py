"""The one place where stored entries become messages that any provider accepts."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from itertools import pairwise
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from mempage.entries import (
    EDIT_TOOLS,
    HEARTBEAT,
    LOOKUP_TOOLS,
    REASONING,
    SEND,
    THOUGHTS,
    Call,
    Entry,
    StoredEntry,
    as_text,
    opens_turn,
    to_json,
)
from mempage.language import tokens
from mempage.language.markup import defuse, section, shown
from mempage.models.chat.caching import with_notes
from mempage.runtime.zones import moment_at

NO_RESULT = "No result: this call was interrupted."
_MIN_PIECE_TOKENS = 45
_CAPTION_TOKENS = 45
_LONG_PAUSE_SECONDS = 6 * 3600
_SUMMARISED_RESULT_TOKENS = 300
_NOT_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")


@dataclass(frozen=True)
class Style:
    """All that decides how an entry looks in the prompt."""

    input_cap: int
    step_cap: int
    model: str
    speaks_by_tool: bool = True
    blind_until: int = 0
    dates: tuple[tuple[int, str], ...] = ()
    """The rows that show their date, each with it."""


class Group(NamedTuple):
    """What enters and leaves the window as one: a message, or a step with its results."""

    first: StoredEntry
    start: int
    """The index of `first` among the window's rows."""
    size: int
    messages: tuple[BaseMessage, ...]
    tokens: int
    opens_turn: bool


def dates_of(rows: Sequence[StoredEntry], zone: tzinfo) -> tuple[tuple[int, str], ...]:
    """Once there has been a long pause, each sitting opens with its date, or an old "tomorrow" would mislead."""
    said = [row for row in rows if row.entry["role"] == "user"]
    opening = [now for before, now in pairwise(said) if now.entry["time"] - before.entry["time"] > _LONG_PAUSE_SECONDS]
    # The newest message has the status line.
    dated = [row for row in (said[0], *opening) if row is not said[-1]] if opening else []
    return tuple((row.row, f"{moment_at(row.entry['time'], zone):%a %Y-%m-%d}") for row in dated)


def groups_of(rows: Sequence[StoredEntry], style: Style, earlier: Sequence[Group] = ()) -> list[Group]:
    """`earlier` are groups of the same style. Since they were made, their last may have grown, or some have gone."""
    last = earlier[-1] if earlier else None
    in_place = last and last.start < len(rows) and rows[last.start] is last.first
    groups, index = (list(earlier[:-1]), last.start) if last and in_place else ([], 0)
    reusable = {(group.first.row, group.size): group for group in earlier[len(groups) :]}
    while index < len(rows):
        first, end = rows[index], index + 1
        if "calls" in first.entry:
            while end < len(rows) and "call_id" in rows[end].entry:
                end += 1
        if known := reusable.get((first.row, end - index)):
            groups.append(known._replace(start=index))
        else:
            messages, cost = _render(first, rows[index + 1 : end], style)
            groups.append(Group(first, index, end - index, tuple(messages), cost, opens_turn(first.entry)))
        index = end
    return groups


def _render(first: StoredEntry, results: Sequence[StoredEntry], style: Style) -> tuple[list[BaseMessage], int]:
    entry = first.entry
    if entry["role"] == "assistant":
        return _with_images(*_step(first, results, style), results, style)
    if entry["role"] == "user":
        return _user(first, style.input_cap, dict(style.dates).get(first.row), sees=first.position > style.blind_until)
    text = entry["text"] if entry["role"] == "event" else f"A tool returned: {entry['text']}"
    if entry.get("notice") == "transcript":
        return _marked("TRANSCRIPT", text, style.input_cap, first.ref)
    return _marked("EVENT", text, style.input_cap if opens_turn(entry) else style.step_cap, first.ref)


def _marked(tag: str, text: str, cap: int, ref: str) -> tuple[list[BaseMessage], int]:
    content = section(tag, shown(text, cap - 24, ref))
    return [HumanMessage(content)], tokens.estimate(content) + tokens.MESSAGE_OVERHEAD


def _user(row: StoredEntry, cap: int, date: str | None, *, sees: bool) -> tuple[list[BaseMessage], int]:
    entry, cost = row.entry, tokens.MESSAGE_OVERHEAD
    media: list[dict[str, Any]] = []
    for block in entry.get("media", ()):
        if sees and cost + tokens.media_tokens(block) <= cap - 100:
            media.append(block)
            cost += tokens.media_tokens(block)
    text = f"{entry['name']}: {entry['text']}" if "name" in entry else entry["text"]
    if dropped := len(entry.get("media", ())) - len(media):
        text += f"\n({dropped} attachment(s) cannot be shown)"
    if date:
        text += f"\n(sent {date})"
    text = shown(text, cap - cost, row.ref) or "(no text)"
    content: str | list[str | dict[str, Any]] = [{"type": "text", "text": text}, *media] if media else text
    return [HumanMessage(content)], cost + tokens.estimate(text)


def _calls(entry: Entry, row: int, style: Style) -> list[Call]:
    calls = list(entry.get("calls", ()))
    if entry["text"] and style.speaks_by_tool and not any("sent" in call for call in calls):
        # Shown as the call it stands for, or the model would learn to answer in plain text.
        calls.append({"id": f"m{row:08}", "name": SEND, "args": {}, "sent": True})
    return [{**c, "args": {**c["args"], "message": entry["text"]}} if "sent" in c else c for c in calls]


def _step(first: StoredEntry, results: Sequence[StoredEntry], style: Style) -> tuple[list[BaseMessage], int]:
    entry, cap = first.entry, style.step_cap
    calls = _calls(entry, first.row, style)
    reasoning = entry.get("reasoning", {})
    if reasoning.get("model") != style.model:
        reasoning = {}
    content = entry["text"] if not style.speaks_by_tool else ""
    if calls and style.speaks_by_tool and "reasoning" not in entry:
        content = entry.get("thoughts", "")
    if not calls and not content:
        return [], 0
    by_call = {result.entry["call_id"]: result for result in results}
    answers = [by_call.get(call["id"]) for call in calls]
    texts = [
        answer.entry["text"] if answer else "Sent." if "sent" in call else NO_RESULT
        for call, answer in zip(calls, answers, strict=True)
    ]
    values = [value for call in calls for value in call["args"].values()]
    pieces = [content, reasoning.get("reasoning_content", ""), *texts, *map(as_text, values)]
    overhead = tokens.MESSAGE_OVERHEAD * (1 + len(calls)) + sum(
        tokens.CALL_OVERHEAD + tokens.estimate(f"{call['id']} {call['name']} {list(call['args'])}") for call in calls
    )
    # Signed reasoning cannot be cut, so it goes back whole or not at all.
    signed = {"blocks": reasoning["blocks"]} if "blocks" in reasoning else {}
    if signed and (signed_cost := tokens.estimate(to_json(signed)) // 2) <= cap // 2:
        overhead += signed_cost
    else:
        signed = {}
    costs = [tokens.estimate_up_to(piece, cap) for piece in pieces]
    share = cap if sum(costs) + overhead <= cap * 0.9 else tokens.fair_share(costs, cap - overhead)

    while share >= _MIN_PIECE_TOKENS:
        kept: dict[str, Any] = {}
        if reasoning:
            kept = {**signed, "prefix": reasoning.get("prefix")}
            kept["signatures"] = {call["id"]: call["signature"] for call in calls if "signature" in call}
            if "reasoning_content" in reasoning:
                kept["reasoning_content"] = tokens.head(reasoning["reasoning_content"], share)
        step = AIMessage(
            shown(content, share, first.ref),
            tool_calls=[
                {
                    "id": call["id"],
                    "name": _NOT_IN_NAME.sub("_", call["name"])[:64] or "unnamed",
                    "args": {name: _arg(value, share, first.ref) for name, value in call["args"].items()},
                }
                for call in calls
            ],
            response_metadata={REASONING: kept} if kept else {},
        )
        replies = [
            ToolMessage(
                shown(text, share, (answer or first).ref) or "(empty)",
                tool_call_id=call["id"],
                status="error" if answer and answer.entry.get("failed") else "success",
            )
            for call, answer, text in zip(calls, answers, texts, strict=True)
        ]
        parts = [step.text, kept.get("reasoning_content", ""), *(reply.text for reply in replies)]
        parts += [to_json(value) for call in step.tool_calls for value in call["args"].values()]
        if (cost := overhead + sum(map(tokens.estimate, parts))) <= cap:
            return [step, *replies], cost
        # Escapes and defused markers cost a little more than the raw text did.
        share = min(share, max(costs)) * 9 // 10
    return _collapsed(first, calls, answers, cap)


def _with_images(
    messages: list[BaseMessage], cost: int, results: Sequence[StoredEntry], style: Style
) -> tuple[list[BaseMessage], int]:
    """They follow as a user's message, since few providers take them in a result. An app's go in its own results."""
    media = [(row, block) for row in results for block in row.entry.get("media", ())] if style.speaks_by_tool else []
    if not media or (room := style.step_cap - cost - _CAPTION_TOKENS) < 0:
        return messages, cost
    visible = [block for row, block in media if "image" in str(block.get("type")) and row.position > style.blind_until]
    images = visible[: room // tokens.IMAGE_TOKENS]
    caption = section("EVENT", f"These results have {len(media)} attachment(s). {len(images)} can be shown.")
    content: Any = [{"type": "text", "text": caption}, *images] if images else caption
    return [*messages, HumanMessage(content)], cost + _CAPTION_TOKENS + len(images) * tokens.IMAGE_TOKENS


def _collapsed(
    first: StoredEntry, calls: list[Call], answers: list[StoredEntry | None], cap: int
) -> tuple[list[BaseMessage], int]:
    """For a step with so many calls that even their names and ids would not fit."""
    lines = [f"Your last step ({first.ref}) is too large to show. Read its results with memory_read:"]
    for call, answer in zip(calls, answers, strict=True):
        lines.append(f"{answer.ref} {call['name']}: {answer.entry['text'][:40]}" if answer else call["name"])
    return _marked("EVENT", tokens.head("\n".join(lines), cap - 30), cap, first.ref)


def _arg(value: Any, share: int, ref: str) -> Any:
    text = as_text(value)
    visible = shown(text, share, ref)
    return value if visible == text else visible


def conversation(groups: Iterable[Group], notes: str) -> list[BaseMessage]:
    """Messages that start with the user, never have two of a kind in a row and carry `notes` once.

    The notes follow the message that opened the turn, so each step of the turn extends the one before.
    """
    messages: list[BaseMessage] = []
    opening = 0
    for group in groups:
        if not group.messages:
            continue
        first = group.messages[0]
        if not messages and first.type != "human":
            messages.append(_continuation())
        if messages and messages[-1].type == first.type:
            messages[-1] = _joined(messages[-1], first)
            messages += group.messages[1:]
        else:
            messages += group.messages
        if group.opens_turn:
            opening = len(messages) - 1
    if not messages:
        messages.append(HumanMessage(notes))
    elif notes:
        messages[opening] = with_notes(messages[opening], notes)
    if messages[-1].type == "ai":
        messages.append(_continuation())
    return messages


def _continuation() -> HumanMessage:
    return HumanMessage(section("EVENT", "Go on."))


def _joined(earlier: BaseMessage, later: BaseMessage) -> BaseMessage:
    if isinstance(earlier.content, str) and isinstance(later.content, str):
        return later.model_copy(update={"content": f"{earlier.content}\n\n{later.content}"})
    blocks = [
        block
        for content in (earlier.content, later.content)
        for block in ([{"type": "text", "text": content}] if isinstance(content, str) else content)
    ]
    return later.model_copy(update={"content": blocks})


def transcript(group: Group, zone: tzinfo) -> str:
    """What the window showed of a group, as plain lines for the summariser.

    Thoughts and the memory tools are left out, since memory has what they say, and long results are cut.
    """
    lines: list[str] = []
    names: dict[str | None, str] = {}
    for message in group.messages:
        if isinstance(message, AIMessage):
            if message.text and "thoughts" not in group.first.entry:
                lines.append(f"assistant: {message.text}")
            for call in message.tool_calls:
                args = {name: value for name, value in call["args"].items() if name not in (THOUGHTS, HEARTBEAT)}
                if call["name"] == SEND:
                    lines.append(f"assistant: {args.get('message', '')}")
                elif call["name"] not in LOOKUP_TOOLS | EDIT_TOOLS:
                    names[call["id"]] = f"{call['name']}({', '.join(f'{k}: {as_text(v)}' for k, v in args.items())})"
        elif isinstance(message, ToolMessage):
            if called := names.get(message.tool_call_id):
                lines.append(f"{called} returned: {tokens.head(message.text, _SUMMARISED_RESULT_TOKENS)}")
        elif "notice" not in group.first.entry or group.opens_turn:
            day = moment_at(group.first.entry["time"], zone)
            lines.append(f"{group.first.entry['role']} ({day:%Y-%m-%d}): {message.text}")
    return defuse("\n".join(lines))
