"""Erases, redacts and rebuilds an archive. The caller holds its scope, and each step can be repeated."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from mempage.errors import StorageError
from mempage.stores import embedding
from mempage.stores.archival.passages import Archive, StoredPassage, batch_of
from mempage.stores.facts import Facts
from mempage.stores.redactor import Redactor
from mempage.stores.sql.database import piecemeal
from mempage.stores.vectors.backend import Batch

_DERIVED = ("passage_tags", "tag_counts", "citations")


def erase(archive: Archive) -> None:
    for page in archive.pages():
        for piece in piecemeal(page, 20):
            # Only to spare others one long wait. What fails here goes below.
            with suppress(StorageError):
                archive.index([(filed, None) for filed in piece])
    with archive.store.dropping(archive.scope):
        for table in ("passages", *_DERIVED, "files", "facts", "archive_links"):
            archive.store.db.run(f"DELETE FROM {table} WHERE scope = ?", archive.scope.id)


def _redacted(filed: StoredPassage, redactor: Redactor) -> StoredPassage:
    tags = tuple(dict.fromkeys(map(redactor.text, filed.tags)))
    sources = {redactor.text(path): page for path, page in filed.sources.items()}
    return replace(filed, text=redactor.text(filed.text) or "…", tags=tags, sources=sources)


def _is_piece(filed: StoredPassage) -> bool:
    return bool(filed.sources) or "pasted" in filed.tags


def changed_by(redactor: Redactor, archive: Archive) -> list[tuple[StoredPassage, StoredPassage]]:
    changes: dict[int, tuple[StoredPassage, StoredPassage]] = {}
    before = None
    for old in (old for page in archive.pages() for old in page):
        new = _redacted(old, redactor)
        if before and _is_piece(old) and _is_piece(before[0]):
            first, second = redactor.across(before[1].text, new.text)
            if second != new.text:
                changes[before[0].row], new = (before[0], replace(before[1], text=first)), replace(new, text=second)
        before = (old, new)
        if new != old:
            changes[old.row] = before
    return list(changes.values())


def redact(archive: Archive, redactor: Redactor) -> None:
    facts = Facts(archive.store, archive.scope)
    for piece in piecemeal(changed_by(redactor, archive), 20):
        with archive.store.db.transaction():
            archive.index(piece)
            for old, new in piece:
                facts.reword(old.text, new.text)
    facts.redact(redactor.text)
    for path, _ in archive.files():
        if redactor.text(path) != path:
            archive.drop_file(path)
    # Even if no passage has the text now: one that was edited or deleted may have had it.
    drop_stale_vectors(archive)


def drop_stale_vectors(archive: Archive) -> None:
    """Leaves in Chroma only what SQL still says. A passage that has changed is embedded again later."""
    store, scope = archive.store, archive.scope

    def batches() -> Iterator[Batch]:
        for batch in store.storage.vectors.pages(scope, "embeddings", "documents"):
            held = dict(zip(zip(batch["ids"], batch["documents"], strict=True), batch["embeddings"], strict=True))
            page = archive.by_uid(batch["ids"])
            archive.mark_unembedded([filed.uid for filed in page if (filed.uid, filed.text) not in held])
            same = [filed for filed in page if (filed.uid, filed.text) in held]
            yield batch_of(same, [held[filed.uid, filed.text] for filed in same])

    embedding.replace(store, scope, batches(), scope.embedder)


def rebuild(archive: Archive) -> None:
    store, scope, db = archive.store, archive.scope, archive.store.db
    try:
        for batch in store.storage.vectors.pages(scope, "documents", "metadatas"):
            with db.transaction():
                for uid, text, metadata in zip(batch["ids"], batch["documents"], batch["metadatas"], strict=True):
                    archive.save(StoredPassage.of((0, scope.id, uid, metadata["time"], metadata["details"], text)))
    except StorageError:
        # A damaged collection is rebuilt from the copy in SQL. One that is only out of reach fails below.
        if not db.row("SELECT 1 FROM passages WHERE scope = ? LIMIT 1", scope.id):
            raise
    with db.transaction():
        store.storage.keywords.purge("passages", scope.id)
        for table in _DERIVED:
            db.run(f"DELETE FROM {table} WHERE scope = ?", scope.id)
        db.run("UPDATE scopes SET size = 0 WHERE id = ?", scope.id)
        for page in archive.pages():
            archive.index([(None, filed) for filed in page])
    if store.embedder.enabled:
        batches = (batch_of(page, store.embedder.documents([f.text for f in page])) for page in archive.pages())
        embedding.replace(store, scope, batches, store.embedder.identity)
        db.run("UPDATE passages SET unembedded = 0 WHERE scope = ? AND unembedded = 1", scope.id)
