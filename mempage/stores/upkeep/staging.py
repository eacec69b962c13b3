"""Replaces an agent all at once, although its memory spans SQL, checkpoints and Chroma.

The new agent is built under another id, where a failure costs nothing. A row in `erasures` says how far the
work got, so that after a crash the next process discards the copy or, if it was complete, puts it in place.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from mempage.entries import position
from mempage.errors import ConflictError, StorageError
from mempage.stores.agent_store import AgentStore
from mempage.stores.locks import digest
from mempage.stores.recall.history import add_history
from mempage.stores.recall.log import Log
from mempage.stores.recall.threads import Thread, thread_id_for
from mempage.stores.upkeep import erasure

STEPS = _DISCARD, _SWITCH, _COPY = "load: discard", "load: switch", "load: copy"


def is_empty(store: AgentStore) -> bool:
    """Opening an `Agent` makes blank blocks, and those are nothing to lose."""
    blocks = store.core
    written = any(version.value for row in blocks.own() for version in blocks.versions(row))
    written = written or bool(store.reminders.all())
    return not (written or store.scope("archive").size or any(t.head for t in store.threads.all(hidden=True)))


@contextmanager
def staged(store: AgentStore, *, overwrite: bool) -> Iterator[AgentStore]:
    """Yields an empty agent to fill, which then takes the place of this one."""
    with store.storage.locks.hold(_lock(store)):
        _finish(store)
        _check_free(store, overwrite)
        store.db.run("INSERT INTO erasures (agent, kind) VALUES (?, ?)", store.agent_id, _DISCARD)
        try:
            yield _stage(store)
            # A turn may have run meanwhile.
            _check_free(store, overwrite)
            with store.db.transaction():
                _keep_set_up(store, _stage(store))
                _advance(store, _DISCARD, _SWITCH)
        except BaseException:
            with suppress(StorageError):
                _finish(store)
            raise
        try:
            _finish(store)
        except StorageError as error:
            raise StorageError(
                f"{error} The import is stored, and is put in place when the memory is next opened."
            ) from error


def finish_interrupted(store: AgentStore) -> None:
    if release := store.storage.locks.try_acquire(_lock(store)):
        try:
            _finish(store)
        finally:
            release()


def _lock(store: AgentStore) -> str:
    return f"load:{store.agent_id}"


def _stage(store: AgentStore) -> AgentStore:
    return replace(store, agent_id=f"(import {digest(store.agent_id).hex()})")


def _check_free(store: AgentStore, overwrite: bool) -> None:
    if not (overwrite or is_empty(store)):
        raise ConflictError(
            f"Agent {store.agent_id!r} has memories already. Import under another agent id, "
            "or replace it with overwrite=True (--overwrite). Nothing was changed."
        )


def _keep_set_up(store: AgentStore, stage: AgentStore) -> None:
    """Attachments stay, and so do an empty agent's other blocks."""
    _copy_links(store, stage.scope(create=True).id)
    if is_empty(store):
        own = store.core.stored(with_shared=False)
        stage.core.ensure({label: block for label, (_, block) in own.items()})


def _copy_links(store: AgentStore, heir: int) -> None:
    store.core.copy_links(heir)
    store.archival.copy_links(heir)


def _step(store: AgentStore) -> str | None:
    step: str | None = store.db.value(
        "SELECT kind FROM erasures WHERE agent = ? AND kind IN (*)", store.agent_id, list(STEPS)
    )
    return step


def _advance(store: AgentStore, done: str, following: str) -> None:
    store.db.run("UPDATE erasures SET kind = ? WHERE agent = ? AND kind = ?", following, store.agent_id, done)


def _finish(store: AgentStore) -> None:
    """Each step can be repeated."""
    db, stage = store.db, _stage(store)
    if _step(store) == _SWITCH:
        erasure.erase(store)
        with db.transaction():
            _hand_over(stage, store)
            _advance(store, _SWITCH, _COPY)
    if _step(store) == _COPY:
        for thread in stage.threads.all():
            _copy_thread(Log(stage, thread), store)
        _advance(store, _COPY, _DISCARD)
    if _step(store) == _DISCARD:
        erasure.erase(stage)
        db.run("DELETE FROM erasures WHERE agent = ? AND kind = ?", store.agent_id, _DISCARD)


def _hand_over(stage: AgentStore, store: AgentStore) -> None:
    heir = store.scope(create=True).id
    # A running app may have made first values again since the erasure.
    store.core.delete(store.core.own())
    stage.core.hand_over(heir)
    stage.reminders.hand_over(heir)
    stage.marks.hand_over(heir)
    _copy_links(stage, heir)
    store.db.run("UPDATE scopes SET name = ? WHERE id = ?", store.agent_id, stage.scope("archive").id)


def _copy_thread(source: Log, store: AgentStore) -> None:
    """Threads cannot be handed over: the id of their checkpoints is made from the agent's."""
    name = source.thread.name
    thread = _open_thread(store, name)
    latest = store.storage.saver.get_tuple({"configurable": {"thread_id": thread.thread_id}})
    copied = position(latest.checkpoint["channel_values"].get("head") if latest else None)
    add_history(store, name, (row.entry for row in source.entries(after=copied)), skip_known=False)
    mark_consolidated(store, name, source.thread.consolidated)


def _open_thread(store: AgentStore, name: str) -> Thread:
    return store.threads.open(thread_id_for(store.agent_id, name), name, ours=True)


def mark_consolidated(store: AgentStore, name: str, upto: int) -> None:
    store.threads.mark_consolidated(_open_thread(store, name).id, upto)
