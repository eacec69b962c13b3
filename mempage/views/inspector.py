"""The page of an agent's memory: as one file that carries all of its parts, or bare, to load them from the server."""

import base64
import hashlib
import re
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import cast

from mempage.documents.files import checked_path
from mempage.documents.writing import Destination, destination
from mempage.errors import NotFoundError
from mempage.stores.agent_store import AgentStore
from mempage.views import parts

_OPENING = re.compile(rb"(?s)<!doctype html>.*default-src 'none'; style-src 'sha.*<title>mempage</title>")
_SCRIPTS = ("dom", "filter", "data", "cards", "chart", "views", "live", "main")


def _asset(name: str) -> str:
    return (files("mempage.views") / "page" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    """By which the page's security policy allows this style or script and nothing else."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _halves(connect: str) -> list[str]:
    style, script = _asset("style.css"), "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    fields = {"style": style, "script": script, "style_hash": _hash(style), "script_hash": _hash(script)}
    return [Template(half).substitute(fields, connect=connect) for half in _asset("page.html").split("<!-- data -->")]


def live_page() -> str:
    return "".join(_halves("'self'"))


def write_page(store: AgentStore, to: Destination) -> Path | None:
    if not store.scope().exists:
        raise NotFoundError(f"There is no agent {store.agent_id!r} to inspect.")
    top, bottom = _halves("'none'")
    with destination(to, "a page", _OPENING) as file:
        file.write(top)
        for name, value in parts.all_parts(store):
            # With no "<" in it, no text can end the element.
            data = parts.as_json(value).replace("<", "\\u003c")
            file.write(f'<script type="application/json" data-part="{name}">{data}</script>\n')
        file.write(bottom)
    return None if hasattr(to, "write") else checked_path(cast(str, to)).absolute()
