"""Makes one model call."""

from langchain_core.messages import AIMessage, AIMessageChunk
from langgraph.graph.message import push_message

from mempage.entries import Entry, new_id, replies, thoughts_of
from mempage.events import Retract, Text, Thought
from mempage.flow import Flow
from mempage.models.answers import step_of
from mempage.models.chat import prefix_digest
from mempage.models.faults import Overflow, Refused
from mempage.models.listener import SEPARATOR, Listener
from mempage.nodes.approve import awaiting_approval
from mempage.nodes.run import Run
from mempage.nodes.state import Update
from mempage.paging.conversation import Conversation
from mempage.paging.intake import fingerprint
from mempage.tools.registry import SEND_SCHEMA
from mempage.tools.tool import with_thoughts

_LAST_STEP_TOOLS = [with_thoughts(SEND_SCHEMA)]


class _Voice:
    """Passes a step's events to the custom stream, and its words to the message stream too."""

    def __init__(self, conversation: Conversation) -> None:
        self._emit = conversation.emit
        self._after_reply = bool(replies(conversation.journal))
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
        self._emit(event)


def call_model(run: Run) -> Flow[Update]:
    if not run.is_up_to_date:
        return run.then("compile_context")
    spec, conversation, view, steps = run.spec, run.conversation, run.compiled_view(), run.turn["steps"] + 1
    model, speaks = conversation.model, spec.speaks
    tools = _LAST_STEP_TOOLS if speaks and steps >= spec.settings.max_steps else spec.schemas
    messages, voice = view.messages(), _Voice(conversation)
    listener = Listener(voice, speaks=speaks)
    try:
        answer = yield from model.ask(messages, tools, run.config, listener)
    except (Overflow, Refused) as fault:
        attempt = run.turn.get("overflows", 0) + 1
        if conversation.recover(fault, view, attempt):
            return run.then("compile_context", overflows=attempt)
        if conversation.head == view.window.head:
            raise
        return run.then("compile_context", refusal=str(fault), filtered=True)

    blank = Entry(id="", role="assistant", text="", time=conversation.now())
    step = step_of(answer, blank, view.window.call_ids, speaks=speaks)
    listener.think(thoughts_of(step))
    listener.say(step["text"])
    step["id"] = voice.message_id
    if "reasoning" in step:
        step["reasoning"]["model"] = model.name
        if "blocks" in step["reasoning"]:
            step["reasoning"]["prefix"] = prefix_digest(messages, tools)
    conversation.account(step, view, answer.message.usage_metadata, all_tools=tools is spec.schemas)
    conversation.record([step])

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
