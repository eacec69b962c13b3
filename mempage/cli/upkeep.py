"""Commands that work on an agent as a whole."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial

from mempage.cli.opening import agreed, open_memory, output, text_of
from mempage.errors import InputError
from mempage.records import ErasureReport
from mempage.views import terminal


def _file(path: str) -> str:
    if path == "-":
        raise InputError("Name a file: this cannot go to standard output.")
    return path


def inspect(args: Namespace) -> None:
    with open_memory(args, existing=True) as memory:
        memory.inspect(_file(args.path))
    terminal.note(f"Wrote {args.path}. Open it in a browser.")


def export(args: Namespace) -> None:
    with open_memory(args, existing=True) as memory:
        memory.export(_file(args.path))
    terminal.note(f"Wrote {args.path}.")


def import_(args: Namespace) -> None:
    from mempage.transfer.importing import agent_name_in

    args.agent = args.agent or args.source_agent or agent_name_in(args.path, args.encoding)
    with open_memory(args) as memory:
        report = memory.load(
            args.path,
            thread=args.thread,
            overwrite=args.overwrite,
            source_agent=args.source_agent,
            encoding=args.encoding,
            date_order=args.date_order,
        )
    output(args, report, lambda report: terminal.show_import(report, memory.agent_id))


def reindex(args: Namespace) -> None:
    with open_memory(args, existing=True) as memory:
        output(args, memory.reindex(), terminal.show_reindex)


def redact(args: Namespace) -> int:
    text = text_of(args.words)
    with open_memory(args, existing=True) as memory:
        heading = f"The text goes from the memory of {memory.agent_id!r}. It is in"
        return _confirmed(args, heading, partial(memory.redact, text))


def erase(args: Namespace) -> int:
    with open_memory(args, existing=True) as memory:
        return _confirmed(args, f"Agent {memory.agent_id!r} goes, with", memory.erase)


def expire(args: Namespace) -> int:
    with open_memory(args, existing=not args.all_agents) as memory:
        whose = "every agent" if args.all_agents else repr(memory.agent_id)
        delete = partial(memory.delete_messages, before=args.before, all_agents=args.all_agents)
        return _confirmed(args, f"What {whose} has from before {args.before} goes:", delete)


def _confirmed(args: Namespace, heading: str, remove: Callable[..., ErasureReport]) -> int:
    terminal.show_erasure(remove(dry_run=True), heading, aside=args.json)
    if not agreed(args, "This cannot be undone. Go on?"):
        return 1
    output(args, remove(), lambda _: terminal.note("Done."))
    return 0
