"""`mempage mcp`."""

import asyncio
import sys
from argparse import Namespace

from mempage.cli.opening import agent_of, open_lease
from mempage.cli.parser import wants_http
from mempage.errors import ConfigError


def mcp(args: Namespace) -> None:
    try:
        from mempage.server import guard
        from mempage.server.mcp import mcp_app, memory_server, serve_stdio
    except ImportError as error:
        raise ConfigError("mempage mcp needs the extra `mcp`: pip install '.[mcp]'.") from error

    with open_lease(args, existing=args.read_only) as lease:
        server = memory_server(lambda _: lease.store(agent_of(args)), read_only=args.read_only)
        if not wants_http(args):
            asyncio.run(serve_stdio(server))
            return
        given = guard.given_token()
        token = given or guard.new_token()
        with guard.listen(args.host or "127.0.0.1", 8765 if args.port is None else args.port) as listener:
            made = "" if given else f" with the token {token} (set MEMPAGE_TOKEN to keep one)"
            print(f"Serving {agent_of(args)!r} at {guard.url_of(listener)}/mcp{made}", file=sys.stderr, flush=True)
            # With a token of the user's own, it may stand behind a proxy of any name.
            guard.server_for(guard.guarded(mcp_app(server), token, [guard.ANY_HOST] if given else [])).run([listener])
