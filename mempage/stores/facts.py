"""When a text held, and who said so.

A row is one telling of a text that stands in a passage, a line of core memory or both. A text told twice has two, so
it can hold, end and hold again. A passage that has none holds from its own time on.
"""

import hashlib
import secrets
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from mempage.stores.place import Place
from mempage.stores.sql.scopes import Scope


class StoredFact(NamedTuple):
    text: str
    since: float
    """When it was said."""
    topic: str = ""
    """What the model saved itself has none."""
    kind: str = "state"
    """Or "event", which cannot become untrue, or "pasted", for a piece of a long message."""
    thread: str = ""
    message: str = ""
    """With `thread`, the message that it came from."""
    until: float | None = None
    """When it ended. Once `lapses` has passed, it is read as that."""
    successor: str | None = None
    """The text that took its place."""
    forgotten: str | None = None
    """The cause, as in a message's mark."""
    block: str | None = None
    """The block that had its line, before it ended or was forgotten."""
    subject: str = ""
    """Who or what it is about."""
    quote: str = ""
    """The words of the message that it rests on."""
    happened: float | None = None
    """When it happened or is to happen, if that was said."""
    lapses: float | None = None
    """When it ends by itself."""
    uid: str = ""
    parent: str = ""
    """The uid of the telling that was condensed into this one."""
    row: int = 0

    @property
    def source(self) -> tuple[str, str]:
        return self.thread, self.message

    def held_at(self, time: float) -> bool:
        return self.since < time <= min(end for end in (self.until, self.lapses, time) if end is not None)


_COLUMNS = ", ".join(StoredFact._fields[:-1])
_OPEN_AT = "(until IS NULL OR until >= ?) AND (lapses IS NULL OR lapses >= ?)"


def digest_of(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def stands(tellings: Sequence[StoredFact]) -> bool:
    return not is_forgotten(tellings) and (not tellings or any(fact.until is None for fact in tellings))


def is_forgotten(tellings: Sequence[StoredFact]) -> bool:
    return any(fact.forgotten for fact in tellings)


class Facts:
    def __init__(self, store: Place, scope: Scope | None = None) -> None:
        self._store, self._db, self._scope = store, store.db, (scope or store.scope("archive")).id

    def _select(self, condition: str, *params: Any) -> list[StoredFact]:
        sql = f"SELECT {_COLUMNS}, id FROM facts WHERE scope = ? AND {condition} ORDER BY since, id"
        return [self._lapsed(StoredFact(*row)) for row in self._db.rows(sql, self._scope, *params)]

    def _lapsed(self, fact: StoredFact) -> StoredFact:
        if fact.until is None and fact.lapses is not None and fact.lapses <= self._store.now().timestamp():
            return fact._replace(until=fact.lapses)
        return fact

    def all(self) -> list[StoredFact]:
        return self._select("1 = 1")

    def of(self, text: str) -> list[StoredFact]:
        return self.by_text([text])[text]

    def by_text(self, texts: Iterable[str]) -> dict[str, list[StoredFact]]:
        found: dict[str, list[StoredFact]] = {text: [] for text in texts}
        for fact in self._select("digest IN (*)", list(map(digest_of, found))):
            found[fact.text].append(fact)
        return found

    def by_uid(self, uids: Iterable[str]) -> list[StoredFact]:
        return self._select("uid IN (*)", list(uids))

    def from_messages(self, names: Iterable[tuple[str, str]]) -> list[StoredFact]:
        wanted = set(names)
        return [f for f in self._select("message IN (*)", [message for _, message in wanted]) if f.source in wanted]

    def made_from(self, facts: Iterable[StoredFact]) -> list[StoredFact]:
        return self._select("parent <> '' AND parent IN (*)", [fact.uid for fact in facts])

    def _remembered(self, found: list[StoredFact]) -> list[StoredFact]:
        """The last of each text, unless that text is forgotten."""
        gone = {fact.text for fact in self.forgotten()}
        return list({fact.text: fact for fact in found if fact.text not in gone}.values())

    def standing(self, newest: int) -> list[StoredFact]:
        """The last telling of each text that holds now, among that many rows."""
        rows = "SELECT id FROM facts WHERE scope = ? AND until IS NULL AND kind <> 'pasted' ORDER BY id DESC LIMIT ?"
        return self._remembered([f for f in self._select(f"id IN ({rows})", self._scope, newest) if f.until is None])

    def of_topic(self, topic: str) -> list[StoredFact]:
        return self._select("topic = ?", topic)

    def about(self, topic: str) -> list[StoredFact]:
        """The last telling of each text with this topic that holds now."""
        holding = [fact for fact in self.of_topic(topic) if fact.until is None]
        return self._remembered(holding) if holding else []

    def during(self, start: float, end: float, limit: int) -> list[StoredFact]:
        """Those that happened or ended in a span of time, newest first."""
        found = self._select("(happened >= ? AND happened < ? OR until >= ? AND until < ?)", start, end, start, end)
        return self._remembered(found)[::-1][:limit]

    def pasted(self) -> list[StoredFact]:
        return self._select("topic = '' AND kind = 'pasted'")

    def forgotten(self) -> list[StoredFact]:
        return self._select("forgotten IS NOT NULL")

    def replaced_by(self, text: str) -> list[StoredFact]:
        return self._select("until IS NOT NULL AND successor = ?", text)

    def current(self, text: str) -> str | None:
        """The text itself or, if it has ended, what holds in its place."""
        seen: set[str | None] = {None}
        while not stands(tellings := self.of(text)):
            seen.add(text)
            if (successor := max(tellings, key=lambda fact: fact.until or 0).successor) in seen:
                return None
            text = str(successor)
        return text

    def passages_out(self, as_of: float | None = None, *, past: bool = False) -> list[int]:
        """Rows of the passages that do not hold now, or did not then. With `past`, only the forgotten ones."""
        scope, texts = self._scope, "SELECT digest FROM facts WHERE scope = ?"
        passages = "SELECT id FROM passages WHERE scope = ? AND digest"
        if as_of is not None:
            held = f"count(forgotten) = 0 AND count(CASE WHEN since < ? AND {_OPEN_AT} THEN 1 END) > 0"
            return self._db.column(
                f"{passages} NOT IN ({texts} GROUP BY digest HAVING {held}) AND (time >= ? OR digest IN ({texts}))",
                *(scope, scope, as_of, as_of, as_of, as_of, scope),
            )
        if past:
            return self._db.column(f"{passages} IN ({texts} AND forgotten IS NOT NULL)", scope, scope)
        touched = f"{texts} AND (until IS NOT NULL OR forgotten IS NOT NULL) UNION ALL {texts} AND lapses IS NOT NULL"
        out = "count(forgotten) > 0 OR count(CASE WHEN until IS NULL AND (lapses IS NULL OR lapses > ?) THEN 1 END) = 0"
        return self._db.column(
            f"{passages} IN ({texts} AND digest IN ({touched}) GROUP BY digest HAVING {out})",
            *(scope, scope, scope, scope, self._store.now().timestamp()),
        )

    def add(self, facts: Iterable[StoredFact]) -> None:
        named = [fact._replace(uid=fact.uid or f"f{secrets.token_hex(5)}") for fact in facts]
        if rows := [(self._scope, digest_of(fact.text), *fact[:-1]) for fact in named]:
            values = ", ?" * len(StoredFact._fields)
            self._db.run_many(f"INSERT INTO facts (scope, digest, {_COLUMNS}) VALUES (?{values})", rows)

    def change(self, facts: Iterable[StoredFact], **fields: Any) -> None:
        if "text" in fields:
            fields["digest"] = digest_of(fields["text"])
        if rows := [fact.row for fact in facts]:
            changes = ", ".join(f"{name} = ?" for name in fields)
            self._db.run(f"UPDATE facts SET {changes} WHERE id IN (*)", *fields.values(), rows)

    def remove(self, facts: Iterable[StoredFact]) -> None:
        self._db.run("DELETE FROM facts WHERE id IN (*)", [fact.row for fact in facts])

    def reword(self, old: str, new: str | None) -> None:
        """With None, no trace of the text stays."""
        self.change(self.replaced_by(old), successor=new)
        if new:
            self.change(self.of(old), text=new)
        else:
            self.remove(self.of(old))

    def unquote(self, names: Iterable[tuple[str, str]]) -> None:
        """These messages are gone, and their words must go with them."""
        self.change(self.from_messages(names), quote="")

    def redact(self, redacted: Callable[[str], str]) -> None:
        for fact in self.all():
            words = {name: getattr(fact, name) for name in ("text", "successor", "subject", "quote", "topic")}
            if changes := {name: new or "…" for name, old in words.items() if old and (new := redacted(old)) != old}:
                self.change([fact], **changes)
