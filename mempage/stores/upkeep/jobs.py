"""Runs an erasure, a redaction, an expiry or a deletion to its end, even if that takes a second process."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

from mempage.errors import StorageError, ThreadBusyError
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import Archive
from mempage.stores.locks import consolidation_lock, turn_lock, turns_in_hand
from mempage.stores.upkeep import deletion, erasure, redaction, retention, staging

log = logging.getLogger("mempage")
Kind = Literal["erase", "redact", "expire", "sweep"]
_SCRUB, _SCRUB_FOLLOWS = "scrub", "scrub follows"
_RETRY_SECONDS = 0.1


def note_job(store: AgentStore, kind: Kind, text: str = "") -> None:
    """Call this within `finishing`."""
    with store.db.transaction():
        if kind == "erase":
            store.db.run("DELETE FROM erasures WHERE agent = ? AND kind IN ('erase', 'redact')", store.agent_id)
        store.db.run("INSERT INTO erasures (agent, kind, text) VALUES (?, ?, ?)", store.agent_id, kind, text.encode())


def note_deleted(store: AgentStore, deleted: deletion.Deleted) -> None:
    """Call this in the transaction that deletes."""
    note_job(store, "sweep", json.dumps(deleted))


@contextmanager
def finishing(store: AgentStore, *, scrub: bool = True) -> Iterator[None]:
    """Afterwards, does the jobs that the body has noted, and any older ones."""
    if turns_in_hand():
        # Called by a tool. The job waits for that turn to end, so the turn must not wait for the job.
        yield
        _finish_later(store)
        return
    with store.storage.locks.hold(_lock(store)):
        yield
        _finish_own(store)
        if scrub:
            _scrub(store)


def run_job(store: AgentStore, kind: Kind, text: str = "") -> None:
    with finishing(store):
        note_job(store, kind, text)


def expire(store: AgentStore, agents: Iterable[str], before: float) -> None:
    """The file is read once, after the last agent. Those who open the folder meanwhile leave that to us."""
    with store.storage.locks.hold(_SCRUB_FOLLOWS):
        for each in (replace(store, agent_id=agent) for agent in agents):
            with finishing(each, scrub=False):
                note_job(each, "expire", repr(before))
        _scrub(store)


def finish_interrupted(store: AgentStore) -> None:
    """For whichever agent: an erased one may never be opened again. It waits for none but its own."""
    agents = set() if turns_in_hand() else set(store.db.column("SELECT agent FROM erasures"))
    for agent in agents - {store.agent_id, None}:
        try:
            _finish_if_idle(replace(store, agent_id=agent))
        except StorageError as error:
            log.warning("%s", error)
    if store.agent_id in agents:
        finish(store)
    elif None in agents and all(map(store.storage.locks.is_free, [_SCRUB, _SCRUB_FOLLOWS])):
        _scrub(store)


def finish(store: AgentStore) -> None:
    with finishing(store):
        pass


def _lock(store: AgentStore) -> str:
    return f"forget:{store.agent_id}"


def _finish_later(store: AgentStore, delay: float = 0) -> None:
    def attempt() -> bool:
        if not _finish_if_idle(store):
            _finish_later(store, _RETRY_SECONDS)
        return False

    store.storage.background.submit(_lock(store), attempt, delay)


def _finish_if_idle(store: AgentStore) -> bool:
    turns = (turn_lock(thread.thread_id) for thread in store.threads.all(hidden=True))
    if is_idle := all(map(store.storage.locks.is_free, [_lock(store), consolidation_lock(store.agent_id), *turns])):
        finish(store)
    return is_idle


def _finish_own(store: AgentStore) -> None:
    """A job may note another."""
    job, following = 0, "SELECT id, kind, text FROM erasures WHERE agent = ? AND id > ? ORDER BY id LIMIT 1"
    while row := store.db.row(following, store.agent_id, job):
        job, kind, text = row
        # Or a power cut could leave it half done, with nothing to say so.
        store.db.sync()
        try:
            _do(store, job, kind, bytes(text or b"").decode())
        except (StorageError, ThreadBusyError) as error:
            raise StorageError(
                f"{error} The {kind} stays queued, and goes on when the memory is next opened."
            ) from error


def _scrub(store: AgentStore) -> None:
    owed = "SELECT id FROM erasures WHERE kind = 'scrub'"
    if store.db.row(owed):
        with store.storage.locks.hold(_SCRUB):
            if done := store.db.column(owed):
                store.storage.windows.clear()
                store.db.scrub()
                store.db.run("DELETE FROM erasures WHERE id IN (*)", done)


def _do(store: AgentStore, job: int, kind: str, text: str) -> None:
    if kind in staging.STEPS:
        staging.finish_interrupted(store)
        return
    # A consolidation would write back what it has read already.
    with store.storage.locks.hold(consolidation_lock(store.agent_id)):
        if kind == "erase":
            erasure.erase(store)
        elif kind == "redact":
            redaction.redact(store, text)
        elif kind == "sweep":
            deletion.sweep(store, deletion.Deleted(*json.loads(text)))
        else:
            retention.expire(store, float(text))
            with store.holding(store.scope("archive")) as scope, store.db.transaction():
                if scope.exists and (pieces := retention.drop_pieces(Archive(store, scope), float(text))).ids:
                    note_deleted(store, pieces)
    for scope in [store.scope(), *store.archival.changeable()]:
        with store.storage.locks.hold(f"words:{scope.id}"):
            store.storage.keywords.rekey(scope.table, scope.id)
    # The job names what it removes, so it is blanked before the files are cleaned.
    store.db.run("UPDATE erasures SET kind = 'scrub', agent = NULL, text = NULL WHERE id = ?", job)
