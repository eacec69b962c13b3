"""The tools that set, list and cancel reminders."""

from datetime import date, timedelta

from pydantic import ConfigDict

from mempage.errors import InputError
from mempage.language import tokens
from mempage.language.markup import defuse
from mempage.language.schedules import request_in, schedule_of
from mempage.records import Reminder
from mempage.stores.agent_store import AgentStore
from mempage.tools.outcome import Outcome, ToolContext
from mempage.tools.tool import Arguments, Tool

_HINT = "If the user asks for a reminder, call set_reminder now, with their own words for when. A promise sets nothing."
_CHINESE_HINT = '若用户要你提醒，别只用文字答应，现在就调用 set_reminder(when="用户说的时间", text="要做的事")。'


def hint_for(message: str) -> str | None:
    """A small model only promises to remind, unless it is told otherwise beside the request and in its language."""
    word = request_in(message)
    return None if not word else _HINT if word.isascii() else _CHINESE_HINT


def remind(store: AgentStore, when: str | date | timedelta, text: str, thread: str) -> Reminder:
    return store.reminders.public(store.reminders.set(schedule_of(when, store.now()), text, thread))


def when_text(reminder: Reminder) -> str:
    return f"{reminder.due:%a %Y-%m-%d %H:%M}" + (f", then every {reminder.every}" if reminder.every else "")


def _listed(context: ToolContext) -> str:
    reminders = context.store.reminders
    lines = [f"{one.id} ({when_text(one)}): {one.text[:200]}" for one in map(reminders.public, reminders.all())]
    return tokens.head(defuse("\n".join([f"{len(lines)} reminder(s).", *lines])), context.page_tokens - 20)


class SetReminder(Arguments):
    """Remind the user later. when is like "in 10 minutes", "Friday 9:00" or "every day 8:00"."""

    # An argument that a model makes up, such as `repeat`, must not be lost in silence.
    model_config = ConfigDict(extra="forbid")
    when: str
    text: str


def set_reminder(context: ToolContext, args: SetReminder) -> Outcome:
    with context.store.db.transaction():
        if not (text := context.store.receipt(context.receipt)):
            reminder = remind(context.store, args.when, args.text, context.thread)
            context.done(text := f"Reminder set for {when_text(reminder)}. Tell the user this time, in their language.")
    # The model reads it even if it has replied, since only this says how the words were understood.
    return Outcome(text=text)


class ListReminders(Arguments):
    """List reminders."""


def list_reminders(context: ToolContext, _: ListReminders) -> Outcome:
    return Outcome(text=_listed(context))


class CancelReminder(Arguments):
    """Cancel a reminder, by its id or words from it."""

    id: str


def cancel_reminder(context: ToolContext, args: CancelReminder) -> Outcome:
    reminders, words = context.store.reminders, args.id.casefold().split()
    with context.store.db.transaction():
        if not (text := context.store.receipt(context.receipt)):
            found = [t for t in reminders.all() if [t.uid] == words or all(word in t.text.casefold() for word in words)]
            if len(found) != 1 or not words:
                raise InputError(f"Give the id of one reminder. {_listed(context)}")
            reminders.cancel(found[0].uid)
            context.done(text := f"Cancelled {found[0].uid}.")
    return Outcome(text=text, must_read=False)


TOOLS = [
    Tool(set_reminder, SetReminder, "any"),
    Tool(list_reminders, ListReminders, "any"),
    Tool(cancel_reminder, CancelReminder, "any"),
]
