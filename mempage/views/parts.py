"""What the page shows, in the parts that it loads. Links between them are rows of messages and passages."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import chain, islice, zip_longest
from typing import Any

from mempage.entries import is_model_step, own_args, thoughts_of, to_json, well_formed
from mempage.knowledge.listing import facts_of, known_facts, public_facts
from mempage.knowledge.traces import named
from mempage.records import BlockVersion
from mempage.stores import outline
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import Archive
from mempage.stores.facts import is_forgotten, stands
from mempage.stores.recall.log import Log
from mempage.stores.recall.marks import UNSEEN, Named
from mempage.stores.recall.reader import ThreadMessage
from mempage.views.diffs import diff, splices

MAX_TEXT_CHARS = 1_000_000
PAGE_ROWS = 500
_QUOTED_CHARS = 100
_CHANGED_LINES = 200

Row = dict[str, Any]


def as_json(value: Any) -> str:
    return well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_minute))


def _minute(time: datetime) -> str:
    return time.isoformat(" ", "minutes")[:16]


def _row(**fields: Any) -> Row:
    return {name: value for name, value in fields.items() if value}


def _cut(text: str) -> str:
    more = len(text) - MAX_TEXT_CHARS
    return f"{text[:MAX_TEXT_CHARS]}… ({more:,} more characters)" if more > 0 else text


def _pages(rows: Sequence[int]) -> list[tuple[int, int, int]]:
    """The first row, the last, and how many there are."""
    pages = (rows[at : at + PAGE_ROWS] for at in range(0, len(rows), PAGE_ROWS))
    return [(page[0], page[-1], len(page)) for page in pages]


def _kept_words(store: AgentStore, messages: Collection[ThreadMessage]) -> dict[Named, str]:
    """What forgetting has left of each, if anything."""
    return {message.name: message.row.entry["text"] for message in store.recall.including("refused").shown(messages)}


def _links(store: AgentStore, messages: Collection[ThreadMessage]) -> dict[Named, Row]:
    kept = _kept_words(store, messages)
    return {
        message.name: _row(
            row=message.row.row,
            words=text[:_QUOTED_CHARS] + "…" * (len(text) > _QUOTED_CHARS),
            forgotten=message.name not in kept,
        )
        for message in messages
        for text in [kept.get(message.name, message.row.entry["text"])]
    }


def _links_to(store: AgentStore, names: Iterable[Named]) -> dict[Named, Row]:
    return _links(store, named(store, set(names)))


def about(store: AgentStore) -> Row:
    stamp, rows, now = outline.stamp(store), outline.message_rows(store), store.now()
    reminders = [
        reminder.model_dump() | {"zone": _zone(reminder.due), "overdue": reminder.due < now}
        for reminder in map(store.reminders.public, store.reminders.all())
    ]
    return {
        "agent": store.agent_id,
        "now": now,
        "stamp": stamp,
        # While this stays the same, so do the pages of messages that have been loaded.
        "revision": f"{store.scope().epoch} {len(store.marks.of('outdated', 'refused'))}",
        "threads": _threads(store, rows),
        "messages": _pages([row for row, *_ in rows]),
        "passages": _pages(outline.passage_rows(store)),
        "reminders": reminders,
    }


def _zone(time: datetime) -> str:
    return getattr(time.tzinfo, "key", None) or f"{time:%Z}"


def _threads(store: AgentStore, rows: Sequence[outline.MessageRow]) -> list[Row]:
    """The latest first, each with how many rows it has in each page."""
    sizes: defaultdict[str, Counter[int]] = defaultdict(Counter)
    openings: dict[str, int] = {}
    ends: dict[str, tuple[float, int]] = {}
    for at, (row, thread, role, time) in enumerate(rows):
        sizes[thread][at // PAGE_ROWS] += 1
        ends[thread] = time, row
        if role == "user":
            openings.setdefault(thread, row)
    links = _links(store, store.recall.including(*UNSEEN).by_row(openings.values()))
    opening = {thread: link for (thread, _), link in links.items()}
    return [
        _row(name=name, row=row, time=store.local(time), sizes=[*sizes[name].items()], opening=opening.get(name))
        for name, (time, row) in sorted(ends.items(), key=lambda pair: pair[1], reverse=True)
    ]


def facts(store: AgentStore) -> list[Row]:
    known = public_facts(store, known_facts(store))
    gone = public_facts(store, facts_of(fact for fact in store.facts.forgotten() if fact.kind != "pasted"))
    links = _links_to(store, ((fact.thread, fact.message) for fact in known + gone if fact.thread and fact.message))
    return [
        _row(**dict(fact), forgotten=at >= len(known), source=links.get((fact.thread or "", fact.message or "")))
        for at, fact in enumerate(known + gone)
    ]


def blocks(store: AgentStore) -> list[Row]:
    tellings = store.facts.all()
    links = _links_to(store, (fact.source for fact in tellings if fact.message))
    sources = {fact.text: links[fact.source] for fact in tellings if fact.source in links}
    successors = {fact.text: fact.successor for fact in tellings if fact.successor}
    gone = {fact.text for fact in tellings if fact.forgotten}

    def told_in(past: BlockVersion, pairs: list[tuple[str, str]]) -> list[Row]:
        """The message that the model answered with this edit, or else those that told the facts behind it."""
        if past.message and (asked := store.recall.question_behind(past.message)):
            return [*_links_to(store, [asked]).values()]
        texts = (now or successors.get(was, "") for was, now in pairs)
        return [*{sources[text]["row"]: sources[text] for text in texts if text in sources}.values()]

    def versions(label: str) -> Iterator[Row]:
        lines: list[str] = []
        for past in store.core.history(label):
            old, lines = lines, past.value.splitlines()
            if changes := list(splices(old, lines)):
                paired = (zip_longest(old[start:end], new, fillvalue="") for start, end, new in changes)
                pairs = list(islice(filter(any, chain.from_iterable(paired)), _CHANGED_LINES))
                shown = [
                    _row(diff=diff(was, now), forgotten=any(text in was or text in now for text in gone))
                    for was, now in pairs
                ]
                about = past.model_dump(include={"version", "author", "time"})
                yield about | {"label": label, "splices": changes, "lines": shown, "sources": told_in(past, pairs)}

    return [block.model_dump() | {"versions": [*versions(label)]} for label, block in store.core.all().items()]


def messages(store: AgentStore, first: int, last: int) -> list[Row]:
    everything = store.recall.including(*UNSEEN)
    page = everything.by_row(row for row, *_ in outline.message_rows(store, first, last))
    names = [message.name for message in page]
    forgotten = store.marks.among(names, "forgotten")
    kept = _kept_words(store, [message for message in page if message.name in forgotten])
    marks = dict.fromkeys(store.recall.outdated(names), "outdated")
    marks |= dict.fromkeys(store.marks.among(names, "refused"), "refused")
    marks |= {name: "partly forgotten" if name in kept else "forgotten" for name in forgotten}
    shown = _shown(store, page)
    return [
        _row(
            row=message.row.row,
            thread=message.thread,
            time=store.local(entry["time"]),
            text=_cut(entry["text"]),
            kept=marks.get(name) == "partly forgotten" and _cut(kept[name]),
            mark=marks.get(name),
            thoughts=list(map(_cut, thoughts_of(entry))),
            calls=[(c["name"], _cut(to_json(own_args(c)))) for c in entry.get("calls", ()) if "sent" not in c],
            at=is_model_step(entry) and entry["time"],
            attachments=len(entry.get("media", ())),
            shown=shown.get(message.row.row),
            **{field: entry.get(field) for field in ("role", "name", "tokens", "notice", "failed")},
        )
        for message, name in zip(page, names, strict=True)
        for entry in [message.row.entry]
    ]


def _shown(store: AgentStore, page: Sequence[ThreadMessage]) -> dict[int, Row]:
    """For each answer, the rows of what it was shown."""
    steps = [(one, shown) for one in page if one.row.entry["text"] and (shown := one.row.entry.get("shown"))]
    names = {(thread, name) for _, shown in steps for thread, name in shown.get("messages", ())}
    uids = list({uid for _, shown in steps for uid in shown.get("passages", ())})
    said = {message.name: message.row.row for message in named(store, names)}
    filed = {one.uid: one.row for scope in store.archival.visible() for one in Archive(store, scope).by_uid(uids)}

    @cache
    def summary_at(thread: str, position: int) -> int | None:
        found = (row for one in store.threads.matching(thread) for row in Log(store, one).summaries(position + 1, 1))
        return next((row.row for row in found if row.position == position), None)

    return {
        step.row.row: _row(
            messages=[row for thread, name in shown.get("messages", ()) if (row := said.get((thread, name)))],
            passages=[filed[uid] for uid in shown.get("passages", ()) if uid in filed],
            summary="summary" in shown and summary_at(step.thread, shown["summary"]),
        )
        | {"core": shown["core"]}
        for step, shown in steps
    }


def passages(store: AgentStore, first: int, last: int) -> list[Row]:
    rows, found = outline.passage_rows(store, first, last), []
    for scope in store.archival.visible():
        page = Archive(store, scope).by_row(rows)
        tellings = store.facts_in(scope).by_text(filed.text for filed in page)
        found += [
            _row(
                row=filed.row,
                id=filed.uid,
                time=store.local(filed.time),
                text=filed.text,
                tags=filed.tags,
                sources=[path + f", page {number}" * bool(number) for path, number in filed.sources.items()],
                shared=scope.kind == "shared" and scope.name,
                state="forgotten" if is_forgotten(told := tellings[filed.text]) else not stands(told) and "outdated",
            )
            for filed in page
        ]
    return sorted(found, key=lambda passage: passage["row"])


WHOLE = {"stamp": outline.stamp, "about": about, "facts": facts, "blocks": blocks}
PAGED = {"messages": messages, "passages": passages}


def all_parts(store: AgentStore) -> Iterator[tuple[str, Any]]:
    yield "about", (contents := about(store))
    yield "facts", facts(store)
    yield "blocks", blocks(store)
    for name, read in PAGED.items():
        for first, last, _ in contents[name]:
            yield f"{name}/{first}-{last}", read(store, first, last)
