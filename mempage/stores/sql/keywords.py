"""Word lists of messages and passages. They only find candidates: ranking is the same on any back end."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from mempage.stores.sql.database import Database
from mempage.stores.sql.terms import terms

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

    def find_each(self, table: Table, scope: int, words: list[str], where: Where, limit: int) -> list[list[int]]:
        """`find` for each word alone."""
        return [self.find(table, scope, [word], where, limit) for word in words]

    @abstractmethod
    def purge(self, table: Table, scope: int) -> None:
        """Remove all of a scope's words, whatever texts they came from."""

    @abstractmethod
    def scrub(self) -> None:
        """Get removed words out of the index's own structures."""


class SqliteKeywords(Keywords):
    """Each word carries its scope's number, so a search never reads another agent's lists."""

    @staticmethod
    def _rows(scope: int, docs: Iterable[tuple[int, str]]) -> list[tuple[int, str]]:
        return [(doc, " ".join(f"{scope}x{word}" for word in set(terms(text)))) for doc, text in docs]

    def add(self, table: Table, scope: int, docs: Iterable[tuple[int, str]]) -> None:
        self._db.run_many(f"INSERT INTO {table}_words (rowid, words) VALUES (?, ?)", self._rows(scope, docs))

    def remove(self, table: Table, scope: int, docs: Iterable[tuple[int, str]]) -> None:
        self._delete(table, self._rows(scope, docs))

    def _delete(self, table: Table, rows: list[tuple[int, str]]) -> None:
        self._db.run_many(f"INSERT INTO {table}_words ({table}_words, rowid, words) VALUES ('delete', ?, ?)", rows)

    def find(self, table: Table, scope: int, words: Sequence[str], where: Where, limit: int) -> list[int]:
        join = f"CROSS JOIN {table} d ON d.id = w.rowid" if where.sql else ""
        found = self._db.value(
            f"SELECT group_concat(id) FROM (SELECT w.rowid AS id FROM {table}_words w {join} "
            f"WHERE {table}_words MATCH ? {where.sql} ORDER BY w.rowid DESC LIMIT ?)",
            *(" ".join(f'"{scope}x{word}"' for word in words), *where.params, limit),
        )
        return list(map(int, found.split(","))) if found else []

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

    def scrub(self) -> None:
        # Until its segments are merged, FTS5 keeps a deleted word twice: as an entry and as its deletion.
        for table in ("messages_words", "passages_words"):
            self._db.run(f"INSERT INTO {table} ({table}, rowid, words) VALUES (NULL, 0, 'x')")
            self._db.run(f"INSERT INTO {table} ({table}, rowid, words) VALUES ('delete', 0, 'x')")
            self._db.run(f"INSERT INTO {table} ({table}) VALUES ('optimize')")


class PostgresKeywords(Keywords):
    @staticmethod
    def _columns(docs: Iterable[tuple[int, str]]) -> tuple[list[str], list[int]]:
        pairs = [(word, doc) for doc, text in docs for word in set(terms(text))]
        return [word for word, _ in pairs], [doc for _, doc in pairs]

    def add(self, table: Table, scope: int, docs: Iterable[tuple[int, str]]) -> None:
        self._db.run(
            f"INSERT INTO {table}_words SELECT ?, * FROM unnest(?::text[], ?::bigint[]) ON CONFLICT DO NOTHING",
            *(scope, *self._columns(docs)),
        )

    def remove(self, table: Table, scope: int, docs: Iterable[tuple[int, str]]) -> None:
        self._db.run(
            f"DELETE FROM {table}_words w USING unnest(?::text[], ?::bigint[]) AS gone (word, doc) "
            'WHERE w.scope = ? AND w.word = gone.word COLLATE "C" AND w.doc = gone.doc',
            *(*self._columns(docs), scope),
        )

    def find(self, table: Table, scope: int, words: Sequence[str], where: Where, limit: int) -> list[int]:
        join = f"JOIN {table} d ON d.id = w.doc" if where.sql else ""
        also = f" AND EXISTS (SELECT FROM {table}_words WHERE scope = w.scope AND word = ? AND doc = w.doc)"
        first, *others = sorted(words, key=len, reverse=True)[:6]
        found: list[int] = self._db.value(
            f"SELECT array(SELECT w.doc FROM {table}_words w {join} WHERE w.scope = ? AND w.word = ? "
            f"{also * len(others)} {where.sql} ORDER BY w.doc DESC LIMIT ?)",
            *(scope, first, *others, *where.params, limit),
        )
        return found

    def find_each(self, table: Table, scope: int, words: list[str], where: Where, limit: int) -> list[list[int]]:
        """In one round trip."""
        join = f"JOIN {table} d ON d.id = w.doc" if where.sql else ""
        return self._db.column(
            f"SELECT array(SELECT w.doc FROM {table}_words w {join} WHERE w.scope = ? "
            f'AND w.word = asked.word COLLATE "C" {where.sql} ORDER BY w.doc DESC LIMIT ?) '
            "FROM unnest(?::text[]) WITH ORDINALITY AS asked (word, place) ORDER BY place",
            *(scope, *where.params, limit, words),
        )

    def purge(self, table: Table, scope: int) -> None:
        self._db.run(f"DELETE FROM {table}_words WHERE scope = ?", scope)

    def scrub(self) -> None:
        """Dead rows are for the server's vacuum."""
