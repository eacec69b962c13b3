"""The `mempage` command. Nothing heavy is imported until a command runs."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from mempage.cli.parser import parse, wants_http
from mempage.errors import NO_MODEL, MempageError

_NEED_A_MODEL = ("chat.chat", "serve.serve", "turns.send", "turns.notify", "turns.consolidate", "reminders.wake")


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(sys.argv[1:] if argv is None else list(argv))
    try:
        # A pipe on Windows gets the ANSI code page, which may have no Chinese.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
                stream.reconfigure(encoding="utf-8", errors=stream.errors)
        if args.handler != "serve.mcp" or wants_http(args):
            _load_dotenv()
        elif os.path.isfile(".env"):
            # An editor starts the server in whatever project is open, and that must not choose where memory goes.
            _keep_from_chroma()
        if args.handler in _NEED_A_MODEL and not (args.model or os.environ.get("MEMPAGE_MODEL")):
            print(f"mempage: {NO_MODEL}", file=sys.stderr)
            return 1
        from mempage.views.terminal import complain, show_warnings

        show_warnings()
        module, _, function = args.handler.partition(".")
        try:
            status: int | None = getattr(import_module(f"mempage.cli.{module}"), function)(args)
            sys.stdout.flush()
        except BrokenPipeError:
            # The reader, such as `head`, has seen enough. Python would complain again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        except (MempageError, OSError) as error:
            complain(error)
            return 1
    except KeyboardInterrupt:
        return 130
    return status or 0


def _load_dotenv() -> None:
    # A virtual environment may have the name too.
    if os.path.exists(".env") and not os.path.isdir(".env"):
        from dotenv import load_dotenv

        from mempage.documents.files import decode

        try:
            with open(".env", "rb") as file:
                data = file.read()
            if data != data.decode(errors="ignore").encode():
                _keep_from_chroma()
            load_dotenv(stream=io.StringIO(decode(data)))
        except (OSError, ValueError, MempageError) as error:
            print(f"mempage: .env was passed over. {error}", file=sys.stderr)


def _keep_from_chroma() -> None:
    """Chroma reads .env too, already as it is imported, and fails on anything but UTF-8."""
    from contextlib import chdir

    with chdir(os.path.dirname(__file__)):
        from chromadb.config import Settings

    Settings.model_config["env_file"] = None
