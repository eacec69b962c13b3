"""Runs an erasure, a redaction or an expiry to its end, even if that takes a second process."""

import logging
from dataclasses import replace
from typing import Literal

from mempage.errors import StorageError, ThreadBusyError
from mempage.stores.agent_store import AgentStore
from mempage.stores.locks import consolidation_lock, turn_lock, turns_in_hand
from mempage.stores.upkeep import erasure, redaction, retention, staging

log = logging.getLogger("mempage")
_SCRUB = "scrub"
_RETRY_SECONDS = 0.1


def run_job(store: AgentStore, kind: Literal["erase", "redact", "expire"], text: str = "") -> None:
    with store.db.transaction():
        if kind == "erase":
            store.db.run("DELETE FROM erasures WHERE agent = ? AND kind IN ('erase', 'redact')", store.agent_id)
        store.db.run("INSERT INTO erasures (agent, kind, text) VALUES (?, ?, ?)", store.agent_id, kind, text.encode())
    if turns_in_hand():
        # Called by a tool. The job waits for that turn to end, so the turn must not wait for the job.
        _finish_later(store)
    else:
        _finish_own(store)


def finish_interrupted(store: AgentStore) -> None:
    """For whichever agent: an erased one may never be opened again. It waits for none but its own."""
    agents = set() if turns_in_hand() else set(store.db.column("SELECT agent FROM erasures"))
    for agent in agents - {store.agent_id, None}:
        try:
            _finish_if_idle(replace(store, agent_id=agent))
        except StorageError as error:
            log.warning("%s", error)
    if store.agent_id in agents:
        _finish_own(store)
    elif None in agents and store.storage.locks.is_free(_SCRUB):
        _scrub(store)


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
        _finish_own(store)
    return is_idle


def _finish_own(store: AgentStore) -> None:
    with store.storage.locks.hold(_lock(store)):
        jobs = "SELECT id, kind, text FROM erasures WHERE agent = ? ORDER BY id"
        for job, kind, text in store.db.rows(jobs, store.agent_id):
            try:
                _finish(store, job, kind, bytes(text or b"").decode())
            except (StorageError, ThreadBusyError) as error:
                raise StorageError(
                    f"{error} The {kind} stays queued, and goes on when the memory is next opened."
                ) from error


def _scrub(store: AgentStore, job: int = 0) -> None:
    with store.storage.locks.hold(_SCRUB):
        # The job names what it removes, so it is blanked before the files are cleaned.
        store.db.run("UPDATE erasures SET kind = 'scrub', agent = NULL, text = NULL WHERE id = ?", job)
        if done := store.db.column("SELECT id FROM erasures WHERE kind = 'scrub'"):
            store.storage.windows.clear()
            store.db.scrub()
            store.db.run("DELETE FROM erasures WHERE id IN (*)", done)


def _finish(store: AgentStore, job: int, kind: str, text: str) -> None:
    if kind in staging.STEPS:
        staging.finish_interrupted(store)
        return
    # A consolidation would write back what it has read already.
    with store.storage.locks.hold(consolidation_lock(store.agent_id)):
        if kind == "erase":
            erasure.erase(store)
        elif kind == "expire":
            retention.expire(store, float(text))
        else:
            redaction.redact(store, text)
    if kind != "erase":
        # Under a new key, so that nobody can test a guess against the hashes that the index still holds.
        for scope in [store.scope(), *store.archival.changeable()]:
            with store.storage.locks.hold(f"words:{scope.id}"):
                store.storage.keywords.rekey(scope.table, scope.id)
    _scrub(store, job)
