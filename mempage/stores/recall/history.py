"""Adds existing history to a thread through its checkpoints, with no graph and no model."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import empty_checkpoint

from mempage.entries import Entry, chain
from mempage.errors import ConflictError
from mempage.stores.agent_store import AgentStore
from mempage.stores.locks import turn_lock
from mempage.stores.recall.log import Log

_BATCH = 500


def add_history(store: AgentStore, name: str, entries: Iterable[Entry], *, skip_known: bool = True) -> int:
    """Returns how many were added. Each batch becomes the journal of one new checkpoint."""
    thread_id = store.threads.id_for(name)
    remaining, added = iter(entries), 0
    with store.storage.locks.hold(turn_lock(thread_id)):
        while batch := list(islice(remaining, _BATCH)):
            log = Log(store, store.threads.open(thread_id, name, ours=True))
            added += _add_batch(log, batch, skip_known)
    return added


def _add_batch(log: Log, batch: list[Entry], skip_known: bool) -> int:
    saver, thread = log.store.storage.saver, log.thread
    config: RunnableConfig = {"configurable": {"thread_id": thread.thread_id, "checkpoint_ns": ""}}
    latest = saver.get_tuple(config)
    if latest and any(channel == "__interrupt__" for _, channel, _ in latest.pending_writes or ()):
        raise ConflictError(f"Thread {thread.name!r} waits for an approval. Resume it, or add to another thread.")
    before = latest.checkpoint if latest else empty_checkpoint()
    # A turn that failed is over: its pending step must not run behind the added history.
    values = {k: v for k, v in before["channel_values"].items() if not k.startswith(("branch:", "__"))}
    log.checkout(values.get("head"))
    if skip_known:
        known = log.by_id([entry["id"] for entry in batch])
        batch = [entry for entry in batch if entry["id"] not in known]
    if not (journal := chain(batch, values.get("head"))):
        return 0
    changes: dict[str, Any] = {"head": journal[-1]["key"], "journal": journal}
    if "owner" not in values:
        changes["owner"] = {"agent_id": log.store.agent_id, "thread": thread.name}
    newest = max(before["channel_versions"].values(), default=None)
    versions = dict.fromkeys(changes, saver.get_next_version(newest, None))
    checkpoint = empty_checkpoint()
    checkpoint.update(
        {
            "v": max(before["v"], 4),
            "channel_values": values | changes,
            "channel_versions": before["channel_versions"] | versions,
            "versions_seen": before["versions_seen"],
        }
    )
    step = latest.metadata.get("step", 0) + 1 if latest else 0
    log.append(journal)
    try:
        saver.put(
            latest.config if latest else config,
            checkpoint,
            {"source": "update", "step": step, "parents": {}},
            versions,
        )
    except BaseException:
        log.checkout(values.get("head"))
        raise
    return len(journal)
