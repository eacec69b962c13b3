"""Takes lasting facts from what people said, so that memory does not depend on the chat model's goodwill.

Progress is a mark on each message, written in one transaction with its facts. No lock is held while a model is asked.
Instead, a batch is read anew if its messages turn out to have been learned, changed or forgotten meanwhile.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from mempage.documents.progress import Show, progress_bar
from mempage.errors import AuthenticationError, ProviderError, RateLimitError, UnavailableError
from mempage.events import Finding, Learning, MemoryEdit
from mempage.knowledge.asking import Asker
from mempage.knowledge.corrections import pinned, reopen
from mempage.knowledge.exchanges import Exchange, exchange_of
from mempage.knowledge.extract import Extractor
from mempage.knowledge.rivals import Rivals
from mempage.knowledge.settle import Reconciler
from mempage.knowledge.tiers import Knowledge
from mempage.models.chat import ChatModel
from mempage.models.chat.faults import Overflow, Refused
from mempage.records import LESSON, LearningRules
from mempage.stores.agent_store import AgentStore
from mempage.stores.facts import StoredFact
from mempage.stores.locks import consolidation_lock
from mempage.stores.recall.marks import Mark, Named
from mempage.stores.recall.reader import ThreadMessage

log = logging.getLogger("mempage")

BATCH_MESSAGES = 10
_BATCH_TOKENS = 3000
_TRIES = 3
_GIVE_UP_AFTER = 5
_LONGEST_TURN_SECONDS = 3600


class _Batch(NamedTuple):
    exchanges: list[Exchange]
    state: tuple[str, int]
    """Changes when the agent is erased, and when anything is forgotten, corrected or redacted."""


class _Stale(Exception):
    """What the model has read is no longer what is stored."""


class LearningRun:
    """One pass over messages that are not learned yet. `report` says what it has done so far."""

    def __init__(self, store: AgentStore, model: ChatModel, rules: LearningRules) -> None:
        self._store, self._asker, self._rules = store, Asker(model), rules
        self._room = min(_BATCH_TOKENS, model.window // 4)
        # A small model often stops after the first of several messages.
        self._together = 1 if model.is_local else BATCH_MESSAGES
        self._read, self._edits = 0, list[MemoryEdit]()
        self._kept, self._ended, self._dropped = list[Finding](), list[Finding](), list[Finding]()
        self._failed: list[Finding] = []
        self._unanswered: list[Named] = []

    @property
    def report(self) -> Learning:
        found = {
            "kept": self._kept,
            "ended": self._ended,
            "dropped": self._dropped + self._failed,
            "edits": self._edits,
        }
        counts = {"messages": self._read, "failed": len(self._failed), "calls": self._asker.calls}
        return Learning.model_validate(found | counts | {"usage": self._asker.usage})

    def of_turns(self) -> None:
        """What turns with learning on have left. A message whose turn still runs may yet be saved or refused."""
        store = self._store
        owed = store.recall.by_name(names := store.marks.named("owed"))
        self._stop_owing([*names - {message.name for message in owed}])

        def is_over(message: ThreadMessage) -> bool:
            is_old = store.now().timestamp() - message.row.entry["time"] > _LONGEST_TURN_SECONDS
            return is_old or any(after.name != message.name for after in store.recall.around(message.row.row, 0, 1))

        self._learn([message.name for message in owed if is_over(message)], lambda *_: None)

    def of_everything(self, progress: bool | None, *, again: bool = False) -> None:
        store = self._store
        if again:
            # Unmarked, they are read like any other, so a pass that is cut short can be taken up by a plain one.
            unread = store.marks.named("learned") - _changed_by_hand(store)
            with store.db.transaction():
                store.marks.remove(Mark("learned", *name) for name in unread)
        done = store.marks.named("learned")
        names = [name for name in store.recall.said_by_user() if name not in done]
        with progress_bar(progress, names.__len__, "Learning", "tokens") as show:
            self._learn(names, show)

    def _learn(self, names: Sequence[Named], show: Show) -> None:
        at = 0
        while at < len(names) and (self._read or len(self._failed) < _GIVE_UP_AFTER):
            taken = self._as_many_as_fit(names[at : at + self._together])
            self._learn_or_split(taken)
            show(at := at + len(taken), self._asker.usage["total_tokens"])
        if self._kept:
            self._store.archival.catch_up()
        if self._failed:
            problem = (
                f"{len(self._failed)} message(s) were not learned, and wait for `learn`. {self._failed[-1].reason}"
            )
            if not self._read:
                raise (UnavailableError if self._unanswered else ProviderError)(problem)
            log.warning("%s", problem)

    def _batch(self, names: Sequence[Named]) -> _Batch:
        store, scope = self._store, self._store.scope()
        unread = set(names) - store.marks.among(names, "learned")
        found = {message.name: message for message in store.recall.by_name(unread) if message.row.entry["text"]}
        exchanges = [exchange_of(store, found[name], self._room, unread) for name in names if name in found]
        return _Batch(exchanges, (scope.token, scope.epoch))

    def _as_many_as_fit(self, names: Sequence[Named]) -> Sequence[Named]:
        size = 0
        for count, exchange in enumerate(self._batch(names).exchanges):
            if (size := size + exchange.size) > self._room and count:
                return names[: names.index(exchange.name)]
        return names

    def _learn_or_split(self, names: Sequence[Named]) -> None:
        """One message may be the cause of any failure, and must not hold up the others."""
        try:
            self._learn_together(names)
        except (AuthenticationError, RateLimitError):
            raise
        except ProviderError as error:
            if len(names) > 1:
                for name in names:
                    self._learn_or_split([name])
                return
            self._failed.append(Finding(text="", reason=str(error), message=names[0][1]))
            if not isinstance(error, UnavailableError):
                self._stop_owing(names)
            elif self._unanswered:
                # The second in a row, so it is an outage. They stay owed.
                raise
            else:
                self._unanswered += names

    def _stop_owing(self, names: Sequence[Named]) -> None:
        """They are learned, or asking again after each turn would only spend tokens."""
        if names:
            self._store.marks.remove(Mark("owed", *name) for name in names)

    def _learn_together(self, names: Sequence[Named]) -> None:
        for _ in range(_TRIES):
            if not (batch := self._batch(names)).exchanges:
                return self._stop_owing(names)
            try:
                return self._read_and_write(names, batch)
            except _Stale:
                continue
        self._failed += [Finding(text="", reason="Memory kept changing meanwhile.", message=name) for _, name in names]
        return None

    def _read_and_write(self, names: Sequence[Named], batch: _Batch) -> None:
        store, read = self._store, [exchange.name for exchange in batch.exchanges]
        extractor = Extractor(store, self._asker, self._rules)
        first, known, window = batch.exchanges[0], self._known_beside(names, batch), self._asker.local_window
        try:
            candidates = extractor.facts_in(batch.exchanges, known)
        except (Refused, Overflow):
            if len(read) > 1 or not (known or first.before or self._asker.local_window < window):
                raise
            # The cause may lie in what was shown beside it, or in more examples than the real window holds.
            candidates = extractor.facts_in([first._replace(before=[])], [])
        with self._unless_changed(names, batch):
            self._withdraw(batch.exchanges, {one.fact.text for one in candidates})
            reconciler, batch = Reconciler(store, self._asker, candidates), self._batch(names)
        reconciler.weigh()
        with self._unless_changed(names, batch), reconciler.knowledge.changing():
            if self._batch(names) != batch:
                raise _Stale
            reconciler.write()
            store.marks.add(Mark("learned", *name) for name in read)
            self._stop_owing([*names, *self._unanswered])
        self._read, self._unanswered = self._read + len(read), []
        self._kept += reconciler.kept
        self._ended += reconciler.ended
        self._dropped += extractor.dropped + reconciler.dropped
        self._edits += reconciler.edits

    def _known_beside(self, names: Sequence[Named], batch: _Batch) -> list[str]:
        """A lone message has no others to share the call that picks pairs, so it is read beside what is known.

        A local model is not, since its calls cost nothing and a small one mixes what is known into the new facts.
        """
        if len(batch.exchanges) > 1 or self._asker.local_window:
            return []
        with self._unless_changed(names, batch):
            known = Rivals(Knowledge(self._store, self._store.authors[2]), self._room).all_if_few()
        return [fact.text for fact in known if not (fact.topic and fact.source in names)]

    @contextmanager
    def _unless_changed(self, names: Sequence[Named], batch: _Batch) -> Iterator[None]:
        """Erasure and redaction take this lock too. It also keeps us from creating anew an agent that is erased."""
        with self._store.storage.locks.hold(consolidation_lock(self._store.agent_id)):
            if self._batch(names) != batch:
                raise _Stale
            yield

    def _withdraw(self, exchanges: Sequence[Exchange], found_again: set[str]) -> None:
        """Takes back what an earlier reading made of these messages, and opens again what that had closed."""
        said = {exchange.name: exchange.said.timestamp() for exchange in exchanges}

        def was_learned(fact: StoredFact) -> bool:
            """What the agent saved in the same turn is of a later moment, or has no topic."""
            return fact.topic not in ("", LESSON) and abs(fact.since - said[fact.source]) < 0.001

        if not (earlier := list(filter(was_learned, self._store.facts.from_messages(said)))):
            return
        knowledge = Knowledge(self._store, self._store.authors[2])
        left_alone = pinned(knowledge)
        earlier = [fact for fact in earlier if fact.source not in left_alone]
        with knowledge.changing():
            for fact in earlier:
                for closed in knowledge.facts.replaced_by(fact.text):
                    if closed.until == fact.since:
                        reopen(knowledge, closed.text)
        knowledge.drop(earlier)
        reason = "It was not found when its message was read again."
        self._dropped += [
            Finding(text=f.text, reason=reason, message=f.message) for f in earlier if f.text not in found_again
        ]


def _changed_by_hand(store: AgentStore) -> set[Named]:
    """The messages that must not be read anew. Format 2 did not mark corrections, but its rows show most of them."""
    knowledge = Knowledge(store)
    learned = [fact for fact in knowledge.facts.all() if fact.topic and fact.message]
    last_told = {fact.text: fact.since for fact in knowledge.facts.all()}
    reworded = {text for text, filed in knowledge.archive.by_text([*last_told]).items() if filed.time > last_told[text]}
    texts = {fact.text for fact in learned}
    replaced = {fact.text for fact in learned if fact.until not in (None, fact.lapses) and fact.successor not in texts}
    return pinned(knowledge) | {fact.source for fact in learned if fact.text in reworded or fact.text in replaced}
