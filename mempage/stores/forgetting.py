"""Runs an erasure or a redaction to its end, even if that takes a second process."""

from dataclasses import replace
from typing import Literal

from mempage.stores import erasure, redaction, staging
from mempage.stores.space import Space


def forget(space: Space, kind: Literal["erase", "redact"], text: str = "") -> None:
    with space.storage.locks.hold("forget"):
        space.db.run("INSERT INTO erasures (agent, kind, text) VALUES (?, ?, ?)", space.agent_id, kind, text.encode())
        _finish(space)


def finish_interrupted(space: Space) -> None:
    """For whichever agent: an erased one may never be opened again."""
    if not space.db.row("SELECT 1 FROM erasures LIMIT 1"):
        return
    if release := space.storage.locks.try_acquire("forget"):
        try:
            _finish(space)
        finally:
            release()
    elif space.db.row("SELECT 1 FROM erasures WHERE agent = ?", space.agent_id):
        with space.storage.locks.hold("forget"):
            _finish(space)


def _finish(space: Space) -> None:
    db = space.db
    for job, agent, kind, text in db.rows("SELECT id, agent, kind, text FROM erasures ORDER BY id"):
        if kind in staging.STEPS:
            staging.finish_interrupted(replace(space, agent_id=agent))
            continue
        if kind == "erase":
            erasure.erase(replace(space, agent_id=agent))
        elif kind == "redact":
            redaction.redact(replace(space, agent_id=agent), bytes(text).decode())
        # The job names what it removes, so it is blanked before the files are cleaned.
        db.run("UPDATE erasures SET kind = 'scrub', agent = NULL, text = NULL WHERE id = ?", job)
        space.storage.windows.clear()
        space.storage.keywords.scrub()
        db.scrub()
        db.run("DELETE FROM erasures WHERE id = ?", job)
