"""Builds word lists anew from the texts."""

from mempage.entries.searchable import search_text
from mempage.stores.sql import codec
from mempage.stores.sql.database import Database
from mempage.stores.sql.keywords import Keywords, PostgresKeywords, SqliteKeywords, Table

_PAGE = 500


def rebuild_word_lists(db: Database) -> None:
    """For a migration that changes `terms`."""
    keywords = SqliteKeywords(db) if db.dialect == "sqlite" else PostgresKeywords(db)
    for scope, kind in db.rows("SELECT id, kind FROM scopes"):
        rebuild_words(db, keywords, scope, kind)


def rebuild_words(db: Database, keywords: Keywords, scope: int, kind: str) -> None:
    table: Table = "messages" if kind == "recall" else "passages"
    column, indexed = ("body", "AND searchable = 1") if kind == "recall" else ("text", "")
    with db.transaction():
        # Written first, so that on Postgres the agent's turns wait for the new word lists.
        db.run("UPDATE scopes SET size = size WHERE id = ?", scope)
        keywords.purge(table, scope)
        ids = db.column(f"SELECT id FROM {table} WHERE scope = ? {indexed} ORDER BY id", scope)
        for start in range(0, len(ids), _PAGE):
            rows = db.rows(f"SELECT id, {column} FROM {table} WHERE id IN (*) ORDER BY id", ids[start : start + _PAGE])
            texts = [(row, search_text(codec.decode(body))) for row, body in rows] if kind == "recall" else rows
            keywords.add(table, scope, texts)
