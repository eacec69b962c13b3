"""`Reply.recalled`."""

from collections.abc import Sequence
from contextlib import suppress

from mempage.entries import Entry
from mempage.errors import NotFoundError
from mempage.knowledge.listing import public_passage, remembered_passage
from mempage.knowledge.traces import named
from mempage.memory.recall import public_messages
from mempage.records import Message, Passage
from mempage.stores.agent_store import AgentStore


def recalled_for(store: AgentStore, steps: Sequence[Entry]) -> list[Message | Passage]:
    """As they read now, and without what is forgotten or gone."""
    notes = [step["shown"] for step in steps if "shown" in step]
    found: list[Message | Passage] = []
    if names := {(thread, name) for note in notes for thread, name in note.get("messages", ())}:
        found += public_messages(
            store, [one for one in store.recall.shown(named(store, names)) if one.row.entry["text"]]
        )
    for uid in dict.fromkeys(uid for note in notes for uid in note.get("passages", ())):
        with suppress(NotFoundError):
            found.append(public_passage(store, *remembered_passage(store, uid)))
    return found
