"""Takes lasting facts from what the user said, so that memory does not depend on the chat model's goodwill.

Progress is a mark on each message. It is written with the message's facts, under the agent's lock.
"""

import logging
from collections.abc import Sequence
from itertools import takewhile

from mempage.documents.progress import Show, progress_bar
from mempage.errors import ProviderError
from mempage.events import Learning
from mempage.knowledge.dates import with_dates
from mempage.knowledge.extract import Extractor, Unusable
from mempage.knowledge.settle import Reconciler
from mempage.knowledge.statements import speaks_of_self, statement_in
from mempage.models.chat import ChatModel
from mempage.models.endings import Starved
from mempage.models.faults import Overflow, Refused
from mempage.runtime.forks import cached_property
from mempage.runtime.lru import Lru
from mempage.stores.agent_store import AgentStore
from mempage.stores.locks import consolidation_lock
from mempage.stores.recall.marks import UNSEEN, Mark, Named
from mempage.stores.recall.reader import RecallReader, ThreadMessage
from mempage.window.prompt import is_chinese

log = logging.getLogger("mempage")

_LOOKED_AT = 40
_BATCH_STATEMENTS = 3
_BATCH_CHARS = 800
_GIVE_UP_AFTER = 5
# By the token of an agent's scope.
_spent: Lru[str, int] = Lru(4096)


def take_spent(store: AgentStore) -> int:
    """The tokens that learning after its turns has spent since this was last asked."""
    return _spent.pop(store.scope().token) or 0


class LearningRun:
    """One pass over messages that are not learned yet."""

    def __init__(self, store: AgentStore, model: ChatModel) -> None:
        self._store, self._asker = store, Extractor(model)
        self._read, self._failed, self._understood = 0, list[str](), False

    @cached_property
    def _settler(self) -> Reconciler:
        return Reconciler(self._store, self._asker)

    def of_turns(self) -> Learning:
        """What turns with learning on have left. A message whose turn still runs may yet be saved or refused."""
        browser, marks = self._store.recall, self._store.marks
        owed = browser.by_name(names := marks.named("owed"))
        marks.remove(Mark("owed", *name) for name in names - {message.name for message in owed})
        try:
            return self._learn([m.name for m in owed if len(browser.around(m.row.row, 0, 1)) > 1], lambda *_: None)
        finally:
            _spent.put(self._store.scope().token, take_spent(self._store) + self._asker.usage["total_tokens"])

    def of_everything(self, progress: bool | None) -> Learning:
        done = self._store.marks.named("learned", *UNSEEN)
        names = [name for name in self._store.recall.said_by_user() if name not in done]
        with progress_bar(progress, names.__len__, "Learning", "tokens") as show:
            return self._learn(names, show)

    def _learn(self, names: Sequence[Named], show: Show) -> Learning:
        at = 0
        while at < len(names) and (self._understood or len(self._failed) < _GIVE_UP_AFTER):
            # Held for one batch at a time, so that an erasure need not wait for them all.
            with self._store.storage.locks.hold(consolidation_lock(self._store.agent_id)):
                at += self._next_batch(names[at : at + _LOOKED_AT])
            show(at, self._asker.usage["total_tokens"])
        if self._failed:
            problem = f"{len(self._failed)} message(s) were not learned, and wait for `learn`. {self._failed[-1]}"
            if not self._understood:
                raise ProviderError(f"{problem} Try another learning_model.")
            log.warning("%s", problem)
        edits = self._settler.edits if self._asker.calls else []
        spent = {"calls": self._asker.calls, "usage": self._asker.usage}
        return Learning(messages=self._read, failed=len(self._failed), edits=edits, **spent)  # type: ignore[arg-type]

    def _next_batch(self, names: Sequence[Named]) -> int:
        """Returns how many of them are dealt with."""
        marks, browser = self._store.marks, self._store.recall
        settled = marks.among(names, "learned", *UNSEEN)
        found = {message.name: message for message in browser.by_name(set(names) - settled)}
        batch: dict[Named, tuple[ThreadMessage, str]] = {}

        def has_room(name: Named) -> bool:
            if (message := found.get(name)) and (statement := self._statement(browser, message)):
                texts = [*(text for _, text in batch.values()), statement]
                is_full = len(texts) > _BATCH_STATEMENTS or sum(map(len, texts)) > _BATCH_CHARS
                if batch and (is_full or is_chinese(statement) != is_chinese(texts[0])):
                    return False
                batch[name] = (message, statement)
            return True

        taken = list(takewhile(has_room, names))
        idle = [name for name in taken if name in found and name not in batch]
        with self._store.db.transaction():
            marks.add(Mark("learned", *name) for name in idle)
            marks.remove(Mark("owed", *name) for name in taken if name not in batch)
        self._read += len(idle)
        if batch:
            self._read_batch(list(batch.values()))
        return len(taken)

    def _statement(self, browser: RecallReader, message: ThreadMessage) -> str:
        entry, before = message.row.entry, browser.around(message.row.row, 1, 0)[0]
        is_reply = before.row.entry["role"] == "assistant" and not self._store.marks.among([before.name], *UNSEEN)
        statement = statement_in(entry["text"], before.row.entry["text"] if is_reply else "")
        return with_dates(statement, self._store.local(entry["time"]))

    def _read_batch(self, batch: list[tuple[ThreadMessage, str]]) -> None:
        marks = self._store.marks
        try:
            for found in (each := self._asker.facts_in([statement for _, statement in batch])):
                message, statement = batch[0]
                if not found and len(each) > 1 and speaks_of_self(statement):
                    # Among several, a small model passes over one now and then.
                    (found,) = self._asker.facts_in([statement])
                self._settler.settle(message, found, live=bool(marks.among([message.name], "owed")))
                self._read, self._understood, batch = self._read + 1, True, batch[1:]
        except (Unusable, Starved, Overflow, Refused) as error:
            if isinstance(error, Refused) and not error.by_filter:
                raise
            if len(batch) > 1:
                for one in batch:
                    self._read_batch([one])
                return
            # Asking again after each turn would only spend tokens.
            marks.remove([Mark("owed", *batch[0][0].name)])
            self._failed.append(str(error))
