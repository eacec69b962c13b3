"""Commands that show and edit memory."""

from argparse import Namespace
from collections.abc import Callable, Mapping
from inspect import signature
from typing import Any

from mempage.cli.opening import open_lease, open_memory, output, text_of
from mempage.errors import InputError
from mempage.memory import Memory
from mempage.records import IngestReport
from mempage.stores.recall.threads import census
from mempage.views import terminal

_READING = ("show", "history", "list", "search", "get", "revert", "update", "correct", "delete", "detach")
_COUNTED = ("files", "unchanged", "added", "removed")
Actions = Mapping[str, tuple[Callable[..., Any], Callable[[Any], None]]]


def _act(args: Namespace, default: str, actions_on: Callable[[Memory], Actions]) -> Any:
    name, *words = args.words or [default]
    with open_memory(args, existing=name in _READING) as memory:
        try:
            action, show = actions_on(memory)[name]
            signature(action).bind(*words)
        except (KeyError, TypeError):
            raise InputError(f"Expected: {args.usage}") from None
        output(args, result := action(*words), show)
    return result


def _version(text: str) -> int:
    if not text.isdecimal():
        raise InputError(f"A version is a number, not {text!r}. `mempage core history LABEL` lists them.")
    return int(text)


def _done(_: object) -> None:
    terminal.note("Done.")


def agents(args: Namespace) -> None:
    with open_lease(args) as lease:
        output(args, census(lease.storage.db), terminal.show_agents)


def core(args: Namespace) -> None:
    def actions_on(memory: Memory) -> Actions:
        blocks, show = memory.core, terminal.show_blocks
        return {
            "show": (lambda label=None: [blocks[label]] if label else list(blocks.values()), show),
            "set": (lambda label, *text: [blocks.set(label, text_of(text), limit=args.limit)], show),
            "append": (lambda label, *text: [blocks.append(label, text_of(text))], show),
            "history": (blocks.history, terminal.show_history),
            "revert": (lambda label, version: [blocks.revert(label, _version(version))], show),
            "attach": (lambda label, shared: [blocks.attach(label, shared, args.read_only, limit=args.limit)], show),
            "detach": (blocks.detach, _done),
            "delete": (blocks.delete, _done),
        }

    _act(args, "show", actions_on)


def facts(args: Namespace) -> None:
    def actions_on(memory: Memory) -> Actions:
        known, show = memory.facts, terminal.show_hits
        names = ("subject", "topic", "as_of", "changed_since", "limit", "after")
        return {
            "list": (lambda: known.list(**{name: getattr(args, name) for name in names}), show),
            "get": (lambda id: [known.get(id)], show),
            "correct": (lambda id, *text: [known.correct(id, text_of(text))], show),
        }

    _act(args, "list", actions_on)


def recall(args: Namespace) -> None:
    words = args.words[1:] if args.words[:1] == ["search"] and args.words[1:] else args.words
    with open_memory(args, existing=True) as memory:
        if words or args.start or args.end or args.role:
            found = memory.recall.search(
                " ".join(words), args.limit, args.start, args.end, args.role, thread=args.thread
            )
        else:
            found = memory.recall.messages(args.thread or "main", last=args.limit)
        output(args, found, terminal.show_hits)


def archive(args: Namespace) -> int:
    def actions_on(memory: Memory) -> Actions:
        notes, show = memory.archival, terminal.show_hits

        def search(*words: str) -> Any:
            return notes.search(" ".join(words), args.limit, args.tag, as_of=args.as_of)

        def add(*words: str) -> Any:
            text = text_of(words)
            return [notes.get(notes.add(text, args.tag, shared=args.shared, time=args.time, replaces=args.replaces))]

        def ingest(*paths: str) -> IngestReport:
            reports = [notes.ingest(path, args.tag, shared=args.shared, encoding=args.encoding) for path in paths]
            counts = {name: sum(getattr(r, name) for r in reports) for name in _COUNTED}
            failed = {path: why for r in reports for path, why in r.failed.items()}
            no_text = {path: what for r in reports for path, what in r.no_text.items()}
            return IngestReport(**counts, failed=failed, no_text=no_text)

        return {
            "list": (lambda: search(), show),
            "search": (lambda word, *more: search(word, *more), show),
            "add": (add, show),
            "ingest": (lambda path, *more: ingest(path, *more), terminal.show_ingest),
            "get": (lambda id: [notes.get(id)], lambda found: show(found, whole=True)),
            "update": (lambda id, *text: [notes.update(id, text_of(text), args.tag)], show),
            "delete": (notes.delete, _done),
            "attach": (lambda shared: notes.attach(shared, args.read_only), _done),
            "detach": (notes.detach, _done),
        }

    result = _act(args, "list", actions_on)
    return int(isinstance(result, IngestReport) and bool(result.failed))
