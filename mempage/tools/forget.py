"""The tool for "forget that". The model judges what is meant; this takes only what has its very words or ids.

It reaches the agent's own memory only, and its result repeats none of what it hid.
"""

import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from mempage.entries import opens_turn
from mempage.errors import NotFoundError
from mempage.knowledge.exchanges import words_like
from mempage.knowledge.forget import Forgetting, forgetting
from mempage.knowledge.listing import Span, find_fact, id_of, known_facts
from mempage.knowledge.origins import has_phrase, words_in
from mempage.knowledge.tiers import Knowledge
from mempage.knowledge.traces import DONE
from mempage.language.sentences import sentences
from mempage.search.finding import find_messages, find_passages
from mempage.search.messages import message_filter
from mempage.stores.recall.log import Log
from mempage.stores.recall.marks import UNSEEN, Mark, spans_of
from mempage.stores.recall.reader import ThreadMessage
from mempage.tools.hits import Line, fact_line, fitted, message_line
from mempage.tools.outcome import Outcome, ToolContext
from mempage.tools.tool import Arguments, Tool

_OFFERED = 6
_FRAME_TOKENS = 110
_CLAUSE_END = re.compile(r"(?<=[,;]) +|(?<=[，；、])")


class Forget(Arguments):
    """Forget all with these exact words or ids. keep: quote any new fact in the request."""

    about: str = ""
    everything: bool | None = None
    keep: str | None = None


class _Meant(NamedTuple):
    messages: list[ThreadMessage]
    facts: list[Span]
    words: str = ""
    """If only what has these is meant, within the messages."""


def _by_ids(context: ToolContext, about: str) -> _Meant | None:
    meant = _Meant([], [])
    for ref in re.findall(r"[^\s,\[\]\"']+", about):
        if message := context.store.recall.by_ref(ref):
            meant.messages.append(message)
            continue
        try:
            meant.facts.append(find_fact(context.store, ref))
        except NotFoundError:
            return None
    return meant


def _facts_before(context: ToolContext, turn: list[ThreadMessage]) -> list[Span]:
    """What was saved from the request itself is the correction that came with it."""
    spans = known_facts(context.store, context.author)
    return [span for span in spans if not turn or any(fact.source != turn[0].name for fact in span)]


def _by_words(context: ToolContext, about: str, known: list[Span]) -> _Meant:
    store = context.store
    others = Knowledge(store, context.author).lines.of_others()
    facts = [span for span in known if span[0].text not in others and has_phrase(span[0].text, about)]
    facts += [[piece] for piece in store.facts.pasted() if has_phrase(piece.text, about) and not piece.forgotten]
    said = (
        ThreadMessage(thread.name, row)
        for thread in store.threads.all()
        for row in Log(store, thread).entries()
        if opens_turn(row.entry) or (row.entry["role"] == "assistant" and "imported" in row.entry)
        if row.row not in context.this_turn and has_phrase(row.entry["text"], about)
    )
    messages = [message for message in store.recall.shown(said) if has_phrase(message.row.entry["text"], about)]
    # A line that condenses several goes with the one that is meant, and must not take the others along.
    uids = {fact.uid for span in facts for fact in span}
    return _Meant(messages, [span for span in facts if not any(fact.parent in uids for fact in span)], about)


def _just_said(context: ToolContext) -> list[ThreadMessage]:
    if not context.this_turn:
        return []
    before = context.store.recall.including(*UNSEEN).around(min(context.this_turn), 4, 0)[:-1]
    return context.store.recall.shown([message for message in before if message.row.entry["role"] == "user"][-1:])


def _take(context: ToolContext, work: Forgetting, meant: _Meant) -> None:
    for span in meant.facts:
        work.fact(span[0].text, id_of(span))
    if not meant.words:
        for message in meant.messages:
            work.message(message)
        return
    # The facts have taken their own words along, and may have left none of these.
    recall = context.store.recall
    left = recall.by_row(message.row.row for message in meant.messages)
    rows = [message.row.row for message in left if has_phrase(message.row.entry["text"], meant.words)]
    for message in recall.including(*UNSEEN).by_row(rows):
        own = sentences(message.row.entry["text"])
        parts = [sentence for sentence in own if has_phrase(sentence, meant.words)]
        work.message(message, parts if len(parts) < len(own) else (), only_saves=True)


def _repeats(request: str, args: Forget, hidden: Sequence[str]) -> list[str] | None:
    """The parts of the request that tell what is to be forgotten. Empty for all of it, and None for none."""
    if keep := words_like((args.keep or "").strip(), request):
        return [part.strip() for part in request.split(keep) if any(map(str.isalnum, part))] or None
    clauses = [clause for sentence in sentences(request) for clause in _CLAUSE_END.split(sentence) if clause]
    if len(clauses) < 2 or args.everything:
        return []
    wordings = [words for text in hidden if (words := words_in(text))]
    old_numbers = {word for words in wordings for word in words if not word.isalpha()}

    def repeats(clause: str) -> bool:
        words = words_in(clause)
        if (numbers := {word for word in words if not word.isalpha()}) and old_numbers:
            return bool(numbers & old_numbers)
        return has_phrase(clause, args.about) or any(len(words & own) * 2 > len(own) for own in wordings)

    return list(filter(repeats, clauses)) or None


def _hide_request(context: ToolContext, work: Forgetting, turn: list[ThreadMessage], parts: list[str] | None) -> None:
    """A request to forget tends to repeat what it is about, and so do the steps that carry it out."""
    steps = {*(message.name for message in turn[1:]), (turn[0].thread, context.step_id)}
    spans = dict.fromkeys(steps, "")
    if parts is not None:
        spans[turn[0].name] = spans_of(turn[0].row.entry["text"], parts) if parts else ""
    context.store.marks.add(Mark("forgotten", *name, cause, spans[name]) for name in spans for cause in work.causes)


def _near(context: ToolContext, about: str, known: list[Span], more: Sequence[ThreadMessage]) -> str:
    """What the user may have meant, with ids."""
    store, words = context.store, words_in(about)
    notes = [hit.filed.text for hit in find_passages(store, about, None, _OFFERED, past=True)] if words else []

    def nearness(span: Span) -> tuple[int, int]:
        text = span[0].text
        return len(words & words_in(text)), len(notes) - notes.index(text) if text in notes else 0

    facts = sorted(known, key=nearness)[::-1][:_OFFERED]
    where = message_filter(store, None, None, ["user"])
    found = find_messages(store, about, where, _OFFERED, skip=context.this_turn) if words else []
    close = store.recall.by_row(message.row.row for message in more[-_OFFERED:])
    messages = {message.name: message for message in (*close, *(hit.message for hit in found))}
    pairs = zip_longest((message_line(store, one) for one in messages.values()), (fact_line(store, s) for s in facts))
    lines: list[Line] = [line for pair in pairs for line in pair if line]
    return fitted(store, lines, about, context.page_tokens - _FRAME_TOKENS)


def memory_forget(context: ToolContext, args: Forget) -> Outcome:
    store, about = context.store, args.about.strip()
    turn = store.recall.including(*UNSEEN).by_row(context.this_turn)
    # Only its facts tell which words of a message belong together.
    context.learn_waiting()
    known = _facts_before(context, turn)
    if args.everything:
        meant = _Meant([], [])
    elif not about:
        meant = _Meant(_just_said(context), [])
    else:
        meant = _by_ids(context, about) or (_by_words(context, about, known) if words_in(about) else _Meant([], []))
    if not (meant.messages or meant.facts or args.everything):
        near = _near(context, about, known, _just_said(context))
        choice = f"If the user means some of these, call again with their ids as `about`. If not, say so.\n{near}"
        advice = choice if near else "Tell the user that you have no such thing."
        return Outcome(text=f"Nothing was forgotten: no memory has these words. For all, set `everything`. {advice}")

    with forgetting(store, context.author) as work:
        if args.everything:
            work.everything()
        _take(context, work, meant)
        hidden = {fact.text for fact in work.hidden()}
        if args.everything:
            text = f"{DONE} all: every message, fact and reminder. Files and what is shared with others stay."
        else:
            text = f"{DONE}: {len(hidden)} fact(s), and the words of {len(work.messages)} message(s)."
        if turn:
            said = [*hidden, *(message.row.entry["text"] for message in meant.messages if not hidden)]
            _hide_request(context, work, turn, _repeats(turn[0].row.entry["text"], args, said))
        context.done(text)
    gone = {fact.text for fact in store.facts.forgotten()}
    left = [span for span in known if span[0].text not in gone and words_in(about) & words_in(span[0].text)]
    if meant.words and (near := _near(context, about, left, meant.messages)):
        text += f" These remain. If the user meant them too, call again with their ids.\n{near}"
    return Outcome(text=text)


TOOLS = [Tool(memory_forget, Forget, "any")]
