"""Reads what a user's tool gave back: a message, LangGraph `Command`s, or `ToolNode`'s update with those."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import is_dataclass
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage, convert_to_messages
from langchain_core.tools import BaseTool
from langgraph.constants import END
from langgraph.types import Command

from mempage.entries import checked_text
from mempage.entries.convert import split_content
from mempage.tools.outcome import Outcome, failure

log = logging.getLogger("mempage")


def _many(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _writes(part: Any) -> list[tuple[str, Any]]:
    update = part.update if isinstance(part, Command) else part
    if isinstance(update, BaseMessage):
        return [("messages", update)]
    return list(dict(vars(update) if is_dataclass(update) else update or {}).items())


def _nodes(commands: list[Command[Any]]) -> list[Any]:
    return [node for c in commands for node in (c.goto if isinstance(c.goto, list | tuple) else [c.goto])]


def _unusable(why: str) -> Outcome:
    log.warning("%s", why)
    return failure(why)


def outcome_of(tool: BaseTool, result: Any, history: Sequence[BaseMessage], *, is_node: bool) -> Outcome:
    commands = [part for part in _many(result) if isinstance(part, Command)]
    leaving = [command for command in commands if command.graph == Command.PARENT]
    goto = _nodes(leaving or commands)
    if leaving and not is_node:
        return _unusable(f"{tool.name} hands over to a parent graph, but this agent is not a node of one.")
    if not leaving and goto not in ([], [END]):
        return _unusable(f"{tool.name} asks for the node {goto[0]!r} without graph=Command.PARENT.")
    writes = [write for part in _many(result) for write in _writes(part)]
    messages = convert_to_messages([one for key, value in writes if key == "messages" for one in _many(value)])
    # A hand-off commonly sends back the whole history, with the call that it was shown.
    old = {message.id for message in history if message.id}
    others = [m for m in messages if m.id not in old and m.type != "tool" and not getattr(m, "tool_calls", None)]
    results = [message for message in messages if isinstance(message, ToolMessage) and message.id not in old][-1:]
    shown = results if leaving else [*results, *(m for m in others if m.type in ("human", "system"))]
    parts = [split_content(message.content) for message in shown] or [("Done.", [])]
    outcome = Outcome(
        text=checked_text("\n".join(text for text, _ in parts), "The result"),
        media=[block for _, media in parts for block in media],
        failed=any(message.status == "error" for message in results),
        update=[[key, value] for key, value in writes if key != "messages"],
    )
    if leaving:
        outcome.goto = goto
        outcome.update.append(["messages", others])
        return outcome
    outcome.says = [checked_text(m.text, "The result") for m in others if m.type == "ai" and m.text]
    if goto or (tool.return_direct and not outcome.failed):
        outcome.answer = outcome.text if results and not outcome.says else ""
    return outcome


def checked_update(name: str, outcome: Outcome, app_keys: Collection[str]) -> Outcome:
    """An update that the state cannot take fails the call, or the model would report a change that was dropped."""
    lost = [key for key, _ in outcome.update if key not in app_keys] if outcome.goto is None else []
    if not lost:
        return outcome
    return _unusable(
        f"{name} ran, but its update was not applied: the state has no key {lost[0]!r}. "
        "The app has to declare it with build_graph(state_schema=...)."
    )
