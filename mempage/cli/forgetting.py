"""`mempage forget` and `mempage restore`."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress

from mempage.cli.opening import agreed, open_memory, output
from mempage.errors import InputError, NotFoundError
from mempage.memory import Memory
from mempage.memory.recall import public_messages
from mempage.records import Message, Passage
from mempage.views import terminal

_SEARCHED = 200

Hit = Message | Passage


def _having(hits: Sequence[Hit], words: list[str]) -> list[Hit]:
    wanted = " ".join(words).casefold().split()
    return [hit for hit in hits if hit.id in words or all(word in hit.text.casefold() for word in wanted)]


def _candidates(memory: Memory, words: list[str]) -> list[Hit]:
    query = " ".join(words)
    hits: list[Hit] = [*public_messages(memory._store, memory._store.recall.by_id(words))]
    for word in words:
        with suppress(NotFoundError, InputError):
            hits.append(memory.archival.get(word))
    own = [passage for passage in memory.archival.search(query, _SEARCHED) if not passage.shared]
    return hits or _having([*memory.recall.search(query, _SEARCHED, roles=["user", "assistant"]), *own], words)


def _show(hits: Sequence[Hit]) -> None:
    for hit in hits:
        terminal.show_messages([hit]) if isinstance(hit, Message) else terminal.show_passages([hit])
    if not hits:
        terminal.note("Nothing is forgotten.")


def forget(args: Namespace) -> int:
    with open_memory(args, existing=True) as memory:
        hits = _candidates(memory, args.words) if args.words else memory.forgotten()
        if args.words and not hits:
            raise NotFoundError("No message or passage has all of these words, or this id.")
        output(args, hits, _show)
        if not args.words:
            return 0
        if not agreed(args, "Forget these, and what was learned from them?"):
            return 1
        memory.forget(hits)
    terminal.note("Forgotten. `mempage restore` undoes this; `mempage redact` destroys.")
    return 0


def restore(args: Namespace) -> None:
    with open_memory(args, existing=True) as memory:
        if not (args.words and (hits := _having(memory.forgotten(), args.words))):
            raise NotFoundError("Give words or the id of something that `mempage forget` lists.")
        memory.restore(hits)
        output(args, hits, _show)
