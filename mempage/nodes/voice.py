"""How a step's words reach whoever listens."""

from langchain_core.callbacks import BaseCallbackManager, CallbackManager, CallbackManagerForLLMRun
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables import RunnableConfig
from langgraph.graph.message import push_message

from mempage.entries import new_id, replies
from mempage.events import Retract, Text, Thought
from mempage.models.chat.listener import NO_RETRACTING, SEPARATOR, Listener
from mempage.window.conversation import Conversation


def _event_stream(config: RunnableConfig) -> CallbackManager | None:
    """Only the handler behind `astream_events`: a tracer would count one more model call."""
    if not isinstance(callbacks := config.get("callbacks"), BaseCallbackManager):
        return None
    if not (handlers := [h for h in callbacks.handlers if type(h).__name__ == "_AstreamEventsCallbackHandler"]):
        return None
    return CallbackManager(handlers, parent_run_id=callbacks.parent_run_id, metadata=config.get("metadata"))


class Voice:
    """Passes a step's events to the custom stream, and its words to the message stream too.

    The message stream cannot take words back, so it gets them only once they are likely to stand.
    """

    def __init__(self, conversation: Conversation, config: RunnableConfig, *, speaks: bool) -> None:
        self._emit = conversation.emit
        self._separator = SEPARATOR if replies(conversation.journal) else ""
        self._events_wait = bool(config.get("metadata", {}).get(NO_RETRACTING))
        self._held: list[str] = []
        self._told = ""
        self._events = _event_stream(config)
        self._run: CallbackManagerForLLMRun | None = None
        self.message_id = new_id()
        self.listener = Listener(self._hear, speaks=speaks)

    def _hear(self, event: Text | Retract | Thought) -> None:
        if isinstance(event, Text):
            self._held.append(event.text)
            if not self._events_wait:
                self._tell(event.text)
            if self.listener.is_sure:
                self._release()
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

    def _release(self) -> None:
        for text in self._held:
            push_message(AIMessageChunk(content=text, id=self.message_id), state_key=None)
            self._echo(text)
            if self._events_wait:
                self._tell(text)
        self._held = []

    def _echo(self, text: str) -> None:
        """To `astream_events`, a call's arguments are no text. So the words come as a model run of their own."""
        if self._events and not self.listener.heard_plain_text:
            self._run = self._run or self._events.on_chat_model_start({}, [[]], name="reply")[0]
            self._run.on_llm_new_token(
                text, chunk=ChatGenerationChunk(message=AIMessageChunk(content=text, id=self.message_id))
            )

    def finish(self, text: str) -> None:
        self.listener.say(text)
        self._release()
        if self._run:
            self._run.on_llm_end(LLMResult(generations=[[ChatGeneration(message=AIMessage(text, id=self.message_id))]]))
