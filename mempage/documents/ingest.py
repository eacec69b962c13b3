"""Brings an archive in line with a file or a folder.

A file's digest is recorded last, once its passages are stored and those that it no longer says are gone.
So whatever stops a run, the next one takes up that file again, and embeds only what is missing.
"""

import hashlib
import os
from collections.abc import Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mempage.documents.blocks import Block, Unread
from mempage.documents.chunks import chunks
from mempage.documents.files import checked_encoding, checked_path, is_gone, read_bytes, walk
from mempage.documents.progress import Show, progress_bar
from mempage.documents.readers import MAX_FILE_BYTES, blocks_of, length_of, reader_for
from mempage.entries import storable
from mempage.errors import InputError
from mempage.models.embeddings import Matrix
from mempage.records import IngestReport
from mempage.stores.archival.passages import Archive, StoredPassage
from mempage.stores.facts import digest_of

# A batch ends at either limit, which the default embedder reaches in a few seconds.
_BATCH = 1024
_BATCH_CHARS = 150_000
_UNFINISHED = ""
# Goes up when the readers improve, so that files are read again.
_READING = 4
_NAMED_PARTS = 20


def ingest(
    archive: Archive,
    path: str | os.PathLike[str],
    tags: tuple[str, ...],
    progress: bool | None,
    encoding: str | None = None,
) -> IngestReport:
    checked_encoding(encoding)
    given = checked_path(path)
    if not os.path.exists(given):
        raise InputError(f"There is no file or folder {storable(str(given))}.")
    named = not given.is_dir()
    # A link to a file is cited by its own name, as it is when its folder is ingested.
    root = given.parent.resolve() / given.name if named else given.resolve()
    store, scope = archive.store, archive.scope

    def found() -> Iterable[tuple[Path, str | None]]:
        return [(root, None)] if named else walk(root, skip=store.settings.data_dir.resolve())

    with (
        store.storage.locks.hold(f"ingest:{scope.kind}:{scope.name}"),
        progress_bar(progress, lambda: sum(_size(file, named) for file, _ in found()), "Ingesting", "passages") as show,
        ThreadPoolExecutor(1, "mempage-ingest") as writer,
    ):
        run = _Run(archive, tags, encoding, show, writer)
        for file, problem in found():
            run.take(file, problem, named)
        run.flush()
        run.wait()
        if not named:
            run.drop_gone(root)
    return IngestReport(**{name: getattr(run, name) for name in IngestReport.model_fields})


def _size(file: Path, named: bool) -> int:
    """Its weight in the progress bar."""
    with suppress(OSError, InputError):
        reader_for(file, named=named)
        return size if (size := file.stat().st_size) <= MAX_FILE_BYTES else 0
    return 0


class _Read(NamedTuple):
    """A file whose last passages may still wait in the batch."""

    path: str
    digest: str
    says: set[str]


class _Run:
    """Batches span files, since writing each small file alone would cost more than embedding it.

    One batch is written while the next is embedded.
    """

    def __init__(
        self, archive: Archive, tags: tuple[str, ...], encoding: str | None, show: Show, writer: Executor
    ) -> None:
        self._encoding = encoding
        self._archive, self._tags, self._show, self._writer = archive, tags, show, writer
        self._writing: Future[None] | None = None
        self._drafts: list[StoredPassage] = []
        self._read: list[_Read] = []
        self._chars, self._bytes = 0, 0.0
        self.files = self.unchanged = self.added = self.removed = 0
        self.failed: dict[str, str] = {}
        self.no_text: dict[str, str] = {}

    def take(self, file: Path, problem: str | None, named: bool) -> None:
        path, after = str(file), self._bytes + _size(file, named)
        try:
            if problem or storable(path) != path:
                raise InputError(problem or "Its name is not valid Unicode. Rename it.")
            digest, blocks = self._changed_blocks(file, named)
        except InputError as error:
            self.failed[storable(path)] = str(error)
        else:
            self.files += 1
            if blocks is None:
                self.unchanged += 1
            else:
                self._read.append(_Read(path, digest, self._queue(path, blocks, after - self._bytes)))
        self._bytes = after
        if len(self._read) >= _BATCH:
            self.flush()
        elif not (self._drafts or self._writing):
            self._show(self._bytes, self.added)

    def _changed_blocks(self, file: Path, named: bool) -> tuple[str, list[Block] | None]:
        reader = reader_for(file, named=named)
        data = read_bytes(file, MAX_FILE_BYTES)
        # With the tags, so that a run with new ones reaches the passages of an unchanged file.
        digest = digest_of(repr((hashlib.sha256(data).hexdigest(), sorted(self._tags), self._encoding, _READING)))
        unchanged = self._archive.digest_on_record(str(file)) == digest
        return digest, None if unchanged else blocks_of(reader, data, self._encoding)

    def _queue(self, path: str, blocks: list[Block], size: float) -> set[str]:
        store = self._archive.store
        says: set[str] = set()
        now, length, end = store.now().timestamp(), sum(map(length_of, blocks)), self._bytes + size
        for page, chunk in chunks(blocks, store.embedder.count_tokens):
            self._bytes = min(end, self._bytes + size * len(chunk) / (length or 1))
            if (digest := digest_of(chunk)) not in says:
                says.add(digest)
                self._drafts.append(StoredPassage(chunk, now, self._tags, {path: page}, noted=False))
                self._chars += len(chunk)
                if len(self._drafts) >= _BATCH or self._chars >= _BATCH_CHARS:
                    self.flush()
        parts = [storable(block.what) for block in blocks if isinstance(block, Unread)]
        if len(parts) > _NAMED_PARTS:
            parts[_NAMED_PARTS:] = [f"and {len(parts) - _NAMED_PARTS:,} more"]
        if parts or not says:
            self.no_text[path] = ", ".join(parts) if says else "the whole file"
        return says

    def flush(self) -> None:
        drafts, read = self._drafts, self._read
        self._drafts, self._read, self._chars = [], [], 0
        vectors = self._archive.embed_new(drafts) if drafts else {}
        self.wait()
        self._show(self._bytes, self.added + len(vectors))
        self._writing = self._writer.submit(self._write, drafts, vectors, read)

    def wait(self) -> None:
        if self._writing:
            self._writing.result()

    def _write(self, drafts: list[StoredPassage], vectors: dict[str, Matrix], read: list[_Read]) -> None:
        if drafts:
            # Or a file that is put back as it was, after a run that stopped here, would pass for unchanged.
            self._archive.record_files((path, _UNFINISHED) for path in {path for d in drafts for path in d.sources})
            new = {draft.text for draft in drafts}
            new -= self._archive.by_text(list(new)).keys()
            self._archive.add(drafts, vectors=vectors)
            self.added += len(new)
        for file in read:
            if stale := [row for row, digest in self._archive.cited(file.path) if digest not in file.says]:
                self._archive.record_files([(file.path, _UNFINISHED)])
                self.removed += self._archive.uncite(file.path, stale)
        self._archive.record_files((file.path, file.digest) for file in read)

    def drop_gone(self, folder: Path) -> None:
        prefix = storable(os.path.join(folder, ""))
        for path in filter(is_gone, (path for path, _ in self._archive.files(prefix))):
            self._archive.record_files([(path, _UNFINISHED)])
            self.removed += self._archive.uncite(path, [row for row, _ in self._archive.cited(path)])
            self._archive.drop_file(path)
