"""Collections on a Chroma server.

Chroma's client has no timeout, so each call runs in a thread that the caller can walk away from.
"""

import re
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import SecretStr

from mempage.errors import ConfigError, MempageError, StorageError
from mempage.models.secrets import scrubbed
from mempage.runtime.forks import in_each_child
from mempage.runtime.lru import Lru
from mempage.runtime.workers import start
from mempage.stores.vectors.chroma import CONFIGURATION, Chroma, T

if TYPE_CHECKING:
    from chromadb import Collection

SUSPECT_SECONDS = 4.0
_MAX_CALL_SECONDS = 120
_PROBE_EVERY_SECONDS = 10.0
_PROBE_WAIT_SECONDS = 0.5
_HEADER = re.compile(r"[\w-]+:[ -~]*", re.ASCII)
_BAD_URL = (
    "chroma_url (MEMPAGE_CHROMA_URL) must look like http://host:8000, perhaps with user:password@ or :token@ "
    "before the host and ?tenant=…&database=… at the end. In a password, write / as %2F, ? as %3F and # as %23."
)


@dataclass(frozen=True)
class _Address:
    """Read from `https://user:password@host:port/prefix?tenant=…&database=…`."""

    url: str
    """Without the login."""
    place: dict[str, Any]
    """The tenant and the database, if they are given."""
    headers: dict[str, SecretStr]
    secrets: tuple[SecretStr, ...]

    @classmethod
    def of(cls, url: SecretStr, headers: Mapping[str, SecretStr]) -> Self:
        # Raised from here, where no variable holds the login for an error tracker to collect.
        if not (address := cls._read(url, headers)):
            raise ConfigError(_BAD_URL)
        if not all(_HEADER.fullmatch(f"{name}:{value.get_secret_value()}") for name, value in address.headers.items()):
            raise ConfigError("A token or header for Chroma must be one line of ASCII.")
        return address

    @classmethod
    def _read(cls, url: SecretStr, headers: Mapping[str, SecretStr]) -> Self | None:
        try:
            parts = urlsplit(url.get_secret_value().strip())
            place = dict(parse_qsl(parts.query, strict_parsing=True))
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            return None
        # An unescaped password spills into the path, and errors would quote it.
        if not valid or "@" in parts.path or parts.fragment or place.keys() - {"tenant", "database"}:
            return None
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        given = {name.title(): value.get_secret_value().strip() for name, value in headers.items()}
        sent = _login(user, password) | given
        return cls(
            f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}",
            place,
            {name: SecretStr(value) for name, value in sent.items()},
            tuple(map(SecretStr, [password, *(value.rpartition(" ")[2] for value in sent.values())])),
        )

    def scrubbed(self, message: str) -> str:
        return scrubbed(message, None, *(secret.get_secret_value() for secret in self.secrets))


def _login(user: str, password: str) -> dict[str, str]:
    if user and password:
        return {"Authorization": "Basic " + b64encode(f"{user}:{password}".encode()).decode()}
    # Proxies read the first, and Chroma Cloud the second.
    token = user or password
    return {"Authorization": f"Bearer {token}", "X-Chroma-Token": token} if token else {}


def _ends(call: Future[Any], seconds: float) -> bool:
    return bool(wait([call], seconds).done)


def _cause(error: BaseException) -> str:
    """Chroma's client gives one message for a wrong name, a closed port and a bad certificate."""
    if isinstance(error, ValueError) and error.__context__:
        error = error.__context__
    return str(error) or type(error).__name__


class ServerChroma(Chroma):
    """Connects at the first use, so an app starts while Chroma is down."""

    page = 300
    """Chroma Cloud's limit."""
    is_local = False

    def __init__(self, url: SecretStr, headers: Mapping[str, SecretStr]) -> None:
        self._address = _Address.of(url, headers)
        self._reset()
        in_each_child(self._reset)

    def _reset(self) -> None:
        self._client: Any = None
        self._collections: Lru[str, Collection] = Lru(1024)
        self._guard, self._connecting = threading.Lock(), threading.Lock()
        # A heartbeat that got no answer. While it hangs, calls fail at once.
        self._unanswered: Future[Any] | None = None
        self._next_probe = 0.0

    def use(self, name: str, action: "Callable[[Collection], T]", *, writing: bool = False) -> T | None:
        return self._call(lambda client, wanted: self._act(client, name, action, wanted, create=writing))

    def drop(self, name: str) -> None:
        from chromadb.errors import NotFoundError

        def delete(client: Any, _: object) -> None:
            self._collections.pop(name)
            with suppress(NotFoundError):
                client.delete_collection(name)

        self._call(delete)

    def _act(
        self, client: Any, name: str, action: "Callable[[Collection], T]", wanted: Callable[[], bool], *, create: bool
    ) -> T | None:
        from chromadb.errors import NotFoundError

        if collection := self._collections.get(name):
            # Another worker may have dropped it, or made it anew.
            with suppress(NotFoundError):
                return action(collection)
            self._collections.pop(name)
        if not wanted():
            return None
        try:
            found = (
                client.get_or_create_collection(name, configuration=CONFIGURATION, embedding_function=None)
                if create
                else client.get_collection(name, embedding_function=None)
            )
            return action(self._collections.put(name, found)) if wanted() else None
        except NotFoundError:
            if create:
                raise
            return None

    def _call(self, work: Callable[[Any, Callable[[], bool]], T]) -> T | None:
        """`work` gets the client, and a way to ask whether its caller still waits and so still holds its locks."""
        # Imported here, because on the call's thread that second would count as the server's.
        import chromadb  # noqa: F401

        if self._is_stalled():
            raise self._failure("it does not answer")
        waiting, deadline = True, time.monotonic() + _MAX_CALL_SECONDS

        def connect_and_work() -> T | None:
            client = self._connected()
            return work(client, lambda: waiting) if waiting else None

        call = start(connect_and_work)
        try:
            # A slow call may take its time, as long as the server still answers a heartbeat.
            while not _ends(call, SUSPECT_SECONDS):
                if not (self._answers(SUSPECT_SECONDS) or call.done()) or time.monotonic() > deadline:
                    raise self._failure("it does not answer")
        finally:
            waiting = False
        try:
            return call.result()
        except MempageError:
            raise
        except Exception as error:  # noqa: BLE001 - Chroma raises bare ones
            failure = self._failure(_cause(error))
        # Not chained: the client's errors and frames can hold the login.
        raise failure

    def _answers(self, seconds: float) -> bool:
        self._next_probe = time.monotonic() + _PROBE_EVERY_SECONDS
        probe = start(lambda: self._connected().heartbeat())
        self._unanswered = None if _ends(probe, seconds) else probe
        return self._unanswered is None

    def _is_stalled(self) -> bool:
        if not (probe := self._unanswered) or probe.done():
            return False
        # The old heartbeat may hang for good, as when the server has moved.
        return time.monotonic() < self._next_probe or not self._answers(_PROBE_WAIT_SECONDS)

    def _connected(self) -> Any:
        if self._client:
            return self._client
        # One at a time, or each request of a busy start would make a client. But one may never return.
        is_first = self._connecting.acquire(timeout=SUSPECT_SECONDS / 2)
        try:
            return self._client or self._connect()
        finally:
            if is_first:
                self._connecting.release()

    def _connect(self) -> Any:
        import chromadb
        from chromadb.config import Settings

        client: Any = chromadb.HttpClient(
            self._address.url,
            ssl=self._address.url.startswith("https:"),
            headers={name: value.get_secret_value() for name, value in self._address.headers.items()},
            settings=Settings(anonymized_telemetry=False),
            **self._address.place,
        )
        with self._guard:
            if self._client:
                client.close()
            else:
                self._client = client
            return self._client

    def _failure(self, cause: str) -> StorageError:
        return StorageError(
            f"Cannot use Chroma at {self._address.url}: {self._address.scrubbed(cause).rstrip('.')}. "
            "Check the server, chroma_url and its login; a later call connects anew."
        )

    def close(self) -> None:
        self._collections.clear()


@lru_cache(maxsize=256)
def server_at(url: SecretStr, headers: tuple[tuple[str, SecretStr], ...]) -> ServerChroma:
    """Kept for the life of the process, because Chroma never lets go of a closed client's socket and 1 MB."""
    return ServerChroma(url, dict(headers))
