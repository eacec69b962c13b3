"""The Postgres back end. Importing it needs the extra `postgres`."""

from contextlib import ExitStack

from pydantic import SecretStr

from mempage.errors import ConfigError
from mempage.stores.checkpoints.compact import CompactSaver
from mempage.stores.locks import Locks
from mempage.stores.postgres import format_1
from mempage.stores.postgres.database import Postgres
from mempage.stores.postgres.locks import AdvisoryLocks
from mempage.stores.postgres.server import SCHEMA, Server
from mempage.stores.sql.database import Database
from mempage.stores.sql.migrations import MIGRATIONS, migrate, stored_version

_OLDEST = 14


def open_postgres(url: SecretStr, closing: ExitStack) -> tuple[Database, Locks, CompactSaver]:
    server = Server(url)
    closing.callback(server.close)
    db = Postgres(server)
    closing.callback(db.close)
    locks = AdvisoryLocks(server, db)
    closing.callback(locks.close)
    saver = CompactSaver(db, locks)
    # Reading comes first, so that a role that may not create tables can run once they exist.
    if stored_version(db, server.name) < len(MIGRATIONS) or format_1.is_left(db):
        if int(db.value("SHOW server_version_num")) < _OLDEST * 10_000:
            raise ConfigError(f"{server.name} is too old. mempage needs PostgreSQL {_OLDEST} or later.")
        if (encoding := db.value("SHOW server_encoding")) not in ("UTF8", "SQL_ASCII"):
            raise ConfigError(f"{server.name} has the encoding {encoding}. Create a database with ENCODING 'UTF8'.")
        with locks.hold("migrate"):
            if not db.value("SELECT to_regnamespace(?)::text", SCHEMA):
                db.run(f"CREATE SCHEMA {SCHEMA}")
            migrate(db, server.name)
            if format_1.is_left(db):
                format_1.move_checkpoints(db, saver)
    return db, locks, saver
