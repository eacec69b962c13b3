"""`Memory`: all that an agent remembers, with no chat model needed."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, Literal, Self, Unpack, overload

from langgraph.checkpoint.base import BaseCheckpointSaver

from mempage.entries import checked_text
from mempage.errors import InputError
from mempage.knowledge import deleting, forget
from mempage.knowledge.listing import facts_of, find_fact, public_facts, public_passage
from mempage.knowledge.traces import named
from mempage.language.times import When, timestamp
from mempage.memory.archival import ArchivalMemory
from mempage.memory.core import CoreMemory
from mempage.memory.facts import FactMemory
from mempage.memory.recall import RecallMemory, placed, public_messages
from mempage.memory.tier import durable
from mempage.records import ErasureReport, Fact, Hits, ImportReport, Message, Passage, Record, ReindexReport
from mempage.runtime.flow import async_twin, in_thread
from mempage.settings import MemoryOptions, MemorySettings
from mempage.stores.agent_store import AgentStore
from mempage.stores.lease import Lease
from mempage.stores.place import agent_ids
from mempage.stores.recall.embedding import embed_later
from mempage.stores.recall.reader import ThreadMessage
from mempage.stores.sql.scopes import Scope
from mempage.stores.upkeep import erasure, jobs, redaction, retention
from mempage.stores.upkeep.reindex import reindex

__all__ = ["Memory"]

Hit = Message | Passage | Fact


class Memory:
    """The core, recall and archival memory of one agent id.

    Options: `data_dir`, `embeddings`, `timezone`, `clock`, `database_url`, `chroma_url`, `chroma_headers`.
    """

    def __init__(self, agent_id: str = "default", **options: Unpack[MemoryOptions]) -> None:
        self._lease = Lease(MemorySettings.resolve(options))
        self._lease.finish_erasures(agent_id)
        self._open(agent_id)

    def _open(self, agent_id: str) -> None:
        self.agent_id = agent_id
        # These hold the lease and not `self`, so that a dropped Memory is released at once.
        self.core = CoreMemory(self._lease, agent_id)
        self.recall = RecallMemory(self._lease, agent_id)
        self.archival = ArchivalMemory(self._lease, agent_id)
        self.facts = FactMemory(self._lease, agent_id)

    @property
    def _store(self) -> AgentStore:
        return self._lease.store(self.agent_id)

    @property
    def checkpointer(self) -> BaseCheckpointSaver[Any]:
        """mempage's own saver, for `build_graph`."""
        return self._store.storage.saver

    def agents(self) -> list[str]:
        """The ids of all agents in the same data folder or database."""
        return agent_ids(self._store.db)

    def threads(self) -> list[str]:
        return list(dict.fromkeys(thread.name for thread in self._store.threads.all()))

    @durable
    def delete_thread(self, thread: str) -> ErasureReport:
        """Destroy a thread, with the facts, notes and lines of core memory that came from it alone."""
        return deleting.delete_thread(self._store, thread)

    @durable
    def forget(self, hits: Hit | Iterable[Hit]) -> Hits[Hit]:
        """Keep these, and what was made of them, out of every prompt and search. `restore` undoes it.

        Returns the facts that it has hidden, and the messages that have lost some or all of their words.
        """
        messages, texts = self._located(hits)
        with forget.forgetting(store := self._store) as work:
            for message in messages:
                work.message(message)
            for text in texts:
                work.fact(*text)
        return _hidden_by(work, store)

    @durable
    def forget_everything(self) -> Hits[Hit]:
        """Hide every message, fact and reminder. Documents stay. `restore` undoes it."""
        with forget.forgetting(store := self._store) as work:
            work.everything()
        return _hidden_by(work, store)

    def forgotten(self) -> Hits[Hit]:
        messages, facts, passages = forget.forgotten(store := self._store)
        notes = [public_passage(store, *found) for found in passages]
        return Hits([*public_messages(store, messages), *public_facts(store, facts), *notes])

    @durable
    def restore(self, hits: Hit | Iterable[Hit]) -> None:
        messages, texts = self._located(hits)
        forget.restore(self._store, [message.name for message in messages], [(scope, text) for text, _, scope in texts])

    aforget = async_twin(forget)
    aforget_everything = async_twin(forget_everything)
    aforgotten = async_twin(forgotten)
    arestore = async_twin(restore)

    def _located(self, hits: Any) -> tuple[list[ThreadMessage], list[tuple[str, str, Scope]]]:
        """The messages; and the text, id and archive of each fact and passage."""
        given = list(hits) if isinstance(hits, Iterable) and not isinstance(hits, Record) else [hits]
        store = self._store
        if not all(isinstance(hit, Hit) for hit in given):
            raise InputError("Expected facts, messages or passages, as a list or search gives them. redact takes text.")
        texts = [
            (find_fact(store, hit.id, forgotten=True)[0].text, hit.id, store.scope("archive"))
            if isinstance(hit, Fact)
            else (store.archival.find(hit.id)[1].text, hit.id, store.archival.holder_of(hit.id).scope)
            for hit in given
            if not isinstance(hit, Message)
        ]
        return [placed(store, hit) for hit in given if isinstance(hit, Message)], texts

    @durable
    def delete_messages(self, *, before: When, all_agents: bool = False, dry_run: bool = False) -> ErasureReport:
        """Destroy older messages, and the summaries made from them. What the agent saved from them stays.

        With `all_agents`, those of every agent in the same data folder or database.
        """
        cutoff = timestamp(before, self._store.settings.timezone)
        stores = map(self._lease.store, self.agents() if all_agents else [self.agent_id])
        found = {store.agent_id: retention.survey(store, cutoff) for store in stores}
        reports = {agent: report for agent, report in found.items() if report.threads or report.passages}
        if not dry_run and all_agents:
            jobs.expire(self._store, reports, cutoff)
        elif not dry_run and reports:
            jobs.run_job(self._store, "expire", repr(cutoff))
        return ErasureReport(
            threads=sum(report.threads for report in reports.values()),
            messages=sum(report.messages for report in reports.values()),
            passages=sum(report.passages for report in reports.values()),
            unreachable_threads=tuple(name for report in reports.values() for name in report.unreachable_threads),
        )

    @durable
    def reindex(self) -> ReindexReport:
        """Rebuild the search index from checkpoints and Chroma, and embed everything anew."""
        return reindex(self._store)

    @durable
    def redact(self, text: str, *, dry_run: bool = False) -> ErasureReport:
        """Replace this text, in any letter case, with "[redacted]" in everything that the agent has stored."""
        if not (text := checked_text(text, "The text to redact")).strip():
            raise InputError("The text to redact is empty.")
        report = redaction.survey(self._store, text)
        if not dry_run:
            jobs.run_job(self._store, "redact", text)
            embed_later(self._store)
        return report

    @durable
    def erase(self, *, dry_run: bool = False) -> ErasureReport:
        """Remove the agent for good. What it shares with others stays, and the report lists it."""
        report = erasure.survey(self._store)
        if not dry_run:
            jobs.run_job(self._store, "erase")
        return report

    def export(self, path: str | os.PathLike[str] | IO[str] | IO[bytes]) -> None:
        """Write the whole agent to a file or stream. Of existing files, only an empty one or an export is replaced."""
        from mempage.transfer.exporting import export_agent

        export_agent(self._store, path)

    aexport = async_twin(export)

    @durable
    def load(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        source_agent: str | None = None,
        thread: str | None = None,
        encoding: str | None = None,
        date_order: Literal["dmy", "mdy"] | None = None,
        progress: bool | None = None,
    ) -> ImportReport:
        """Become the agent in a mempage export or a Letta Agent File, or add another program's chat history.

        `source_agent` picks one agent from a file that has several. `thread` takes all of a history.
        """
        from mempage.transfer.importing import import_file

        return import_file(self._store, path, overwrite, source_agent, thread, encoding, date_order, progress)

    @overload
    def inspect(self, path: str | os.PathLike[str]) -> Path: ...

    @overload
    def inspect(self, path: IO[str] | IO[bytes]) -> None: ...

    def inspect(self, path: Any) -> Path | None:
        """Write one HTML page of all of this memory to a stream, or to a file, whose absolute path it returns.

        Of existing files, only an empty one or such a page is replaced.
        """
        from mempage.views.inspector import write_page

        return write_page(self._store, path)

    async def ainspect(self, path: str | os.PathLike[str] | IO[str] | IO[bytes]) -> Path | None:
        return await in_thread(self.inspect, path)

    def close(self) -> None:
        self._lease.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Memory({self.agent_id!r})"

    def _repr_html_(self) -> str:
        from mempage.views.notebook import memory_html

        sizes = {
            "threads": len(self.threads()),
            "messages": self._store.scope().size,
            "passages": self.archival.count(),
        }
        return memory_html(self.agent_id, list(self.core.values()), **sizes)


def _hidden_by(work: forget.Forgetting, store: AgentStore) -> Hits[Hit]:
    messages = public_messages(store, named(store, work.messages))
    return Hits([*public_facts(store, facts_of(work.hidden())), *messages])
