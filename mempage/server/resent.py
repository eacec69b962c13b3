"""Finds where a chat app's history stands among the threads. The app sends no ids, so its words have to tell."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from mempage.entries import Entry, is_model_step
from mempage.entries.convert import entry_of
from mempage.stores.agent_store import AgentStore
from mempage.stores.locks import digest
from mempage.stores.recall.log import Log
from mempage.stores.recall.threads import Thread
from mempage.stores.redactor import MARK

PREFIX = "chat-"
# How many threads are tried: of those that may have the same opening, and of all.
_BEGUN_ALIKE, _NEWEST = 200, 20
# How many exchanges a history may have that its thread lacks, and how many messages an edit may drop.
_MAX_UNKNOWN, _MAX_DROPPED = 20, 200


class Placement(NamedTuple):
    thread: str
    unheard: list[BaseMessage]
    fork: str | None = None
    """The key of the entry to go on from, if that is not the thread's newest."""


@dataclass
class _Exchange:
    """A message of the user's, with the replies to it."""

    asked: Entry
    index: int
    replies: list[Entry] = field(default_factory=list)


def _exchanges(entries: Sequence[Entry]) -> list[_Exchange]:
    found: list[_Exchange] = []
    for index, entry in enumerate(entries):
        if entry["role"] == "user":
            found.append(_Exchange(entry, index))
        elif entry["role"] == "assistant" and found:
            found[-1].replies.append(entry)
    return found


def _holds(given: str, stored: str) -> bool:
    """Apps trim a text or add to it, and the stored one may have been redacted since."""
    return all(piece.strip() in given for piece in stored.split(MARK))


def _same_question(given: _Exchange, stored: _Exchange) -> bool:
    resent, first = given.asked["text"], stored.asked["text"]
    return _holds(resent, first) if MARK in first else resent.strip() == first.strip()


def _agree(given: _Exchange, stored: _Exchange) -> bool:
    told = "".join(reply["text"] for reply in given.replies)
    # An app may wrap its newest message in retrieved text, and send it bare from then on.
    was_wrapped = bool(stored.replies) and given.asked["text"].strip() in stored.asked["text"]
    return (was_wrapped or _same_question(given, stored)) and all(
        _holds(told, reply["text"]) for reply in stored.replies
    )


def _ends_alike(given: list[_Exchange], known: int, stored: list[_Exchange], kept: int) -> bool:
    """Either may lack its start: an app sends only so much, and old messages expire."""
    return kept > 0 and all(_agree(given[known - back], stored[kept - back]) for back in range(1, min(known, kept) + 1))


def _matches(
    given: list[_Exchange], threads: list[Thread], stored_in: Callable[[Thread], list[_Exchange]]
) -> Iterator[tuple[Thread, int, _Exchange | None]]:
    """Best first: a thread, how many of the exchanges it has, and the first of its own that the app has dropped."""
    for known in range(len(given) - 1, max(len(given) - 2 - _MAX_UNKNOWN, 0), -1):
        for thread in threads:
            if _ends_alike(given, known, stored := stored_in(thread), len(stored)):
                yield thread, known, None
        for thread in threads:
            for kept in range(len(stored := stored_in(thread)) - 1, 0, -1):
                # A fork takes messages out of recall, so what many chats begin with is no ground for one:
                # the app's own examples, or a greeting with the usual answer.
                if (
                    _ends_alike(given, known, stored, kept)
                    and any(map(is_model_step, stored[kept - 1].replies))
                    and (known > 1 or known == len(given) - 1 or _same_question(given[known], stored[kept]))
                ):
                    yield thread, known, stored[kept]


def place(store: AgentStore, history: list[BaseMessage]) -> Placement:
    """`history` has a message of the user's. One that no thread has, or that has only begun, gets a new thread."""
    given = _exchanges([entry_of(message, 0) for message in history])
    # Enough of the opening's hash to narrow the search, and too little to tell its words once they are redacted.
    prefix = PREFIX + digest(given[0].asked["text"][:1000]).hex()[:2]
    threads = store.threads.starting_with(prefix, _BEGUN_ALIKE) + store.threads.starting_with(PREFIX, _NEWEST)

    @cache
    def stored_in(thread: Thread) -> list[_Exchange]:
        return _exchanges([row.entry for row in Log(store, thread).last_spoken(len(history) + _MAX_DROPPED)])

    for thread, known, dropped in _matches(given, [one for one in dict.fromkeys(threads) if one.ours], stored_in):
        first, *rest = history[given[known].index :]
        if dropped and _same_question(given[known], dropped) and "media" not in dropped.asked:
            # Asked again, it is still the message that facts and marks name.
            first = first.model_copy(update={"id": dropped.asked["id"]})
        return Placement(thread.name, [first, *rest], dropped.asked["parent"] if dropped else None)
    return Placement(prefix + secrets.token_hex(4), history)
