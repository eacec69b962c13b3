"""The tool for "forget that". It reaches the agent's own memory only, and its result repeats none of it."""

from mempage.knowledge.forget import forget
from mempage.knowledge.tiers import Knowledge
from mempage.language.vocabulary import content_of
from mempage.search.finding import find_messages, find_passages
from mempage.search.messages import message_filter
from mempage.search.relevance import RELEVANT
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import StoredPassage
from mempage.stores.recall.reader import ThreadMessage
from mempage.stores.sql.scopes import Scope
from mempage.tools.outcome import Outcome, ToolContext
from mempage.tools.tool import Arguments, Tool

_MOST = 10
_NO_SUBJECT = content_of("user forget message previous last information detail 用户 忘记 忘掉 刚才 信息")

Matches = tuple[list[ThreadMessage], list[tuple[Scope, StoredPassage]]]


class Forget(Arguments):
    """Forget on request, by key words or id."""

    about: str = ""


def _by_id(store: AgentStore, ref: str) -> Matches:
    if message := store.recall.by_ref(ref):
        return [message], []
    own = store.archival.writable(None)
    return [], [(own.scope, filed) for filed in own.by_uid([ref])]


def _by_words(context: ToolContext, about: str, words: set[str]) -> Matches:
    """All that has the words or, failing that, the one best hit."""
    store, knowledge, own = context.store, Knowledge(context.store), context.store.archival.writable(None)
    lines = [line for block in knowledge.writable_blocks() for line in knowledge.lines(block.label)]
    # As passages, they can be listed and restored.
    own.add([StoredPassage(line.text, line.since) for line in lines if words <= content_of(line.text)])
    said = find_messages(store, about, message_filter(store, None, None, ["user"]), _MOST, skip=context.this_turn)
    notes = find_passages(store, about, None, _MOST, past=True)
    notes = [hit for hit in notes if hit.scope.id == own.scope.id and not hit.filed.sources]
    messages = [hit.message for hit in said if words <= content_of(hit.message.row.entry["text"])]
    passages = [(hit.scope, hit.filed) for hit in notes if words <= content_of(hit.filed.text)]
    if messages or passages:
        return messages, passages
    passages = [(hit.scope, hit.filed) for hit in notes[:1] if hit.relevance >= RELEVANT]
    return [hit.message for hit in said[:1] if hit.relevance >= RELEVANT and not passages], passages


def _just_said(context: ToolContext) -> Matches:
    before = context.store.recall.around(min(context.this_turn), 4, 0) if context.this_turn else []
    return [message for message in before[:-1] if message.row.entry["role"] == "user"][-1:], []


def memory_forget(context: ToolContext, args: Forget) -> Outcome:
    messages, passages = _by_id(context.store, args.about.strip())
    if not (messages or passages):
        words = content_of(args.about) - _NO_SUBJECT
        messages, passages = _by_words(context, args.about, words) if words else _just_said(context)
    if not (messages or passages):
        return Outcome(text="Nothing in memory matched the user's request to forget. Tell them.")
    forget(context.store, messages, passages)
    return Outcome(
        text="You have forgotten it, as the user asked, and their request with it. Tell them that it is done."
    )


TOOLS = [Tool(memory_forget, Forget, "any")]
