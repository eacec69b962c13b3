"""The tool that pages through whatever was shown cut."""

from functools import lru_cache

from mempage.context import tokens
from mempage.context.markup import defuse
from mempage.entries import Entry, full_text, own_args, to_json
from mempage.errors import InputError, NotFoundError
from mempage.stores.archival.passages import Archives
from mempage.stores.core import Blocks
from mempage.stores.recall.log import read_ref
from mempage.tools.hits import HEADING_TOKENS
from mempage.tools.outcome import Outcome, ToolContext
from mempage.tools.tool import Arguments, Page, Tool


class MemoryRead(Arguments):
    """Read all of something that was shown cut."""

    id: str
    page: Page = 1


def _whole(entry: Entry) -> str:
    calls = [f"{call['name']}({to_json(own_args(call))})" for call in entry.get("calls", ()) if "sent" not in call]
    return "\n".join(filter(None, [full_text(entry), entry.get("thoughts"), *calls]))


def _text_of(context: ToolContext, ref: str) -> str:
    if block := Blocks(context.store).all().get(ref):
        return block.value
    if row := read_ref(context.store, ref):
        return _whole(row.entry)
    try:
        return Archives(context.store).find(ref)[1].text
    except NotFoundError:
        raise NotFoundError(f"Nothing has the id {ref!r}. Use an id as shown, or a block's name.") from None


@lru_cache(maxsize=2)
def _pages(text: str, limit: int) -> list[str]:
    return list(tokens.pages(defuse(text), limit)) or ["(empty)"]


def memory_read(context: ToolContext, args: MemoryRead) -> Outcome:
    pages = _pages(_text_of(context, args.id.strip()), context.page_tokens - HEADING_TOKENS)
    if args.page > len(pages):
        raise InputError(f"{args.id} has {len(pages)} page(s).")
    return Outcome(text=f"Page {args.page} of {len(pages)}.\n{pages[args.page - 1]}")


TOOLS = [Tool(memory_read, MemoryRead, "any")]
