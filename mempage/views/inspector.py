"""One self-contained HTML page of an agent's memory. The files in page/ draw it in the browser."""

import base64
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from importlib.resources import files
from itertools import islice
from pathlib import Path
from string import Template
from typing import Any

from mempage.documents.files import checked_path
from mempage.documents.writing import private_file
from mempage.entries import DELETED, Entry, is_model_step, own_args, thoughts_of, to_json, well_formed
from mempage.errors import NotFoundError
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import Archive
from mempage.stores.facts import Fact, is_forgotten, stands
from mempage.stores.recall.log import Log
from mempage.stores.recall.marks import Kind, identity
from mempage.tools.reminders import when_text
from mempage.views.diffs import diff

MAX_TEXT_CHARS = 1_000_000
_MARKS: tuple[Kind, ...] = ("outdated", "refused", "forgotten")
_ROWS_PER_TAG = 500
_SCRIPTS = ("dom.js", "chart.js", "main.js")

Rows = Iterator[dict[str, Any]]


def write_page(store: AgentStore, path: str | os.PathLike[str]) -> Path:
    """Only its owner can read the file. Returns its absolute path."""
    target = checked_path(path)
    if not store.scope().exists:
        raise NotFoundError(f"There is no agent {store.agent_id!r} to inspect.")
    style, script = _asset("style.css"), "\n".join(map(_asset, _SCRIPTS))
    fields = {"style": style, "script": script, "style_hash": _hash(style), "script_hash": _hash(script)}
    top, bottom = (Template(half).substitute(fields) for half in _asset("page.html").split("<!-- data -->"))
    parts = {"about": _about, "blocks": _blocks, "versions": _versions, "messages": _messages, "passages": _passages}
    with private_file(target) as file:
        file.write(top)
        for name, rows in (parts | {"reminders": _reminders}).items():
            file.writelines(_tags(name, rows(store)))
        file.write(bottom)
    return target.absolute()


def _asset(name: str) -> str:
    return (files("mempage.views") / "page" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    """By which the page's security policy allows this style or script and nothing else."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _tags(part: str, rows: Rows) -> Iterable[str]:
    while batch := [{name: value for name, value in row.items() if value} for row in islice(rows, _ROWS_PER_TAG)]:
        # With no "<" in it, no text can end the element.
        data = well_formed(json.dumps(batch, ensure_ascii=False, separators=(",", ":"))).replace("<", "\\u003c")
        yield f'<script type="application/json" data-part="{part}">{data}</script>\n'


def _cut(text: str) -> str:
    more = len(text) - MAX_TEXT_CHARS
    return f"{text[:MAX_TEXT_CHARS]}… ({more:,} more characters)" if more > 0 else text


def _about(store: AgentStore) -> Rows:
    yield {"agent": store.agent_id, "written": f"{store.now():%Y-%m-%d %H:%M %Z}"}


def _blocks(store: AgentStore) -> Rows:
    return (block.model_dump() for block in store.core.all().values())


def _reminders(store: AgentStore) -> Rows:
    reminders = store.reminders
    for reminder in map(reminders.public, reminders.all()):
        yield {"time": when_text(reminder), **reminder.model_dump(include={"id", "text", "thread"})}


def _versions(store: AgentStore) -> Rows:
    blocks = store.core
    for label, (row, _) in blocks.stored().items():
        before = ""
        for past in blocks.versions(row):
            if past.value or before:
                change = {"label": label, "time": f"{past.time:%Y-%m-%d %H:%M}", "diff": diff(before, past.value)}
                yield change | past.model_dump(include={"version", "author", "message"})
            before = past.value


def _messages(store: AgentStore) -> Rows:
    marked = {(mark.thread, mark.message): mark.kind for kind in _MARKS for mark in store.marks.of(kind)}
    sources = {fact.source for fact in store.facts.all()}
    for thread in store.threads.all():
        for row in Log(store, thread).entries():
            name = (thread.name, identity(row.entry))
            about = {"mark": marked.get(name), "source": name in sources and "\0".join(name)}
            if row.entry.get("notice") != DELETED:
                yield {"thread": thread.name, **about, **_message(store, row.entry)}


def _message(store: AgentStore, entry: Entry) -> dict[str, Any]:
    calls = [(call["name"], _cut(to_json(own_args(call)))) for call in entry.get("calls", ()) if "sent" not in call]
    return {
        "role": entry["role"],
        "time": f"{store.local(entry['time']):%Y-%m-%d %H:%M}",
        "name": entry.get("name"),
        "text": _cut(entry["text"]),
        "thoughts": list(map(_cut, thoughts_of(entry))),
        "calls": calls,
        "id": calls and entry["id"],
        "tokens": entry.get("tokens"),
        "at": is_model_step(entry) and entry["time"],
        "notice": entry.get("notice"),
        "failed": entry.get("failed"),
        "attachments": len(entry.get("media", ())),
    }


def _passages(store: AgentStore) -> Rows:
    for scope in store.archival.visible():
        for page in Archive(store, scope).pages():
            facts = store.facts_in(scope).by_text(filed.text for filed in page)
            for filed in page:
                yield {
                    "id": filed.uid,
                    "time": f"{store.local(filed.time):%Y-%m-%d %H:%M}",
                    "text": filed.text,
                    "tags": filed.tags,
                    "sources": [path + f", page {page}" * bool(page) for path, page in filed.sources.items()],
                    "shared": scope.kind == "shared" and scope.name,
                    "history": [_telling(store, fact) for fact in facts[filed.text]],
                    "state": "forgotten"
                    if is_forgotten(told := facts[filed.text])
                    else not stands(told) and "outdated",
                }


def _telling(store: AgentStore, fact: Fact) -> dict[str, Any]:
    until = "" if fact.until is None else f" until {store.local(fact.until):%Y-%m-%d}"
    span = f"From {store.local(fact.since):%Y-%m-%d}{until}"
    return {"span": span, "successor": fact.successor, "source": "\0".join(fact.source)}
