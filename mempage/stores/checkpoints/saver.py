"""The async half of mempage's own checkpointer, and what it must not store."""

from asyncio import CancelledError
from collections.abc import AsyncIterator, Sequence
from itertools import islice
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)

from mempage.runtime.flow import in_thread

_HARMLESS = ("thread_id", "agent_id", "user_id", "run_id", "assistant_id", "graph_id")


def without_secrets(config: RunnableConfig) -> RunnableConfig:
    """LangGraph copies `configurable` into each checkpoint's metadata, and apps pass credentials there."""
    given = config["configurable"]
    kept = {name: value for name, value in given.items() if name in _HARMLESS or name.startswith("checkpoint_")}
    metadata = {
        name: value for name, value in (config.get("metadata") or {}).items() if name not in given.keys() - kept
    }
    return {"configurable": kept, "metadata": metadata}


class Saver(BaseCheckpointSaver[Any]):
    """Serves async callers from a thread, so one saver does for `invoke` and `ainvoke`."""

    place: dict[str, Any]
    """The options that lead to its storage."""

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await in_thread(self.get_tuple, config)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, filter=filter, before=before, limit=limit)
        while batch := await in_thread(tuple, islice(found, 50)):
            for checkpoint in batch:
                yield checkpoint

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await in_thread(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        # LangGraph notes a cancel without waiting for the write, which would then outlive the turn and its lock.
        if not any(isinstance(value, CancelledError) for _, value in writes):
            await in_thread(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await in_thread(self.delete_thread, thread_id)
