"""Writes an agent to one file."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any, get_args

from mempage.documents.writing import Destination, destination
from mempage.errors import ConflictError, NotFoundError
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import Archive
from mempage.stores.recall.log import Log
from mempage.stores.recall.marks import MessageMark
from mempage.transfer.export_format import FORMAT, VERSION

Lines = Iterator[dict[str, Any]]
_OPENING = re.compile(rb'\W*\{"format": ?"mempage"')
# Some tools split lines at these too.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def export_agent(store: AgentStore, to: Destination) -> None:
    # A mistyped id must not replace a good backup with an empty one.
    if not store.scope().exists:
        raise NotFoundError(f"There is no agent {store.agent_id!r} to export.")
    with destination(to, "an export", _OPENING) as file:
        _write(file, [{"format": FORMAT, "version": VERSION, "agent": store.agent_id}])
        count = sum(_write(file, part(store)) for part in (_blocks, _shared, _reminders, _threads, _archive, _facts))
        _write(file, [{"type": "end", "lines": count}])


def _write(file: IO[str], lines: Iterable[dict[str, Any]]) -> int:
    count = 0
    for line in lines:
        text = json.dumps(line, ensure_ascii=False)
        file.write((text if text.isascii() else text.translate(_LINE_BREAKS)) + "\n")
        count += 1
    return count


def _blocks(store: AgentStore) -> Lines:
    blocks = store.core
    for row, block in blocks.stored(with_shared=False).values():
        yield {
            "type": "block",
            **block.model_dump(include={"label", "description", "limit", "read_only"}),
            "history": [dict(past) | {"time": past.time.timestamp()} for past in blocks.versions(row)],
        }


def _shared(store: AgentStore) -> Lines:
    for block in store.core.all().values():
        if block.shared:
            yield {"type": "shared", "name": block.shared, "label": block.label, "read_only": block.read_only}
    for scope, read_only in store.archival.attached():
        yield {"type": "shared", "name": scope.name, "label": None, "read_only": read_only}


def _reminders(store: AgentStore) -> Lines:
    for reminder in store.reminders.all(forgotten=True):
        fields = reminder._asdict()
        yield {"type": "reminder", "id": fields.pop("uid"), **fields}


def _threads(store: AgentStore) -> Lines:
    names: set[str] = set()
    for thread in store.threads.all():
        # One given to `Agent` and one given to the graph may be called the same.
        name = f"{thread.name} ({thread.id})" if thread.name in names else thread.name
        names.add(name)
        yield {"type": "thread", "name": name, "consolidated": thread.consolidated}
        parent = ""
        for row in Log(store, thread).entries():
            if row.entry["parent"] != parent:
                raise ConflictError(
                    f"Thread {thread.name!r} was forked during the export, or its index has a gap. "
                    "Export again, if need be after `mempage reindex`."
                )
            parent = row.entry["key"]
            # Keys follow from the rest, and that of a redacted message is a hash of what it used to say.
            yield {"type": "message", "message": {k: v for k, v in row.entry.items() if k not in ("key", "parent")}}
        for mark in store.marks.of(*get_args(MessageMark), thread=thread.name):
            yield {"type": "mark", **mark._asdict(), "thread": name}


def _archive(store: AgentStore) -> Lines:
    archive = Archive(store, store.scope("archive"))
    # Read first: a file that is ingested meanwhile must not be listed without its passages.
    files = archive.files()
    for page in archive.pages():
        for filed in page:
            fields = {name: getattr(filed, name) for name in ("text", "time", "tags", "sources", "noted")}
            yield {"type": "passage", "id": filed.uid, **fields}
    for path, digest in files:
        yield {"type": "file", "path": path, "digest": digest}


def _facts(store: AgentStore) -> Lines:
    # In the order in which they were told, since the first telling gives a fact its id.
    for fact in sorted(store.facts.all(), key=lambda fact: fact.row):
        yield {"type": "fact", **{name: value for name, value in fact._asdict().items() if name != "row"}}
