"""`memory.recall`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from mempage.entries import (
    DELETED,
    checked_name,
    checked_text,
    full_text,
    is_spoken,
    own_args,
    thoughts_of,
)
from mempage.errors import InputError, NotFoundError
from mempage.language.times import When
from mempage.memory.tier import Tier, checked_limit, durable
from mempage.records import Hits, Message, ToolUse
from mempage.runtime.flow import async_twin
from mempage.search.finding import find_messages
from mempage.search.messages import message_filter
from mempage.stores.agent_store import AgentStore
from mempage.stores.recall.log import Log
from mempage.stores.recall.marks import UNSEEN
from mempage.stores.recall.reader import RecallReader, ThreadMessage
from mempage.stores.sql.keywords import Where
from mempage.transfer.messages import add_messages

if TYPE_CHECKING:
    from langchain_core.retrievers import BaseRetriever


class RecallMemory(Tier):
    """Every message of every thread."""

    def search(
        self,
        query: str | None = None,
        limit: int = 10,
        start: When | None = None,
        end: When | None = None,
        roles: Sequence[str] | None = None,
        *,
        thread: str | None = None,
    ) -> Hits[Message]:
        """Best first or, with no query, oldest first. `start` and `end` are both included."""
        store = self._store
        query = None if query is None else checked_text(query, "The query")
        where = message_filter(store, start, end, roles)
        if thread is not None:
            rows = [found.id for found in store.threads.named(thread)]
            where = Where(f"{where.sql} AND d.thread + 0 IN (*)", (*where.params, rows))
        found = find_messages(store, query, where, checked_limit(limit), hiding=["forgotten"])
        scores = {hit.message.row.row: hit.score for hit in found}
        return public_messages(store, [hit.message for hit in found], scores)

    asearch = async_twin(search)

    def messages(self, thread: str = "main", *, internal: bool = False, last: int | None = None) -> Hits[Message]:
        """What was said on a thread and what tools returned, oldest first.

        `internal` adds the model's silent steps, summaries and mempage's own notices. `last` starts
        at that many of the user's and the agent's messages from the end.
        """
        store = self._store
        messages: list[ThreadMessage] = []
        for found in store.threads.matching(thread) if last != 0 else ():
            log = Log(store, found)
            recent = log.last_spoken(checked_limit(last)) if last else []
            messages += (
                ThreadMessage(found.name, row)
                for row in log.entries(recent[0].position - 1 if recent else 0)
                if (entry := row.entry).get("notice") != DELETED
                if internal or is_spoken(entry) or (entry["role"] in ("tool", "event") and "notice" not in entry)
            )
        return public_messages(store, _reader(store).shown(messages))

    def around(self, hit: Message, before: int = 2, after: int = 2) -> Hits[Message]:
        """The hit among that many messages of the user and the agent on either side, oldest first."""
        row = placed(self._store, hit).row.row
        near = _reader(self._store).around(row, checked_limit(before), checked_limit(after))
        return public_messages(self._store, near)

    def get(self, id: str, thread: str | None = None) -> Message:
        """`thread` is needed only if several threads have a message of this id."""
        found = _reader(self._store).by_id([checked_name(id, "A message's id")])
        found = [one for one in found if thread in (None, one.thread) and one.row.entry.get("notice") != DELETED]
        if not found:
            raise NotFoundError(f"There is no message {id!r}.")
        if len({message.thread for message in found}) > 1:
            raise InputError(f"Several threads have a message {id!r}. Give the thread too.")
        return public_messages(self._store, found)[0]

    aget = async_twin(get)

    @durable
    def add(self, messages: Iterable[Any], thread: str = "import") -> int:
        """Add existing history, with no model call, and return how many messages were new.

        Takes LangChain messages, (role, text) pairs, or dicts with `role` and `content` and perhaps
        `name`, `time` and `id`. An id that the thread has already is skipped.
        """
        store = self._store
        checked_name(thread, "A thread's name")
        is_pair = isinstance(messages, tuple) and len(messages) == 2 and messages[0] in ("user", "assistant", "system")
        if is_pair or not isinstance(messages, Iterable) or isinstance(messages, str | bytes | Mapping | BaseModel):
            raise InputError("recall.add takes a list of messages.")
        return add_messages(store, messages, thread)

    def as_retriever(self, k: int = 4, **filters: Any) -> "BaseRetriever":
        """`filters` are those of `search`."""
        from mempage.memory.retrievers import MemoryRetriever

        return MemoryRetriever(search=self.search, k=k, filters=filters)


def _reader(store: AgentStore) -> RecallReader:
    """The app also sees what a provider refused."""
    return store.recall.including("refused")


def placed(store: AgentStore, hit: Message) -> ThreadMessage:
    if not isinstance(hit, Message):
        raise InputError(f"Expected a message as recall gives them, not {type(hit).__name__}.")
    browser = store.recall.including(*UNSEEN)
    for found in browser.by_id([hit.id]) if hit.id else browser.at(hit.time.timestamp()):
        if found.thread == hit.thread and (hit.id or full_text(found.row.entry) == hit.text):
            return found
    raise NotFoundError(f"Thread {hit.thread!r} has no such message as {hit.id or hit.text[:40]!r}.")


def public_messages(
    store: AgentStore, messages: Sequence[ThreadMessage], scores: Mapping[int, float] = {}
) -> Hits[Message]:
    outdated = store.recall.outdated(message.name for message in messages)
    return Hits(
        Message(
            id=entry["id"],
            thread=message.thread,
            role=entry["role"],
            text=full_text(entry),
            time=store.local(entry["time"]),
            name=entry.get("name"),
            thoughts=tuple(thoughts_of(entry)),
            calls=tuple(ToolUse(name=c["name"], args=own_args(c)) for c in entry.get("calls", ()) if "sent" not in c),
            score=scores.get(message.row.row, 0.0),
            outdated=message.name in outdated,
        )
        for message in messages
        for entry in [message.row.entry]
    )
