"""Output for a terminal. Stored text is never read as markup, and cannot send escape sequences."""

import difflib
import logging
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from rich.console import Console
from rich.table import Table
from rich.text import Text as RichText

from mempage import events, records
from mempage.entries import EDIT_TOOLS, to_json
from mempage.views.notebook import notes_on

if TYPE_CHECKING:
    from rich.status import Status

# Control characters but tab and newline, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PREVIEW_CHARS = 400
_BAR_WIDTH = 30

_out = Console(highlight=False, soft_wrap=True)
_err = Console(highlight=False, soft_wrap=True, stderr=True)


def _safe(text: str, style: str = "") -> RichText:
    return RichText(_UNSAFE.sub(lambda found: "" if found[0] == "\r" else "\ufffd", text), style)


def _preview(text: str, limit: int = _PREVIEW_CHARS) -> str:
    return text if len(text) <= limit else text[:limit] + "…"


def show(text: str, style: str = "", end: str = "\n") -> None:
    if _out.is_terminal:
        _out.print(_safe(text, style), end=end)
    else:
        # Rich would turn tabs into spaces.
        print(_safe(text).plain, end=end, flush=True)


def note(text: str) -> None:
    _err.print(_safe(text, "dim"))


def complain(error: Exception) -> None:
    _err.print(_safe("mempage: " + " ".join(str(error).split()), "red"))


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _err.print(_safe(f"warning: {record.getMessage()}", "yellow"))


def show_warnings() -> None:
    # A console that cannot encode Chinese should show marks, not crash.
    for stream in (sys.stdin, sys.stdout):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    logger = logging.getLogger("mempage")
    if not any(isinstance(handler, _Warnings) for handler in logger.handlers):
        logger.addHandler(_Warnings(logging.WARNING))


def call_text(call: records.ToolUse | events.ToolCall) -> str:
    return _safe(f"{call.name}({', '.join(f'{name}={to_json(value)}' for name, value in call.args.items())})").plain


def show_diff(before: str, after: str) -> None:
    for line in list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=0, lineterm=""))[2:]:
        if not line.startswith("@@"):
            show(f"  {line[0]} {_preview(line[1:])}", "green" if line[0] == "+" else "red")


def show_edit(edit: events.MemoryEdit) -> None:
    show(f"  {edit.tier} memory, {edit.target}:", "dim")
    show_diff(edit.before, edit.after)


class TurnPrinter:
    """Shows a turn's events as they come."""

    def __init__(self) -> None:
        self._mid_line = False
        self._said = False
        self._spinner: Status | None = None

    def __enter__(self) -> Self:
        if _out.is_terminal:
            self._spinner = _out.status("")
            self._spinner.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._clear()

    def _clear(self) -> None:
        if self._spinner:
            self._spinner.stop()
            self._spinner = None
        if self._mid_line:
            show("")
            self._mid_line = False

    def _speak(self, text: str) -> None:
        if not self._mid_line:
            self._clear()
            show("agent> ", "bold green", end="")
            text = text.lstrip("\n")
        show(text, end="")
        self._mid_line = self._said = True

    def show(self, event: events.Event) -> None:
        if isinstance(event, events.Text):
            self._speak(event.text)
            return
        if isinstance(event, events.Reply) and event.text and not self._said:
            self._speak(event.text)
        self._clear()
        match event:
            case events.Thought():
                show(f"  ({_preview(event.text)})", "dim italic")
            case events.Retract():
                show("  (that was not the reply)", "yellow")
            case events.ToolCall() if event.name not in EDIT_TOOLS:
                show(f"  {_preview(call_text(event), 200)}", "dim")
            case events.ToolResult() if event.failed:
                show(f"  {_preview(event.text, 200)}", "dim red")
            case events.MemoryEdit():
                show_edit(event)
            case events.Compaction():
                show(f"  {event.evicted} messages left the window for the summary", "dim")
            case events.Reply():
                show_ending(event)


def show_ending(reply: events.Reply) -> None:
    if reply.stop_reason == "max_steps":
        note(f"Stopped after {reply.steps} steps{'' if reply.text else ', with no reply'}.")
    for call in reply.pending:
        note(f"Waiting for approval: {_preview(call_text(call))}")


def show_pending(calls: Sequence[records.ToolUse]) -> None:
    show("\n".join(map(call_text, calls)) or "Nothing is waiting.")


def show_blocks(blocks: Sequence[records.Block]) -> None:
    for block in blocks:
        about = [f"{len(block.value)}/{block.limit}", f"version {block.version}"]
        about += [f"shared as {block.shared}"] * bool(block.shared) + ["read-only"] * block.read_only
        show(f"{block.label} ({', '.join(about)})", "bold")
        show("\n".join(f"  {line}" for line in block.value.splitlines()) or "  (empty)")


def show_history(versions: Sequence[records.BlockVersion]) -> None:
    before = ""
    for version in versions:
        show(f"version {version.version}, {version.time:%Y-%m-%d %H:%M}, by {version.author}", "bold")
        show_diff(before, version.value)
        before = version.value


def show_context(context: events.Context, *, prompt: bool) -> None:
    if prompt:
        show(f"{context}\n")
    for part, count in {**context.tokens, "free": max(context.window - context.total, 0)}.items():
        bar = "█" * -(-count * _BAR_WIDTH // context.window)
        show(f"  {part:<13}{count:>7,}  {bar}".rstrip(), "dim" if part == "free" else "")
    show(f"  {'window':<13}{context.window:>7,}  tokens, estimated", "bold")


def show_hits(hits: Sequence[records.Message | records.Passage | records.Fact], *, whole: bool = False) -> None:
    for hit in hits:
        if isinstance(hit, records.Message):
            who = hit.role if hit.role == "tool" else hit.name or hit.role
            show(f"{hit.time:%Y-%m-%d %H:%M} {hit.thread} {who}{' (outdated)' * hit.outdated}: ", "dim", end="")
        elif isinstance(hit, records.Fact):
            show(f"{hit.id} {', '.join(notes_on(hit))}", "dim")
        else:
            about = [hit.id, hit.source, f"p.{hit.page}" if hit.page else None]
            about += [*(f"#{tag}" for tag in hit.tags), hit.shared and f"shared:{hit.shared}"]
            about += [f"(held from {hit.time:%Y-%m-%d} to {hit.until:%Y-%m-%d})"] if hit.until else []
            show(" ".join(filter(None, about)), "dim")
        show(hit.text if whole else _preview(hit.text))
        if isinstance(hit, records.Fact) and hit.quote:
            show(f"  “{_preview(hit.quote)}”", "dim")
    if not hits:
        note("Nothing found.")


def show_agents(agents: Sequence[dict[str, Any]]) -> None:
    if not agents:
        note("No agents yet. Start one with: mempage chat")
        return
    table = Table(box=None, pad_edge=False)
    for column in agents[0]:
        table.add_column(column, overflow="fold", justify="left" if column == "id" else "right")
    for agent in agents:
        table.add_row(*(_safe(str(value)) for value in agent.values()))
    _out.print(table, soft_wrap=False)


def _counted(count: int, plural: str) -> str:
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"


def _counts(report: records.Record, *names: str) -> str:
    return ", ".join(_counted(getattr(report, name), name.replace("_", " ")) for name in names)


def show_ingest(report: records.IngestReport) -> None:
    show(
        f"{_counts(report, 'files')} ({report.unchanged:,} unchanged). Passages: {_counts(report, 'added', 'removed')}."
    )
    for path, cause in report.failed.items():
        _err.print(_safe(f"failed: {path}: {cause}", "red"))
    for path, what in report.no_text.items():
        _err.print(_safe(f"no text: {path}: {what}", "yellow"))


def show_import(report: records.ImportReport, agent_id: str) -> None:
    also = ["reminders"] * bool(report.reminders)
    show(f"Imported into agent {agent_id!r}: {_counts(report, 'blocks', 'threads', 'messages', 'passages', *also)}.")
    for item in report.left_out:
        show(f"  left out: {item}")
    if report.undated:
        show(f"  {report.undated:,} had no time, and took that of a message next to them or else that of this import")


def show_reindex(report: records.ReindexReport) -> None:
    show(f"Indexed {_counts(report, 'messages', 'passages')}.")
    for thread in report.kept_threads:
        show(f"  kept as it was, its checkpoints being elsewhere: {thread}")


def show_erasure(report: records.ErasureReport, heading: str, *, aside: bool) -> None:
    also = [name for name in ("reminders", "checkpoints") if getattr(report, name)]
    lines = [f"{heading} {_counts(report, 'threads', 'messages', 'block_versions', 'passages', *also)}."]
    lines += [f"  stays, being shared: {item}" for item in report.shared_kept]
    lines += [f"  out of reach, on another checkpointer: thread {thread}" for thread in report.unreachable_threads]
    (note if aside else show)("\n".join(lines))


def show_consolidation(report: events.Consolidation) -> None:
    for edit in report.edits:
        show_edit(edit)
    show(f"Read {_counts(report, 'messages')} and made {_counted(len(report.edits), 'edits')}.")


def show_learning(report: events.Learning) -> None:
    for edit in report.edits:
        if edit.tier == "archival":
            show_edit(edit)
    for one in report.dropped:
        show(f"  dropped: {_preview(f'{one.text} {one.reason}'.strip(), 300)}", "dim")
    outcome = f"learned {_counted(len(report.kept), 'facts')} and ended {_counted(len(report.ended), 'older facts')}"
    spent = f"{_counts(report, 'calls')} and {_counted(report.usage['total_tokens'], 'tokens')}"
    show(f"Read {_counts(report, 'messages')}, {outcome}. That took {spent}.")
