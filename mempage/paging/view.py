"""Builds the prompt from stored state."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage

from mempage.context import eviction, prompt, tokens
from mempage.context.budget import COMPACT_AT, COMPACT_TO, WARN_AT
from mempage.context.markup import section
from mempage.context.render import Group, Style, conversation, groups_of
from mempage.entries import opening_of
from mempage.errors import NotFoundError
from mempage.models.chat import ChatModel
from mempage.paging.frame import Frame
from mempage.records import Block
from mempage.stores.archival.passages import SHARED_TAG, Archives
from mempage.stores.core import Blocks
from mempage.stores.recall.log import Log, Window, read_ref
from mempage.tools.hits import Line, fitted, message_line, passage_line

_WARNING_TOKENS = 60
_RECALLED_FRAME_TOKENS = 14
_RECALLED_HIT_TOKENS = 200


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

    @property
    def summary(self) -> str:
        return self.window.summary.entry["text"] if self.window.summary else ""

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
        if self.used <= self.room * COMPACT_AT or not self.eviction():
            return False
        return self._warned or self.used + _WARNING_TOKENS > self.room

    @property
    def must_warn(self) -> bool:
        in_range = self.room * WARN_AT <= self.used <= self.room - _WARNING_TOKENS
        return in_range and not self._warned and self.eviction() is not None

    def for_state(self) -> dict[str, Any]:
        blocks = {
            label: {"value": block.value, "version": block.version, "cut": label in self.cut_blocks}
            for label, block in self.blocks.items()
        }
        return {"prompt": {"system": self.system, "summary": self.summary}, "blocks": blocks, "tokens": self.tokens}


class Pager:
    def __init__(self, log: Log, frame: Frame, model: ChatModel, scale: float) -> None:
        self.log, self.store, self._frame = log, log.store, frame
        self.budget = frame.budget(model, scale).eased()
        self._style = Style(self.budget.input, self.budget.step, model.name, frame.speaks_by_tool)

    def view(self, head: str | None, recalled: Sequence[str] = (), began: float | None = None) -> View:
        """The clock stands still at `began`, so that each step of a turn extends the one before."""
        budget, agent = self.budget, self.store.scope()
        window = self.log.window(head, agent.epoch)
        blocks = Blocks(self.store).all(agent.id)
        core = prompt.core_text(tuple(blocks.values()), budget.core)
        summary, summary_tokens = (
            prompt.summary_text(window.summary.entry["text"], budget.summary, window.summary.ref)
            if window.summary
            else ("", 0)
        )
        style, earlier = window.rendered.get("groups", (None, ()))
        wanted = replace(self._style, blind_until=window.blind_until) if window.blind_until else self._style
        groups = groups_of(window.rows, wanted, earlier if style == wanted else ())
        window.rendered["groups"] = (wanted, groups)
        counts = (row.entry.get("tokens") for row in islice(reversed(window.rows), window.since_summary))
        credit = tokens.credit(counts, budget.prompt)
        used, room = eviction.cost(groups), budget.messages(core.tokens) + credit
        memories = self._recalled(recalled, window) if recalled else ""
        status = self._status(agent.id, agent.size - window.searchable, began)
        parts = {
            "instructions": self._frame.instruction_tokens,
            "tools": budget.fixed - self._frame.instruction_tokens,
            "core": core.tokens,
            "summary": summary_tokens,
            "messages": used if used <= room else eviction.cost(eviction.fit(groups, room)),
            "recalled": tokens.estimate(memories) if memories else 0,
            "status": tokens.estimate(status),
        }
        share = 1 - credit / max(sum(parts.values()), 2 * credit)
        return View(
            window,
            blocks,
            core.cut,
            "\n\n".join(filter(None, [self._frame.instructions, core.text, summary])),
            f"{memories}\n{status}".lstrip(),
            groups,
            used,
            room,
            {part: int(cost * share) for part, cost in parts.items()} | {"reply": budget.reply},
            credit,
        )

    def _status(self, agent: int, out_of_view: int, began: float | None) -> str:
        archives = Archives(self.store)
        attached = archives.attached(agent)
        scopes = [self.store.scope("archive"), *(scope for scope, _ in attached)]
        return prompt.status_text(
            self.store.now() if began is None else self.store.local(began),
            max(out_of_view, 0),
            sum(scope.size for scope in scopes),
            archives.top_tags(scopes),
            [SHARED_TAG + scope.name for scope, read_only in attached if not read_only],
        )

    def _recalled(self, refs: Sequence[str], window: Window) -> str:
        lines = [line for ref in refs if (line := self._line(ref))]
        query = window.rows[opening_of(window.rows)].entry["text"] if window.rows else None
        text = fitted(self.store, lines, query, self.budget.prefetch - _RECALLED_FRAME_TOKENS, _RECALLED_HIT_TOKENS)
        return text and section("RECALLED", text)

    def _line(self, ref: str) -> Line | None:
        if row := read_ref(self.store, ref):
            return message_line(self.store, row)
        try:
            return passage_line(self.store, *Archives(self.store).find(ref))
        except NotFoundError:
            return None
