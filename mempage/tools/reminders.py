"""The tools that set, list and cancel reminders."""

import re

from pydantic import ConfigDict

from mempage.errors import InputError
from mempage.language import tokens
from mempage.language.markup import defuse
from mempage.records import Reminder
from mempage.tools.outcome import Outcome, ToolContext
from mempage.tools.tool import Arguments, Tool
from mempage.window.prompt import is_chinese

_HINTS = {
    r"提醒|叫醒": '若用户要你提醒，别只用文字答应，现在就调用 set_reminder(when="用户说的时间", text="要做的事")。',
    r"\bremind(?:er)?\b(?! (?:me|us) (?:what|who|where|when|why|how|which)\b)": (
        "If the user asks for a reminder, call set_reminder now, with their own words for when. A promise sets nothing."
    ),
}


def hint_for(message: str) -> str | None:
    """A small model only promises to remind, unless it is told otherwise beside the request and in its language."""
    return next((hint for asked, hint in _HINTS.items() if re.search(asked, message[:2000], re.IGNORECASE)), None)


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
    reminders = context.store.reminders
    with context.store.db.transaction():
        if not (text := context.store.receipt(context.receipt)):
            reminder = reminders.public(reminders.set(args.when, args.text, context.thread))
            closing = "请用一句话告诉用户。" if is_chinese(args.text) else "Tell the user so in one plain sentence."
            context.done(text := f"Reminder set for {when_text(reminder)}. {closing}")
    return Outcome(text=text, must_read=False)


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
