"""Builds every word list anew, for a migration that changes `terms`."""

from itertools import groupby
from operator import itemgetter

from mempage.entries.searchable import search_text
from mempage.stores.sql import codec
from mempage.stores.sql.database import Database
from mempage.stores.sql.keywords import PostgresKeywords, SqliteKeywords, Table

_SOURCES: dict[Table, str] = {
    "messages": "body FROM messages WHERE searchable = 1 AND",
    "passages": "text FROM passages WHERE",
}


def rebuild_word_lists(db: Database) -> None:
    in_sqlite = db.dialect == "sqlite"
    keywords = SqliteKeywords(db) if in_sqlite else PostgresKeywords(db)
    for table, source in _SOURCES.items():
        words, last = f"{table}_words", 0
        db.run(f"INSERT INTO {words} ({words}) VALUES ('delete-all')" if in_sqlite else f"TRUNCATE {words}")
        while rows := db.rows(f"SELECT id, scope, {source} id > ? ORDER BY id LIMIT 500", last):
            for scope, group in groupby(rows, itemgetter(1)):
                read = (lambda body: search_text(codec.decode(body))) if table == "messages" else str
                keywords.add(table, scope, [(row, read(held)) for row, _, held in group])
            last = rows[-1][0]
