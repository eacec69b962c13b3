"""Makes one model call."""

from mempage.entries import Entry, thoughts_of
from mempage.models.chat.answers import step_of
from mempage.models.chat.faults import Overflow, Refused
from mempage.models.chat.reasoning import prefix_digest
from mempage.nodes.run import Run
from mempage.nodes.state import Update
from mempage.nodes.voice import Voice
from mempage.runtime.flow import Flow
from mempage.tools.rules import Ruling
from mempage.window.calibration import check_read_whole


def call_model(run: Run) -> Flow[Update]:
    if not run.is_up_to_date:
        return run.then("compile_context")
    spec, conversation, view, steps = run.spec, run.conversation, run.compiled_view(), run.turn["steps"] + 1
    model, ruling = conversation.model, Ruling(spec.settings.tool_rules, conversation.journal, spec.answer_tool)
    is_last, usual = spec.speaks and steps >= spec.settings.max_steps, spec.schemas_for(model)
    tools, speaks = ([spec.answer_schema], True) if is_last else (ruling.offered(usual), spec.speaks and ruling.speaks)
    # With a format, plain text may be the value, which is not passed on before it is checked.
    messages, voice = view.messages(), Voice(conversation, run.config, speaks=speaks and not spec.response_format)
    listener = voice.listener
    try:
        answer = yield from model.ask(messages, tools, run.config, listener, sampling=spec.sampling)
        if tools is usual:
            check_read_whole(model, view, answer.message)
    except (Overflow, Refused) as fault:
        listener.retract()
        attempt = run.turn.get("overflows", 0) + 1
        if conversation.recover(fault, view, attempt):
            return run.then("compile_context", overflows=attempt)
        if conversation.head == view.window.head:
            raise
        return run.then("refuse", refusal=str(fault), filtered=True)

    blank = Entry(id="", role="assistant", text="", time=conversation.now())
    step = step_of(answer, blank, view.window.call_ids, speaks=speaks)
    ruling.enforce(step)
    if spec.response_format and "calls" not in step and (call := spec.response_format.call_in(step["text"])):
        step["text"], step["calls"] = "", [call]
    listener.think(thoughts_of(step))
    voice.finish(step["text"])
    step["id"] = voice.message_id
    if "reasoning" in step:
        step["reasoning"]["model"] = model.name
        if "blocks" in step["reasoning"]:
            step["reasoning"]["prefix"] = prefix_digest(messages, tools)
    conversation.account(step, view, answer.message.usage_metadata, all_tools=tools is usual)
    run.speak(step)
    guarded = spec.settings.require_approval
    if undecided := [call["id"] for call in step.get("calls", ()) if call["name"] in guarded and "error" not in call]:
        run.turn["decisions"] = dict.fromkeys(undecided)
    return run.then("approve" if undecided else "dispatch_tools", view, steps=steps)
