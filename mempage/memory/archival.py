"""`memory.archival`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from mempage.entries import checked_name, checked_text
from mempage.errors import InputError
from mempage.knowledge.corrections import file_texts, reword
from mempage.knowledge.deleting import delete_passages
from mempage.knowledge.listing import public_passage, remembered_passage
from mempage.knowledge.tiers import Knowledge
from mempage.language.times import When, timestamp
from mempage.memory.tier import Tier, checked_limit, durable
from mempage.records import Hits, IngestReport, Passage
from mempage.runtime.flow import async_twin
from mempage.search.finding import find_passages, passages_out
from mempage.stores.archival.passages import StoredPassage, checked_passage, checked_tags

if TYPE_CHECKING:
    from langchain_core.retrievers import BaseRetriever

_BATCH = 512


class _Filing(TypedDict, total=False):
    shared: str | None
    time: When | None
    replaces: str | None


class ArchivalMemory(Tier):
    """Notes and documents. `shared` names an attached archive to write to, instead of the agent's own."""

    @overload
    def add(self, texts: str, tags: Sequence[str] | None = None, **more: Unpack[_Filing]) -> str: ...  # type: ignore[overload-overlap]

    @overload
    def add(self, texts: Iterable[str], tags: Sequence[str] | None = None, **more: Unpack[_Filing]) -> list[str]: ...

    @durable
    def add(
        self,
        texts: str | Iterable[str],
        tags: Sequence[str] | None = None,
        *,
        shared: str | None = None,
        time: When | None = None,
        replaces: str | None = None,
    ) -> str | list[str]:
        """Returns an id for a text, or ids for several. A text that is there already keeps its id.

        `time` is when it began to hold. The passage that it `replaces` then ceased to, and is kept as history.
        """
        store, labels = self._store, checked_tags(tags)
        if not isinstance(texts, Iterable) or isinstance(texts, Mapping | bytes):
            raise InputError(
                f"archival.add takes text or a list of texts, not {type(texts).__name__}. ingest reads files."
            )
        since = store.now().timestamp() if time is None else timestamp(time, store.settings.timezone)
        given = [texts] if isinstance(texts, str) else texts
        drafts = [StoredPassage(checked_passage(text), since, labels) for text in given]
        batches = (drafts[start : start + _BATCH] for start in range(0, len(drafts), _BATCH))
        ids = [filed.uid for batch in batches for filed in file_texts(store, batch, shared, replaces=replaces)]
        return ids[0] if isinstance(texts, str) else ids

    @durable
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

        return ingest(self._store.archival.writable(shared), path, checked_tags(tags), progress, encoding)

    def get(self, id: str) -> Passage:
        """Also one that holds no longer."""
        return public_passage(self._store, *remembered_passage(self._store, id))

    @durable
    def update(self, id: str, text: str | None = None, tags: Sequence[str] | None = None) -> Passage:
        """Mend a passage in place. For something that has changed, `add` with `replaces` keeps the history."""
        store, new = self._store, self.get(id).text if text is None else checked_passage(text)
        scope, old = store.archival.find(id)
        knowledge, labels = Knowledge(store, scope=scope), None if tags is None else checked_tags(tags)
        store.archival.holder_of(id).edit(id, new, labels, done=lambda _: reword(knowledge, old.text, new))
        return self.get(id)

    @durable
    def delete(self, id: str | Iterable[str]) -> None:
        """Remove one passage or several, also from the files. That rewrites the archive's vectors, once a call."""
        delete_passages(self._store, list(id) if isinstance(id, Iterable) and not isinstance(id, str) else [id])

    def search(
        self, query: str = "", limit: int = 10, tags: Sequence[str] | None = None, *, as_of: When | None = None
    ) -> Hits[Passage]:
        """What holds now, or held at `as_of`, best first. A hit has all of `tags`. Attached archives count too."""
        store, query = self._store, checked_text(query, "The query")
        then = None if as_of is None else timestamp(as_of, store.settings.timezone, end=True)
        found = find_passages(store, query, checked_tags(tags), checked_limit(limit), as_of=then)
        return Hits(public_passage(store, hit.scope, hit.filed, hit.score, then) for hit in found)

    asearch = async_twin(search)

    def count(self) -> int:
        """Of the passages that hold now."""
        scopes = self._store.archival.visible()
        return sum(scope.size for scope in scopes) - len(passages_out(self._store, scopes))

    @durable
    def attach(self, shared: str, read_only: bool = False) -> None:
        self._store.archival.attach(checked_name(shared, "A shared name"), read_only)

    @durable
    def detach(self, shared: str) -> None:
        self._store.archival.detach(shared)

    def as_retriever(self, k: int = 4, **filters: Any) -> "BaseRetriever":
        """`filters` are those of `search`."""
        from mempage.memory.retrievers import MemoryRetriever

        return MemoryRetriever(search=self.search, k=k, filters=filters)
