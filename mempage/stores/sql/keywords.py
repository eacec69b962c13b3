"""Word lists of messages and passages. They only find candidates: ranking is the same on any back end."""

import hashlib
import json
import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any, Literal, NamedTuple

from mempage.entries.searchable import search_text
from mempage.language.terms import terms
from mempage.stores.sql import codec
from mempage.stores.sql.database import Database, Row, piecemeal

Table = Literal["messages", "passages"]
# For each table, the column that has the text, and the condition on the rows that are listed.
_LISTED = {"messages": ("body", "searchable = 1"), "passages": ("text", "1 = 1")}
_PAGE = 500
# FTS5's default, and how much is merged in its place after each piece of a long job.
_AUTOMERGE, _MOST_MERGES, _MERGED_PAGES = 4, 8, 32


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

    def drop(self, table: Table, scope: int) -> None:
        """For a scope that goes, and whose texts have been removed as far as they could be read."""
        self.purge(table, scope)

    def rekey(self, table: Table, scope: int) -> None:  # noqa: B027 - only FTS5 keeps what was removed
        """Makes what the index still holds of removed words unreadable. One caller at a time for a scope."""

    def rebuild(self, table: Table, scope: int) -> None:
        """Lists all of a scope's texts anew."""
        with self._db.transaction():
            # Written first, so that on Postgres the agent's turns wait for the new word lists.
            self._db.run("UPDATE scopes SET epoch = epoch + 1 WHERE id = ?", scope)
            self.purge(table, scope)
            ids = sorted(self._ids(table, scope))
            for start in range(0, len(ids), _PAGE):
                self.add(table, scope, _texts(table, self._stored(table, ids[start : start + _PAGE])))

    def _ids(self, table: Table, scope: int) -> Iterator[int]:
        """Of the rows that are listed, read in pages."""
        listed = f"SELECT time, id FROM {table} WHERE scope = ? AND {_LISTED[table][1]}"
        last: Row = (-math.inf, 0)
        while rows := self._db.rows(f"{listed} AND (time, id) > (?, ?) ORDER BY time, id LIMIT 2000", scope, *last):
            yield from (row for _, row in rows)
            last = rows[-1]

    def _stored(self, table: Table, ids: list[int]) -> list[Row]:
        column, listed = _LISTED[table]
        return self._db.rows(f"SELECT id, {column} FROM {table} WHERE id IN (*) AND {listed} ORDER BY id", ids)


def _texts(table: Table, rows: list[Row]) -> list[tuple[int, str]]:
    return [(row, search_text(codec.decode(body))) for row, body in rows] if table == "messages" else rows


def _hashed(word: str, key: bytes, size: int) -> bytes:
    return hashlib.blake2s(word.encode(errors="replace"), digest_size=size, salt=key).digest()


def _token(scope: int, key: bytes, word: str) -> str:
    return f"{scope}x{_hashed(word, key, 5).hex()}"


class _Keys(NamedTuple):
    key: bytes = b""
    old_key: bytes | None = None
    boundary: int = 0
    """While the key changes, the rows below this one are still listed under the old key."""
    stale: int = 0
    """Whether words have been removed since `key` was made."""

    def of(self, row: int) -> bytes:
        return self.old_key if self.old_key and row < self.boundary else self.key

    def query(self, scope: int, words: Sequence[str]) -> str:
        keys = [self.key, self.old_key] if self.old_key else [self.key]
        return " OR ".join(" ".join(_token(scope, key, word) for word in words) for key in keys)


class SqliteKeywords(Keywords):
    """Each word carries its scope's number, so a search never reads another agent's lists.

    FTS5 keeps a deleted word until it next merges the whole index. So it gets only hashes, made with a key that is
    replaced when words have to be gone.
    """

    def _keys(self, scope: int, *, create: bool = False) -> _Keys:
        row = self._db.row("SELECT key, old_key, boundary, stale FROM word_keys WHERE scope = ?", scope)
        if create and not row:
            row = (secrets.token_bytes(8),)
            self._db.run("INSERT INTO word_keys (scope, key, stale) VALUES (?, ?, 0)", scope, *row)
        return _Keys(*row or ())

    def _rows(self, scope: int, docs: Iterable[tuple[int, str]]) -> list[tuple[int, str]]:
        keys = self._keys(scope, create=True)
        return [(doc, " ".join(map(partial(_token, scope, keys.of(doc)), set(terms(text))))) for doc, text in docs]

    def add(self, table: Table, scope: int, docs: Iterable[tuple[int, str]]) -> None:
        with self._db.transaction():
            self._insert(table, self._rows(scope, docs))

    def remove(self, table: Table, scope: int, docs: Iterable[tuple[int, str]]) -> None:
        with self._db.transaction():
            if rows := self._rows(scope, docs):
                self._delete(table, rows)
                self._db.run("UPDATE word_keys SET stale = 1 WHERE scope = ?", scope)

    def _insert(self, table: Table, rows: list[tuple[int, str]]) -> None:
        self._db.run_many(f"INSERT INTO {table}_words (rowid, words) VALUES (?, ?)", rows)

    def _delete(self, table: Table, rows: list[tuple[int, str]]) -> None:
        self._db.run_many(f"INSERT INTO {table}_words ({table}_words, rowid, words) VALUES ('delete', ?, ?)", rows)

    def rekey(self, table: Table, scope: int) -> None:
        # An interrupted change of key comes first.
        self._relist(table, scope)
        self._db.run(
            "UPDATE word_keys SET old_key = key, key = ?, stale = 0, "
            f"boundary = (SELECT coalesce(max(id), 0) + 1 FROM {table}) WHERE scope = ? AND stale = 1",
            *(secrets.token_bytes(8), scope),
        )
        self._relist(table, scope)

    def _relist(self, table: Table, scope: int) -> None:
        """Moves the rows from the old key to the new one, a few at a time, while others search and write."""
        key, old_key, boundary, _ = self._keys(scope)
        if not old_key:
            return
        ids = sorted((row for row in self._ids(table, scope) if row < boundary), reverse=True)
        old_token, new_token = (cache(partial(_token, scope, each)) for each in (old_key, key))
        for piece in self._merging_between(table, ids):
            rows, is_moved = self._stored(table, piece), False
            while not is_moved:
                # The slow part holds nobody up. It counts only if the texts are still the same afterwards.
                words = [(row, set(terms(text))) for row, text in _texts(table, rows)]
                old, new = _listed(words, old_token), _listed(words, new_token)
                with self._db.transaction():
                    if self._keys(scope).key != key:
                        # The lists were rebuilt meanwhile.
                        break
                    if is_moved := rows == (rows := self._stored(table, piece)):
                        self._insert(table, new)
                        self._delete(table, old)
                        self._db.run("UPDATE word_keys SET boundary = ? WHERE scope = ?", piece[-1], scope)
        self._db.run("UPDATE word_keys SET old_key = NULL WHERE scope = ?", scope)

    def _command(self, table: Table, name: str, value: int) -> None:
        self._db.run(f"INSERT INTO {table}_words ({table}_words, rank) VALUES (?, ?)", name, value)

    def _merging_between(self, table: Table, ids: list[int]) -> Iterator[list[int]]:
        """Left to itself, FTS5 now and then merges for a tenth of a second within one commit."""
        self._command(table, "automerge", 0)
        for piece in piecemeal(ids, 50):
            yield piece
            for _ in piecemeal([*range(_MOST_MERGES)], 1):
                with self._db.transaction():
                    before = self._db.value("SELECT total_changes()")
                    self._command(table, "merge", _MERGED_PAGES)
                    if self._db.value("SELECT total_changes()") - before < 2:
                        break
        self._command(table, "automerge", _AUTOMERGE)

    def find(self, table: Table, scope: int, words: Sequence[str], where: Where, limit: int) -> list[int]:
        with self._db.snapshot():
            return self._matching(table, self._keys(scope).query(scope, words), where, limit)

    def find_each(self, table: Table, scope: int, words: list[str], where: Where, limit: int) -> list[list[int]]:
        with self._db.snapshot():
            keys = self._keys(scope)
            return [self._matching(table, keys.query(scope, [word]), where, limit) for word in words]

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
            self.drop(table, scope)

    def drop(self, table: Table, scope: int) -> None:
        if self._keys(scope).old_key:
            # The change of key that turned it off will never be finished.
            self._command(table, "automerge", _AUTOMERGE)
        self._db.run("DELETE FROM word_keys WHERE scope = ?", scope)


def _listed(words: list[tuple[int, set[str]]], token: Callable[[str], str]) -> list[tuple[int, str]]:
    return [(row, " ".join(map(token, own))) for row, own in words]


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


def keywords_in(db: Database) -> Keywords:
    return SqliteKeywords(db) if db.dialect == "sqlite" else PostgresKeywords(db)
