"""Standard input and output, or Streamable HTTP."""

import socket
from hmac import compare_digest
from ipaddress import ip_address
from typing import Any

import uvicorn
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.transport_security import TransportSecuritySettings
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from mempage.errors import ConfigError

TOKEN = "MEMPAGE_MCP_TOKEN"
_LOCAL = [f"{name}{port}" for name in ("127.0.0.1", "localhost", "[::1]") for port in ("", ":*")]


async def serve_stdio(server: Server[Any]) -> None:
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def listen(host: str, port: int, token: str) -> socket.socket:
    try:
        address = ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        raise ConfigError(f"--host takes an IP address or localhost, not {host!r}.") from None
    if not (address.is_loopback or token):
        raise ConfigError(f"Other machines can reach {host}, so set {TOKEN} to a long secret for clients to send.")
    try:
        return socket.create_server((str(address), port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise ConfigError(f"Cannot listen on port {port} of {host}: {error}") from None


def authority(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _with_token(app: ASGIApp, token: str) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = dict(scope.get("headers", ())).get(b"authorization", b"").partition(b" ")
        allowed = scope["type"] == "lifespan" or (scheme.lower() == b"bearer" and compare_digest(given, token.encode()))
        refusal = PlainTextResponse(f"Send {TOKEN} as `Authorization: Bearer`.", 401, {"WWW-Authenticate": "Bearer"})
        await (app if allowed else refusal)(scope, receive, send)

    return guarded


def serve_http(server: Server[Any], listener: socket.socket, token: str) -> None:
    # Behind a token the server may go by any name. Without one, a strange name means DNS rebinding.
    security = TransportSecuritySettings(
        validate_host=not token,
        allowed_hosts=[*_LOCAL, authority(listener)],
        allowed_origins=[f"http://{name}" for name in _LOCAL],
    )
    app = server.streamable_http_app(transport_security=security)
    config = uvicorn.Config(
        _with_token(app, token) if token else app, ws="none", log_level="warning", timeout_graceful_shutdown=3
    )
    uvicorn.Server(config).run([listener])
