"""Reads a Chroma server's URL: `https://user:password@host:port/prefix?tenant=…&database=…`."""

import re
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import SecretStr

from mempage.errors import ConfigError
from mempage.models.secrets import scrubbed

_HEADER = re.compile(r"[\w-]+:[ -~]*", re.ASCII)
_BAD_URL = (
    "chroma_url (MEMPAGE_CHROMA_URL) must look like http://host:8000, perhaps with user:password@ or :token@ "
    "before the host and ?tenant=…&database=… at the end. In a password, write / as %2F, ? as %3F and # as %23."
)


@dataclass(frozen=True)
class ChromaAddress:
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
