"""Keeps credentials out of error messages, which end up in logs and checkpoints."""

import re

from pydantic import SecretStr

_URL_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_MAX_CHARS = 400


def _without_secrets(message: str, holder: object, secrets: tuple[str, ...]) -> str:
    fields = getattr(holder, "__dict__", {}).values()
    for secret in (*secrets, *(field.get_secret_value() for field in fields if isinstance(field, SecretStr))):
        # A placeholder such as "x" would garble every word that has one.
        if len(secret) > 4:
            message = message.replace(secret, "***")
    return _URL_LOGIN.sub("", message)


def scrubbed(message: str, holder: object = None, *secrets: str) -> str:
    """`message` on one short line, without `secrets`, the `SecretStr` fields of `holder` or URL logins."""
    message = " ".join(_without_secrets(message, holder, secrets).split())
    return message if len(message) <= _MAX_CHARS else message[:_MAX_CHARS] + "…"


def quotes_secret(message: str, holder: object) -> bool:
    """An error that does must stay out of tracebacks too."""
    return _without_secrets(message, holder, ()) != message
