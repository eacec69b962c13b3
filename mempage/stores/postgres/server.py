"""Connects to Postgres, notices when it stops answering, and words its errors without the password."""

import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.errors import ConnectionTimeout, InsufficientPrivilege
from pydantic import SecretStr

from mempage.errors import ConfigError, StorageError
from mempage.models.secrets import scrubbed
from mempage.runtime.background import Background
from mempage.runtime.forks import in_each_child
from mempage.stores.sql.migrations import MIGRATIONS

Connection = psycopg.Connection[Any]

SCHEMA = "mempage"
SUSPECT_SECONDS = 5.0
_COOL_DOWN_SECONDS = 1.0
# The URL may set any of these otherwise.
_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
_SESSION = {
    "search_path": SCHEMA,
    # Once a newer version has migrated the tables, their triggers refuse this one's writes.
    "mempage.format": str(len(MIGRATIONS)),
    "default_transaction_isolation": "read committed",
    # Every statement has an index, and a plan that was prepared while a table was small outlives that.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "jit": "off",
    # So that the server frees the locks of a machine that vanished, and of no other.
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
_CONFIGURE = "; ".join(f"SET {name} = '{value}'" for name, value in _SESSION.items())
# Unknown before version 14, which is refused in plainer words than a failing SET has.
_CONFIGURE += "; SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'"
# Not sent on connecting, since a pooler would leave it on the sessions of others.
_CONFIGURE += "; SELECT set_config('application_name', 'mempage', false) WHERE current_setting('application_name') = ''"
_BAD_URL = (
    "database_url (MEMPAGE_DATABASE_URL) must look like postgresql://user:password@host:5432/database. "
    "In a password, write @ as %40, / as %2F, % as %25 and a space as %20."
)

# By server, and not by object, since each failed opening makes a new object.
_timed_out: dict[str, float] = {}


def _parameters(url: SecretStr) -> dict[str, Any] | None:
    try:
        # SQLAlchemy's form names a driver.
        given = conninfo_to_dict(re.sub(r"^postgresql\+\w+:", "postgresql:", url.get_secret_value().strip()))
    except (psycopg.Error, UnicodeError):
        return None
    # An unescaped password spills into these, and errors would quote it.
    if any("@" in str(given.get(part)) for part in ("host", "port", "dbname")):
        return None
    if not re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
        return None
    return _DEFAULTS | given | {"client_encoding": "UTF8"}


class Server:
    def __init__(self, url: SecretStr) -> None:
        if not (given := _parameters(url)):
            raise ConfigError(_BAD_URL)
        self._conninfo = SecretStr(make_conninfo(**given))
        self._password = SecretStr(given.get("password", ""))
        host = given.get("host") or given.get("hostaddr") or "localhost"
        self.name = f"Postgres at {host}:{given.get('port', 5432)}/{given.get('dbname', '')}".rstrip("/")
        self._busy: dict[Connection, float] = {}
        self._watchdog = Background("mempage-postgres", patience=0)
        self._connections: set[Connection] = set()
        self._has_own_sessions = False
        in_each_child(self._let_go)

    def _let_go(self) -> None:
        """A child's copy of a socket would keep the parent's locks after its death. `close` would end them now."""
        self._busy.clear()
        with open(os.devnull, "rb") as nothing:
            for connection in self._connections:
                with suppress(psycopg.Error):
                    os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
        self._connections.clear()

    def connect(self) -> Connection:
        # Callers that queued behind a timeout must not each wait for one of their own.
        if time.monotonic() < _timed_out.get(self.name, 0):
            raise self._unreachable("it does not answer")
        try:
            connection = self._dial()
        except psycopg.Error as error:
            raise self._explained(error) from None
        self._connections -= {other for other in self._connections.copy() if other.closed}
        self._connections.add(connection)
        try:
            with self.using(connection):
                self._refuse_shared_sessions(connection)
                connection.execute(_CONFIGURE)
        except BaseException:
            connection.close()
            raise
        return connection

    def _refuse_shared_sessions(self, connection: Connection) -> None:
        """Before anything is set. In a shared session, our settings would reach others, and our locks hold nothing."""
        # A pooler makes up the process id that it tells its client.
        if not self._has_own_sessions and _session_of(connection) != connection.info.backend_pid:
            with self._dial() as other, self.using(other):
                # Unevenly, since a pooler may hand out its sessions in turn.
                seen = {(each, _session_of(each)) for each in [connection, connection, other] * 8}
            if len(seen) != 2 or len({session for _, session in seen}) != 2:
                raise ConfigError(
                    f"{self.name} is a pooler in transaction mode, such as PgBouncer, which shares sessions among "
                    "its clients. mempage's locks need sessions of their own. In database_url, name the server "
                    "itself or a pool in session mode. Nothing was changed."
                )
        self._has_own_sessions = True

    def _dial(self) -> Connection:
        try:
            return psycopg.connect(self._conninfo.get_secret_value(), autocommit=True)
        except ConnectionTimeout:
            _timed_out[self.name] = time.monotonic() + _COOL_DOWN_SECONDS
            raise

    @contextmanager
    def using(self, connection: Connection) -> Iterator[None]:
        """Within, the driver's errors become ours, and no call waits for ever on a frozen server."""
        self._busy[connection] = time.monotonic()
        self._watchdog.submit("watch", self._watch, SUSPECT_SECONDS)
        try:
            yield
        except psycopg.Error as error:
            # Not chained: the driver's frames hold the password, and error trackers collect frames.
            raise self._explained(error) from None
        finally:
            self._busy.pop(connection, None)

    def _watch(self) -> bool:
        """A slow statement may take its time, as long as the server still answers a new connection."""
        oldest = min(self._busy.copy().values(), default=time.monotonic())
        if time.monotonic() - oldest >= SUSPECT_SECONDS and not self._answers():
            for connection in self._busy.copy():
                _cut(connection)
        if self._busy:
            self._watchdog.submit("watch", self._watch, SUSPECT_SECONDS / 2)
        return False

    def _answers(self) -> bool:
        try:
            self._dial().close()
        except psycopg.Error as error:
            return not isinstance(error, ConnectionTimeout)
        return True

    def _explained(self, error: psycopg.Error) -> StorageError:
        # The server's detail lines are left out, since they quote stored values.
        cause = error.diag.message_primary or str(error).partition("\n")[0]
        cause = scrubbed(cause, self).rstrip(".")
        if isinstance(error, InsufficientPrivilege):
            return StorageError(
                f"Cannot use {self.name}: {cause}. Grant the role CREATE on the database, "
                f"or have it own a schema named {SCHEMA}."
            )
        if isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08").startswith(("08", "57P")):
            return self._unreachable(cause)
        return StorageError(f"Cannot use {self.name}: {cause}.")

    def _unreachable(self, cause: str) -> StorageError:
        return StorageError(
            f"Cannot reach {self.name}: {cause}. Check the server and database_url; the next call connects anew."
        )

    def close(self) -> None:
        self._watchdog.close()


def _session_of(connection: Connection) -> Any:
    return connection.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0][0]


def is_alive(connection: Connection) -> bool:
    """For an idle connection. It needs no round trip: a server that went away has closed its end."""
    try:
        # The first read may find only the server's farewell.
        connection.pgconn.consume_input()
        connection.pgconn.consume_input()
    except psycopg.Error:
        return False
    return not connection.closed


def _cut(connection: Connection) -> None:
    """Wakes the thread that waits on it. Closing it from here would free what that thread is using."""
    with (
        suppress(OSError, psycopg.Error),
        socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as end,
    ):
        end.shutdown(socket.SHUT_RDWR)
