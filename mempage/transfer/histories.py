"""Adds a history to an agent, with ids by which a second import knows each message."""

import hashlib
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice
from typing import Any

from mempage.documents.blocks import Heading
from mempage.documents.chunks import chunks
from mempage.documents.progress import Show, progress_bar
from mempage.documents.readers import markdown
from mempage.entries import Entry, storable, to_json
from mempage.entries.convert import link_results
from mempage.errors import InputError
from mempage.language.times import AmbiguousDate
from mempage.records import ImportReport
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import StoredPassage, checked_passage, checked_tags
from mempage.stores.embedding import check_embedder
from mempage.stores.recall.embedding import embed_batch
from mempage.stores.recall.history import add_history
from mempage.stores.recall.log import Log
from mempage.transfer.chats import Chat
from mempage.transfer.history_files import HistoryFile
from mempage.transfer.messages import OPENING_MESSAGES, Read, read_messages, time_of

DEFAULT_THREAD = "import"
_BATCH = 512
_TITLE_CHARS = 60
_REMEMBERED = 20_000


def import_history(
    store: AgentStore, file: HistoryFile, thread: str | None, day_first: bool | None, progress: bool | None
) -> ImportReport:
    """The file is read to its end first, so that a flaw anywhere in it adds nothing."""
    check_embedder(store, store.scope())
    with progress_bar(progress, lambda: file.download.size, "Importing", "messages") as show:
        try:
            _check(store, file, day_first)
        except AmbiguousDate as error:
            # Another date in the file may settle it.
            orders = [order for order in (True, False) if _passes(store, file, order)]
            if len(orders) != 1:
                raise InputError(f"{error} Or give date_order (--date-order): dmy or mdy.") from None
            day_first = orders[0]
        run = _Run(store, thread, day_first, lambda _, added: show(file.download.done, added))
        for chat in file.chats():
            run.take(chat)
        run.flush()
    return ImportReport(
        threads=len(run.threads),
        messages=run.messages,
        passages=run.passages,
        undated=run.undated,
        left_out=(*(f"{count:,} {what}" for what, count in run.left_out.items()), *file.missing()),
    )


def _check(store: AgentStore, file: HistoryFile, day_first: bool | None) -> None:
    found = False
    for number, chat in enumerate(file.chats(), 1):
        try:
            found |= bool([*deque(_read(store, chat, day_first), maxlen=1), *_passages(store, chat, day_first)])
        except InputError as error:
            if chat.apart:
                raise type(error)(
                    f"Item {number} {storable(chat.title)[:_TITLE_CHARS]}".strip() + f": {error}"
                ) from error
            raise
    if not found:
        raise InputError("It has no messages.")


def _passes(store: AgentStore, file: HistoryFile, day_first: bool) -> bool:
    try:
        _check(store, file, day_first)
    except InputError:
        return False
    return True


def _read(store: AgentStore, chat: Chat, day_first: bool | None) -> Iterator[Read]:
    return read_messages(store, chat.messages, time_of(store, chat.time, day_first), day_first)


def _passages(store: AgentStore, chat: Chat, day_first: bool | None) -> Iterator[tuple[StoredPassage, bool]]:
    for note in chat.notes:
        time, tags, texts = time_of(store, note.time, day_first), checked_tags(note.tags), [note.text]
        if note.title:
            blocks = [Heading(0, note.title), *markdown.read(note.text)]
            texts = [text for _, text in chunks(blocks, store.embedder.count_tokens)]
        for text in filter(str.strip, texts):
            yield StoredPassage(checked_passage(text), time or store.now().timestamp(), tags), time is not None


class _Run:
    def __init__(self, store: AgentStore, thread: str | None, day_first: bool | None, show: Show) -> None:
        self._store, self._thread, self._day_first, self._show = store, thread, day_first, show
        self._ids = _Ids()
        self._joins: bool | None = None
        self._openings: Counter[str] = Counter()
        self._drafts: list[tuple[StoredPassage, bool]] = []
        self._unembedded = self.messages = self.passages = self.undated = 0
        self.threads: set[str] = set()
        self.left_out: Counter[str] = Counter()

    def take(self, chat: Chat) -> None:
        self.left_out += chat.left_out
        self._drafts += _passages(self._store, chat, self._day_first)
        remaining = _read(self._store, chat, self._day_first)
        if batch := list(islice(remaining, _BATCH + OPENING_MESSAGES)):
            self._add_chat(chat, batch, remaining)
        elif chat.title or chat.id:
            self.left_out["conversation(s) in which no message was found"] += 1
        if len(self._drafts) >= _BATCH:
            self.flush()
        self._show(0, self.messages)

    def _add_chat(self, chat: Chat, batch: list[Read], remaining: Iterator[Read]) -> None:
        name, ids = self._thread or DEFAULT_THREAD, self._ids
        if self._joins is None:
            self._joins = chat.may_join and self._has(name, batch[0])
        opening = self._opening_id(chat, batch) if chat.apart and not (self._joins and chat.may_join) else None
        if opening and not self._thread:
            name, ids = self._thread_of(chat, opening), _Ids()
        elif opening:
            ids = _Ids(opening)
        chat_dated = time_of(self._store, chat.time, self._day_first) is not None
        # Such as the system message at the top of a dated chat.
        if not chat_dated and (first := next((at for at, read in enumerate(batch) if read.dated), 0)):
            for read in batch[:first]:
                read.entry["time"] = batch[first].entry["time"]
        if opening and not self._thread:
            batch[0] = batch[0]._replace(entry=batch[0].entry | {"id": opening}, has_id=True)
        is_new = not ((thread := self._store.threads.lookup(name)) and thread.head)
        while batch:
            link_results([read.entry for read in batch])
            more = list(islice(remaining, _BATCH))
            # A new thread goes on from its last few messages. The rest would only flood the summariser.
            ready, batch = (batch[:_BATCH], batch[_BATCH:] + more) if more else (batch, [])
            for read in ready[:-OPENING_MESSAGES] if is_new and not more else ready:
                read.entry["imported"] = True
            self._add(name, ids, ready, chat_dated)

    def _has(self, name: str, first: Read) -> bool:
        """A file whose first message is in this thread goes on there."""
        _Ids().give([copy := first._replace(entry=first.entry.copy())], {})
        thread = self._store.threads.lookup(name)
        rows = Log(self._store, thread).by_id([copy.entry["id"]]) if thread else {}
        return any(_content(row.entry) == _content(copy.entry) for row in rows.values())

    def _opening_id(self, chat: Chat, batch: list[Read]) -> str:
        """Stays the same when the chat is renamed or goes on."""
        start = [_content(read.entry) for read in batch if read.entry["role"] != "event"][: 1 if chat.id else 2]
        key = _digest(chat.id or [chat.title, str(chat.time)], start)
        self._openings[key] += 1
        return _digest(key, self._openings[key])

    def _thread_of(self, chat: Chat, opening: str) -> str:
        threads = self._store.threads
        if known := threads.holding([opening], ""):
            return known.name
        title = " ".join(storable(str(chat.title or chat.id)).split())[:_TITLE_CHARS].strip()
        is_free = title not in ("", "main", DEFAULT_THREAD) and not threads.lookup(title)
        return title if is_free else f"{title or 'chat'} {opening[:8]}"

    def _add(self, name: str, ids: "_Ids", batch: list[Read], chat_dated: bool) -> None:
        store = self._store
        thread = store.threads.lookup(name)

        def stored() -> dict[str, Entry]:
            rows = Log(store, thread).by_id([read.entry["id"] for read in batch]) if thread else {}
            return {id: row.entry for id, row in rows.items()}

        ids.give(batch, stored())
        known = stored()
        if new := {read.entry["id"]: read for read in batch if read.entry["id"] not in known}:
            added = add_history(store, name, (read.entry for read in new.values()))
            self.threads.add(name)
            self.messages += added
            self.undated += sum(not (read.dated or chat_dated) for read in new.values())
            self._unembedded += added
        if self._unembedded >= _BATCH:
            self.flush()
        self._show(0, self.messages)

    def flush(self) -> None:
        if drafts := {draft.text: dated for draft, dated in self._drafts}:
            archive = self._store.archival.writable(None)
            new = drafts.keys() - archive.by_text(list(drafts)).keys()
            archive.add([draft for draft, _ in self._drafts])
            self.passages += len(new)
            self.undated += sum(not drafts[text] for text in new)
        while embed_batch(self._store, _BATCH):
            pass
        self._drafts, self._unembedded = [], 0


class _Ids:
    """A message without an id is known by its time or, without one, by all that came before it."""

    def __init__(self, previous: str = "") -> None:
        self._previous = previous
        self._repeats: Counter[str] = Counter()

    def give(self, batch: list[Read], taken: dict[str, Entry]) -> None:
        for entry, dated, has_id in batch:
            self._previous = key = _digest(_content(entry), entry["time"] if dated else self._previous)
            # The same words at the same time lie close together.
            if len(self._repeats) > 2 * _REMEMBERED:
                self._repeats = Counter(dict(list(self._repeats.items())[_REMEMBERED:]))
            self._repeats[key] += 1
            # Another file, or another chat in this one, may number its messages from 1 too.
            holder = taken.setdefault(entry["id"], entry) if has_id else None
            if not holder or _content(holder) != _content(entry) or (dated and holder["time"] != entry["time"]):
                entry["id"] = _digest(key, self._repeats[key])


def _content(entry: Entry) -> list[Any]:
    calls = [(call["name"], call["args"]) for call in entry.get("calls", ())]
    return [entry["role"], entry["text"], entry.get("media"), calls]


def _digest(*values: Any) -> str:
    return hashlib.blake2b(storable(to_json(values)).encode(), digest_size=12).hexdigest()
