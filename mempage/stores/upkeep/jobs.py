"""Runs an erasure, a redaction or an expiry to its end, even if that takes a second process."""

import logging
from dataclasses import replace
from typing import Literal

from mempage.errors import StorageError
from mempage.stores.agent_store import AgentStore
from mempage.stores.locks import consolidation_lock, turns_in_hand
from mempage.stores.upkeep import erasure, redaction, retention, staging

log = logging.getLogger("mempage")


def run_job(store: AgentStore, kind: Literal["erase", "redact", "expire"], text: str = "") -> None:
    with store.db.transaction():
        if kind == "erase":
            store.db.run("DELETE FROM erasures WHERE agent = ? AND kind IN ('erase', 'redact')", store.agent_id)
        store.db.run("INSERT INTO erasures (agent, kind, text) VALUES (?, ?, ?)", store.agent_id, kind, text.encode())
    if turns_in_hand():
        # Called by a tool. The job waits for that turn to end, so the turn must not wait for the job.
        store.storage.background.submit(("forget", store.agent_id), lambda: _finish_own(store))
    else:
        _finish_own(store)


def finish_interrupted(store: AgentStore) -> None:
    """For whichever agent: an erased one may never be opened again."""
    if turns_in_hand() or not store.db.row("SELECT 1 FROM erasures LIMIT 1"):
        return
    if release := store.storage.locks.try_acquire("forget"):
        try:
            _finish_all(store)
        finally:
            release()
    elif store.db.row("SELECT 1 FROM erasures WHERE agent = ?", store.agent_id):
        _finish_own(store)


def _finish_own(store: AgentStore) -> bool:
    with store.storage.locks.hold("forget"):
        _finish_all(store)
    return False


def _finish_all(store: AgentStore) -> None:
    """One agent's damaged file must not hold up another agent's job."""
    failure = None
    for job, agent, kind, text in store.db.rows("SELECT id, agent, kind, text FROM erasures ORDER BY id"):
        try:
            _finish(replace(store, agent_id=agent or store.agent_id), job, kind, bytes(text or b"").decode())
        except StorageError as error:
            unfinished = StorageError(f"{error} The {kind} stays queued, and goes on when the memory is next opened.")
            if agent in (store.agent_id, None):
                failure = unfinished
            else:
                log.warning("%s", unfinished)
    if failure:
        raise failure


def _finish(store: AgentStore, job: int, kind: str, text: str) -> None:
    if kind in staging.STEPS:
        staging.finish_interrupted(store)
        return
    if kind != "scrub":
        # A consolidation would write back what it has read already.
        with store.storage.locks.hold(consolidation_lock(store.agent_id)):
            if kind == "erase":
                erasure.erase(store)
            elif kind == "expire":
                retention.expire(store, float(text))
            else:
                redaction.redact(store, text)
    # The job names what it removes, so it is blanked before the files are cleaned.
    store.db.run("UPDATE erasures SET kind = 'scrub', agent = NULL, text = NULL WHERE id = ?", job)
    store.storage.windows.clear()
    store.storage.keywords.scrub()
    store.db.scrub()
    store.db.run("DELETE FROM erasures WHERE id = ?", job)
