"""Reads a mempage export, a Letta Agent File or plain chat history, and tells which by its content."""

import os
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from mempage.documents.files import checked_path
from mempage.documents.json_text import JsonStream
from mempage.documents.readers import is_document
from mempage.entries import Entry, checked_name, storable
from mempage.errors import InputError
from mempage.records import Block, BlockVersion, ImportReport
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import StoredPassage
from mempage.stores.core import own_owner
from mempage.stores.facts import StoredFact
from mempage.stores.recall.embedding import embed_batch
from mempage.stores.recall.history import add_history
from mempage.stores.recall.marks import Mark
from mempage.stores.reminders import StoredReminder
from mempage.stores.upkeep.staging import mark_consolidated, staged
from mempage.transfer import letta
from mempage.transfer.downloads import Download
from mempage.transfer.export_format import BlockLine, Carried, MessageLine, PassageLine, ThreadLine
from mempage.transfer.export_reader import is_header, read_export
from mempage.transfer.histories import import_history
from mempage.transfer.history_files import HistoryFile
from mempage.transfer.letta_schema import LettaFile

# Damage further on in an export must not pass for another encoding.
_EXPORT_SAMPLE = 10_000
_BATCH = 256

FilePath = str | os.PathLike[str]


def import_file(
    store: AgentStore,
    path: FilePath,
    overwrite: bool,
    source_agent: str | None,
    thread: str | None,
    encoding: str | None,
    date_order: str | None,
    progress: bool | None,
) -> ImportReport:
    """History is added, all of it to `thread` if one is named.

    An agent replaces this one, if it is empty or with `overwrite`.
    """
    if thread is not None:
        checked_name(thread, "A thread's name")
    if date_order not in (None, "dmy", "mdy"):
        raise InputError(f'date_order is "dmy" or "mdy", not {date_order!r}.')
    with _naming(path) as file:
        if isinstance(content := _read(file, encoding), HistoryFile):
            day_first = date_order == "dmy" if date_order else None
            return import_history(store, content, thread, day_first, progress)
        return _load(store, _agent(store, content, source_agent), overwrite)


def agent_name_in(path: FilePath, encoding: str | None = None) -> str | None:
    """None for chat history, and for a Letta file whose agents are on a par."""
    with _naming(path) as file:
        content = _read(file, encoding)
    if isinstance(content, LettaFile):
        return (agent.name or None) if (agent := letta.main_agent(content)) else None
    return None if isinstance(content, HistoryFile) else content.name


@contextmanager
def _naming(path: FilePath) -> Iterator[Path]:
    file = checked_path(path)
    try:
        yield file
    except InputError as error:
        hint = " To add a document, use archival.ingest (mempage archive ingest)." if is_document(file) else ""
        raise InputError(f"Cannot import {storable(str(file))}. {error}{hint}") from error


def _read(path: Path, encoding: str | None) -> Carried | LettaFile | HistoryFile:
    download = Download(path, encoding)
    with closing(download.values()) as values:
        if not (first := next(values, None)):
            raise InputError("It is empty.")
        content = first.content
        if is_header(content):
            return read_export(content, partial(download.values, _EXPORT_SAMPLE))
        # Letta wrote some files as a JSON string that holds the JSON.
        if isinstance(content, str):
            content = next((value.content for value in JsonStream(content)), None)
        if not letta.is_letta(content):
            return HistoryFile(download)
        if more := next(values, None):
            raise InputError(f"Line {more.line} comes after the end of the Agent File.")
    return letta.parse(content)


def _agent(store: AgentStore, content: Carried | LettaFile, source_agent: str | None) -> Carried:
    if isinstance(content, LettaFile):
        return letta.read_letta(store, content, source_agent)
    if source_agent not in (None, content.name):
        raise InputError(f"Its agent is {content.name!r}, not {source_agent!r}.")
    return content


def _load(store: AgentStore, carried: Carried, overwrite: bool) -> ImportReport:
    # Read to the end first, so that a flaw in the last line shows before an hour of embedding.
    deque(carried.parts(), maxlen=0)
    with staged(store, overwrite=overwrite) as stage:
        writer = _Writer(stage, _authors(store, carried.name))
        writer.write(carried.parts())
        passages = stage.scope("archive").size
    while embed_batch(store, 512):
        pass
    if twins := writer.counts["passage"] - passages:
        writer.left_out.append(f"{twins:,} passage(s) with the same text as another")
    return ImportReport(
        blocks=writer.counts["block"],
        threads=writer.counts["thread"],
        messages=writer.counts["message"],
        passages=passages,
        reminders=writer.counts["reminder"],
        left_out=(*carried.left_out, *writer.left_out),
    )


def _authors(store: AgentStore, old_name: str | None) -> dict[str, str]:
    """What the agent wrote under its old id stays its own under the new one."""
    if old_name in (None, "app", "letta"):
        return {}
    return dict(zip(replace(store, agent_id=str(old_name)).authors, store.authors, strict=True))


class _Writer:
    def __init__(self, store: AgentStore, authors: dict[str, str]) -> None:
        self._store, self._authors = store, authors
        self.counts: Counter[str] = Counter()
        self.left_out: list[str] = []

    def write(self, parts: Iterable[Any]) -> None:
        self._store.scope(create=True)
        thread = ThreadLine(name="main")
        for kind, run in groupby(parts, key=lambda part: part.type):
            if kind == "thread":
                *_, thread = run
            elif kind == "message":
                added = add_history(self._store, thread.name, map(self._counted, run), skip_known=False)
                mark_consolidated(self._store, thread.name, min(thread.consolidated, added))
                self.counts["thread"] += 1
            else:
                while batch := list(islice(run, _BATCH)):
                    self._add(kind, batch)
                    self.counts[kind] += len(batch)

    def _counted(self, line: MessageLine) -> Entry:
        self.counts["message"] += line.message["role"] != "summary" and "notice" not in line.message
        return line.message

    def _add(self, kind: str, batch: list[Any]) -> None:
        store = self._store
        fields = (line.model_dump(exclude={"type", "id"}) for line in batch)
        match kind:
            case "passage":
                store.archival.writable(None).add(list(map(_passage, batch)))
            case "file":
                store.archival.writable(None).record_files((line.path, line.digest) for line in batch)
            case "fact":
                store.facts_in(store.archival.writable(None).scope).add([StoredFact(**fact) for fact in fields])
            case "mark":
                store.marks.add([Mark(**mark) for mark in fields])
            case "reminder":
                for line, reminder in zip(batch, fields, strict=True):
                    store.reminders.add(StoredReminder(line.id, **reminder))
            case "block":
                for line in batch:
                    self._add_block(line)
            case "shared":
                for line in batch:
                    what = f"block {line.label!r} of" if line.label else "archive"
                    self.left_out.append(f"the shared {what} {line.name!r} (attach it yourself)")

    def _add_block(self, line: BlockLine) -> None:
        store = self._store
        history = [
            BlockVersion(
                version=past.version,
                value=past.value,
                author=self._authors.get(past.author, past.author),
                time=store.local(past.time),
                message=past.message,
            )
            for past in line.history
        ]
        block = Block(limit=line.limit, description=line.description, read_only=line.read_only)
        store.core.create(own_owner(store.scope().id), line.label, block, history)


def _passage(line: PassageLine) -> StoredPassage:
    return StoredPassage(line.text, line.time, tuple(dict.fromkeys(line.tags)), line.sources, line.noted, line.id or "")
