"""HTML for Jupyter.

Styles are inline, because untrusted notebooks lose their style sheets. Colours are translucent over the
notebook's own, so they suit any theme.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from html import escape
from pathlib import Path
from urllib.parse import quote

from mempage.entries import storable, to_json
from mempage.events import Context, Reply
from mempage.records import Block, Fact, Message, Passage, ToolUse

MAX_ITEMS = 50
_ROW_CHARS = 600
_BLOCK_CHARS = 4000
_LONG_CHARS = 20_000
_NAME_CHARS = 100

_LINE = "1px solid #8885"
_MUTED = "opacity:.72;font-size:.88em"
_TEXT = "white-space:pre-wrap;overflow-wrap:anywhere;unicode-bidi:plaintext"
_CELL = f"text-align:left;vertical-align:top;padding:.35em .7em;border-bottom:{_LINE}"
_PARTS = {
    "instructions": "#7c8db5",
    "tools": "#a9b4cf",
    "core": "#e8912d",
    "summary": "#a66bd6",
    "messages": "#2f8fe0",
    "recalled": "#2fb185",
    "status": "#d9667f",
    "reply": "#b8a978",
}


def _cut(text: str, limit: int) -> str:
    """Escaped, and no longer than `limit`."""
    more = f"… ({len(text) - limit:,} more characters)" if len(text) > limit else ""
    return escape(storable(text[:limit])) + more


def _div(inner: str, style: str = "") -> str:
    return f'<div style="{style}">{inner}</div>'


def _text(text: str, limit: int, style: str = "") -> str:
    return _div(_cut(text, limit), f"{_TEXT};{style}") if text else ""


def _facts(*facts: object) -> str:
    return _div(" · ".join(f"<bdi>{_cut(str(fact), _NAME_CHARS)}</bdi>" for fact in facts if fact), _MUTED)


def _rest(items: Sequence[object]) -> str:
    return _facts(f"and {len(items) - MAX_ITEMS:,} more") if len(items) > MAX_ITEMS else ""


def _folded(title: str, inner: str) -> str:
    summary = f'<summary style="cursor:pointer;display:list-item;{_MUTED}">{title}</summary>'
    return f"<details>{summary}{_div(inner, 'max-height:28em;overflow:auto;padding:.3em 1em')}</details>"


def _frame(*parts: str) -> str:
    # The classes keep MathJax from reading "$5 or $6" as a formula.
    style = "max-width:62em;line-height:1.45;display:grid;gap:.45em;grid-template-columns:minmax(0,1fr)"
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{"".join(parts)}</div>'


def _call(call: ToolUse) -> str:
    return _text(f"{call.name}({to_json(call.args)})", _ROW_CHARS, "font-family:monospace;font-size:.9em")


def _thought(text: str) -> str:
    return _text(text, _ROW_CHARS, f"{_MUTED};font-style:italic")


def _block(block: Block) -> str:
    facts = _facts(
        f"{len(block.value):,} of {block.limit:,} characters",
        block.version and f"version {block.version}",
        block.shared and f"shared with {block.shared}",
        block.read_only and "read-only",
        block.description,
    )
    return _div(
        _text(block.label, _NAME_CHARS, "font-weight:600")
        + facts
        + (_text(block.value, _BLOCK_CHARS, "margin-top:.3em") or _facts("(empty)")),
        f"padding:.5em .8em;border-left:3px solid {_PARTS['core']};background:#8881",
    )


def blocks_html(blocks: Sequence[Block]) -> str:
    return _frame(*map(_block, blocks[:MAX_ITEMS]), _rest(blocks))


def _file_link(path: str, page: int | None) -> str:
    """Jupyter opens only relative links. The end of a path says most."""
    label = _cut(path.replace("\\", "/").rpartition("/")[2] + f", page {page}" * bool(page), _NAME_CHARS)
    with suppress(ValueError):
        target = quote(Path(os.path.relpath(path)).as_posix()) + f"#page={page}" * bool(page)
        label = f'<a href="./{target}">{label}</a>'
    return _div(label, _MUTED)


def notes_on(fact: Fact) -> list[str]:
    dates = {"said": fact.time, "happened": fact.happened, "held until": fact.until}
    dates["lapses"] = None if fact.until else fact.lapses
    notes = [fact.subject, fact.topic, *(f"{name} {date:%Y-%m-%d}" for name, date in dates.items() if date)]
    return list(filter(None, [*notes, fact.replaced_by and f"replaced by {fact.replaced_by}"]))


def _hit(hit: Message | Passage | Fact, scored: bool) -> str:
    body = _text(hit.text, _ROW_CHARS)
    if isinstance(hit, Message):
        origin = _facts(hit.role, hit.name, hit.thread, hit.id, "outdated" if hit.outdated else None)
        body = "".join([*map(_thought, hit.thoughts[:5]), body, *map(_call, hit.calls[:5])])
    elif isinstance(hit, Fact):
        origin = _facts(hit.id, *notes_on(hit), hit.message and f"from message {hit.message}")
        body += _text(hit.quote and f"“{hit.quote}”", _ROW_CHARS, _MUTED)
    else:
        shared = hit.shared and f"shared with {hit.shared}"
        origin = _file_link(hit.source, hit.page) if hit.source else _facts(hit.id)
        origin += _facts(shared, *(f"#{t}" for t in hit.tags[:5]), *(f"from message {m}" for m in hit.messages[:3]))
        origin += _facts(f"held until {hit.until:%Y-%m-%d}") if hit.until else ""
    cells = [origin, body]
    if not isinstance(hit, Fact):
        cells = [origin + _facts(f"{hit.time:%Y-%m-%d %H:%M}"), body, *[_facts(f"{hit.score:.2f}")] * scored]
    widths = ("width:14em;overflow-wrap:anywhere", "", "width:3em")
    return "<tr>" + "".join(f'<td style="{_CELL};{w}">{c}</td>' for c, w in zip(cells, widths, strict=False)) + "</tr>"


def hits_html(hits: Sequence[Message | Passage | Fact]) -> str:
    shown = hits[:MAX_ITEMS]
    scored = any(hit.score for hit in shown if not isinstance(hit, Fact))
    rows = "".join(_hit(hit, scored) for hit in shown)
    table = f'<table style="border-collapse:collapse;width:100%;margin:0;font-size:1em">{rows}</table>'
    return _frame(table if hits else _facts("Nothing found."), _rest(hits))


def reply_html(reply: Reply) -> str:
    endings = {"max_steps": "stopped at max_steps", "silent": "no answer", "interrupted": "paused: use agent.resume"}
    spent = reply.usage["total_tokens"]
    thoughts = "".join(map(_thought, reply.thoughts[:MAX_ITEMS])) + _rest(reply.thoughts)
    waiting = [*map(_call, reply.pending[:MAX_ITEMS]), _rest(reply.pending)]
    return _frame(
        _text(
            reply.text, _LONG_CHARS, f"padding:.5em .8em;border-left:3px solid {_PARTS['messages']};background:#8881"
        ),
        *(waiting if reply.pending else (_text(str(value), _ROW_CHARS) for value in reply.interrupts[:MAX_ITEMS])),
        _facts(_count(reply.steps, "step"), spent and _count(spent, "token"), endings.get(reply.stop_reason)),
        _folded("Inner thoughts", thoughts) if thoughts else "",
        _folded(f"Recalled for it: {len(reply.recalled)}", hits_html(reply.recalled)) if reply.recalled else "",
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def context_html(context: Context) -> str:
    bar, legend = "", ""
    for part, count in context.tokens.items():
        if count:
            label, paint = _cut(f"{part} {count:,}", _NAME_CHARS), f"background:{_PARTS.get(part, '#888')}"
            bar += f'<div title="{label}" style="width:{count / context.window:.2%};min-width:2px;{paint}"></div>'
            swatch = f'<span style="display:inline-block;width:.75em;height:.75em;border-radius:2px;{paint}"></span>'
            legend += f'<span style="white-space:nowrap;margin-right:1em">{swatch} {label}</span> '
    newest = context.messages[-MAX_ITEMS:]
    window = "".join(
        _facts(message.type)
        + _text(message.text, _ROW_CHARS)
        + "".join(_call(ToolUse(name=c["name"], args=c["args"])) for c in getattr(message, "tool_calls", [])[:5])
        for message in newest
    )
    some = f", the last {MAX_ITEMS} shown" * (len(context.messages) > MAX_ITEMS)
    return _frame(
        _div(f"<b>{context.total:,}</b> of {context.window:,} tokens, {max(context.window - context.total, 0):,} free"),
        _div(bar, f"display:flex;height:1.5em;border:{_LINE};border-radius:4px;overflow:hidden;background:#8881"),
        _div(legend, "font-size:.88em"),
        _folded("System prompt", _text(context.system, _LONG_CHARS, "font-family:monospace;font-size:.9em")),
        _folded("Summary", _text(context.summary, _LONG_CHARS)) if context.summary else "",
        _folded(f"{_count(len(context.messages), 'message')} in the window{some}", window) if newest else "",
    )


def memory_html(agent_id: str, blocks: Sequence[Block], *, threads: int, messages: int, passages: int) -> str:
    sizes = [
        _count(threads, "thread"),
        _count(messages, "message") + " in recall",
        _count(passages, "passage") + " in archival memory",
    ]
    title = _text(f"Memory of {agent_id}", _ROW_CHARS, "font-weight:600")
    return _frame(_div(title + _facts(*sizes)), blocks_html(blocks))
