"""Reads a mempage export, a Letta Agent File or plain chat history, and tells which by its content."""

import os
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path

from mempage.documents.files import MEGABYTE, checked_path, decode, read_bytes
from mempage.documents.json_text import json_values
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
from mempage.transfer.export_format import (
    BlockLine,
    Carried,
    FactLine,
    FileLine,
    MarkLine,
    MessageLine,
    Part,
    PassageLine,
    ReminderLine,
    SharedLine,
    ThreadLine,
)
from mempage.transfer.export_reader import is_header, read_export, starts_as_export, streamed
from mempage.transfer.histories import import_history
from mempage.transfer.history_files import HistoryFile
from mempage.transfer.letta_schema import LettaFile

MAX_JSON_BYTES = 500 * MEGABYTE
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
        raise InputError(f"Cannot import {storable(str(file))}. {error}") from error


def _read(path: Path, encoding: str | None = None) -> Carried | LettaFile | HistoryFile:
    if starts_as_export(path):
        return read_export(lambda: streamed(path))
    first = (history := HistoryFile(path, encoding)).first()
    if not (isinstance(first, str) or is_header(first) or letta.is_letta(first)):
        return history
    del first
    values = list(json_values(decode(read_bytes(path, MAX_JSON_BYTES), encoding)))
    # Letta wrote some files as a JSON string that holds the JSON.
    if len(values) == 1 and isinstance(values[0][1], str):
        values = list(json_values(values[0][1]))
    if not values:
        raise InputError("It is empty.")
    # An export that went through `jq --slurp`.
    if isinstance(first := values[0][1], list) and first and is_header(first[0]):
        values = list(enumerate(first, 1))
    if is_header(values[0][1]):
        return read_export(lambda: values)
    if letta.is_letta(values[0][1]):
        if len(values) > 1:
            raise InputError(f"Line {values[1][0]} comes after the end of the Agent File.")
        return letta.parse(values[0][1])
    return history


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

    def write(self, parts: Iterable[Part]) -> None:
        thread = ThreadLine(name="main")
        for kind, run in groupby(parts, key=type):
            if kind is MessageLine:
                added = add_history(self._store, thread.name, self._entries(run), skip_known=False)
                mark_consolidated(self._store, thread.name, min(thread.consolidated, added))
                self.counts["thread"] += 1
                continue
            while batch := list(islice(run, _BATCH)):
                self._add_passages([part for part in batch if isinstance(part, PassageLine)])
                self._add_files([part for part in batch if isinstance(part, FileLine)])
                self._add_notes(batch)
                for part in batch:
                    if isinstance(part, ThreadLine):
                        thread = part
                    elif isinstance(part, ReminderLine):
                        self._store.reminders.add(StoredReminder(part.id, **part.model_dump(exclude={"id", "type"})))
                        self.counts["reminder"] += 1
                    elif isinstance(part, BlockLine):
                        self._add_block(part)
                    elif isinstance(part, SharedLine):
                        what = f"block {part.label!r} of" if part.label else "archive"
                        self.left_out.append(f"the shared {what} {part.name!r} (attach it yourself)")

    def _entries(self, parts: Iterable[Part]) -> Iterator[Entry]:
        for part in parts:
            assert isinstance(part, MessageLine)
            self.counts["message"] += part.message["role"] != "summary" and "notice" not in part.message
            yield part.message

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
        store.core.create(own_owner(store.scope(create=True).id), line.label, block, history)
        self.counts["block"] += 1

    def _add_passages(self, lines: list[PassageLine]) -> None:
        if lines:
            self._store.archival.writable(None).add(
                [
                    StoredPassage(
                        line.text,
                        line.time,
                        tuple(dict.fromkeys(line.tags)),
                        line.sources,
                        line.noted,
                        line.id or "",
                    )
                    for line in lines
                ]
            )
            self.counts["passage"] += len(lines)

    def _add_notes(self, lines: list[Part]) -> None:
        store = self._store
        if facts := [StoredFact(**line.model_dump(exclude={"type"})) for line in lines if isinstance(line, FactLine)]:
            store.facts_in(store.archival.writable(None).scope).add(facts)
        marks = [Mark(**line.model_dump(exclude={"type"})) for line in lines if isinstance(line, MarkLine)]
        store.scope(create=True)
        store.marks.add(marks)

    def _add_files(self, lines: list[FileLine]) -> None:
        if lines:
            self._store.archival.writable(None).record_files((line.path, line.digest) for line in lines)
