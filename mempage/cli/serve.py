"""`mempage serve` and `mempage mcp`."""

import asyncio
import socket
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import quote

from mempage.cli.opening import agent_of, open_agent, open_lease
from mempage.cli.parser import wants_http
from mempage.errors import ConfigError

_WELCOME = """\
Serving {whose}. Ctrl-C stops.

  See it, mend it and chat:  {url}/?token={in_link}

  In a chat app, add an OpenAI-compatible provider:
    Base URL  {url}/v1
    API key   {key}
    Model     mempage (and mempage-plain, with no memory, for titles and tags)

  For MCP, use {url}/mcp with the same key."""


@contextmanager
def _importing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ConfigError(f"mempage {extra} needs the extra `{extra}`: pip install '.[{extra}]'.") from error


def _listener(args: Namespace) -> socket.socket:
    from mempage.server.guard import listen

    return listen(args.host or "127.0.0.1", 8765 if args.port is None else args.port)


def serve(args: Namespace) -> None:
    with _importing("serve"):
        from mempage.server import guard
        from mempage.server.app import create_app

    if args.user_header and args.agent:
        raise ConfigError("--agent and --user-header both say whose memory it is. Give one of them.")
    given = guard.given_token()
    token = given or guard.new_token()
    with _listener(args) as listener, open_agent(args, learn=not args.no_learn) as agent:
        app = create_app(agent, token, args.user_header, args.allow_host or (), args.allow_origin or ())
        # A token of the user's own is a lasting secret, which a log must not keep.
        shown = quote(token) if sys.stderr.isatty() or not given else "$MEMPAGE_TOKEN"
        welcome = _WELCOME.format(
            whose=f"the memory of {f'each {args.user_header}' if args.user_header else repr(agent.agent_id)}",
            url=guard.url_of(listener),
            in_link=shown,
            key="your MEMPAGE_TOKEN" if given else f"{token} (new at each start, unless you set MEMPAGE_TOKEN)",
        )
        print(welcome, file=sys.stderr, flush=True)
        with suppress(KeyboardInterrupt):
            guard.server_for(app).run([listener])


def mcp(args: Namespace) -> None:
    with _importing("mcp"):
        from mempage.server import guard
        from mempage.server.mcp import mcp_app, memory_server, serve_stdio

    with open_lease(args, existing=args.read_only) as lease:
        server = memory_server(lambda _: lease.store(agent_of(args)), read_only=args.read_only)
        if not wants_http(args):
            asyncio.run(serve_stdio(server))
            return
        given = guard.given_token()
        token = given or guard.new_token()
        with _listener(args) as listener:
            made = "" if given else f" with the token {token} (set MEMPAGE_TOKEN to keep one)"
            print(f"Serving {agent_of(args)!r} at {guard.url_of(listener)}/mcp{made}", file=sys.stderr, flush=True)
            # With a token of the user's own, it may stand behind a proxy of any name.
            guard.server_for(guard.guarded(mcp_app(server), token, [guard.ANY_HOST] if given else [])).run([listener])
