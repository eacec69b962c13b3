"""Clears away what is left of deleted threads and passages: their vectors, and the copies that other parts hold."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mempage.entries import EDIT_TOOLS, FORGET, LOOKUP_TOOLS, Entry
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival import upkeep as archival
from mempage.stores.archival.passages import Archive
from mempage.stores.recall import upkeep as recall
from mempage.stores.recall.log import Log
from mempage.stores.redactor import Redactor

_HIT = re.compile(r"^([mpf][0-9a-f]+) \(", re.MULTILINE)


class Deleted(NamedTuple):
    """What has left SQL. As JSON, it is the text of the job."""

    threads: bool = False
    archives: Sequence[int] = ()
    ids: Sequence[str] = ()
    """Of passages and facts."""
    lines: Sequence[str] = ()
    """Of core memory."""


def cited_by(entry: Entry) -> list[str]:
    """The ids of the messages, passages and facts that the result of a search or a read quotes."""
    if entry["role"] != "tool" or entry.get("name") not in (*LOOKUP_TOOLS, FORGET):
        return []
    return _HIT.findall(f"{str(entry.get('args', {}).get('id')).strip()} (\n{entry['text']}")


def sweep(store: AgentStore, deleted: Deleted) -> None:
    """It can be repeated. The caller holds the consolidation lock."""
    recall.delete_threads(store, hidden_only=True)
    if deleted.threads:
        recall.drop_stale_vectors(store)
    for scope in store.archival.changeable():
        if scope.id in deleted.archives:
            with store.holding(scope) as scope:
                archival.drop_stale_vectors(Archive(store, scope))
    lines = _absent(deleted.lines, [block.value for block in store.core.all().values()])
    if lines:
        store.core.redact(Redactor(*lines).text)
        store.redact_receipts(Redactor(*lines).text)
    logs = [Log(store, thread) for thread in store.threads.all()]
    # Old prompts and the results of memory tools are copies. What somebody has said on another thread stays.
    having = [row.entry for log in logs if lines for row, _ in recall.changed_by(Redactor(*lines), log)]
    lines = _absent(lines, [entry for entry in having if entry.get("name") not in LOOKUP_TOOLS | EDIT_TOOLS])
    for log in logs:
        if copies := [*lines, *_results_quoting(log, deleted)]:
            recall.redact(store, log.thread, Redactor(*copies))


def _absent(texts: Sequence[str], values: object) -> list[str]:
    return [text for text in texts if Redactor(text)(values) is values]


def _results_quoting(log: Log, deleted: Deleted) -> Iterator[str]:
    ids = set(deleted.ids)
    for row in log.every_entry("tool"):
        refs = cited_by(row.entry)
        rows = {int(ref[1:]) for ref in refs if deleted.threads and re.fullmatch(r"m\d{1,16}", ref)}
        left = log.store.db.column("SELECT id FROM messages WHERE id IN (*)", list(rows)) if rows else []
        if not row.entry.get("failed") and (len(left) < len(rows) or ids.intersection(refs)):
            yield row.entry["text"]
