"""An agent's messages, as the ranker sees them."""

import math
from collections.abc import Sequence
from functools import lru_cache

from mempage.entries import EDIT_TOOLS, Entry, StoredEntry
from mempage.entries.searchable import search_text
from mempage.errors import InputError
from mempage.language.times import When, timestamp
from mempage.search.corpus import LONG_CHARS, Corpus, Doc
from mempage.search.reading import label_of
from mempage.stores.agent_store import AgentStore
from mempage.stores.recall.log import stored
from mempage.stores.sql import codec
from mempage.stores.sql.keywords import Where
from mempage.stores.sql.scopes import Scope

ROLES = ("user", "assistant", "tool", "event")
_ROLE_NAMES = {"human": "user", "ai": "assistant", "system": "event"}
_NEIGHBOURS = 2
_STEPS_OF_A_TURN = 12
# One turn's candidates are largely those of the turn before.
_decoded = lru_cache(2048)(codec.decode)
_CACHED_BYTES = 2000


def message_filter(store: AgentStore, start: When | None, end: When | None, roles: Sequence[str] | None) -> Where:
    zone = store.settings.timezone
    given_roles = [str(role).lower() for role in ([roles] if isinstance(roles, str) else roles or ())]
    named = [_ROLE_NAMES.get(role, role) for role in given_roles]
    if unknown := set(named) - set(ROLES):
        raise InputError(f"There is no role {unknown.pop()!r}. The roles are: {', '.join(ROLES)}.")
    conditions = [
        ("d.time >= ?", timestamp(start, zone) if start else None),
        ("d.time < ?", timestamp(end, zone, end=True) if end else None),
        ("d.role IN (*)", named or None),
    ]
    given = [(sql, value) for sql, value in conditions if value is not None]
    return Where("".join(f" AND {sql}" for sql, _ in given), tuple(value for _, value in given))


class MessageCorpus(Corpus):
    table = "messages"

    def __init__(self, store: AgentStore, scope: Scope, where: Where) -> None:
        super().__init__(store, [scope], where)
        self._scope = scope.id

    def load(self, rows: list[int]) -> list[Doc]:
        docs = []
        for row, thread, role, time, size, spoken, ordinal, body in self.store.db.rows(
            "SELECT id, thread, role, time, size, spoken, ordinal, CASE WHEN size <= ? THEN body END "
            f"FROM messages d WHERE id IN (*) AND scope + 0 = ? AND live = 1 {self.where.sql}",
            *(LONG_CHARS, rows, self._scope, *self.where.params),
        ):
            doc = Doc(row, self._scope, None, size, time, None, role, "", thread, ordinal if spoken else None)
            doc.key = self.keys.get(row)
            if body:
                self._fill(doc, _decoded(body) if len(body) <= _CACHED_BYTES else codec.decode(body))
            docs.append(doc)
        return docs

    @staticmethod
    def _fill(doc: Doc, entry: Entry) -> None:
        doc.item, doc.text = StoredEntry(doc.row, entry), search_text(entry)
        if doc.role != "tool":
            doc.speaker = entry.get("name") or label_of(entry["text"])
        elif entry.get("name") in EDIT_TOOLS:
            doc.role = "memory_edit"

    def stored(self, doc: Doc) -> StoredEntry:
        if doc.item is None:
            (doc.item,) = stored(self.store.db.rows("SELECT id, body FROM messages WHERE id = ?", doc.row))
        found: StoredEntry = doc.item
        return found

    def text(self, doc: Doc) -> str:
        return doc.text or search_text(self.stored(doc).entry)

    def between(self, start: float, end: float, limit: int, offset: int = 0) -> list[int]:
        return self.store.db.column(
            "SELECT id FROM messages d WHERE scope = ? AND searchable = 1 AND live = 1 "
            f"AND time >= ? AND time < ? {self.where.sql} ORDER BY time, id LIMIT ? OFFSET ?",
            *(self._scope, start, end, *self.where.params, limit, offset),
        )

    def in_order(self, limit: int, offset: int = 0) -> list[Doc]:
        docs = self.load(self.between(-math.inf, math.inf, limit, offset))
        return sorted(docs, key=lambda doc: (doc.time, doc.row))

    def around(self, docs: Sequence[Doc]) -> list[int]:
        wanted: dict[int, set[int]] = {}
        for doc in docs:
            if doc.ordinal is not None:
                near = range(doc.ordinal - _NEIGHBOURS, doc.ordinal + _NEIGHBOURS + 1)
                wanted.setdefault(doc.thread, set()).update(near)
        return [
            row
            for thread, ordinals in wanted.items()
            for row in self.store.db.column(
                "SELECT id FROM messages WHERE thread = ? AND spoken = 1 AND ordinal IN (*)",
                thread,
                list(ordinals),
            )
        ]

    def exchanges(self, docs: Sequence[Doc], after: int) -> dict[int, list[Doc]]:
        """By row, the message before each of these and that many after it, with the results of tools, in order."""
        if not docs:
            return {}
        pairs = self.store.db.rows(
            "SELECT d.id, n.id FROM messages d CROSS JOIN messages n WHERE d.id IN (*) AND n.thread = d.thread "
            "AND n.imported IN (0, 1) AND n.position BETWEEN d.position - ? AND d.position + ? AND n.live = 1 "
            "AND n.searchable = 1 AND n.ordinal BETWEEN d.ordinal - 1 AND d.ordinal + ? ORDER BY n.position",
            *([doc.row for doc in docs], _STEPS_OF_A_TURN, _STEPS_OF_A_TURN + 2 * after, after),
        )
        loaded = {doc.row: doc for doc in self.load([row for _, row in pairs])}
        return {doc.row: [loaded[row] for of, row in pairs if of == doc.row and row in loaded] for doc in docs}

    def vector_ids(self, rows: list[int]) -> dict[int, dict[str, int]]:
        return {self._scope: {str(row): row for row in rows}}

    def rows_of(self, scope: Scope, vector_ids: list[str]) -> dict[str, int]:
        return {key: int(key) for key in vector_ids}
