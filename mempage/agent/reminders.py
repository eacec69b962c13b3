"""Delivers reminders, each once.

A reminder moves on only after its turn, and the id of its event is fixed. So whoever comes next after a crash can
tell from the thread how far it got.
"""

import logging
from collections.abc import Callable, Iterator
from datetime import timedelta
from itertools import count, takewhile

from mempage.agent.turns import Turn
from mempage.entries import Entry, opens_turn, replies
from mempage.errors import MempageError
from mempage.events import Reply, Wakeup
from mempage.models.chat.listener import SEPARATOR
from mempage.stores.agent_store import AgentStore
from mempage.stores.locks import turn_lock
from mempage.stores.recall.log import Log
from mempage.stores.reminders import StoredReminder
from mempage.tools.reminders import when_text

log = logging.getLogger("mempage")

# Cron looks once a minute, so up to here is on time.
_LATE_SECONDS = 120


def duration(span: timedelta) -> str:
    for unit, seconds in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if number := int(max(span.total_seconds(), 0) // seconds):
            return f"{number} {unit}{'s' * (number > 1)}"
    return "less than a minute"


def wake(store: AgentStore, turn_on: Callable[[str], Turn]) -> Iterator[Wakeup]:
    """A failure holds up only its own thread, and is raised at the end."""
    reminders, failure = store.reminders, None
    if not reminders.all(due=True) or not (release := store.storage.locks.try_acquire(f"wake:{store.agent_id}")):
        return
    try:
        stuck: set[str] = set()
        for reminder in reminders.all(due=True):
            if reminder.thread in stuck:
                continue
            try:
                # A turn in hand may end in a pause, which an event would drop, or cancel this reminder.
                with store.storage.locks.hold(turn_lock(store.threads.id_for(reminder.thread))):
                    if turn_on(reminder.thread).is_paused() or reminder not in reminders.all(due=True):
                        continue
                reply = _deliver(store, turn_on, reminder)
                reminders.advance(reminder)
            except MempageError as error:
                stuck.add(reminder.thread)
                failure = failure or error
            else:
                yield Wakeup(**dict(reply), reminder=reminders.public(reminder))
    finally:
        release()
    if failure:
        raise failure


def gather(wakeups: Iterator[Wakeup]) -> list[Wakeup]:
    """Replies that were given must reach the caller, whatever became of the others."""
    given: list[Wakeup] = []
    try:
        for wakeup in wakeups:
            given.append(wakeup)
    except MempageError as error:
        if not given:
            raise
        log.warning("A reminder was not delivered, and stays due. %s", error)
    return given


def _deliver(store: AgentStore, turn_on: Callable[[str], Turn], reminder: StoredReminder) -> Reply:
    for attempt in count():
        event_id = f"reminder:{reminder.uid}:{reminder.due:.0f}:{attempt}"
        after = _after(store, reminder.thread, event_id)
        own = list(takewhile(lambda entry: not opens_turn(entry), after))
        # What a content filter has refused it would refuse for ever.
        if (said := replies(own)) or any(entry.get("notice") == "filtered" for entry in own):
            return Reply(
                text=SEPARATOR.join(step["text"] for step in said),
                thoughts=[],
                steps=0,
                usage={"input_tokens": 0, "output_tokens": 0, "total_tokens": 0},
                stop_reason="reply" if said else "silent",
            )
        # An event that nothing has followed is replaced. After anything else, a new one is needed.
        if all("notice" in entry or entry["role"] == "summary" for entry in after):
            reply = turn_on(reminder.thread).run(Turn.event, _event_text(store, reminder), event_id)
            if reply.steps:
                return reply
    raise AssertionError


def _after(store: AgentStore, name: str, event_id: str) -> list[Entry]:
    """What has followed this event, if the thread has it."""
    thread = store.threads.find(store.threads.id_for(name))
    known = thread and Log(store, thread).by_id([event_id]).get(event_id)
    return [row.entry for row in Log(store, thread).entries(known.position)] if thread and known else []


def _event_text(store: AgentStore, reminder: StoredReminder) -> str:
    late = store.now().timestamp() - reminder.due
    about = f"Reminder for {when_text(store.reminders.public(reminder))}"
    if late < _LATE_SECONDS:
        return f"{about}: {reminder.text}\nIt is due. Remind the user now."
    return f"{about}: {reminder.text}\nIt is {duration(timedelta(seconds=late))} late. Remind the user now, and say so."
