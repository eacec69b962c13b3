"""What a data folder holds, byte for byte."""

import sqlite3
from contextlib import closing, suppress

from mempage.errors import StorageError
from mempage.stores.sql import codec
from mempage.stores.sql.database import fence_name
from mempage.stores.sql.migrations import MIGRATIONS
from tests.support.workers import in_processes


def behind_the_back(folder, *statements):
    """Runs them on a connection of its own, which may write, and returns the rows of the last."""
    with closing(sqlite3.connect(folder / "mempage.sqlite3", isolation_level=None)) as connection:
        connection.create_function(fence_name(len(MIGRATIONS)), 0, int)
        return [connection.execute(statement).fetchall() for statement in statements][-1]


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _decompressed(folder, prefix):
    found = []
    with closing(sqlite3.connect(folder / "mempage.sqlite3")) as connection:
        for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE TABLE%'").fetchall():
            rows = connection.execute(f"SELECT * FROM {table}") if table.startswith(prefix) else ()
            for cell in (cell for row in rows for cell in row if isinstance(cell, bytes)):
                with suppress(StorageError):
                    found.append(codec.decompress(cell))
    return b"\0".join(found)


def _everything(folder):
    return b"\0".join([*files_of(folder).values(), _decompressed(folder, "")])


def stored_bytes(folder, tables):
    """The decompressed cells of the tables whose names start so."""
    return _decompressed(folder, tables)


def every_byte(folder):
    """Read in another process, because closing a file would drop this one's SQLite locks on it."""
    return in_processes(_everything, [(folder,)])[0]
