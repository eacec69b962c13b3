"""The tools of recall memory."""

from mempage.search.finding import find_messages
from mempage.search.messages import message_filter
from mempage.tools.hits import message_line, page_of, results
from mempage.tools.outcome import Outcome, ToolContext
from mempage.tools.tool import Arguments, Page, Tags, Tool


class ConversationSearch(Arguments):
    """Search past messages by words or ISO dates."""

    query: str | None = None
    start: str | None = None
    end: str | None = None
    roles: Tags = None
    page: Page = 1


def conversation_search(context: ToolContext, args: ConversationSearch) -> Outcome:
    limit, offset = page_of(context, args.page)
    where = message_filter(context.store, args.start, args.end, args.roles)
    found = find_messages(context.store, args.query, where, limit, offset, context.this_turn)
    return results(context, [message_line(context.store, hit.message) for hit in found], args.query, args.page, limit)


TOOLS = [Tool(conversation_search, ConversationSearch, "recall")]
