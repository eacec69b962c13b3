"""The tools that page memory back in."""

from functools import lru_cache

from mempage.context import tokens
from mempage.context.markup import defuse
from mempage.entries import Entry, full_text, own_args, to_json
from mempage.errors import InputError, NotFoundError
from mempage.stores.archival.passages import SHARED_TAG, Archives, checked_tags
from mempage.stores.core import Blocks
from mempage.stores.finding import find_messages, find_passages
from mempage.stores.recall.corpus import message_filter
from mempage.stores.recall.log import read_ref
from mempage.tools import schemas
from mempage.tools.hits import Line, fitted, message_line, passage_line
from mempage.tools.outcome import Outcome, ToolContext

_HEADING_TOKENS = 25
_TOKENS_PER_HIT = 100
_MAX_SEARCH_PAGE = 200


def _page_of(context: ToolContext, page: int) -> tuple[int, int]:
    """One more than a page holds, to learn whether there is a next one; and the offset."""
    if page > _MAX_SEARCH_PAGE:
        raise InputError(f"A search has {_MAX_SEARCH_PAGE} pages at most. Narrow it instead.")
    size = max(1, min(10, context.page_tokens // _TOKENS_PER_HIT))
    return size + 1, size * (page - 1)


def _results(context: ToolContext, lines: list[Line], query: str | None, page: int, limit: int) -> Outcome:
    if not lines:
        return Outcome(text="No results." if page == 1 else f"No results on page {page}.")
    heading = f"Page {page}; more on page {page + 1}." if len(lines) == limit else f"Page {page}, the last."
    return Outcome(
        text=f"{heading}\n{fitted(context.store, lines[: limit - 1], query, context.page_tokens - _HEADING_TOKENS)}"
    )


def conversation_search(context: ToolContext, args: schemas.ConversationSearch) -> Outcome:
    limit, offset = _page_of(context, args.page)
    where = message_filter(context.store, args.start, args.end, args.roles)
    found = find_messages(context.store, args.query, where, limit, offset, context.this_turn)
    return _results(context, [message_line(context.store, hit.row) for hit in found], args.query, args.page, limit)


def archival_memory_search(context: ToolContext, args: schemas.ArchivalSearch) -> Outcome:
    limit, offset = _page_of(context, args.page)
    tags = checked_tags([tag.removeprefix("#") for tag in args.tags or () if tag and not tag.startswith(SHARED_TAG)])
    found = find_passages(context.store, args.query, tags, limit, offset)
    lines = [passage_line(context.store, hit.scope, hit.filed) for hit in found]
    return _results(context, lines, args.query, args.page, limit)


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


def memory_read(context: ToolContext, args: schemas.MemoryRead) -> Outcome:
    pages = _pages(_text_of(context, args.id.strip()), context.page_tokens - _HEADING_TOKENS)
    if args.page > len(pages):
        raise InputError(f"{args.id} has {len(pages)} page(s).")
    return Outcome(text=f"Page {args.page} of {len(pages)}.\n{pages[args.page - 1]}")
