"""From options to an opened `Memory` or `Agent`, and from results to output."""

import io
import json
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic_core import to_jsonable_python

from mempage.documents.files import decode, encoding_of
from mempage.errors import ConfigError, InputError, NotFoundError
from mempage.memory import Memory
from mempage.settings import MemorySettings
from mempage.stores.lease import Lease
from mempage.stores.place import agent_ids
from mempage.views import terminal

if TYPE_CHECKING:
    from mempage.agent import Agent

T = TypeVar("T")
_MEMORY_OPTIONS = ("data_dir", "embeddings", "timezone")
_MODEL_OPTIONS = ("model", "learning_model", "base_url", "context_window", "temperature", "timeout")
_TURN_OPTIONS = ("reminders", "require_approval", "consolidate_every")


def _options(args: Namespace, names: tuple[str, ...]) -> Any:
    return {name: getattr(args, name, None) for name in names}


def agent_of(args: Namespace) -> str:
    return getattr(args, "agent", None) or "default"


@contextmanager
def open_lease(args: Namespace, *, existing: bool = False) -> Iterator[Lease]:
    """For a command that works on the stores themselves, and may serve several agents."""
    with closing(Lease(MemorySettings.resolve(_options(args, _MEMORY_OPTIONS)))) as lease:
        lease.finish_erasures(agent_of(args))
        if existing and not lease.store(agent_of(args)).scope().exists:
            known = ", ".join(agent_ids(lease.storage.db)[:10])
            hint = f"Choose one with --agent: {known}" if known else "Start one with mempage chat, or give --data-dir"
            raise NotFoundError(f"There is no agent {agent_of(args)!r}. {hint}.")
        yield lease


@contextmanager
def open_memory(args: Namespace, *, existing: bool = False) -> Iterator[Memory]:
    with open_lease(args, existing=existing), Memory(agent_of(args), **_options(args, _MEMORY_OPTIONS)) as memory:
        yield memory


def open_agent(args: Namespace, **more: Any) -> "Agent":
    from mempage.agent import Agent

    # Only the commands that take a person's messages learn by themselves.
    options = {"learn": False} | _options(args, _MEMORY_OPTIONS + _MODEL_OPTIONS + _TURN_OPTIONS) | more
    tools = [tool for name in getattr(args, "tools", None) or () for tool in _tools(name)]
    return Agent(agent_of(args), tools=tools, **options)


def _tools(name: str) -> list[Any]:
    module, _, attribute = name.partition(":")
    sys.path.append(".")
    try:
        found = getattr(import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"Cannot load --tools {name}: {error}. Write it as module:name.") from error
    return list(found) if isinstance(found, list | tuple) else [found]


def text_of(words: Sequence[str], what: str = "the text") -> str:
    if words and list(words) != ["-"]:
        return " ".join(words)
    if not words and sys.stdin.isatty():
        raise InputError(f"Give {what} as an argument, or on standard input.")
    if not (data := sys.stdin.buffer.read()):
        raise InputError(f"Standard input is empty. Give {what} there or as an argument.")
    return decode(data).removesuffix("\n").removesuffix("\r")


def piped_reader() -> Callable[[str], str]:
    """`input` with no prompt, in the encoding of what comes first and not in that of the locale."""
    started = False

    def read(_: str) -> str:
        nonlocal started
        if not started and isinstance(sys.stdin, io.TextIOWrapper) and not sys.stdin.isatty():
            started = True
            if isinstance(sys.stdin.buffer, io.BufferedReader):
                sys.stdin.reconfigure(encoding=encoding_of(sys.stdin.buffer.peek()), errors="replace")
        return input()

    return read


def agreed(args: Namespace, question: str) -> bool:
    if args.yes:
        return True
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline()):
        print(file=sys.stderr)
        raise InputError("Nothing was changed. With nobody to ask, pass --yes.")
    if not (yes := answer.strip().lower() in ("y", "yes")):
        terminal.note("Nothing was changed.")
    return yes


def output(args: Namespace, result: T, show: Callable[[T], None]) -> None:
    if args.json:
        print(json.dumps(to_jsonable_python(result, fallback=str), ensure_ascii=False))
    else:
        show(result)
