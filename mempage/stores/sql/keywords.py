"""Word lists of messages and passages. They only find candidates: ranking is the same on any back end."""

import hashlib
import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from mempage.language.terms import terms
from mempage.stores.sql.database import Database

Table = Literal["messages", "passages"]


class Where(NamedTuple):
    """A condition on the row `d` of messages or passages."""

    sql: str = ""
    params: tuple[Any, ...] = ()


class Keywords(ABC):
    def __init__(self, db: Database) -> None:
        self._db = db

    @abstractmethod
    def add(self, table: Table, scope: int, docs: Iterable[tuple[int, str]]) -> None: ...

    @abstractmethod
    def remove(self, table: Table, scope: int, docs: Iterable[tuple[int, str]]) -> None:
        """Takes the texts that were added."""

    @abstractmethod
    def find(self, table: Table, scope: int, words: Sequence[str], where: Where, limit: int) -> list[int]:
        """The newest rows that have all the words, newest first."""

    @abstractmethod
    def find_each(self, table: Table, scope: int, words: list[str], where: Where, limit: int) -> list[list[int]]:
        """`find` for each word alone."""

    @abstractmethod
    def purge(self, table: Table, scope: int) -> None:
        """Remove all of a scope's words, whatever texts they came from."""


def _hashed(word: str, key: bytes, size: int) -> bytes:
    return hashlib.blake2s(word.encode(errors="replace"), digest_size=size, salt=key).digest()


class SqliteKeywords(Keywords):
    """Each word carries its scope's number, so a search never reads another agent's lists.

    FTS5 keeps a deleted word until it next merges the whole index. So it gets only hashes, made with a key that goes
    when the scope's words are purged.
    """

    def _key(self, scope: int, *, create: bool = False) -> bytes:
        key: bytes | None = self._db.value("SELECT key FROM word_keys WHERE scope = ?", scope)
        if create and not key:
            self._db.run("INSERT INTO word_keys VALUES (?, ?)", scope, key := secrets.token_bytes(8))
        return key or b""

    @staticmethod
    def _tokens(scope: int, key: bytes, words: Iterable[str]) -> str:
        return " ".join([f"{scope}x{_hashed(word, key, 5).hex()}" for word in words])

    def _rows(self, scope: int, docs: Iterable[tuple[int, str]]) -> list[tuple[int, str]]:
        key = self._key(scope, create=True)
        return [(doc, self._tokens(scope, key, set(terms(text)))) for doc, text in docs]

    def add(self, table: Table, scope: int, docs: Iterable[tuple[int, str]]) -> None:
        with self._db.transaction():
            self._db.run_many(f"INSERT INTO {table}_words (rowid, words) VALUES (?, ?)", self._rows(scope, docs))

    def remove(self, table: Table, scope: int, docs: Iterable[tuple[int, str]]) -> None:
        with self._db.transaction():
            self._delete(table, self._rows(scope, docs))

    def _delete(self, table: Table, rows: list[tuple[int, str]]) -> None:
        self._db.run_many(f"INSERT INTO {table}_words ({table}_words, rowid, words) VALUES ('delete', ?, ?)", rows)

    def find(self, table: Table, scope: int, words: Sequence[str], where: Where, limit: int) -> list[int]:
        return self._matching(table, self._tokens(scope, self._key(scope), words), where, limit)

    def find_each(self, table: Table, scope: int, words: list[str], where: Where, limit: int) -> list[list[int]]:
        tokens = self._tokens(scope, self._key(scope), words)
        return [self._matching(table, token, where, limit) for token in tokens.split()]

    def _matching(self, table: Table, tokens: str, where: Where, limit: int) -> list[int]:
        join = f"CROSS JOIN {table} d ON d.id = w.rowid" if where.sql else ""
        found = self._db.value(
            f"SELECT group_concat(id) FROM (SELECT w.rowid AS id FROM {table}_words w {join} "
            f"WHERE {table}_words MATCH ? {where.sql} ORDER BY w.rowid DESC LIMIT ?)",
            *(tokens, *where.params, limit),
        )
        rows: list[int] = json.loads(f"[{found or ''}]")
        return rows

    def purge(self, table: Table, scope: int) -> None:
        with self._db.transaction():
            self._db.run(
                f"CREATE VIRTUAL TABLE IF NOT EXISTS temp.{table}_listed "
                f"USING fts5vocab (main, {table}_words, instance)"
            )
            self._delete(
                table,
                self._db.rows(
                    f"SELECT doc, group_concat(term, ' ') FROM temp.{table}_listed "
                    "WHERE term >= ? AND term <= ? GROUP BY doc",
                    *(f"{scope}x", f"{scope}y"),
                ),
            )
            self._db.run("DELETE FROM word_keys WHERE scope = ?", scope)


class PostgresKeywords(Keywords):
    """A row for each text, with the hashes of its words under a GIN index. The empty word stands for the scope."""

    @staticmethod
    def _hashes(scope: int, words: Iterable[str]) -> list[int]:
        key = scope.to_bytes(8, signed=True)
        return [int.from_bytes(_hashed(word, key, 8), signed=True) for word in words]

    def add(self, table: Table, scope: int, docs: Iterable[tuple[int, str]]) -> None:
        self._db.run_many(
            f"INSERT INTO {table}_words VALUES (?, ?::bigint[]) ON CONFLICT (doc) DO UPDATE SET words = excluded.words",
            [(doc, self._hashes(scope, {"", *terms(text)})) for doc, text in docs],
        )

    def remove(self, table: Table, scope: int, docs: Iterable[tuple[int, str]]) -> None:
        self._db.run(f"DELETE FROM {table}_words WHERE doc IN (*)", [doc for doc, _ in docs])

    @staticmethod
    def _newest(table: Table, hashes: str, where: Where) -> str:
        passes = f"WHERE EXISTS (SELECT FROM {table} d WHERE d.id = doc {where.sql} OFFSET 0)" if where.sql else ""
        found = f"(SELECT doc FROM {table}_having({hashes}) doc ORDER BY doc DESC OFFSET 0) found"
        return f"SELECT array(SELECT doc FROM {found} {passes} ORDER BY doc DESC LIMIT ?)"

    def find(self, table: Table, scope: int, words: Sequence[str], where: Where, limit: int) -> list[int]:
        sql = self._newest(table, "?::bigint[]", where)
        found: list[int] = self._db.value(sql, self._hashes(scope, words or [""]), *where.params, limit)
        return found

    def find_each(self, table: Table, scope: int, words: list[str], where: Where, limit: int) -> list[list[int]]:
        """In one round trip."""
        return self._db.column(
            f"{self._newest(table, 'ARRAY[word]', where)} "
            "FROM unnest(?::bigint[]) WITH ORDINALITY AS asked (word, place) ORDER BY place",
            *(*where.params, limit, self._hashes(scope, words)),
        )

    def purge(self, table: Table, scope: int) -> None:
        self._db.run(
            f"DELETE FROM {table}_words WHERE doc = ANY (array(SELECT {table}_having(?::bigint[])))",
            self._hashes(scope, [""]),
        )
