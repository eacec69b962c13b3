"""`mempage mcp`."""

import asyncio
import os
from argparse import Namespace

from mempage.cli.opening import agent_of, open_lease
from mempage.cli.parser import wants_http
from mempage.errors import ConfigError
from mempage.views import terminal


def mcp(args: Namespace) -> None:
    try:
        from mempage.server import transports
        from mempage.server.mcp import memory_server
    except ImportError as error:
        raise ConfigError("mempage mcp needs the extra `mcp`: pip install '.[mcp]'.") from error

    with open_lease(args, existing=args.read_only) as lease:
        server = memory_server(lambda _: lease.store(agent_of(args)), read_only=args.read_only)
        if not wants_http(args):
            asyncio.run(transports.serve_stdio(server))
            return
        token = os.environ.get(transports.TOKEN, "").strip()
        with transports.listen(args.host or "127.0.0.1", 8765 if args.port is None else args.port, token) as listener:
            terminal.note(f"Serving {agent_of(args)!r} at http://{transports.authority(listener)}/mcp")
            transports.serve_http(server, listener, token)
