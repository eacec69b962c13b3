"""Makes one model call."""

import logging

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langgraph.graph.message import push_message

from mempage.context.prompt import FILTERED, NO_ATTACHMENTS
from mempage.entries import Entry, new_id, thoughts_of
from mempage.events import Retract, Text, Thought
from mempage.flow import Flow
from mempage.models.answers import step_of
from mempage.models.chat import prefix_digest
from mempage.models.faults import Overflow, Refused
from mempage.models.listener import SEPARATOR, Listener
from mempage.nodes.approve import awaiting_approval
from mempage.nodes.run import Run
from mempage.nodes.state import Update, fingerprint
from mempage.paging import calibration
from mempage.paging.view import notice

log = logging.getLogger("mempage")


class _Voice:
    """Passes a step's events to the custom stream, and its words to the message stream too."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._after_reply = any(entry["text"] and "tokens" in entry for entry in run.journal)
        self._began = False
        self.message_id = new_id()

    def __call__(self, event: Text | Retract | Thought) -> None:
        if isinstance(event, Text):
            push_message(AIMessageChunk(content=event.text, id=self.message_id), state_key=None)
            if self._after_reply and not self._began:
                event = Text(text=SEPARATOR + event.text)
            self._began = True
        elif isinstance(event, Retract):
            event = Retract(text=SEPARATOR * self._after_reply + event.text)
            # The message stream cannot take words back, but it can start a new message.
            self._began, self.message_id = False, new_id()
        self._run.emit(event)


def _without_the_refused(run: Run, error: Refused, messages: list[BaseMessage]) -> Update:
    """What a provider refuses would stay in the window, and fail every later turn too."""
    if error.by_filter:
        run.record([notice("filtered", FILTERED, run.now())])
        return run.then("compile_context", refusal=str(error), filtered=True)
    if all(isinstance(message.content, str) for message in messages):
        raise error
    log.warning("Going on without the attachments so far. %s", error)
    run.record([notice("attachments", NO_ATTACHMENTS, run.now())])
    return run.then("compile_context")


def call_model(run: Run) -> Flow[Update]:
    if not run.is_up_to_date:
        return run.then("compile_context")
    setup, model, view, steps = run.setup, run.model, run.compiled_view(), run.turn["steps"] + 1
    speaks = not setup.consolidating
    tools = setup.schemas[:1] if speaks and steps >= setup.settings.max_steps else setup.schemas
    messages, voice = view.messages(), _Voice(run)
    listener = Listener(voice, speaks=speaks)
    try:
        answer = yield from model.ask(messages, tools, run.config, listener)
    except Overflow as error:
        attempt = run.turn.get("overflows", 0) + 1
        run.scale = calibration.after_overflow(error, attempt, model, view, run.scale, setup.budget)
        return run.then("compile_context", overflows=attempt)
    except Refused as error:
        return _without_the_refused(run, error, messages)

    blank = Entry(id="", role="assistant", text="", time=run.now())
    step = step_of(answer, blank, view.window.call_ids, speaks=speaks)
    listener.think(thoughts_of(step))
    listener.say(step["text"])
    step["id"] = voice.message_id
    if "reasoning" in step:
        step["reasoning"]["model"] = model.name
        if "blocks" in step["reasoning"]:
            step["reasoning"]["prefix"] = prefix_digest(messages, tools)
    usage = answer.message.usage_metadata
    reported = usage["input_tokens"] if usage else 0
    step["tokens"] = [view.prompt_tokens, reported, usage["output_tokens"] if usage else 0]
    if tools is setup.schemas and not calibration.was_truncated(model, view, reported, setup.budget):
        run.scale = calibration.calibrated(run.scale, view.prompt_tokens, reported)
    run.record([step])

    reply = [AIMessage(step["text"], id=step["id"])] if step["text"] else []
    if undecided := awaiting_approval(run, step):
        run.turn = {**run.turn, "decisions": dict.fromkeys(call["id"] for call in undecided)}
    update = run.then(
        "approve" if undecided else "dispatch_tools",
        view,
        steps=steps,
        waiting=run.turn["waiting"] and not reply,
        heard=fingerprint(reply, run.turn["heard"]),
    )
    return update | {"messages": reply} if reply else update
