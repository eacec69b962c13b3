"""Builds the prompt from stored state."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import RunnableConfig

from mempage.entries import Shown, is_model_step, newest_turn, opening_of
from mempage.knowledge.forget import forgotten_in
from mempage.knowledge.prefetch import Recalled, prefetch, unlearned
from mempage.knowledge.reading import App, Reading, first_reading, worth_reading
from mempage.knowledge.recalled import Section, recalled_section
from mempage.language import tokens
from mempage.models.chat import ChatModel
from mempage.records import Block
from mempage.runtime.flow import Flow
from mempage.runtime.lru import Lru
from mempage.search.query import Query, parse
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import SHARED_TAG
from mempage.stores.recall.log import Log, Window
from mempage.window import eviction, prompt
from mempage.window.budget import COMPACT_AT, COMPACT_TO, WARN_AT
from mempage.window.overhead import PromptOverhead
from mempage.window.render import Group, Style, conversation, dates_of, groups_of
from mempage.window.stable import Core, stable_core

_WARNING_TOKENS = 60
# By turn. They are not stored, since they repeat words that may be erased. A turn that is resumed elsewhere has none.
_readings: Lru[Hashable, Reading] = Lru(64)


@dataclass(frozen=True)
class View:
    """A thread at one head, measured against a budget."""

    window: Window
    blocks: dict[str, Block]
    cut_blocks: frozenset[str]
    system: str
    notes: str
    groups: list[Group]
    used: int
    room: int
    tokens: dict[str, int]
    credit: int = 0
    """By how much the provider's last count showed the estimate to be too high. `room` and `tokens` allow for it."""
    core_versions: dict[str, int] | None = None
    """For the step that answers to note."""
    shown: tuple[str, ...] = ()
    """The refs of the recalled messages and passages that it has, best first."""
    reading_tokens: int = 0
    """What the turn's first reading has cost."""

    @property
    def summary(self) -> str:
        return self.window.summary.entry["text"] if self.window.summary else ""

    @property
    def summary_withdrawn(self) -> bool:
        """It told of something that is forgotten, and has to be written anew."""
        return bool(self.window.summary and not self.summary and "notice" not in self.window.summary.entry)

    @property
    def prompt_tokens(self) -> int:
        return sum(self.tokens.values()) - self.tokens["reply"]

    def messages(self) -> list[BaseMessage]:
        return [SystemMessage(self.system), *conversation(eviction.fit(self.groups, self.room), self.notes)]

    def eviction(self) -> eviction.Split | None:
        """What a compaction would do, if it would free anything."""
        split = eviction.split(self.groups, int((self.room - self.credit) * COMPACT_TO))
        return split if len(split.visible) < len(self.groups) else None

    @property
    def _warned(self) -> bool:
        recent = self.window.rows[len(self.window.rows) - self.window.since_summary :]
        return any(row.entry.get("notice") == "pressure" for row in recent)

    @property
    def must_compact(self) -> bool:
        """The warning comes first, as long as there is room for it."""
        if self.summary_withdrawn:
            return True
        if self.used <= self.room * COMPACT_AT or not self.eviction():
            return False
        return self._warned or self.used + _WARNING_TOKENS > self.room

    @property
    def must_warn(self) -> bool:
        in_range = self.room * WARN_AT <= self.used <= self.room - _WARNING_TOKENS
        return in_range and not self._warned and self.eviction() is not None

    def for_step(self, store: AgentStore) -> Shown:
        """What the prompt had. References are enough, and cannot bring back what is erased later."""
        shown = Shown(core={label: block.version for label, block in self.blocks.items() if block.value})
        # A message's short id is its row, which an import changes.
        rows = {ref: row for ref in self.shown if (row := Recalled.read(ref).row)}
        if rows:
            shown["messages"] = [list(message.name) for message in store.recall.by_row(rows.values())]
        if passages := [ref for ref in self.shown if ref not in rows]:
            shown["passages"] = passages
        if self.summary and self.window.summary:
            shown["summary"] = self.window.summary.position
        return shown

    def for_state(self) -> dict[str, Any]:
        blocks = {
            label: {"value": block.value, "version": block.version, "cut": label in self.cut_blocks}
            for label, block in self.blocks.items()
        }
        return {"prompt": {"system": self.system, "summary": self.summary}, "blocks": blocks, "tokens": self.tokens}


class Pager:
    def __init__(self, log: Log, overhead: PromptOverhead, model: ChatModel, scale: float) -> None:
        self.log, self.store, self._overhead = log, log.store, overhead
        self._cache_seconds = model.cache_seconds
        self.budget = overhead.budget(model, scale).eased()
        self.style = Style(self.budget.input, self.budget.step, model.name, overhead.speaks_by_tool)

    def prefetch(self, window: Window, began: float) -> list[str]:
        """The memories for the newest turn, as its state holds them."""
        query, asking = self._query(window, began), window.rows[opening_of(window.rows)]
        found = prefetch(self.store, query, {row.row for row in window.rows}, asking.row)
        return [one.stored() for one in found + unlearned(self.store, self.log.thread.name)]

    def read_first(
        self, window: Window, recalled: Sequence[str], began: float, model: ChatModel, config: RunnableConfig, app: App
    ) -> Flow[None]:
        opening, *rest = newest_turn(window.rows)
        key, query = self._turn_key(window, began), self._query(window, began)
        is_due = opening.entry["role"] == "user" and not any(is_model_step(row.entry) for row in rest)
        if not is_due or _readings.get(key) is not None:
            return
        rows = window.rows[: opening_of(window.rows) + 1]
        if hits := worth_reading(self.store, query, recalled, rows, has_tools=app.has_tools):
            room = self.budget.recalled(self.budget.free)
            reading = yield from first_reading(self.store, query, hits, room, model, config)
            _readings.put(key, reading.followed_by(app.instructions))

    def _turn_key(self, window: Window, began: float | None) -> Hashable:
        """It changes when anything is forgotten, corrected, redacted or erased."""
        return self.store.scope().token, window.epoch, window.rows[opening_of(window.rows)].row, began

    def view(self, head: str | None, recalled: Sequence[str] = (), began: float | None = None) -> View:
        """The clock stands still at `began`, so that each step of a turn extends the one before."""
        budget, agent = self.budget, self.store.scope()
        window = self.log.window(head, agent.epoch)
        blocks = self.store.core.all()
        core, changes, versions = (
            stable_core(self.store, window, blocks, budget.core, self._cache_seconds)
            if self._overhead.stable
            else Core(prompt.core_text(tuple(blocks.values()), budget.core))
        )
        core_tokens = core.tokens + (tokens.estimate(changes) + 2 if changes else 0)
        summary, summary_tokens = (
            prompt.summary_text(window.summary.entry["text"], budget.summary, window.summary.ref)
            if window.summary
            else ("", 0)
        )
        style, earlier = window.rendered.get("groups", (None, ()))
        dates = dates_of(window.rows, self.store.settings.timezone)
        wanted = replace(self.style, blind_until=window.blind_until, dates=dates)
        groups = groups_of(window.rows, wanted, earlier if style == wanted else ())
        window.rendered["groups"] = (wanted, groups)
        counts = (row.entry.get("tokens") for row in islice(reversed(window.rows), window.since_summary))
        credit = tokens.credit(counts, budget.prompt)
        used, room = eviction.cost(groups), budget.messages(core_tokens) + credit
        passages, tags, shared = self._archives()
        limit = budget.recalled(room - used + budget.summary - summary_tokens)
        reading = (_readings.get(self._turn_key(window, began)) if recalled and window.rows else None) or Reading()
        reading = reading if reading.tokens <= limit else reading._replace(note="")
        recalled, limit = reading.narrowed(recalled), limit - reading.tokens
        memories = self._recalled(window, recalled, began, limit, passages) if recalled else Section()
        opening = window.rows[opening_of(window.rows)].entry if window.rows else None
        is_event = opening and opening["role"] == "event" and "notice" not in opening and self._overhead.speaks_by_tool
        status = prompt.status_text(
            self._now(began),
            max(agent.size - window.searchable, 0),
            passages,
            tags,
            shared,
            prompt.AFTER_EVENT if is_event else "",
        )
        parts = {
            "instructions": self._overhead.instruction_tokens,
            "tools": budget.fixed - self._overhead.instruction_tokens,
            "core": core_tokens,
            "summary": summary_tokens,
            "messages": used if used <= room else eviction.cost(eviction.fit(groups, room)),
            "recalled": memories.tokens + reading.tokens,
            "status": tokens.estimate(status),
        }
        share = 1 - credit / max(sum(parts.values()), 2 * credit)
        return View(
            window,
            blocks,
            core.cut,
            "\n\n".join(filter(None, [self._overhead.instructions, core.text, summary])),
            "\n".join(filter(None, [memories.text, changes, status, reading.note])),
            groups,
            used,
            room,
            {part: int(cost * share) for part, cost in parts.items()} | {"reply": budget.reply},
            credit,
            versions,
            memories.refs,
            reading.spent,
        )

    def _now(self, began: float | None) -> datetime:
        return self.store.now() if began is None else self.store.local(began)

    def _query(self, window: Window, began: float | None) -> Query:
        """The message that opened the turn, parsed once."""
        text = window.rows[opening_of(window.rows)].entry["text"] if window.rows else ""
        now = self._now(began)
        if window.rendered.get("query", (None,))[0] != (key := (text, now.date(), now.utcoffset())):
            window.rendered["query"] = (key, parse(text, now))
        query: Query = window.rendered["query"][1]
        return query

    def _recalled(
        self, window: Window, recalled: Sequence[str], began: float | None, limit: int, passages: int
    ) -> Section:
        """Written once a turn, and again if its room or the archives change. Forgetting drops the window."""
        key = (tuple(recalled), began, passages, window.summary)
        section: Section
        written, section = window.rendered.get("recalled", (None, Section()))
        if written != key or section.tokens > limit:
            query, thinks = self._query(window, began), self._overhead.speaks_by_tool
            section = recalled_section(self.store, list(map(Recalled.read, recalled)), query, limit, thinks=thinks)
            window.rendered["recalled"] = (key, section)
        return section

    def _archives(self) -> tuple[int, list[str], list[str]]:
        """How many passages there are, their commonest tags, and the tags that share one."""
        archives, for_lessons = self.store.archival, self._overhead.lessons_archive
        attached = archives.attached()
        scopes = [self.store.scope("archive"), *(scope for scope, _ in attached)]
        forgotten = [passage for scope in scopes if scope.size for passage in forgotten_in(self.store, scope)]
        return (
            sum(scope.size for scope in scopes) - len(forgotten),
            archives.top_tags(scopes, (tag for passage in forgotten for tag in passage.tags)),
            [SHARED_TAG + scope.name for scope, read_only in attached if not read_only and scope.name != for_lessons],
        )
