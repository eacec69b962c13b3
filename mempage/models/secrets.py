"""Keeps credentials out of error messages, which end up in logs and checkpoints."""

import re

from pydantic import SecretStr

_URL_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_MAX_CHARS = 400


def scrubbed(message: str, holder: object = None, *secrets: str) -> str:
    """`message` on one short line, without `secrets`, the `SecretStr` fields of `holder` or URL logins."""
    fields = getattr(holder, "__dict__", {}).values()
    for secret in (*secrets, *(field.get_secret_value() for field in fields if isinstance(field, SecretStr))):
        # A placeholder such as "x" would garble every word that has one.
        if len(secret) > 4:
            message = message.replace(secret, "***")
    message = " ".join(_URL_LOGIN.sub("", message).split())
    return message if len(message) <= _MAX_CHARS else message[:_MAX_CHARS] + "…"
