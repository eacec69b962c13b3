"""Replaces an agent all at once, although its memory spans SQL, checkpoints and Chroma.

The new agent is built under another id, where a failure costs nothing. A row in `erasures` says how far the
work got, so that after a crash the next process discards the copy or, if it was complete, puts it in place.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from mempage.context.entries import position
from mempage.errors import ConflictError, StorageError
from mempage.stores import erasure
from mempage.stores.core import Blocks, own_owner
from mempage.stores.history import add_history
from mempage.stores.locks import digest
from mempage.stores.log import Log
from mempage.stores.space import Space
from mempage.stores.threads import Thread, Threads, thread_id_for

STEPS = _DISCARD, _SWITCH, _COPY = "load: discard", "load: switch", "load: copy"


def is_empty(space: Space) -> bool:
    """Opening an `Agent` makes blank blocks, and those are nothing to lose."""
    agent = space.scope().id
    return not (
        space.scope("archive").size
        or space.db.row("SELECT 1 FROM threads WHERE agent = ? AND head IS NOT NULL LIMIT 1", agent)
        or space.db.row(
            "SELECT 1 FROM blocks b JOIN block_versions v ON v.block = b.id "
            "WHERE b.owner = ? AND v.value <> '' LIMIT 1",
            own_owner(agent),
        )
    )


@contextmanager
def staged(space: Space, *, overwrite: bool) -> Iterator[Space]:
    """Yields an empty agent to fill, which then takes the place of this one."""
    with space.storage.locks.hold(_lock(space)):
        _finish(space)
        _check_free(space, overwrite)
        space.db.run("INSERT INTO erasures (agent, kind) VALUES (?, ?)", space.agent_id, _DISCARD)
        try:
            yield _stage(space)
            # A turn may have run meanwhile.
            _check_free(space, overwrite)
            with space.db.transaction():
                _keep_set_up(space, _stage(space))
                _advance(space, _DISCARD, _SWITCH)
        except BaseException:
            with suppress(StorageError):
                _finish(space)
            raise
        try:
            _finish(space)
        except StorageError as error:
            raise StorageError(
                f"{error} The import is stored, and is put in place when the memory is next opened."
            ) from error


def finish_interrupted(space: Space) -> None:
    if release := space.storage.locks.try_acquire(_lock(space)):
        try:
            _finish(space)
        finally:
            release()


def _lock(space: Space) -> str:
    return f"load:{space.agent_id}"


def _stage(space: Space) -> Space:
    return replace(space, agent_id=f"(import {digest(space.agent_id).hex()})")


def _check_free(space: Space, overwrite: bool) -> None:
    if not (overwrite or is_empty(space)):
        raise ConflictError(
            f"Agent {space.agent_id!r} has memories already. Import under another agent id, "
            "or replace it with overwrite=True (--overwrite). Nothing was changed."
        )


def _keep_set_up(space: Space, stage: Space) -> None:
    """Attachments stay, and so do an empty agent's other blocks."""
    old, new = space.scope().id, stage.scope(create=True).id
    space.db.run("INSERT INTO block_links SELECT ?, label, block, read_only FROM block_links WHERE agent = ?", new, old)
    space.db.run("INSERT INTO archive_links SELECT ?, scope, read_only FROM archive_links WHERE agent = ?", new, old)
    if is_empty(space):
        own = Blocks(space).stored(with_shared=False)
        Blocks(stage).ensure({label: block for label, (_, block) in own.items()})


def _step(space: Space) -> str | None:
    step: str | None = space.db.value(
        "SELECT kind FROM erasures WHERE agent = ? AND kind IN (*)", space.agent_id, list(STEPS)
    )
    return step


def _advance(space: Space, done: str, following: str) -> None:
    space.db.run("UPDATE erasures SET kind = ? WHERE agent = ? AND kind = ?", following, space.agent_id, done)


def _finish(space: Space) -> None:
    """Each step can be repeated."""
    db, stage = space.db, _stage(space)
    if _step(space) == _SWITCH:
        erasure.erase(space)
        with db.transaction():
            _hand_over(stage, space)
            _advance(space, _SWITCH, _COPY)
    if _step(space) == _COPY:
        for thread in Threads(stage).all():
            _copy_thread(Log(stage, thread), space)
        _advance(space, _COPY, _DISCARD)
    if _step(space) == _DISCARD:
        erasure.erase(stage)
        db.run("DELETE FROM erasures WHERE agent = ? AND kind = ?", space.agent_id, _DISCARD)


def _hand_over(stage: Space, space: Space) -> None:
    db, old, new = space.db, stage.scope().id, space.scope(create=True).id
    # A running app may have made first values again since the erasure.
    Blocks(space).delete(db.column("SELECT id FROM blocks WHERE owner = ?", own_owner(new)))
    db.run("UPDATE blocks SET owner = ? WHERE owner = ?", own_owner(new), own_owner(old))
    for table in ("block_links", "archive_links"):
        db.run(f"UPDATE {table} SET agent = ? WHERE agent = ?", new, old)
    db.run("UPDATE scopes SET name = ? WHERE id = ?", space.agent_id, stage.scope("archive").id)


def _copy_thread(source: Log, space: Space) -> None:
    """Threads cannot be handed over: the id of their checkpoints is made from the agent's."""
    name = source.thread.name
    thread = _open_thread(space, name)
    latest = space.storage.saver.get_tuple({"configurable": {"thread_id": thread.thread_id}})
    copied = position(latest.checkpoint["channel_values"].get("head") if latest else None)
    add_history(space, name, (row.entry for row in source.entries(after=copied)), skip_known=False)
    mark_consolidated(space, name, source.thread.consolidated)


def _open_thread(space: Space, name: str) -> Thread:
    return Threads(space).open(thread_id_for(space.agent_id, name), name, ours=True)


def mark_consolidated(space: Space, name: str, upto: int) -> None:
    space.db.run("UPDATE threads SET consolidated = ? WHERE id = ?", upto, _open_thread(space, name).id)
