"""The tools of recall memory."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from mempage.stores.finding import find_messages
from mempage.stores.recall.corpus import message_filter
from mempage.tools.hits import message_line, page_of, results
from mempage.tools.outcome import Outcome, ToolContext
from mempage.tools.tool import Arguments, Page, Tool, listed

Roles = Annotated[list[Literal["user", "assistant", "tool", "event"]] | None, BeforeValidator(listed)]


class ConversationSearch(Arguments):
    """Search all past messages and tool results, by words, ISO dates or both."""

    query: str | None = None
    start: str | None = None
    end: str | None = None
    roles: Roles = None
    page: Page = 1


def conversation_search(context: ToolContext, args: ConversationSearch) -> Outcome:
    limit, offset = page_of(context, args.page)
    where = message_filter(context.store, args.start, args.end, args.roles)
    found = find_messages(context.store, args.query, where, limit, offset, context.this_turn)
    return results(context, [message_line(context.store, hit.row) for hit in found], args.query, args.page, limit)


TOOLS = [Tool(conversation_search, ConversationSearch, "recall")]
