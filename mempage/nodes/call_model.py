"""Makes one model call."""

from langchain_core.messages import AIMessageChunk
from langchain_core.runnables import RunnableConfig
from langgraph.graph.message import push_message

from mempage.entries import Entry, new_id, replies, thoughts_of
from mempage.events import Retract, Text, Thought
from mempage.flow import Flow
from mempage.models.answers import step_of
from mempage.models.faults import Overflow, Refused
from mempage.models.listener import NO_RETRACTING, SEPARATOR, Listener
from mempage.models.reasoning import prefix_digest
from mempage.nodes.run import Run
from mempage.nodes.state import Update
from mempage.paging.conversation import Conversation
from mempage.tools.registry import SEND_SCHEMA
from mempage.tools.rules import Ruling
from mempage.tools.tool import with_thoughts

_LAST_STEP_TOOLS = [with_thoughts(SEND_SCHEMA)]


class _Voice:
    """Passes a step's events to the custom stream, and its words to the message stream too.

    The message stream cannot take words back, so it gets them only once they are likely to stand.
    """

    def __init__(self, conversation: Conversation, config: RunnableConfig, *, speaks: bool) -> None:
        self._emit = conversation.emit
        self._separator = SEPARATOR if replies(conversation.journal) else ""
        self._events_wait = bool(config.get("metadata", {}).get(NO_RETRACTING))
        self._held: list[str] = []
        self._told = ""
        self.message_id = new_id()
        self.listener = Listener(self._hear, speaks=speaks)

    def _hear(self, event: Text | Retract | Thought) -> None:
        if isinstance(event, Text):
            self._held.append(event.text)
            if not self._events_wait:
                self._tell(event.text)
            if self.listener.is_sure:
                self.release()
        elif isinstance(event, Retract):
            if self._told:
                self._emit(Retract(text=self._told))
            # What the message stream can do is start a new message.
            self._held, self._told, self.message_id = [], "", new_id()
        else:
            self._emit(event)

    def _tell(self, text: str) -> None:
        text = text if self._told else self._separator + text
        self._told += text
        self._emit(Text(text=text))

    def release(self) -> None:
        for text in self._held:
            push_message(AIMessageChunk(content=text, id=self.message_id), state_key=None)
            if self._events_wait:
                self._tell(text)
        self._held = []


def call_model(run: Run) -> Flow[Update]:
    if not run.is_up_to_date:
        return run.then("compile_context")
    spec, conversation, view, steps = run.spec, run.conversation, run.compiled_view(), run.turn["steps"] + 1
    model, ruling = conversation.model, Ruling(spec.settings.tool_rules, conversation.journal)
    is_last, usual = spec.speaks and steps >= spec.settings.max_steps, spec.schemas_for(model)
    tools, speaks = (_LAST_STEP_TOOLS, True) if is_last else (ruling.offered(usual), spec.speaks and ruling.speaks)
    messages, voice = view.messages(), _Voice(conversation, run.config, speaks=speaks)
    listener = voice.listener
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
    ruling.enforce(step)
    listener.think(thoughts_of(step))
    listener.say(step["text"])
    voice.release()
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
