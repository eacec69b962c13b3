"""Runs an erasure or a redaction to its end, even if that takes a second process."""

import logging
from dataclasses import replace
from typing import Literal

from mempage.errors import StorageError
from mempage.stores import erasure, redaction, staging
from mempage.stores.locks import consolidation_lock, turns_in_hand
from mempage.stores.space import Space

log = logging.getLogger("mempage")


def forget(space: Space, kind: Literal["erase", "redact"], text: str = "") -> None:
    with space.db.transaction():
        if kind == "erase":
            space.db.run("DELETE FROM erasures WHERE agent = ? AND kind IN ('erase', 'redact')", space.agent_id)
        space.db.run("INSERT INTO erasures (agent, kind, text) VALUES (?, ?, ?)", space.agent_id, kind, text.encode())
    if turns_in_hand():
        # Called by a tool. The job waits for that turn to end, so the turn must not wait for the job.
        space.storage.background.submit(("forget", space.agent_id), lambda: _finish_own(space))
    else:
        _finish_own(space)


def finish_interrupted(space: Space) -> None:
    """For whichever agent: an erased one may never be opened again."""
    if turns_in_hand() or not space.db.row("SELECT 1 FROM erasures LIMIT 1"):
        return
    if release := space.storage.locks.try_acquire("forget"):
        try:
            _finish_all(space)
        finally:
            release()
    elif space.db.row("SELECT 1 FROM erasures WHERE agent = ?", space.agent_id):
        _finish_own(space)


def _finish_own(space: Space) -> bool:
    with space.storage.locks.hold("forget"):
        _finish_all(space)
    return False


def _finish_all(space: Space) -> None:
    """One agent's damaged file must not hold up another agent's job."""
    failure = None
    for job, agent, kind, text in space.db.rows("SELECT id, agent, kind, text FROM erasures ORDER BY id"):
        try:
            _finish(replace(space, agent_id=agent or space.agent_id), job, kind, bytes(text or b"").decode())
        except StorageError as error:
            unfinished = StorageError(f"{error} The {kind} stays queued, and goes on when the memory is next opened.")
            if agent in (space.agent_id, None):
                failure = unfinished
            else:
                log.warning("%s", unfinished)
    if failure:
        raise failure


def _finish(space: Space, job: int, kind: str, text: str) -> None:
    if kind in staging.STEPS:
        staging.finish_interrupted(space)
        return
    if kind != "scrub":
        # A consolidation would write back what it has read already.
        with space.storage.locks.hold(consolidation_lock(space.agent_id)):
            erasure.erase(space) if kind == "erase" else redaction.redact(space, text)
    # The job names what it removes, so it is blanked before the files are cleaned.
    space.db.run("UPDATE erasures SET kind = 'scrub', agent = NULL, text = NULL WHERE id = ?", job)
    space.storage.windows.clear()
    space.storage.keywords.scrub()
    space.db.scrub()
    space.db.run("DELETE FROM erasures WHERE id = ?", job)
