"""Recall and archival memory as LangChain retrievers."""

from functools import partial
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from pydantic import Field

from mempage.flow import in_thread
from mempage.memory.archival import ArchivalMemory
from mempage.memory.recall import RecallMemory


class MemoryRetriever(BaseRetriever):
    memory: RecallMemory | ArchivalMemory
    k: int = 4
    filters: dict[str, Any] = Field(default_factory=dict)

    def _documents(self, query: str, k: int | None = None, **filters: Any) -> list[Document]:
        hits = self.memory.search(query, self.k if k is None else k, **(self.filters | filters))
        return [
            Document(
                hit.text,
                id=hit.id,
                metadata=hit.model_dump(
                    mode="json", exclude={"text", "thoughts", "calls"}, exclude_none=True
                ),
            )
            for hit in hits
        ]

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        return self._documents(query, **kwargs)

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        return await in_thread(partial(self._documents, query, **kwargs))
