"""Writes a thread's checkpoints anew without some entries.

Any old checkpoint may hold a message, as input, state, summary or a task's result. So only the present state is
kept, behind new checkpoints that hold the journals.
"""

from collections.abc import Mapping
from itertools import groupby
from typing import Any
from uuid import UUID

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, empty_checkpoint

from mempage.entries import DELETED, Entry
from mempage.stores.checkpoints.compact import CompactSaver
from mempage.stores.sql.database import piecemeal


def _config(thread_id: str, namespace: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace}}


def _present(saver: CompactSaver, thread_id: str) -> dict[str, CheckpointTuple]:
    """The latest checkpoint of the graph, and of each subgraph that keeps state or is still running."""
    found = {
        name: latest for name in saver.namespaces(thread_id) if (latest := saver.get_tuple(_config(thread_id, name)))
    }
    now = found[""].checkpoint["id"] if "" in found else ""
    return {name: saved for name, saved in found.items() if ":" not in name or saved.checkpoint["id"] > now}


def is_possible(saver: CompactSaver, thread_id: str) -> bool:
    """Not if an app has a `DeltaChannel`, whose value is spread over the earlier checkpoints."""
    return not any(saved.metadata.get("counters_since_delta_snapshot") for saved in _present(saver, thread_id).values())


class _Cleaner:
    def __init__(self, changes: Mapping[str, Entry]) -> None:
        self._entries = changes
        self._gone = {entry["id"] for entry in changes.values() if entry.get("notice") == DELETED} - {""}
        self._texts = {entry["id"]: entry["text"] for entry in changes.values() if entry["id"]}

    def _is_gone(self, item: Any) -> bool:
        return isinstance(item, BaseMessage) and item.id in self._gone

    def __call__(self, value: Any) -> Any:
        if isinstance(value, BaseMessage) and value.id in self._texts:
            return value.model_copy(update={"content": self._texts[str(value.id)]})
        if type(value) is list:
            return [self(item) for item in value if not self._is_gone(item)]
        if type(value) is not dict:
            return value
        if isinstance(key := value.get("key"), str) and key in self._entries:
            return self._entries[key]
        return {name: self(item) for name, item in value.items()}

    def state(self, values: dict[str, Any], *, abandoned: bool) -> dict[str, Any]:
        new = {name: self(v) for name, v in values.items() if not (abandoned and name.startswith(("branch:", "__")))}
        if "journal" in new:
            # The prompt shows the summary, and the next step builds it again.
            for name in ("prompt", *["turn"] * abandoned):
                new.pop(name, None)
        for progress in (new.get("turn"), new.get("mempage")):
            if isinstance(progress, dict) and (heard := progress.get("heard")):
                progress["heard"] = [sum(not self._is_gone(m) for m in values.get("messages", [])[: heard[0]]), 0]
        return new


def spare_of(thread_id: str) -> str:
    """Where the new checkpoints are written, and where the old ones are deleted, while others go on."""
    return f"{thread_id} (pruned)"


def prune(saver: CompactSaver, thread_id: str, changes: Mapping[str, Entry], head: str | None) -> None:
    """`changes` has the new entries by key. The caller holds the turn lock, which an app's own graph ignores."""

    def progress(present: dict[str, CheckpointTuple]) -> Any:
        return [(saved.config, len(saved.pending_writes or ())) for saved in present.values()]

    spare, is_done = spare_of(thread_id), False
    saver.delete_thread(spare)
    while not is_done:
        present = _present(saver, thread_id)
        _write_spare(saver, thread_id, present, changes, head)
        is_done = saver.swap(thread_id, spare, lambda: progress(_present(saver, thread_id)) == progress(present))  # noqa: B023
        saver.delete_thread(spare)


def _write_spare(
    saver: CompactSaver,
    thread_id: str,
    present: dict[str, CheckpointTuple],
    changes: Mapping[str, Entry],
    head: str | None,
) -> None:
    clean = _Cleaner(changes)
    is_ours = "" in present and {"owner", "journal"} <= present[""].checkpoint["channel_values"].keys()
    journals = saver.journals(thread_id) if is_ours else ()
    record = {entry["key"]: clean(entry) for journal in journals for entry in journal}
    # A call that is gone cannot wait for approval.
    abandoned = (last := changes.get(head or "")) is not None and last["role"] == "event"
    for namespace, saved in present.items():
        if abandoned and ":" in namespace:
            continue
        config, values = (
            _config(spare_of(thread_id), namespace),
            clean.state(saved.checkpoint["channel_values"], abandoned=abandoned),
        )
        versions = saved.checkpoint["channel_versions"]
        if record and not namespace:
            config, version = _put_record(saver, config, [*record.values()], values, max(versions.values()))
            versions = versions | dict.fromkeys(("journal", "head", "owner"), version)
        # Under its old id, from which those of its tasks and interrupts are made.
        checkpoint = saved.checkpoint.copy()
        checkpoint.update({"channel_values": values, "channel_versions": versions})
        config = saver.put(config, checkpoint, saved.metadata, versions)
        writes = sorted(() if abandoned else saved.pending_writes or (), key=lambda write: write[0])
        for task, own in groupby(writes, key=lambda write: write[0]):
            saver.put_writes(
                config, [(name, clean(v)) for _, name, v in own if not (is_ours and name == "prompt")], task
            )


def _put_record(
    saver: CompactSaver, config: RunnableConfig, entries: list[Entry], state: dict[str, Any], version: Any
) -> tuple[RunnableConfig, Any]:
    """Returns the last of the new checkpoints, and the version that comes after theirs."""
    for number, journal in enumerate(piecemeal(entries), 1):
        version = saver.get_next_version(version, None)
        values = {"journal": journal, "head": journal[-1]["key"], "owner": state["owner"]}
        versions, checkpoint = dict.fromkeys(values, version), empty_checkpoint()
        # Ids order checkpoints, and these come before any that a clock has made.
        checkpoint.update({"v": 4, "id": str(UUID(int=number)), "channel_values": values, "channel_versions": versions})
        config = saver.put(config, checkpoint, {"source": "update", "step": -1, "parents": {}}, versions)
    return config, saver.get_next_version(version, None)
