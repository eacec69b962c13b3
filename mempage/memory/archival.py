"""`memory.archival`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, overload

from mempage.context.entries import checked_name, checked_text
from mempage.errors import InputError
from mempage.flow import in_thread
from mempage.memory.tier import Tier, checked_limit
from mempage.records import Hits, IngestReport, Passage
from mempage.stores.finding import find_passages
from mempage.stores.passages import Archives, Filed, checked_passage, checked_tags

if TYPE_CHECKING:
    from langchain_core.retrievers import BaseRetriever

_BATCH = 512


class ArchivalMemory(Tier):
    """Notes and documents. `shared` names an attached archive to write to, instead of the agent's own."""

    @overload
    def add(self, texts: str, tags: Sequence[str] | None = None, *, shared: str | None = None) -> str: ...  # type: ignore[overload-overlap]

    @overload
    def add(
        self, texts: Iterable[str], tags: Sequence[str] | None = None, *, shared: str | None = None
    ) -> list[str]: ...

    def add(
        self, texts: str | Iterable[str], tags: Sequence[str] | None = None, *, shared: str | None = None
    ) -> str | list[str]:
        """Returns an id for a text, or ids for several. A text that is there already keeps its id."""
        space, labels = self._space, checked_tags(tags)
        if not isinstance(texts, Iterable) or isinstance(texts, Mapping | bytes):
            raise InputError(
                f"archival.add takes text or a list of texts, not {type(texts).__name__}. ingest reads files."
            )
        now = space.now().timestamp()
        drafts = [Filed(checked_passage(text), now, labels) for text in ([texts] if isinstance(texts, str) else texts)]
        archive = Archives(space).writable(shared)
        ids = [f.uid for start in range(0, len(drafts), _BATCH) for f in archive.add(drafts[start : start + _BATCH])]
        return ids[0] if isinstance(texts, str) else ids

    def ingest(
        self,
        path: str | os.PathLike[str],
        tags: Sequence[str] | None = None,
        *,
        shared: str | None = None,
        progress: bool | None = None,
    ) -> IngestReport:
        """Bring the archive in line with a file or a folder. A file that fails is listed in the report.

        A progress bar shows on a terminal or in Jupyter, unless `progress` says otherwise.
        """
        from mempage.documents.ingest import ingest

        return ingest(Archives(self._space).writable(shared), path, checked_tags(tags), progress)

    def get(self, id: str) -> Passage:
        archives = Archives(self._space)
        return archives.public(*archives.find(id))

    def update(self, id: str, text: str | None = None, tags: Sequence[str] | None = None) -> Passage:
        text = self.get(id).text if text is None else checked_passage(text)
        Archives(self._space).holder_of(id).edit(id, text, None if tags is None else checked_tags(tags))
        return self.get(id)

    def delete(self, id: str) -> None:
        Archives(self._space).holder_of(id).edit(id, None)

    def search(self, query: str = "", limit: int = 10, tags: Sequence[str] | None = None) -> Hits[Passage]:
        """Best first, over the agent's own and attached archives. A hit has all of `tags`."""
        space = self._space
        found = find_passages(space, checked_text(query, "The query"), checked_tags(tags), checked_limit(limit))
        return Hits(Archives(space).public(hit.scope, hit.filed, hit.score) for hit in found)

    async def asearch(self, query: str = "", limit: int = 10, tags: Sequence[str] | None = None) -> Hits[Passage]:
        return await in_thread(partial(self.search, query, limit, tags))

    def count(self) -> int:
        return sum(scope.size for scope in Archives(self._space).visible())

    def attach(self, shared: str, read_only: bool = False) -> None:
        Archives(self._space).attach(checked_name(shared, "A shared name"), read_only)

    def detach(self, shared: str) -> None:
        Archives(self._space).detach(shared)

    def as_retriever(self, k: int = 4, **filters: Any) -> "BaseRetriever":
        """`filters` are those of `search`."""
        from mempage.interop.retrievers import MemoryRetriever

        return MemoryRetriever(memory=self, k=k, filters=filters)
