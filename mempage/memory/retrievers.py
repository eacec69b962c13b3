"""Recall and archival memory as LangChain retrievers."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from typing import Any, Self

from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from pydantic import Field, model_validator

from mempage.records import Message, Passage
from mempage.runtime.flow import in_thread


class MemoryRetriever(BaseRetriever):
    search: Callable[..., Sequence[Message | Passage]]
    """That of a tier."""
    k: int = 4
    filters: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _known_filters(self) -> Self:
        # The form that vector stores' retrievers take.
        self.filters |= self.filters.pop("search_kwargs", {})
        self.k = self.filters.pop("k", self.filters.pop("limit", self.k))
        if unknown := self.filters.keys() - signature(self.search).parameters.keys():
            raise ValueError(f"search has no argument {min(unknown)!r}")
        return self

    def _documents(self, query: str, k: int | None = None, **filters: Any) -> list[Document]:
        hits = self.search(query, self.k if k is None else k, **(self.filters | filters))
        return [
            Document(
                hit.text,
                id=hit.id,
                metadata=hit.model_dump(mode="json", exclude={"text", "thoughts", "calls"}, exclude_none=True),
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
