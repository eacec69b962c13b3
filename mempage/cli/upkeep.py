"""Commands that work on an agent as a whole."""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from mempage.cli.opening import open_memory, output, text_of
from mempage.documents.files import checked_path
from mempage.errors import InputError
from mempage.records import ErasureReport
from mempage.views import terminal

_PAGE = re.compile(rb"(?s)<!doctype html>.*default-src 'none'; style-src 'sha.*<title>mempage</title>")


def _check_target(path: str, kind: str, is_own: Callable[[Path], bool]) -> None:
    """An earlier file of the same kind may be replaced. Any other was named by mistake."""
    if path == "-":
        raise InputError("Name a file: this cannot go to standard output.")
    target = Path(os.path.realpath(checked_path(path)))
    if target.is_file() and target.stat().st_size and not is_own(target):
        raise InputError(f"{path} exists, and mempage did not write it as {kind}. Name another file, or delete it.")


def _is_page(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_PAGE.match(file.read(4096)))


def inspect(args: Namespace) -> None:
    _check_target(args.path, "a page", _is_page)
    with open_memory(args, existing=True) as memory:
        memory.inspect(args.path)
    terminal.note(f"Wrote {args.path}. Open it in a browser.")


def export(args: Namespace) -> None:
    from mempage.transfer.export_reader import starts_as_export

    _check_target(args.path, "an export", starts_as_export)
    with open_memory(args, existing=True) as memory:
        memory.export(args.path)
    terminal.note(f"Wrote {args.path}.")


def import_(args: Namespace) -> None:
    from mempage.transfer.importing import agent_name_in, import_file

    args.agent = args.agent or args.source_agent or agent_name_in(args.path, args.encoding)
    with open_memory(args) as memory:
        report = import_file(
            memory._store,
            args.path,
            thread=args.thread,
            overwrite=args.overwrite,
            source_agent=args.source_agent,
            encoding=args.encoding,
            day_first=args.date_order and args.date_order == "dmy",
        )
    output(args, report, lambda report: terminal.show_import(report, memory.agent_id))


def reindex(args: Namespace) -> None:
    with open_memory(args, existing=True) as memory:
        output(args, memory.reindex(), terminal.show_reindex)


def redact(args: Namespace) -> int:
    text = text_of(args.words, "the text")
    with open_memory(args, existing=True) as memory:
        heading = f"The text goes from the memory of {memory.agent_id!r}. It is in"
        return _confirmed(args, heading, lambda dry_run: memory.redact(text, dry_run=dry_run))


def erase(args: Namespace) -> int:
    with open_memory(args, existing=True) as memory:
        heading = f"Agent {memory.agent_id!r} goes, with"
        return _confirmed(args, heading, lambda dry_run: memory.erase(dry_run=dry_run))


def expire(args: Namespace) -> int:
    with open_memory(args, existing=True) as memory:
        heading = f"What {memory.agent_id!r} has from before {args.before} goes:"
        return _confirmed(args, heading, lambda dry_run: memory.delete_messages(before=args.before, dry_run=dry_run))


def _confirmed(args: Namespace, heading: str, remove: Callable[[bool], ErasureReport]) -> int:
    terminal.show_erasure(remove(True), heading, aside=args.json)
    if not args.yes:
        print("This cannot be undone. Go on? [y/N] ", end="", file=sys.stderr, flush=True)
        if not (answer := sys.stdin.readline()):
            print(file=sys.stderr)
            raise InputError("Nothing was changed. With nobody to ask, pass --yes.")
        if answer.strip().lower() not in ("y", "yes"):
            terminal.note("Nothing was changed.")
            return 1
    output(args, remove(False), lambda _: terminal.note("Done."))
    return 0
