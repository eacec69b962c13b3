"""Where the server listens, and what every request has to show."""

import os
import secrets
import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

import uvicorn
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from mempage.errors import ConfigError, MempageError
from mempage.server.refusals import Refusal, refusal_of

ANY_HOST = "*"
MAX_REQUEST_BYTES = 32 * 2**20


def given_token() -> str:
    return (os.environ.get("MEMPAGE_TOKEN") or os.environ.get("MEMPAGE_MCP_TOKEN") or "").strip()


def new_token() -> str:
    return secrets.token_hex(24)


def listen(host: str, port: int) -> socket.socket:
    try:
        address = ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        raise ConfigError(f"--host takes an IP address or localhost, not {host!r}.") from None
    if not (address.is_loopback or given_token()):
        raise ConfigError(f"Other machines can reach {host}, so set MEMPAGE_TOKEN to a long secret for them to send.")
    try:
        return socket.create_server((str(address), port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise ConfigError(f"Cannot listen on port {port} of {host}: {error}") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = "localhost" if ip_address(host).is_unspecified else f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}"


def server_for(app: ASGIApp) -> uvicorn.Server:
    # The access log would show the token in the page's link.
    config = uvicorn.Config(app, ws="none", log_level="warning", access_log=False, timeout_graceful_shutdown=3)
    return uvicorn.Server(config)


def _is_known(host: str, names: Collection[str]) -> bool:
    """A stranger can point a name of theirs at this machine, but not an address."""
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return ANY_HOST in names or name in ("localhost", *names) or bool(ip_address(name))
    return False


def _check(request: Request, token: str, hosts: Collection[str], origins: Collection[str]) -> None:
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    if not _is_known(host, hosts):
        raise Refusal(421, f"This server does not go by the name {host!r}. Allow it with --allow-host.")
    if origin not in (None, f"http://{host}", f"https://{host}", *origins):
        raise Refusal(403, f"Pages at {origin!r} may not use this server. Allow them with --allow-origin.")
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    given = given.strip() if scheme.lower() == "bearer" else ""
    if request.scope["path"] == "/":
        given = request.query_params.get("token", given)
    if not compare_digest(given.encode(), token.encode()):
        how = "Open the link that the server printed, or send MEMPAGE_TOKEN as the API key (`Authorization: Bearer`)."
        raise Refusal(401, f"The token is missing or wrong. {how}", "invalid_api_key")
    if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
        raise Refusal(413, f"A request may have {MAX_REQUEST_BYTES // 2**20} MiB.")


def guarded(
    app: ASGIApp,
    token: str,
    hosts: Collection[str] = (),
    origins: Collection[str] = (),
    admit: Callable[[Request], None] = lambda _: None,
) -> ASGIApp:
    """`hosts` are further names of this server, and `origins` the web apps that may call it from a browser.

    `admit` gets each request that has passed, and may still refuse it.
    """
    hosts, origins = [host.lower() for host in hosts], [origin.rstrip("/") for origin in origins]
    limited = RequestBodyLimitMiddleware(app, MAX_REQUEST_BYTES)

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        answer: ASGIApp | Response = limited
        try:
            if scope["type"] != "lifespan":
                _check(request := Request(scope), token, hosts, origins)
                admit(request)
        except MempageError as error:
            answer = refusal_of(error).response()
        await answer(scope, receive, send)

    return CORSMiddleware(guard, origins, allow_methods=["*"], allow_headers=["*"]) if origins else guard
