"""`mempage forget` and `mempage restore`."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from datetime import date

from mempage.cli.opening import agreed, open_memory, output
from mempage.errors import InputError, NotFoundError
from mempage.memory import Hit, Memory
from mempage.records import Fact
from mempage.views import terminal

_SEARCHED = 10_000


def _having(hits: Sequence[Hit], words: list[str]) -> list[Hit]:
    wanted = " ".join(words).casefold().split()
    return [hit for hit in hits if hit.id in words or all(word in hit.text.casefold() for word in wanted)]


def _by_id(memory: Memory, id: str) -> list[Hit]:
    for get in (memory.archival.get, memory.facts.get, memory.recall.get):
        with suppress(NotFoundError, InputError):
            return [get(id)]
    return []


def _by_words(memory: Memory, words: list[str]) -> list[Hit]:
    query = " ".join(words)
    facts = _having([*memory.facts.list(changed_since=date(2, 1, 1))], words)
    passages = [passage for passage in memory.archival.search(query, _SEARCHED) if not passage.shared]
    # A fact takes its own words along. Its whole message would take the other facts too.
    told = {(fact.thread, fact.message) for fact in facts if isinstance(fact, Fact)}
    said = memory.recall.search(query, _SEARCHED, roles=["user", "assistant"])
    others: list[Hit] = [message for message in said if (message.thread, message.id) not in told]
    others += [passage for passage in passages if passage.text not in {fact.text for fact in facts}]
    return facts + _having(others, words)


def forget(args: Namespace) -> int:
    if args.everything and args.words:
        raise InputError("Give words or --everything, not both.")
    with open_memory(args, existing=True) as memory:
        if args.everything:
            if not agreed(args, "Forget every message, fact and reminder?"):
                return 1
            output(args, memory.forget_everything(), terminal.show_hits)
        elif not args.words:
            output(args, memory.forgotten(), terminal.show_hits)
            return 0
        else:
            hits = [hit for word in args.words for hit in _by_id(memory, word)] or _by_words(memory, args.words)
            if not hits:
                raise NotFoundError("No fact, message or passage has all of these words, or this id.")
            output(args, hits, terminal.show_hits)
            if not agreed(args, "Forget these, and what was made of them?"):
                return 1
            memory.forget(hits)
    terminal.note("Forgotten. `mempage restore` undoes this; `mempage redact` destroys.")
    return 0


def restore(args: Namespace) -> None:
    with open_memory(args, existing=True) as memory:
        if not (args.words and (hits := _having(memory.forgotten(), args.words))):
            raise NotFoundError("Give words or the id of something that `mempage forget` lists.")
        memory.restore(hits)
        output(args, hits, terminal.show_hits)
