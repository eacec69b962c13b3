"""Removes one string from everything that an agent has stored."""

import json
from collections.abc import Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
from pydantic import BaseModel

from mempage.context.markup import defuse
from mempage.entries import StoredEntry, storable
from mempage.errors import EmbeddingError
from mempage.records import ErasureReport
from mempage.stores import embedding
from mempage.stores.agent_store import AgentStore, Scope
from mempage.stores.archival.passages import Archive, Archives, StoredPassage, batch_of
from mempage.stores.core import Blocks, own_owner
from mempage.stores.locks import turn_lock
from mempage.stores.recall.log import Log, search_text
from mempage.stores.recall.threads import Thread, Threads

MARK = "[redacted]"
# Fields that hold the structure together. Nobody's words are in them, unless they are a tool's arguments.
_STRUCTURE = frozenset(
    "id role key parent head owner type call_id tool_call_id notice next stop_reason heard source step".split()
)


class Redactor:
    def __init__(self, text: str) -> None:
        # Also as tools' JSON, error messages and the prompt spell it.
        spellings = {text, storable(text), defuse(text), repr(text)[1:-1]}
        spellings |= {json.dumps(text, ensure_ascii=ascii_only)[1:-1] for ascii_only in (True, False)}
        self._spellings = sorted(spellings, key=len, reverse=True)
        self._mark = "" if text in MARK else MARK

    def text(self, text: str) -> str:
        for spelling in self._spellings:
            if spelling in text:
                text = text.replace(spelling, self._mark)
                # The mark and its neighbours, or the two sides of a gap, can spell it anew.
                while spelling in text:
                    text = text.replace(spelling, "")
        return text

    def __call__(self, value: Any, free: bool = False) -> Any:
        """`value` itself if nothing in it changes. In `free` data, keys are words too."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, int | float) and free and not isinstance(value, bool):
            return value if (text := self.text(str(value))) == str(value) else text
        if isinstance(value, dict):
            pairs = [
                (key, item)
                if key in _STRUCTURE and not free
                else (self(key) if free else key, self(item, free or key == "args"))
                for key, item in value.items()
            ]
            same = all(a is b[0] and value[a] is b[1] for a, b in zip(value, pairs, strict=True))
            return value if same else dict(pairs)
        if type(value) in (list, tuple):
            items = [self(item, free) for item in value]
            return value if all(a is b for a, b in zip(value, items, strict=True)) else type(value)(items)
        if isinstance(value, BaseModel):
            before = dict(value)
            return value if (after := self(before)) is before else value.model_copy(update=after)
        if is_dataclass(value) and not isinstance(value, type):
            before = {field.name: getattr(value, field.name) for field in fields(value) if field.init}
            return value if (after := self(before)) is before else replace(value, **after)
        return value

    def passage(self, filed: StoredPassage) -> StoredPassage:
        return replace(
            filed,
            text=self.text(filed.text) or "…",
            tags=tuple(dict.fromkeys(map(self.text, filed.tags))),
            sources={self.text(path): page for path, page in filed.sources.items()},
        )


def _archives(store: AgentStore) -> list[Scope]:
    attached = [scope for scope, read_only in Archives(store).attached() if not read_only]
    return [scope for scope in [store.scope("archive"), *attached] if scope.exists]


def _blocks(store: AgentStore) -> list[int]:
    shared = [row for row, block in Blocks(store).stored().values() if block.shared and not block.read_only]
    return store.db.column("SELECT id FROM blocks WHERE owner = ?", own_owner(store.scope().id)) + shared


def _changed_versions(store: AgentStore, redactor: Redactor) -> list[tuple[str, int, int]]:
    return [
        (redactor.text(version.value), row, version.version)
        for row in _blocks(store)
        for version in Blocks(store).versions(row)
        if redactor.text(version.value) != version.value
    ]


def _changed_rows(log: Log, redactor: Redactor) -> Iterator[tuple[StoredEntry, StoredEntry, bool]]:
    for page in log.pages():
        for row, searchable in page:
            if (entry := redactor(row.entry)) is not row.entry:
                yield row, StoredEntry(row.row, entry), searchable


def _changed_passages(archive: Archive, redactor: Redactor) -> list[tuple[StoredPassage, StoredPassage]]:
    return [(old, new) for page in archive.pages() for old in page if (new := redactor.passage(old)) != old]


def survey(store: AgentStore, text: str) -> ErasureReport:
    redactor, threads = Redactor(text), Threads(store)
    counts = {thread: sum(1 for _ in _changed_rows(Log(store, thread), redactor)) for thread in threads.all()}
    kept = [
        f"block {block.label} of {block.shared}"
        for block in Blocks(store).all().values()
        if block.shared and block.read_only and text in block.value
    ]
    kept += [
        f"archive {scope.name}"
        for scope, read_only in Archives(store).attached()
        if read_only and _changed_passages(Archive(store, scope), redactor)
    ]
    versions = _changed_versions(store, redactor)
    return ErasureReport(
        threads=sum(map(bool, counts.values())),
        messages=sum(counts.values()),
        block_versions=len(versions),
        passages=sum(len(_changed_passages(Archive(store, scope), redactor)) for scope in _archives(store)),
        shared_kept=tuple(kept),
        unreachable_threads=tuple(
            thread.thread_id
            for thread, count in counts.items()
            if (count or versions) and not threads.is_reachable(thread)
        ),
    )


def redact(store: AgentStore, text: str) -> None:
    """Each part can be repeated, and none depends on what an earlier run knew."""
    redactor, db, agent, threads = Redactor(text), store.db, store.scope(), Threads(store)
    _redact_blocks(store, redactor)
    cleaned = {_redact_thread(store, thread, redactor) for thread in threads.all(hidden=True)}
    for scope in _archives(store):
        with store.holding(scope):
            _redact_archive(Archive(store, store.fresh(scope)), redactor)
    # A turn that was running may have saved the text, and a later one may have found it.
    for thread in threads.all(hidden=True):
        if thread not in cleaned:
            _redact_thread(store, thread, redactor)
    _redact_blocks(store, redactor)
    for key, result in db.rows("SELECT key, result FROM receipts WHERE agent = ?", agent.id):
        if (changed := redactor.text(result)) != result:
            db.run("UPDATE receipts SET result = ? WHERE agent = ? AND key = ?", changed, agent.id, key)
    with store.holding(agent):
        _drop_stale_vectors(store, store.fresh(agent))


def _redact_thread(store: AgentStore, thread: Thread, redactor: Redactor) -> Thread | None:
    """Returns the thread as it was when it was clean."""
    db, keywords, log = store.db, store.storage.keywords, Log(store, thread)
    with store.storage.locks.hold(turn_lock(thread.thread_id)):
        if Threads(store).is_reachable(thread):
            store.storage.saver.rewrite(thread.thread_id, redactor)
        with store.holding(store.scope()):
            for old, new, searchable in _changed_rows(log, redactor):
                with db.transaction():
                    log.overwrite(new)
                    db.run("UPDATE scopes SET epoch = epoch + 1 WHERE id = ?", thread.agent)
                    if searchable:
                        keywords.remove("messages", thread.agent, [(old.row, search_text(old.entry))])
                        keywords.add("messages", thread.agent, [(new.row, search_text(new.entry))])
                        db.run("UPDATE messages SET unembedded = 1 WHERE id = ?", new.row)
        return Threads(store).find(thread.thread_id)


def _redact_blocks(store: AgentStore, redactor: Redactor) -> None:
    with store.db.transaction():
        store.db.run_many(
            "UPDATE block_versions SET value = ? WHERE block = ? AND version = ?",
            _changed_versions(store, redactor),
        )
        for row, description in store.db.rows("SELECT id, description FROM blocks WHERE id IN (*)", _blocks(store)):
            store.db.run("UPDATE blocks SET description = ? WHERE id = ?", redactor.text(description), row)


def _drop_stale_vectors(store: AgentStore, scope: Scope) -> None:
    """Keep only the vectors of messages that still say what was embedded. The rest are made anew later."""

    def batches() -> Iterator[embedding.Batch]:
        for batch in store.storage.vectors.pages(scope, "embeddings"):
            good = set(
                store.db.column(
                    "SELECT id FROM messages WHERE id IN (*) AND unembedded = 0", list(map(int, batch["ids"]))
                )
            )
            keep = [at for at, key in enumerate(batch["ids"]) if int(key) in good]
            yield {"ids": [batch["ids"][at] for at in keep], "embeddings": batch["embeddings"][keep]}

    if scope.exists:
        embedding.replace(store, scope, batches(), scope.embedder)


def _redact_archive(archive: Archive, redactor: Redactor) -> None:
    store, scope = archive.store, archive.scope

    def embedded(text: str) -> Any:
        try:
            vector = store.embedder.documents([text])[0]
            embedding.check_embedder(store, scope, len(vector))
        except EmbeddingError as error:
            # Removing the text matters more. Keywords still find the passage, and reindex mends this.
            store.embedder.warn_once(error)
            return np.ones(scope.dimension or 1, dtype=np.float32)
        return vector

    def batches() -> Iterator[embedding.Batch]:
        for batch in store.storage.vectors.pages(scope, "embeddings", "documents"):
            held = dict(zip(batch["ids"], zip(batch["documents"], batch["embeddings"], strict=True), strict=True))
            page = [redactor.passage(filed) for filed in archive.by_uid(batch["ids"])]
            yield batch_of(page, [held[f.uid][1] if held[f.uid][0] == f.text else embedded(f.text) for f in page])

    # Rebuilt even if no passage has the text now: one that was edited or deleted may have had it.
    embedding.replace(store, scope, batches(), scope.embedder)
    with store.db.transaction():
        archive.index(_changed_passages(archive, redactor))
        for path in store.db.column("SELECT path FROM files WHERE scope = ?", scope.id):
            if redactor.text(path) != path:
                store.db.run("DELETE FROM files WHERE scope = ? AND path = ?", scope.id, path)
