"""Has the summariser read every message that leaves the window, in chunks that fit."""

import logging
from collections import deque
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.runnables import RunnableConfig

from mempage.entries import Entry, new_id
from mempage.errors import ProviderError
from mempage.language import tokens
from mempage.language.markup import defuse, section
from mempage.models.chat import ChatModel
from mempage.models.chat.endings import words_of
from mempage.models.chat.faults import Overflow
from mempage.runtime.flow import Flow
from mempage.stores.recall.log import Window
from mempage.window import eviction, prompt
from mempage.window.calibration import MAX_OVERFLOWS
from mempage.window.render import Group, groups_of, transcript
from mempage.window.view import Pager, View

log = logging.getLogger("mempage")

_FRAME_TOKENS = 160
_MIN_CHUNK_TOKENS = 200
_SUMMARIES_SEARCHED = 100
_MAX_READ_ANEW = 600


class Summary(NamedTuple):
    entry: Entry | None
    evicted: int
    complete: bool
    """False if the summariser failed. What it has not read stays, and is tried again next turn."""


def summarise(pager: Pager, view: View, model: ChatModel, config: RunnableConfig) -> Flow[Summary]:
    if view.summary_withdrawn:
        return (yield from _summarise_anew(pager, view, model, config))
    if not (split := view.eviction()):
        return Summary(None, 0, True)
    cap = pager.budget.summary - prompt.SUMMARY_FRAME_TOKENS
    text, read, spent = yield from _read(pager, view.summary, split.evicted, model, config)
    done = eviction.split_at(view.groups, read)
    if len(done.visible) == len(view.groups):
        return Summary(None, 0, False)
    # Even a wordy summariser must leave the prompt smaller than it was.
    freed = view.used - eviction.cost(done.visible) + view.tokens["summary"] - prompt.SUMMARY_FRAME_TOKENS - 2
    text = _within(text, min(cap, freed)) or "…"
    entry = Entry(id="", role="summary", text=text, time=pager.store.now().timestamp())
    entry["start"] = done.kept[0].first.position
    if spent:
        entry["spent"] = spent
    if done.anchor:
        entry["anchor"] = done.anchor.first.position
    evicted = sum(group.size for group in done.evicted) - bool(done.anchor)
    return Summary(entry, evicted, read == len(split.evicted))


def _summarise_anew(pager: Pager, view: View, model: ChatModel, config: RunnableConfig) -> Flow[Summary]:
    """From the last summary that is clean, and the messages that have left the window since."""
    assert view.window.summary
    log, withdrawn = pager.log, view.window.summary.entry
    veiled = partial(pager.store.marks.veiled, log.thread.name)
    earlier = veiled(log.summaries(view.window.summary.position, _SUMMARIES_SEARCHED))
    base: Any = next(
        (row.entry for row in earlier if row.entry["text"] or "notice" in row.entry), {"text": "", "start": 1}
    )
    rows = log.entries(max(base["start"], withdrawn["start"] - _MAX_READ_ANEW) - 1)
    gone = veiled(list(takewhile(lambda row: row.position < withdrawn["start"], rows)))
    groups = groups_of(Window().then([row for row in gone if row.entry["role"] != "summary"]).rows, pager.style)
    text, read, spent = yield from _read(pager, base["text"], groups, model, config)
    text = _within(text or "(nothing)", pager.budget.summary - prompt.SUMMARY_FRAME_TOKENS)
    # Its id tells it from the withdrawn one.
    entry: Entry = {**withdrawn, "id": new_id(), "text": text, "spent": spent, "time": pager.store.now().timestamp()}
    return Summary(entry, 0, True) if read == len(groups) else Summary(None, 0, False)


def _read(
    pager: Pager, text: str, groups: list[Group], model: ChatModel, config: RunnableConfig
) -> Flow[tuple[str, int, int]]:
    """The summary with the groups merged into it, how many of them are, and the tokens spent."""
    cap = pager.budget.summary - prompt.SUMMARY_FRAME_TOKENS
    zone = pager.store.settings.timezone
    # Each piece has the number of groups that are read in full once it is read.
    unread = deque((count, transcript(group, zone)) for count, group in enumerate(groups, 1))
    read, spent, overflows, squeeze = 0, 0, 0, 1.0
    while unread:
        room = (model.window - model.reply_tokens(model.window)) / pager.budget.scale * squeeze
        limit = max(int(room) - cap - _FRAME_TOKENS, _MIN_CHUNK_TOKENS)
        chunk = _take(unread, limit)
        try:
            text, cost = yield from _merge(model, text, "\n".join(piece for _, piece in chunk if piece), cap, config)
            read, spent = chunk[-1][0], spent + cost
        except ProviderError as error:
            if not isinstance(error, Overflow) or (overflows := overflows + 1) > MAX_OVERFLOWS:
                log.warning("The summary is not up to date, and will be tried again next turn. %s", error)
                break
            if error.limit and error.limit < model.window:
                model.window = error.limit
            else:
                squeeze = min(squeeze, sum(tokens.estimate(piece) for _, piece in chunk) / room) * 0.7
            unread.extendleft(reversed(chunk))
    return text, read, spent


def _within(summary: str, limit: int) -> str:
    """An overlong summary keeps both ends, because the newest facts usually come last."""
    if tokens.estimate(text := defuse(summary)) <= limit:
        return text
    half = limit // 2 - 3
    return tokens.head(f"{tokens.head(text, half)} … {tokens.tail(text, half)}", limit)


def _take(unread: deque[tuple[int, str]], limit: int) -> list[tuple[int, str]]:
    chunk: list[tuple[int, str]] = []
    while unread:
        count, piece = unread[0]
        cost = tokens.estimate(piece) + 1
        if cost > limit and chunk:
            break
        unread.popleft()
        if cost > limit:
            start = tokens.head(piece, limit)
            unread.appendleft((count, piece[len(start) :]))
            return [(count - 1, start)]
        chunk.append((count, piece))
        limit -= cost
    return chunk


def _merge(model: ChatModel, summary: str, lines: str, cap: int, config: RunnableConfig) -> Flow[tuple[str, int]]:
    request = f"{section('SUMMARY', _within(summary, cap))}\n{section('TRANSCRIPT', lines)}"
    messages = [SystemMessage(prompt.summary_instructions(cap // 2)), HumanMessage(request)]
    answer = yield from model.ask(messages, (), {**config, "run_name": "summarise"})
    text = words_of(answer.message)[0].removeprefix("[SUMMARY]").removesuffix("[/SUMMARY]")
    if not text.strip():
        raise ProviderError(f"{model.name} returned an empty summary.")
    return text.strip(), usage["total_tokens"] if (usage := answer.message.usage_metadata) else 0
