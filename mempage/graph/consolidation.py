"""Sleep-time consolidation: the same graph with memory tools only, reading what was said since its last pass.

Each piece runs on a scratch thread named after the place where it ends, so a later pass can resume it.
"""

from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

from langchain_core.runnables import RunnableConfig

from mempage.entries import EDIT_TOOLS, is_searchable
from mempage.entries.convert import event_message
from mempage.events import Consolidation, MemoryEdit
from mempage.graph.guard import AgentGraph
from mempage.graph.wiring import wire
from mempage.knowledge.forget import checksum, overtaking
from mempage.language import tokens
from mempage.language.markup import shown
from mempage.nodes.run import THREAD_NAME
from mempage.runtime.forks import cached_property
from mempage.settings import AgentSettings
from mempage.stores.agent_store import AgentStore
from mempage.stores.lease import Lease
from mempage.stores.locks import consolidation_lock, turn_lock
from mempage.stores.recall.log import Log
from mempage.stores.recall.reader import ThreadMessage
from mempage.stores.recall.threads import Thread, thread_id_for
from mempage.stores.recall.upkeep import delete_thread
from mempage.tools.hits import message_line
from mempage.tools.outcome import TRANSCRIPT_ENDS
from mempage.window.after_turn import AfterTurn
from mempage.window.spec import AgentSpec, consolidation_spec

_FRAME_TOKENS = 40


class Consolidator:
    def __init__(self, settings: AgentSettings, lease: Lease) -> None:
        self._settings = settings
        self._lease = lease

    @cached_property
    def _spec(self) -> AgentSpec:
        return consolidation_spec(self._settings, self._lease)

    @cached_property
    def _graph(self) -> AgentGraph:
        return wire(self._spec, self._lease.storage.saver)

    def run_if_due(self, agent_id: str) -> None:
        every = self._settings.consolidate_every
        if every and self._lease.store(agent_id).threads.unconsolidated_turns(every) >= every:
            self.run(agent_id)

    def run(self, agent_id: str) -> Consolidation:
        store = self._lease.store(agent_id)
        threads = store.threads
        edits: list[MemoryEdit] = []
        read = 0
        with store.storage.locks.hold(consolidation_lock(agent_id)):
            for scratch in threads.all(hidden=True):
                if scratch.hidden:
                    self._finish(store, scratch.name, None, edits, self._basis(store))
            for thread in threads.all():
                basis = None
                while basis != self._basis(store) and (current := threads.find(thread.thread_id)):
                    basis = self._basis(store)
                    for end, lines in self._pieces(store, current):
                        if not self._finish(store, f"consolidation:{thread.id}:{end}", lines, edits, basis):
                            break
                        read += len(lines)
        return Consolidation(messages=read, edits=edits)

    def _basis(self, store: AgentStore) -> tuple[int, int]:
        """A piece is read again if the window turns out smaller, or if something is forgotten meanwhile."""
        return self._spec.models.get().window, checksum(store)

    def _pieces(self, store: AgentStore, thread: Thread) -> Iterator[tuple[int, list[str]]]:
        # Room is left for a model that counts more tokens than we estimate.
        limit = self._spec.overhead.budget(self._spec.models.get(), 1.2).eased().input - _FRAME_TOKENS
        lines: list[str] = []
        used = end = 0
        recall = store.recall
        for row in Log(store, thread).entries(thread.consolidated):
            is_read = is_searchable(row.entry) and row.entry.get("name") not in EDIT_TOOLS
            found = recall.shown([ThreadMessage(thread.name, row)] if is_read else [])
            for message in (one for one in found if not recall.outdated([one.name])):
                heading, text = message_line(store, message)
                line = heading + shown(text, limit - tokens.estimate(heading) - 2, row.ref)
                if (used := used + tokens.estimate(line) + 1) > limit and lines:
                    yield end, lines
                    lines, used = [], tokens.estimate(line) + 1
                lines.append(line)
            end = row.position
        if lines:
            yield end, lines

    def _finish(
        self, store: AgentStore, name: str, lines: list[str] | None, edits: list[MemoryEdit], basis: tuple[int, int]
    ) -> bool:
        """Run a piece or, with no lines, resume it. Says whether it now counts as read."""
        threads = store.threads
        thread_id = thread_id_for(store.agent_id, f"\0{name}")
        config: RunnableConfig = {"configurable": {"thread_id": thread_id, THREAD_NAME: (name, thread_id)}}
        state = None if lines else self._graph.get_state(config)
        _, thread, end = name.split(":")
        # A piece of a thread that has been deleted since is not read on.
        started = bool(lines or (state and state.created_at and threads.names([int(thread)])))
        if started and not lines and (scratch := threads.find(thread_id)):
            started = not any(overtaking(store, row.row) for row in islice(Log(store, scratch).entries(), 1))
        if started and self._basis(store) == basis:
            threads.open(thread_id, name, ours=True, hidden=True)
            read = next(one for one in threads.all() if one.id == int(thread))
            last = next(Log(store, read).entries(int(end) - 1), None)
            config["configurable"][TRANSCRIPT_ENDS] = last and last.entry["time"]
            source: Any = {"messages": [event_message("\n".join(lines))]} if lines else None
            context = {"agent_id": store.agent_id}
            events: Any = self._graph.stream(source, config, context=context, stream_mode=["custom", "updates"])
            with closing(events):
                for mode, event in events:
                    if mode == "custom" and event["type"] == "memory_edit":
                        edits.append(MemoryEdit(**event))
                    elif mode == "updates" and checksum(store) != basis[1]:
                        break
        if done := started and self._basis(store) == basis:
            threads.mark_consolidated(int(thread), int(end))
        with store.storage.locks.hold(turn_lock(thread_id)):
            if scratch := threads.find(thread_id):
                delete_thread(store, scratch)
        return done


def after_turn_for(settings: AgentSettings, lease: Lease, consolidator: Consolidator) -> AfterTurn:
    return AfterTurn(settings, lease, consolidator.run_if_due if settings.consolidate_every else None)
