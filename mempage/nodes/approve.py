"""Pauses for a person's decision. It is a node of its own, so resuming runs nothing twice.

The request and the decisions have the shape of LangChain's human-in-the-loop middleware.
"""

from collections.abc import Mapping
from typing import Any

from langgraph.types import interrupt

from mempage.entries import own_args
from mempage.entries.convert import plain_json
from mempage.errors import InputError
from mempage.nodes.run import Run
from mempage.nodes.state import Update

_KINDS = ["approve", "edit", "reject"]
_FORMS = '"approve", "reject", {"type": "reject", "message": ...} or {"type": "edit", "args": {...}}'


def read_decisions(answer: Any, count: int) -> list[dict[str, Any]]:
    """One decision for all calls, or a list with one for each."""
    if isinstance(answer, Mapping) and "decisions" in answer:
        answer = answer["decisions"]
    decisions = [_decision(one) for one in (answer if isinstance(answer, list | tuple) else [answer])]
    if not isinstance(answer, list | tuple) and decisions[0]["type"] != "edit":
        decisions *= count
    if len(decisions) != count:
        raise InputError(f"{count} call(s) wait for approval, but {len(decisions)} decision(s) were given.")
    return decisions


def _decision(given: Any) -> dict[str, Any]:
    if isinstance(given, bool):
        given = "approve" if given else "reject"
    fields = given if isinstance(given, Mapping) else {"type": given}
    edited = fields.get("edited_action")
    args = (edited if isinstance(edited, Mapping) else fields).get("args")
    if fields.get("type") not in _KINDS or (fields["type"] == "edit" and not isinstance(args, Mapping)):
        raise InputError(f"A decision is {_FORMS}.")
    decision: dict[str, Any] = plain_json({"type": fields["type"], "args": args, "message": fields.get("message")})
    return decision


def approve(run: Run) -> Update:
    # Named by the turn, so that a graph built without require_approval, such as the CLI's, can resume it.
    calls = [call for call in run.conversation.journal[-1]["calls"] if call["id"] in run.turn["decisions"]]
    request: dict[str, Any] = {
        "action_requests": [{"name": call["name"], "args": own_args(call)} for call in calls],
        "review_configs": [{"action_name": call["name"], "allowed_decisions": _KINDS} for call in calls],
    }
    while True:
        try:
            decisions = read_decisions(interrupt(request), len(calls))
        except InputError as error:
            # LangGraph keeps a resume value, so raising would fail every later resume too.
            request = request | {"error": str(error)}
        else:
            return run.then("dispatch_tools", decisions=dict(zip((c["id"] for c in calls), decisions, strict=True)))
