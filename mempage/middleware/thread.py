"""Keeps recall in step with an app's state."""

from collections.abc import Mapping, Sequence
from itertools import dropwhile
from math import inf
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage

from mempage.entries import Entry, new_id, opening_of, opens_turn, position
from mempage.entries.convert import entry_of
from mempage.middleware.history import AppLog, History, is_summary
from mempage.settings import AgentSettings
from mempage.stores.agent_store import AgentStore
from mempage.stores.recall.marks import PLACEHOLDER, without_hidden
from mempage.window.caller_prompt import is_prompt, standing_prompts, text_of
from mempage.window.conversation import Conversation
from mempage.window.intake import fingerprint
from mempage.window.run_context import NOT_YOURS

# The fields of a conversation that the app's state keeps between model calls.
KEPT = ("head", "scale", "recalled", "began")
# So many rows that the app has removed may stay in the window, unseen, before its start moves past them.
_SLACK_ROWS = 100
_GIVEN = "mempage-"


def _refusal_key(thread_id: str, message: BaseMessage) -> str:
    return f"refused:{thread_id}:{message.id}"


def _said(messages: Sequence[BaseMessage], settings: AgentSettings) -> list[BaseMessage]:
    """Those that recall records."""
    return [message for message in messages if not (is_summary(message) or is_prompt(message, settings))]


def _after(messages: Sequence[BaseMessage], heard: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    return messages[next((at + 1 for at, message in enumerate(messages) if heard and message is heard[-1]), 0) :]


def note_refusal(store: AgentStore, state: Mapping[str, Any], settings: AgentSettings, why: str) -> None:
    """The refused input is in the state already, and a run that raises cannot take it out. The owner's next does."""
    seen = state["mempage"]
    heard = _said(state["messages"], settings)[: seen["heard"][0]]
    unheard = [m for m in _after(state["messages"], heard) if m.type != "tool" and m.id != seen.get("step")]
    store.keep_receipts({_refusal_key(seen["thread"], message): why for message in unheard})


class AppThread:
    """A model's step is recorded one hook later than it is made, when other middleware has had its say."""

    def __init__(self, conversation: Conversation, state: Mapping[str, Any], settings: AgentSettings) -> None:
        self.conversation, self.seen, self._settings = conversation, dict(state.get("mempage", {})), settings
        self.held: list[BaseMessage] = list(state["messages"])
        self.room: float = inf
        """The most tokens that system messages can take."""
        self._name_unnamed()
        self._gone = {message.id for message in self._refused()}
        self.held = [message for message in self.held if message.id not in self._gone]

    def _name_unnamed(self) -> None:
        """deepagents' state keeps plain text input with no id, so each run has to arrive at the same one."""
        for number, message in enumerate(m for m in self.held if not m.id or m.id.startswith(_GIVEN)):
            if not message.id:
                salt = self.seen.setdefault("salt", new_id())
                message.id = f"{_GIVEN}{salt}-{number}-{fingerprint([message])[1]}"

    def _refused(self) -> list[BaseMessage]:
        if "heard" not in self.seen:
            return []
        store, thread_id, (count, _) = self.conversation.store, self.seen["thread"], self.seen["heard"]
        unheard = _after(self.held, heard if fingerprint(heard := self._own[:count]) == self.seen["heard"] else ())
        whys = [(m, store.receipt(_refusal_key(thread_id, m))) for m in unheard if m.type != "tool"]
        # A run that only lacked its id may send its message again.
        return [message for message, why in whys if why == NOT_YOURS or (why and message is not self.held[-1])]

    @property
    def _own(self) -> list[BaseMessage]:
        return _said(self.held, self._settings)

    def without_refused(self, messages: list[Any]) -> list[BaseMessage]:
        return [message for message in messages if message.id not in self._gone]

    def veiled(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        """The app's own history without what is forgotten. Each message keeps its place, and each call its result."""
        log = self.conversation.log
        marks = log.store.marks.on(((log.thread.name, str(message.id)) for message in messages), "forgotten")
        rows = log.by_id([name for _, name in marks]) if marks else {}

        def shown(message: BaseMessage) -> BaseMessage:
            if not (row := rows.get(str(message.id))):
                return message
            left = without_hidden(row, marks[log.thread.name, str(message.id)])
            text = left.entry["text"] if left else PLACEHOLDER
            if isinstance(message, AIMessage):
                return AIMessage(text, id=message.id, tool_calls=[call | {"args": {}} for call in message.tool_calls])
            return message.model_copy(update={"content": text})

        return list(map(shown, messages))

    def expect(self, step: BaseMessage, noted: Entry) -> None:
        """`noted` has the fields that its entry is to get."""
        step.id = step.id or new_id()
        self.seen |= {"step": step.id, "noted": noted}

    def take_at_once(self, result: list[BaseMessage]) -> None:
        self.seen["heard"] = fingerprint(self._own)
        self.held += result
        self.take_in()

    def take_in(self) -> bool:
        """Says whether a turn has opened."""
        conversation, step, noted = self.conversation, self.seen.pop("step", None), self.seen.pop("noted", None)
        had_head = conversation.head
        if step and (last := conversation.log.by_id([step]).get(step)) and last.entry["parent"] == had_head:
            # It ended the run before this one, which left the state as it was.
            conversation.head, step, noted = last.entry["key"], None, None
        intake = conversation.read(self._own, self.seen.get("heard"))
        made = next((message for message in reversed(self.held) if step and message.id == step), None)
        if had_head and not conversation.head and intake.settled:
            # The thread has been erased, and so has the step that it ended in.
            intake.new = list(dropwhile(lambda entry: not opens_turn(entry), intake.new))
        elif made and step not in intake.known and all(entry["id"] != step for entry in intake.new):
            # Its words are those of an earlier step, so it looked like history that was sent again.
            intake.new.insert(0, entry_of(made, conversation.now()))
        if noted and intake.new and intake.new[0]["role"] == "assistant":
            intake.new[0] |= noted
        conversation.take_in(intake)
        return any(map(opens_turn, intake.rewritten + intake.new))

    def prepare(self, asked: list[Any], *, paging: bool) -> History:
        """Take in what is new, show the window as the request has it, and begin the turn if it is new."""
        conversation, heard_to = self.conversation, position(self.seen.get("head"))
        log = conversation.log
        assert isinstance(log, AppLog)
        last = next(iter(log.by_id([str(message.id) for message in self.held[-1:]]).values()), None)
        is_again = last and last.position > heard_to and last.entry["role"] != "assistant"
        if last and is_again and not any(opens_turn(row.entry) for row in log.entries(last.position)):
            # An earlier try at this very call, as by a retry or a fallback, stored no head. Undo what followed.
            conversation.head = last.entry["key"]
            log.checkout(conversation.head)
            self.seen.setdefault("since", last.position - 1)
        since = self.seen.setdefault("since", position(conversation.head))
        opened = self.take_in()
        prompts, asked = self._prompt_ids(), self.without_refused(asked)
        if paging and prompts:
            conversation.overhead = conversation.overhead.with_prompt(text_of(self._standing(asked, prompts)))
        held, asked = ([message for message in side if message.id not in prompts] for side in (self.held, asked))
        history = History(held, asked, since, paging=paging)
        self._move_start(history)
        log.history = history
        rows = conversation.window().rows
        if opened or conversation.began is None or (rows and rows[opening_of(rows)].position > heard_to):
            conversation.begin_turn()
            self.seen["prefixes"] = {}
        return history

    def _prompt_ids(self) -> set[str | None]:
        """Of the state's system messages. One that other middleware adds to a request stays where it is."""
        return {message.id for message in self.held if is_prompt(message, self._settings)}

    def _standing(self, messages: list[BaseMessage], ids: set[str | None]) -> list[BaseMessage]:
        ours = [message for message in messages if message.id in ids or not is_prompt(message, self._settings)]
        return standing_prompts(ours, self._settings, self.conversation.model.window, self.room)

    def _move_start(self, history: History) -> None:
        """Or a thread that the app keeps short would cost more with each turn."""
        conversation, window = self.conversation, self.conversation.window()
        if (dropped := history.dropped(window)) > _SLACK_ROWS:
            text = window.summary.entry["text"] if window.summary else ""
            entry = Entry(
                id="", role="summary", text=text, time=conversation.now(), start=window.rows[dropped].position
            )
            conversation.record([entry if text else entry | {"notice": "trimmed"}])

    def evict(self, history: History) -> None:
        """What compaction took out of the window leaves the app's state too."""
        window = self.conversation.window()
        if window.summary and "notice" not in window.summary.entry:
            evicted = history.asked.keys() - {row.entry["id"] for row in window.rows}
            if prompts := self._prompt_ids():
                evicted |= set(map(str, prompts - {message.id for message in self._standing(self.held, prompts)}))
            self._gone |= {name for name in evicted if not name.startswith(_GIVEN)}
            self.held = [message for message in self.held if message.id not in self._gone]

    def finish(self) -> dict[str, Any] | None:
        """No update if the run ended in its last step: an app that streams its state would get the reply twice."""
        ends_in_step = bool(self.held) and self.held[-1].id == self.seen.get("step")
        self.take_in()
        return None if ends_in_step and len(self.conversation.journal) == 1 and not self._gone else self.update()

    def update(self, **more: Any) -> dict[str, Any]:
        conversation = self.conversation
        seen = self.seen | {name: getattr(conversation, name) for name in KEPT} | more
        seen |= {"agent_id": conversation.store.agent_id, "thread": conversation.log.thread.thread_id}
        update: dict[str, Any] = {"mempage": seen | {"heard": fingerprint(self._own)}}
        return update | {"messages": [RemoveMessage(id=str(name)) for name in self._gone]} if self._gone else update
