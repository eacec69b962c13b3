"""An agent's reminders."""

import secrets
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from mempage.entries import checked_name, checked_text, storable
from mempage.entries.schedule import Schedule
from mempage.errors import InputError, NotFoundError
from mempage.records import Reminder
from mempage.runtime.zones import moment_at
from mempage.stores.place import Place
from mempage.stores.sql.database import Database

MAX_REMINDERS, MAX_REMINDER_CHARS = 1000, 10_000
_COLUMNS = "uid, thread, text, due, every, start, zone, forgotten"


class StoredReminder(NamedTuple):
    uid: str
    thread: str
    text: str
    due: float
    every: str
    start: str
    zone: str
    """An IANA name or an offset, since one worker wakes agents of many zones. Empty for the machine's."""
    forgotten: str | None = None
    """The cause, as in a message's mark."""


def zone_named(name: str) -> tzinfo | None:
    try:
        return datetime.strptime(name, "%z").tzinfo if name[:1] in "+-" else ZoneInfo(name)
    except (ValueError, ZoneInfoNotFoundError, OSError):
        return None


def _name_of(now: datetime) -> str:
    return f"{now:%z}" if isinstance(now.tzinfo, timezone) else getattr(now.tzinfo, "key", None) or ""


class Reminders:
    def __init__(self, store: Place) -> None:
        self._store = store
        self._db = store.db

    def all(self, *, due: bool = False, forgotten: bool = False) -> list[StoredReminder]:
        """Soonest first."""
        rows = self._db.rows(
            f"SELECT {_COLUMNS} FROM reminders WHERE agent = ? AND due <= ? ORDER BY due, id",
            *(self._store.agent, self._store.now().timestamp() if due else 1e18),
        )
        return [one for one in map(StoredReminder._make, rows) if forgotten or not one.forgotten]

    def zone_of(self, reminder: StoredReminder) -> tzinfo:
        return zone_named(reminder.zone) or self._store.settings.timezone

    def public(self, reminder: StoredReminder) -> Reminder:
        number, _, unit = reminder.every.partition(" ")
        every = (
            reminder.every.replace(",", ", ").title() if not unit else unit if number == "1" else f"{reminder.every}s"
        )
        due = moment_at(reminder.due, self.zone_of(reminder))
        return Reminder(id=reminder.uid, text=reminder.text, due=due, every=every or None, thread=reminder.thread)

    def set(self, schedule: Schedule, text: str, thread: str) -> StoredReminder:
        """The same one is set once, so a model that repeats its call does no harm."""
        if not 0 < len(text := storable(checked_text(text, "The reminder")).strip()) <= MAX_REMINDER_CHARS:
            raise InputError(f"A reminder must have 1 to {MAX_REMINDER_CHARS:,} characters.")
        new = StoredReminder(
            f"r{secrets.token_hex(4)}",
            checked_name(thread, "A thread's name"),
            text,
            *schedule,
            _name_of(self._store.now()),
        )
        with self._db.transaction():
            known = self.all()
            for old in known:
                if (old.thread, old.text, old.every) == (thread, text, new.every) and abs(old.due - new.due) < 1:
                    return old
            if len(known) >= MAX_REMINDERS:
                raise InputError(f"An agent may have {MAX_REMINDERS:,} reminders. Cancel one first.")
            self.add(new)
        return new

    def add(self, reminder: StoredReminder) -> None:
        agent = self._store.scope(create=True).id
        self._db.run(f"INSERT INTO reminders (agent, {_COLUMNS}) VALUES (?{', ?' * 8})", agent, *reminder)

    def cancel(self, uid: str) -> None:
        gone = "DELETE FROM reminders WHERE agent = ? AND uid = ? RETURNING 1"
        if not self._db.rows(gone, self._store.agent, checked_name(uid, "A reminder's id")):
            raise NotFoundError(f"There is no reminder {uid!r}.")

    def advance(self, reminder: StoredReminder) -> None:
        """After it has fired. Repeats that were missed are passed over."""
        this = ("agent = ? AND uid = ?", self._store.agent, reminder.uid)
        if not reminder.every:
            self._db.run(f"DELETE FROM reminders WHERE {this[0]}", *this[1:])
            return
        now = max(self._store.now().timestamp(), reminder.due)
        due = Schedule(reminder.due, reminder.every, reminder.start).after(now, self.zone_of(reminder))
        self._db.run(f"UPDATE reminders SET due = ? WHERE {this[0]}", due, *this[1:])

    def redact(self, redacted: Callable[[str], str]) -> None:
        agent = self._store.agent
        for reminder in self.all(forgotten=True):
            if (text := redacted(reminder.text)) != reminder.text:
                self._db.run("UPDATE reminders SET text = ? WHERE agent = ? AND uid = ?", text, agent, reminder.uid)

    def hide(self, causes: Mapping[str, str]) -> None:
        """By id. One that is forgotten is not listed and does not fire."""
        for uid, cause in causes.items():
            this = (self._store.agent, uid)
            self._db.run("UPDATE reminders SET forgotten = ? WHERE agent = ? AND uid = ?", cause, *this)

    def restore(self, causes: Iterable[str]) -> None:
        these = (self._store.agent, list(causes))
        self._db.run("UPDATE reminders SET forgotten = NULL WHERE agent = ? AND forgotten IN (*)", *these)

    def hand_over(self, heir: int) -> None:
        self._db.run("UPDATE reminders SET agent = ? WHERE agent = ?", heir, self._store.agent)

    def erase(self) -> None:
        self._db.run("DELETE FROM reminders WHERE agent = ?", self._store.agent)


def agents_due(db: Database, now: float) -> dict[str, str]:
    """The ids of the agents that have something due, each with the zone in which the newest of that was set."""
    due = "SELECT s.name, r.zone FROM reminders r JOIN scopes s ON s.id = r.agent WHERE r.due <= ?"
    due += " AND r.forgotten IS NULL ORDER BY r.id"
    # An import that is under way keeps its copy under a name of this shape.
    return {name: zone for name, zone in db.rows(due, now) if not name.startswith("(import ")}
