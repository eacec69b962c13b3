"""`memory.archival`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, overload

from mempage.entries import checked_name, checked_text
from mempage.errors import InputError
from mempage.flow import in_thread
from mempage.memory.tier import Tier, checked_limit
from mempage.records import Hits, IngestReport, Passage
from mempage.stores.archival.passages import Archives, StoredPassage, checked_passage, checked_tags
from mempage.stores.finding import find_passages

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
        store, labels = self._store, checked_tags(tags)
        if not isinstance(texts, Iterable) or isinstance(texts, Mapping | bytes):
            raise InputError(
                f"archival.add takes text or a list of texts, not {type(texts).__name__}. ingest reads files."
            )
        now = store.now().timestamp()
        drafts = [
            StoredPassage(checked_passage(text), now, labels) for text in ([texts] if isinstance(texts, str) else texts)
        ]
        archive = Archives(store).writable(shared)
        ids = [f.uid for start in range(0, len(drafts), _BATCH) for f in archive.add(drafts[start : start + _BATCH])]
        return ids[0] if isinstance(texts, str) else ids

    def ingest(
        self,
        path: str | os.PathLike[str],
        tags: Sequence[str] | None = None,
        *,
        shared: str | None = None,
        progress: bool | None = None,
        encoding: str | None = None,
    ) -> IngestReport:
        """Bring the archive in line with a file or a folder. A file that fails is listed in the report.

        A progress bar shows on a terminal or in Jupyter, unless `progress` says otherwise. `encoding`
        overrules the one that is detected for text files.
        """
        from mempage.documents.ingest import ingest

        return ingest(Archives(self._store).writable(shared), path, checked_tags(tags), progress, encoding)

    def get(self, id: str) -> Passage:
        archives = Archives(self._store)
        return archives.public(*archives.find(id))

    def update(self, id: str, text: str | None = None, tags: Sequence[str] | None = None) -> Passage:
        text = self.get(id).text if text is None else checked_passage(text)
        Archives(self._store).holder_of(id).edit(id, text, None if tags is None else checked_tags(tags))
        return self.get(id)

    def delete(self, id: str) -> None:
        Archives(self._store).holder_of(id).edit(id, None)

    def search(self, query: str = "", limit: int = 10, tags: Sequence[str] | None = None) -> Hits[Passage]:
        """Best first, over the agent's own and attached archives. A hit has all of `tags`."""
        store = self._store
        found = find_passages(store, checked_text(query, "The query"), checked_tags(tags), checked_limit(limit))
        return Hits(Archives(store).public(hit.scope, hit.filed, hit.score) for hit in found)

    async def asearch(self, query: str = "", limit: int = 10, tags: Sequence[str] | None = None) -> Hits[Passage]:
        return await in_thread(partial(self.search, query, limit, tags))

    def count(self) -> int:
        return sum(scope.size for scope in Archives(self._store).visible())

    def attach(self, shared: str, read_only: bool = False) -> None:
        Archives(self._store).attach(checked_name(shared, "A shared name"), read_only)

    def detach(self, shared: str) -> None:
        Archives(self._store).detach(shared)

    def as_retriever(self, k: int = 4, **filters: Any) -> "BaseRetriever":
        """`filters` are those of `search`."""
        from mempage.memory.retrievers import MemoryRetriever

        return MemoryRetriever(memory=self, k=k, filters=filters)
