"""When a text held, and who said so.

A fact is one telling of a text that stands in a passage, a line of core memory or both. A text told twice has two, so
it can hold, end and hold again. A passage that has none holds from its own time on.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from mempage.stores.place import Place
from mempage.stores.sql.scopes import Scope


class Fact(NamedTuple):
    text: str
    since: float
    topic: str = ""
    kind: str = "state"
    """Or "event", which cannot become untrue, or "pasted", for a piece of a long message."""
    thread: str = ""
    message: str = ""
    """With `thread`, the message that it came from."""
    until: float | None = None
    successor: str | None = None
    """The text that took its place."""
    forgotten: str | None = None
    """The cause, as in a message's mark."""
    block: str | None = None
    """Where forgetting took it from."""
    subject: str = ""
    """Who or what it is about."""
    quote: str = ""
    """The words of the message that it rests on."""
    happened: float | None = None
    """When it happened or is to happen, if that was said. `since` is when it was said."""
    lapses: float | None = None
    """When it ends by itself."""
    row: int = 0

    @property
    def source(self) -> tuple[str, str]:
        return self.thread, self.message


_COLUMNS = ", ".join(Fact._fields[:-1])
_STANDS = "count(until) < count(*) AND count(forgotten) = 0"


def digest_of(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def stands(tellings: Sequence[Fact]) -> bool:
    return not is_forgotten(tellings) and (not tellings or any(fact.until is None for fact in tellings))


def is_forgotten(tellings: Sequence[Fact]) -> bool:
    return any(fact.forgotten for fact in tellings)


class Facts:
    def __init__(self, store: Place, scope: Scope | None = None) -> None:
        self._db, self._scope = store.db, (scope or store.scope("archive")).id

    def _select(self, condition: str, *params: Any) -> list[Fact]:
        sql = f"SELECT {_COLUMNS}, id FROM facts WHERE scope = ? AND {condition} ORDER BY since, id"
        return [Fact(*row) for row in self._db.rows(sql, self._scope, *params)]

    def all(self) -> list[Fact]:
        return self._select("1 = 1")

    def of(self, text: str) -> list[Fact]:
        return self.by_text([text])[text]

    def by_text(self, texts: Iterable[str]) -> dict[str, list[Fact]]:
        found: dict[str, list[Fact]] = {text: [] for text in texts}
        for fact in self._select("digest IN (*)", list(map(digest_of, found))):
            found[fact.text].append(fact)
        return found

    def from_messages(self, names: Iterable[tuple[str, str]]) -> list[Fact]:
        wanted = set(names)
        return [f for f in self._select("message IN (*)", [message for _, message in wanted]) if f.source in wanted]

    def about(self, topic: str) -> list[Fact]:
        """Those that hold now."""
        found = self._select("topic = ? AND until IS NULL", topic)
        tellings = self.by_text(fact.text for fact in found)
        return list({fact.text: fact for fact in found if stands(tellings[fact.text])}.values())

    def pasted(self) -> list[Fact]:
        return self._select("topic = '' AND kind = 'pasted'")

    def forgotten(self) -> list[Fact]:
        return self._select("forgotten IS NOT NULL")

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
        grouped = "SELECT digest FROM facts WHERE scope = ? {} GROUP BY digest HAVING {}"
        if as_of is None:
            ended = "until IS NOT NULL OR forgotten IS NOT NULL"
            touched = f"AND digest IN (SELECT digest FROM facts WHERE scope = ? AND ({ended}))"
            out = grouped.format(touched, "count(forgotten) > 0" if past else f"NOT ({_STANDS})")
            return self._db.column(f"SELECT id FROM passages WHERE scope = ? AND digest IN ({out})", *[self._scope] * 3)
        held = "count(forgotten) = 0 AND count(CASE WHEN since < ? AND coalesce(until, ?) >= ? THEN 1 END) > 0"
        return self._db.column(
            f"SELECT id FROM passages WHERE scope = ? AND digest NOT IN ({grouped.format('', held)}) "
            "AND (time >= ? OR digest IN (SELECT digest FROM facts WHERE scope = ?))",
            *(self._scope, self._scope, as_of, as_of, as_of, as_of, self._scope),
        )

    def add(self, facts: Iterable[Fact]) -> None:
        if rows := [(self._scope, digest_of(fact.text), *fact[:-1]) for fact in facts]:
            values = ", ?" * len(Fact._fields)
            self._db.run_many(f"INSERT INTO facts (scope, digest, {_COLUMNS}) VALUES (?{values})", rows)

    def change(self, facts: Iterable[Fact], **fields: Any) -> None:
        if "text" in fields:
            fields["digest"] = digest_of(fields["text"])
        if rows := [fact.row for fact in facts]:
            changes = ", ".join(f"{name} = ?" for name in fields)
            self._db.run(f"UPDATE facts SET {changes} WHERE id IN (*)", *fields.values(), rows)

    def replaced_by(self, text: str) -> list[Fact]:
        return self._select("until IS NOT NULL AND successor = ?", text)

    def reword(self, old: str, new: str | None) -> None:
        """With None, no trace of the text stays."""
        self.change(self.replaced_by(old), successor=new)
        if new:
            self.change(self.of(old), text=new)
        else:
            self._db.run("DELETE FROM facts WHERE scope = ? AND digest = ?", self._scope, digest_of(old))

    def redact(self, redacted: Callable[[str], str]) -> None:
        for text in {text for fact in self.all() for text in (fact.text, fact.successor) if text}:
            if (new := redacted(text)) != text:
                self.reword(text, new or "…")
