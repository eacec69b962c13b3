"""Runs every call of the model's step, and decides by the heartbeat whether the turn goes on."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from langgraph.graph import END
from langgraph.types import Command

from mempage.entries import HEARTBEAT, SEND, Call, Entry, newest_turn, own_args, replies, to_json
from mempage.entries.convert import public_message, sent_args
from mempage.events import StopReason, ToolCall, ToolResult
from mempage.nodes.run import Run
from mempage.nodes.state import Update
from mempage.nodes.voice import Voice
from mempage.runtime.flow import Flow
from mempage.tools.outcome import Outcome, ToolContext, failure, receipt_key
from mempage.tools.registry import MEMORY_TOOLS, run_memory_tool
from mempage.tools.results import checked_update
from mempage.tools.rules import Ruling
from mempage.tools.user import side_by_side
from mempage.window.conversation import Conversation
from mempage.window.prompt import NO_ANSWER

_HANDED_OVER = "The conversation was handed over to another agent."


def dispatch_tools(run: Run) -> Flow[Update | Command[Any]]:
    conversation, step = run.conversation, run.conversation.journal[-1]
    decisions = run.turn.pop("decisions", {})
    calls = {at: _decided(call, decisions) for at, call in enumerate(step.get("calls", ())) if "sent" not in call}
    for call in calls.values():
        conversation.emit(ToolCall(name=call["name"], args=sent_args(call)))
    outcomes = yield from _run_all(run, step, calls)
    conversation.record([_result(conversation, c, outcomes[at], decisions.get(c["id"])) for at, c in calls.items()])

    for text in (text for outcome in outcomes.values() for text in outcome.says):
        _say(run, text)
    writes = [(key, value) for outcome in outcomes.values() if outcome.goto is None for key, value in outcome.update]
    update = _hand_off(run, outcomes.values()) or _go_on(run, step, list(outcomes.values()))
    return Command(update=[*update.items(), *writes]) if writes else update


def _hand_off(run: Run, outcomes: Collection[Outcome]) -> Update | None:
    """The call and its result go to recall. The parent's `messages` gets neither."""
    if not (leaving := [outcome for outcome in outcomes if outcome.goto is not None]):
        return None
    said = list(map(public_message, replies(run.conversation.journal)))
    run.conversation.notice("handoff", _HANDED_OVER)
    if run.spec.after_turn:
        run.spec.after_turn.after_turn(run.conversation)
    update = [["messages", said], *(pair for outcome in leaving for pair in outcome.update)]
    return run.then("hand_off", command={"goto": leaving[0].goto, "update": update})


def _go_on(run: Run, step: Entry, outcomes: list[Outcome]) -> Update:
    conversation, waiting = run.conversation, run.turn["waiting"]
    left, replied = run.spec.settings.max_steps - run.turn["steps"], bool(replies(conversation.journal))
    ruling = Ruling(run.spec.settings.tool_rules, conversation.journal)
    reason = _heartbeat(step.get("calls", ()), outcomes, ruling, user_waits=waiting, replied=replied, steps_left=left)
    if not reason:
        if (waiting or ruling.insists) and not outcomes:
            nudge = ruling.demand if ruling.insists else NO_ANSWER
            conversation.notice("nudge", nudge.replace(SEND, run.spec.answer_tool))
        return run.then("compile_context")
    for outcome in outcomes:
        if outcome.answer:
            _say(run, outcome.answer)
    if run.spec.after_turn:
        run.spec.after_turn.after_turn(conversation)
    return run.then(END, stop_reason=reason)


def _heartbeat(
    calls: Sequence[Call],
    outcomes: Collection[Outcome],
    ruling: Ruling,
    *,
    user_waits: bool,
    replied: bool,
    steps_left: int,
) -> StopReason | None:
    """After its calls have run, the model gets another step unless there is a reason to stop."""
    unread = [outcome for outcome in outcomes if outcome.must_read]
    if unread and all(outcome.answer is not None for outcome in unread):
        return "reply"
    requested = any(call["args"].get(HEARTBEAT) in (True, "true", "True") for call in calls)
    if not ruling.ends and (requested or user_waits or ruling.insists or unread):
        return None if steps_left > 0 else "max_steps"
    return "reply" if replied else "silent"


def _say(run: Run, text: str) -> None:
    """A tool's words as the agent's own."""
    voice = Voice(run.conversation, run.config, speaks=True)
    voice.finish(text)
    run.speak(Entry(id=voice.message_id, role="assistant", text=text, time=run.conversation.now(), tokens=[0, 0, 0]))


def _decided(call: Call, decisions: dict[str, Any]) -> Call:
    # A call that needed a decision and has none was routed around the approval, as by `update_state`.
    decision = decisions.get(call["id"], {"type": "approve"}) or {"type": "reject", "message": None}
    if decision["type"] == "reject":
        return {**call, "error": f"Not run: a person rejected this call. {decision['message'] or ''}".strip()}
    return {**call, "args": decision["args"]} if decision["type"] == "edit" else call


def _run_all(run: Run, step: Entry, calls: dict[int, Call]) -> Flow[dict[int, Outcome]]:
    """Memory tools run in order; the user's tools then run side by side."""
    spec, outcomes, context = run.spec, {}, None
    for at, call in calls.items():
        if "error" in call:
            outcomes[at] = failure(call["error"])
        elif call["name"] in (*spec.reminder_tools, *MEMORY_TOOLS) and call["name"] not in spec.user_tools:
            context = context or _tool_context(run, step)
            outcomes[at] = run_memory_tool(context, call["name"], own_args(call), receipt_key(step["id"], at))
        elif spec.response_format and call["name"] == spec.response_format.name:
            outcomes[at] = spec.response_format.run(call)
        elif call["name"] not in spec.user_tools:
            names = ", ".join(schema["function"]["name"] for schema in spec.schemas_for(run.conversation.model))
            outcomes[at] = failure(f"there is no tool {call['name']!r}. The tools are: {names}.")
    if own := [at for at in calls if at not in outcomes]:
        flows = [spec.user_tools[calls[at]["name"]].run(calls[at], dict(run.state), run.caller) for at in own]
        for at, outcome in zip(own, (yield from side_by_side(flows)), strict=True):
            outcomes[at] = checked_update(calls[at]["name"], outcome, spec.app_keys)
    return outcomes


def _tool_context(run: Run, step: Entry) -> ToolContext:
    conversation = run.conversation
    this_turn = {row.row for row in newest_turn(conversation.window().rows)}
    context = ToolContext.of(
        conversation.store, conversation.pager.budget.page, step["id"], run.state["blocks"], this_turn
    )
    context.thread = conversation.log.thread.name
    context.screen = partial(run.spec.screen.check, conversation.model)
    if run.spec.after_turn:
        context.learn_waiting = partial(run.spec.after_turn.learn_waiting, run.agent_id, conversation.model)
    if conversation.journal[0].get("notice") == "transcript":
        context.consolidating_since = conversation.journal[0]["time"]
    return context


def _result(conversation: Conversation, call: Call, outcome: Outcome, decision: dict[str, Any] | None) -> Entry:
    text = outcome.text
    if decision and decision["type"] == "edit":
        text = f"(A person changed the arguments to {to_json(call['args'])}.) {text}"
    if outcome.edit:
        conversation.emit(outcome.edit)
    conversation.emit(ToolResult(name=call["name"], text=text, failed=outcome.failed))
    entry = Entry(id="", role="tool", text=text, time=conversation.now(), name=call["name"], call_id=call["id"])
    if args := own_args(call):
        entry["args"] = args
    if outcome.failed:
        entry["failed"] = True
    if outcome.media:
        entry["media"] = outcome.media
    return entry
