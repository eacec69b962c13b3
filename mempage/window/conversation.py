"""One thread against one window: all that the graph's nodes and the middleware do to it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from langchain_core.messages import BaseMessage, UsageMetadata
from langchain_core.runnables import RunnableConfig

from mempage.entries import Entry, chain, is_model_step, is_spoken, newest_turn, opening_of, position
from mempage.entries.convert import link_results
from mempage.errors import ProviderError
from mempage.events import Compaction
from mempage.knowledge.forget import catch_up
from mempage.knowledge.lessons import lessons_for
from mempage.knowledge.pasted import file_pasted
from mempage.knowledge.reading import App
from mempage.models.chat import ChatModel
from mempage.models.chat.caching import cached_tokens
from mempage.models.chat.faults import Overflow, Refused
from mempage.records import Record
from mempage.runtime.flow import Flow
from mempage.stores.recall.log import Log, Window
from mempage.stores.recall.marks import Mark, identity
from mempage.tools.outcome import receipt_key
from mempage.window import calibration, prompt
from mempage.window.intake import Intake, fingerprint, take_in
from mempage.window.overhead import PromptOverhead
from mempage.window.prompt import MEMORY_GUIDE
from mempage.window.render import NO_RESULT
from mempage.window.summary import summarise
from mempage.window.view import Pager, View

log = logging.getLogger("mempage")

_REQUEST_CHARS, _SHORT_CHARS = 1000, 30


@dataclass
class Conversation:
    log: Log
    overhead: PromptOverhead
    model: ChatModel
    head: str | None
    scale: float = 1.0
    recalled: list[str] = field(default_factory=list)
    began: float | None = None
    """The clock stands still here, so that each step of a turn extends the one before."""
    journal: list[Entry] = field(default_factory=list)
    """What this turn has recorded."""
    emit: Callable[[Record], None] = lambda _: None
    tools: Mapping[str, str] = field(default_factory=dict)
    """The descriptions of the app's own tools, by name."""
    wait_for_lessons: Callable[[str], None] | None = None
    """Takes the agent id. None if lessons are off."""

    def __post_init__(self) -> None:
        self.store = self.log.store

    def now(self) -> float:
        return self.store.now().timestamp()

    @property
    def learns(self) -> bool:
        """A test's fake model has a script, which calls that it did not ask for would disturb."""
        return not self.model.is_fake if self.overhead.learns is None else self.overhead.learns

    @property
    def pager(self) -> Pager:
        return Pager(self.log, self.overhead, self.model, self.scale)

    def window(self) -> Window:
        return self.log.window(self.head, self.store.scope().epoch)

    def view(self) -> View:
        return self.pager.view(self.head, self.recalled, self.began)

    def record(self, entries: Sequence[Entry]) -> None:
        """Recall gets them at once. Storing `head` and `journal` is up to the caller."""
        if linked := chain(entries, self.head):
            self.log.append(linked)
            self.head, self.journal = linked[-1]["key"], [*self.journal, *linked]
            if self.store.scope().epoch and (rows := self.window().rows):
                catch_up(self.log, rows[opening_of(rows)])

    def notice(self, kind: str, text: str) -> None:
        self.record([Entry(id="", role="event", text=text, time=self.now(), notice=kind)])

    def read(self, messages: Sequence[BaseMessage], heard: list[int] | None, *, ask_again: bool = False) -> Intake:
        """Find what is new. `heard` is the fingerprint of the caller's messages when recall last matched them."""
        count = heard[0] if heard else 0
        settled = count if fingerprint(messages[:count]) == heard else 0
        if self.head and not self.log.has(self.head):
            # Either the memory was erased, or these checkpoints were copied here and their tail is all we have.
            erased = self.store.threads.was_erased(self.log.thread.thread_id)
            self.head, settled = None, count if erased else 0
        elif self.head and self.head != self.log.thread.head:
            self._pass_refused_turns({message.id for message in messages})
        self.log.checkout(self.head)
        return take_in(self.log, self.window(), messages, self.now(), settled, ask_again=ask_again)

    def _pass_refused_turns(self, resent: set[str | None]) -> None:
        """A middleware that raises stores no head, so its app comes back with the old one and the refused turn."""
        parent = self.head
        for row in takewhile(lambda row: row.entry["id"] in resent | {""}, self.log.entries(position(self.head))):
            if row.entry["parent"] != parent:
                return
            parent = row.entry["key"]
            if row.entry.get("notice") == "filtered":
                self.head = parent

    def take_in(self, intake: Intake) -> None:
        last = [row.entry for row in self.window().rows[-1:]]
        link_results([*last, *intake.new])
        self.head, self.journal = intake.head, []
        self.record([*(intake.rewritten or self._missing_results(last, intake.new)), *intake.new])
        thread = self.log.thread
        for entry in intake.new:
            file_pasted(self.store, thread.name, entry)
        if self.learns:
            told = [entry["id"] for entry in intake.rewritten[:1] + intake.new if entry["role"] == "user"]
            self.store.marks.add(Mark("owed", thread.name, message) for message in told)

    def _missing_results(self, steps: list[Entry], new: list[Entry]) -> list[Entry]:
        """For the calls of a turn that was cancelled, killed or left waiting for an approval."""
        answered = {entry.get("call_id") for entry in new}
        return [
            Entry(id="", role="tool", text=text or NO_RESULT, time=self.now(), call_id=call["id"])
            for step in filter(is_model_step, steps)
            for index, call in enumerate(step.get("calls", ()))
            if "sent" not in call and call["id"] not in answered
            for text in [self.store.receipt(receipt_key(step["id"], index))]
        ]

    def begin_turn(self) -> None:
        window, self.began, self.recalled = self.window(), self.now(), self._lessons()
        if window.rows and self.overhead.prefetching:
            self.recalled += self.pager.prefetch(window, self.began)

    def read_first(self, config: RunnableConfig, system_prompt: str = "") -> Flow[None]:
        """Before a turn's first step, the model may answer from memory alone, in a call of its own."""
        is_wanted = self.model.is_local if self.overhead.reads_first is None else self.overhead.reads_first
        if is_wanted and self.overhead.prefetching and self.recalled and self.began is not None:
            own = f"{system_prompt}\n{self.overhead.instructions.partition(MEMORY_GUIDE)[2]}".strip()
            app = App(own, bool(self.tools))
            yield from self.pager.read_first(self.window(), self.recalled, self.began, self.model, config, app)

    def _lessons(self) -> list[str]:
        if not (self.wait_for_lessons and self.tools):
            return []
        self.wait_for_lessons(self.store.agent_id)
        said = [row.entry["text"][:_REQUEST_CHARS] for row in self.window().rows if is_spoken(row.entry)]
        # A short message leans on what it answers.
        request = said[-1:] if said and len(said[-1]) > _SHORT_CHARS else said[-3:]
        return lessons_for(self.store, "\n".join(request), self.tools)

    def compact(self, summariser: ChatModel | None, config: RunnableConfig) -> Flow[bool]:
        """Fold the oldest messages into the summary. Says whether the summariser read them all."""
        summary = yield from summarise(self.pager, view := self.view(), summariser or self.model, config)
        if self.store.scope().epoch != view.window.epoch:
            # Something that it read may have been forgotten meanwhile.
            return False
        if summary.entry:
            self.record([summary.entry])
            self.emit(Compaction(evicted=summary.evicted, summary=summary.entry["text"]))
        return summary.complete

    def warned(self, view: View) -> View:
        if view.must_warn:
            self.notice("pressure", prompt.PRESSURE_WARNING)
            return self.view()
        return view

    def recover(self, fault: ProviderError, view: View, attempt: int) -> bool:
        """Keep the cause out of later requests. Says whether this turn can ask again."""
        if isinstance(fault, Overflow):
            self.scale = calibration.after_overflow(fault, attempt, self.model, view, self.scale, self.overhead)
            return True
        if isinstance(fault, Refused) and fault.by_filter:
            turn = newest_turn(self.window().rows)
            self.store.marks.add(Mark("refused", self.log.thread.name, identity(row.entry)) for row in turn)
            self.notice("filtered", prompt.FILTERED)
        elif isinstance(fault, Refused) and any(not isinstance(message.content, str) for message in view.messages()):
            log.warning("Going on without the attachments so far. %s", fault)
            self.notice("attachments", prompt.NO_ATTACHMENTS)
            return True
        elif isinstance(fault, Refused):
            return calibration.try_smaller(fault, attempt, self.model, view, self.scale, self.overhead)
        return False

    def account(self, step: Entry, view: View, usage: UsageMetadata | None, *, all_tools: bool = True) -> None:
        """Note on the step what it was shown and what it cost, and learn from that how the provider counts."""
        reported, written = (usage["input_tokens"], usage["output_tokens"]) if usage else (0, 0)
        estimated = view.prompt_tokens + view.credit - (0 if all_tools else view.tokens["tools"])
        step["tokens"] = [estimated, reported, written, *cached_tokens(usage)]
        step["shown"] = view.for_step(self.store)
        if view.reading_tokens:
            step["spent"] = view.reading_tokens
        if view.core_versions:
            step["core"] = view.core_versions
        calibration.after_answer(self.model, view)
        if all_tools:
            self.scale = calibration.calibrated(self.scale, estimated, reported)
