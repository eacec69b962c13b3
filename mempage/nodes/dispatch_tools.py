"""Runs every call of the model's step, and decides whether the heartbeat goes on."""

from typing import Any

from langgraph.graph import END

from mempage.context.prompt import NO_ANSWER
from mempage.entries import HEARTBEAT, Call, Entry, opening_of, own_args, to_json
from mempage.events import ToolCall, ToolResult
from mempage.flow import Flow
from mempage.nodes.run import Run
from mempage.nodes.state import Update
from mempage.paging.view import notice
from mempage.stores.recall.corpus import embed_later
from mempage.tools.outcome import Outcome, ToolContext, failure, receipt_key
from mempage.tools.registry import MEMORY_TOOLS, run_memory_tool
from mempage.tools.user import side_by_side


def dispatch_tools(run: Run) -> Flow[Update]:
    step = run.journal[-1]
    decisions = run.turn.get("decisions", {})
    run.turn = {name: value for name, value in run.turn.items() if name != "decisions"}  # type: ignore[assignment]
    calls = {at: _decided(call, decisions) for at, call in enumerate(step.get("calls", ())) if "sent" not in call}
    for call in calls.values():
        run.emit(ToolCall(name=call["name"], args=own_args(call)))
    outcomes = yield from _run_all(run, step, calls)
    run.record([_result(run, call, outcomes[at], decisions.get(call["id"])) for at, call in calls.items()])

    heartbeat = any(call["args"].get(HEARTBEAT) in (True, "true", "True") for call in step.get("calls", ()))
    if heartbeat or run.turn["waiting"] or any(outcome.must_read for outcome in outcomes.values()):
        if run.turn["steps"] >= run.setup.settings.max_steps:
            return _end(run, "max_steps")
        if run.turn["waiting"] and not calls:
            run.record([notice("nudge", NO_ANSWER, run.now())])
        return run.then("compile_context")
    return _end(run, "reply" if any(entry["text"] and "tokens" in entry for entry in run.journal) else "silent")


def _decided(call: Call, decisions: dict[str, Any]) -> Call:
    # A call that needed a decision and has none was routed around the approval, as by `update_state`.
    decision = decisions.get(call["id"], {"type": "approve"}) or {"type": "reject", "message": None}
    if decision["type"] == "reject":
        return {**call, "error": f"Not run: a person rejected this call. {decision['message'] or ''}".strip()}
    return {**call, "args": decision["args"]} if decision["type"] == "edit" else call


def _run_all(run: Run, step: Entry, calls: dict[int, Call]) -> Flow[dict[int, Outcome]]:
    """Memory tools run in order; the user's tools then run side by side."""
    setup, outcomes, context = run.setup, {}, None
    for at, call in calls.items():
        if "error" in call:
            outcomes[at] = failure(call["error"])
        elif call["name"] in MEMORY_TOOLS:
            context = context or _tool_context(run, step)
            outcomes[at] = run_memory_tool(context, call["name"], own_args(call), receipt_key(step["id"], at))
        elif call["name"] not in setup.user_tools:
            names = ", ".join(schema["function"]["name"] for schema in setup.schemas)
            outcomes[at] = failure(f"there is no tool {call['name']!r}. The tools are: {names}.")
    if own := [at for at in calls if at not in outcomes]:
        pairs = [(setup.user_tools[calls[at]["name"]], calls[at]) for at in own]
        outcomes |= zip(own, (yield side_by_side(pairs, dict(run.state))), strict=True)
    return outcomes


def _tool_context(run: Run, step: Entry) -> ToolContext:
    rows = run.pager.window(run.head).rows
    this_turn = {row.row for row in rows[opening_of(rows) :]}
    context = ToolContext.of(run.store, run.budget.page, step["id"], run.state["blocks"], this_turn)
    if run.setup.consolidating:
        context.consolidating_since = run.journal[0]["time"]
    return context


def _result(run: Run, call: Call, outcome: Outcome, decision: dict[str, Any] | None) -> Entry:
    text = outcome.text
    if decision and decision["type"] == "edit":
        text = f"(A person changed the arguments to {to_json(call['args'])}.) {text}"
    if outcome.edit:
        run.emit(outcome.edit)
    run.emit(ToolResult(name=call["name"], text=text, failed=outcome.failed))
    entry = Entry(id="", role="tool", text=text, time=run.now(), name=call["name"], call_id=call["id"])
    if args := own_args(call):
        entry["args"] = args
    if outcome.failed:
        entry["failed"] = True
    if outcome.media:
        entry["media"] = outcome.media
    return entry


def _end(run: Run, stop_reason: str) -> Update:
    if not run.setup.consolidating:
        embed_later(run.store)
        run.setup.after_turn(run.agent_id)
    return run.then(END, stop_reason=stop_reason)
