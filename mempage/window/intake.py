"""Tells what is new among the messages that a caller sent, what was sent before and what was edited."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

from langchain_core.messages import BaseMessage

from mempage.entries import Entry, StoredEntry, is_spoken, key_of
from mempage.entries.convert import entry_of
from mempage.models.chat.listener import SEPARATOR
from mempage.stores.recall.log import Log, Window

_LOOK_BACK = 100


@dataclass
class Intake:
    head: str | None
    """Where the thread goes on from: earlier than before, if a message was edited."""
    rewritten: list[Entry] = field(default_factory=list)
    """The edited message and what still follows it."""
    new: list[Entry] = field(default_factory=list)
    known: dict[str, StoredEntry] = field(default_factory=dict)
    settled: int = 0
    """How many of the caller's messages were heard before, and not looked at again."""


def fingerprint(messages: Sequence[BaseMessage], earlier: list[int] | None = None) -> list[int]:
    """Their number and checksum, which go on from those of the `earlier` messages."""
    count, checksum = earlier or (0, 0)
    text = "".join(map("%s\0%s".__mod__, map(attrgetter("id", "content"), messages)))
    return [count + len(messages), zlib.crc32(text.encode(errors="replace"), checksum)]


def take_in(
    log: Log, window: Window, messages: Sequence[BaseMessage], now: float, settled: int, *, ask_again: bool = False
) -> Intake:
    """With none `settled`, `messages` is the conversation's whole tail, and not an addition to it.

    With `ask_again`, a user's edited message that comes with nothing new is to be answered anew.
    """
    entries = [entry_of(message, now) for message in messages[settled:]]
    known = log.by_id([entry["id"] for entry in entries])
    intake = Intake(window.head, new=_not_resent(log, window, entries, known), known=known, settled=settled)
    edits = {e["id"]: e for e in entries if e["id"] in known and _is_edit(e, known[e["id"]].entry)}
    if edits:
        edited = sorted((known[name] for name in edits), key=lambda row: row.position)
        first, newest = edited[0], edited[-1]
        intake.head = first.entry["parent"] or None
        # Whatever followed and is no longer in the conversation was an answer to the old text.
        last = None if settled else max(row.position for row in known.values())
        if ask_again and not intake.new and newest.entry["role"] == "user":
            last = newest.position
            intake.known = {name: row for name, row in known.items() if row.position <= last}
        intake.rewritten = [
            {**row.entry, "text": edits[row.entry["id"]]["text"]} if row.entry["id"] in edits else row.entry
            for row in log.entries(first.position - 1)
            if last is None or row.position <= last
        ]
    return intake


def _is_edit(given: Entry, stored: Entry) -> bool:
    # After a redaction the stored text differs too, but the key was made from the text that is resent.
    return given["text"] != stored["text"] and key_of(given, stored["parent"] or None) != stored["key"]


def _not_resent(log: Log, window: Window, entries: list[Entry], known: dict[str, StoredEntry]) -> list[Entry]:
    """Without ids, a resent history shows by its shape: messages that the thread has, with their answers.

    A message that stands alone or last is new, so a user who says "yes" twice is heard twice.
    """
    unknown = [entry for entry in entries if entry["id"] not in known]
    if len(entries) == 1 or not unknown or window.head is None:
        return unknown
    history = [row.entry for row in log.last_spoken(len(entries) * 2 + _LOOK_BACK)]
    said = Counter((entry["role"], entry["text"]) for entry in history if entry["id"] not in known)
    # A turn's replies reach the caller joined into one.
    for role, run in groupby(history, key=lambda entry: entry["role"]):
        if role == "assistant" and len(replies := [entry["text"] for entry in run]) > 1:
            said["assistant", SEPARATOR.join(replies)] += 1
    events = {row.entry["text"] for row in window.rows if row.entry["role"] == "event"}
    unanswered: Counter[str] = Counter()
    while history and history[-1]["role"] == "user":
        unanswered[history.pop()["text"]] += 1
    last_answer = max((at for at, entry in enumerate(entries) if entry["role"] == "assistant"), default=-1)
    new: list[Entry] = []
    answers_old = False
    for at, entry in enumerate(entries):
        role, text = entry["role"], entry["text"]
        if entry["id"] in known:
            old = True
        elif role == "event":
            old = text in events and at < len(entries) - 1
        elif role == "user":
            old = said[role, text] > 0 and (at < last_answer or unanswered[text] > 0)
            unanswered[text] -= at > last_answer
        else:
            old = answers_old or (not new and said[role, text] > 0)
        if role == "user":
            answers_old = old and entry["id"] not in known
        if not old:
            new.append(entry)
        elif is_spoken(entry) and entry["id"] not in known:
            said[role, text] -= 1
    return new
