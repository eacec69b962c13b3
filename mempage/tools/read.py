"""The tool that pages through whatever was shown cut."""

from contextlib import suppress
from functools import lru_cache

from mempage.entries import Entry, full_text, own_args, to_json
from mempage.errors import InputError, NotFoundError
from mempage.knowledge.listing import find_fact, remembered_passage
from mempage.language import tokens
from mempage.language.markup import defuse
from mempage.language.sentences import sentences
from mempage.tools.hits import HEADING_TOKENS, message_line
from mempage.tools.outcome import Outcome, ToolContext
from mempage.tools.tool import Arguments, Page, Tool

_AROUND = 3


class MemoryRead(Arguments):
    """Read what was cut. around: nearby turns, or where it came from."""

    id: str
    around: bool | None = None
    page: Page = 1


def _whole(entry: Entry) -> str:
    calls = [f"{call['name']}({to_json(own_args(call))})" for call in entry.get("calls", ()) if "sent" not in call]
    return "\n".join(filter(None, [full_text(entry), entry.get("thoughts"), *calls]))


def _origins(context: ToolContext, text: str) -> list[str]:
    """The messages that its lines came from."""
    told = context.store.facts.by_text([text, *text.splitlines(), *sentences(text)]).values()
    sources = context.store.recall.by_name({fact.source for tellings in told for fact in tellings if fact.message})
    lines = ["".join(message_line(context.store, message)) for message in sources]
    return ["It came from:", *lines] if lines else ["No message is on record as its source."]


def _text_of(context: ToolContext, ref: str, around: bool) -> str:
    store = context.store
    if block := store.core.all().get(ref):
        return "\n".join([block.value, *_origins(context, block.value)]) if around else block.value
    if message := store.recall.by_ref(ref):
        if not around:
            return _whole(message.row.entry)
        near = store.recall.around(message.row.row, _AROUND, _AROUND)
        return "\n".join("".join(message_line(store, other)) for other in near)
    with suppress(NotFoundError):
        text = find_fact(store, ref)[0].text
        return "\n".join([text, *_origins(context, text)]) if around else text
    try:
        return remembered_passage(store, ref)[1].text
    except NotFoundError:
        raise NotFoundError(f"Nothing has the id {ref!r}. Use an id as shown, or a block's name.") from None


@lru_cache(maxsize=2)
def _pages(text: str, limit: int) -> list[str]:
    return list(tokens.pages(defuse(text), limit)) or ["(empty)"]


def memory_read(context: ToolContext, args: MemoryRead) -> Outcome:
    pages = _pages(_text_of(context, args.id.strip(), bool(args.around)), context.page_tokens - HEADING_TOKENS)
    if args.page > len(pages):
        raise InputError(f"{args.id} has {len(pages)} page(s).")
    return Outcome(text=f"Page {args.page} of {len(pages)}.\n{pages[args.page - 1]}")


TOOLS = [Tool(memory_read, MemoryRead, "any")]
