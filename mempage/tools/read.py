"""The tool that pages through whatever was shown cut."""

from functools import lru_cache

from mempage.entries import Entry, full_text, own_args, to_json
from mempage.errors import InputError, NotFoundError
from mempage.knowledge.tiers import remembered_passage
from mempage.language import tokens
from mempage.language.markup import defuse
from mempage.stores.recall.marks import UNSEEN
from mempage.tools.hits import HEADING_TOKENS, message_line
from mempage.tools.outcome import Outcome, ToolContext
from mempage.tools.tool import Arguments, Page, Tool

_AROUND = 3


class MemoryRead(Arguments):
    """Read what was cut, or the turns around a hit."""

    id: str
    around: bool | None = None
    page: Page = 1


def _whole(entry: Entry) -> str:
    calls = [f"{call['name']}({to_json(own_args(call))})" for call in entry.get("calls", ()) if "sent" not in call]
    return "\n".join(filter(None, [full_text(entry), entry.get("thoughts"), *calls]))


def _text_of(context: ToolContext, ref: str, around: bool) -> str:
    store, browser = context.store, context.store.recall
    if block := store.core.all().get(ref):
        return block.value
    if (message := browser.by_ref(ref)) and not store.marks.among([message.name], *UNSEEN):
        if not around:
            return _whole(message.row.entry)
        near = browser.around(message.row.row, _AROUND, _AROUND)
        hidden = store.marks.among([other.name for other in near], *UNSEEN)
        return "\n".join("".join(message_line(store, other)) for other in near if other.name not in hidden)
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
