"""The tools of archival memory."""

from dataclasses import replace

from mempage.events import MemoryEdit
from mempage.knowledge.corrections import replace_fact
from mempage.knowledge.listing import Span, changed_at, known_facts, remembered_passage
from mempage.knowledge.origins import words_in
from mempage.knowledge.tiers import Knowledge
from mempage.language.times import timestamp
from mempage.search.finding import find_passages
from mempage.stores.archival.passages import SHARED_TAG, StoredPassage, checked_passage, checked_tags
from mempage.stores.facts import StoredFact, digest_of
from mempage.tools.hits import fact_line, page_of, passage_line, results
from mempage.tools.outcome import Outcome, ToolContext
from mempage.tools.saving import check_not_newer, check_save, sources_of
from mempage.tools.tool import Arguments, Page, Tags, Tool


def _tellings(context: ToolContext, text: str, *, shared: bool) -> list[StoredFact]:
    """What others can read names none of this agent's messages."""
    sources = [] if shared else sources_of(context, text)
    return [StoredFact(text, context.said_at(), "", "state", *source) for source in sources or [("", "")]]


def file_note(context: ToolContext, content: str, tags: list[str], result: str, shared: str | None = None) -> Outcome:
    draft = StoredPassage(checked_passage(content), context.said_at(), checked_tags(tags))
    knowledge = Knowledge(context.store, context.author, context.store.archival.writable(shared).scope)
    check_save(context, content)

    def done(stored: list[StoredPassage]) -> None:
        check_save(context, content)
        for fact in _tellings(context, draft.text, shared=bool(shared)):
            knowledge.note(fact)
        context.done(result.replace("{id}", stored[0].uid))

    (filed,) = knowledge.archive.add([draft], done)
    edit = MemoryEdit(tier="archival", target=filed.uid, before="", after=filed.text)
    return Outcome(text=result.replace("{id}", filed.uid), must_read=False, edit=edit)


class ArchivalInsert(Arguments):
    """File a self-contained note."""

    content: str
    tags: Tags = None


def archival_memory_insert(context: ToolContext, args: ArchivalInsert) -> Outcome:
    tags = [tag for tag in args.tags or () if tag]
    shared = next((tag.removeprefix(SHARED_TAG) for tag in tags if tag.startswith(SHARED_TAG)), None)
    return file_note(
        context, args.content, [tag for tag in tags if not tag.startswith(SHARED_TAG)], "Filed as {id}.", shared
    )


class ArchivalSearch(Arguments):
    """Search notes, facts and files."""

    query: str
    tags: Tags = None
    changed_since: str | None = None
    page: Page = 1


def _changes(context: ToolContext, date: str, query: str) -> list[Span]:
    """Those with the query's words come first, and then those that ended."""
    since, words = timestamp(date, context.store.settings.timezone), words_in(query)
    changed = [span for span in known_facts(context.store) if changed_at(span) >= since]
    return sorted(changed, key=lambda span: (not words & words_in(span[0].text), span[0].until is None))


def archival_memory_search(context: ToolContext, args: ArchivalSearch) -> Outcome:
    limit, offset = page_of(context, args.page)
    if args.changed_since:
        changed = _changes(context, args.changed_since, args.query)[offset:][:limit]
        return results(context, [fact_line(context.store, span) for span in changed], None, args.page, limit)
    tags = checked_tags([tag.removeprefix("#") for tag in args.tags or () if tag and not tag.startswith(SHARED_TAG)])
    found = find_passages(context.store, args.query, tags, limit, offset, past=True)
    lines = [passage_line(context.store, hit.scope, hit.filed) for hit in found]
    return results(context, lines, args.query, args.page, limit)


class ArchivalEdit(Arguments):
    """Correct a note; empty content deletes."""

    id: str
    content: str


def archival_memory_edit(context: ToolContext, args: ArchivalEdit) -> Outcome:
    content = checked_passage(args.content) if args.content.strip() else None
    text = f"{'Updated' if content else 'Deleted'} {args.id}."
    store, (scope, old) = context.store, remembered_passage(context.store, args.id)
    knowledge = Knowledge(store, context.author, store.archival.holder_of(args.id).scope)
    check_save(context, args.content)
    check_not_newer(context, knowledge.adopt(old)[-1])

    def done(_: object) -> None:
        if content != old.text:
            # The id goes on with the new text. The old one stays as history, under another.
            kept = knowledge.archive.put(
                replace(old, uid="p" + digest_of(old.uid + old.text)[:12], sources={}, noted=True)
            )
            knowledge.facts.change(knowledge.facts.by_uid([old.uid]), uid=kept.uid)
            new = _tellings(context, content, shared=scope.kind == "shared")[0] if content else None
            replace_fact(knowledge, old.text, new, context.said_at())
        context.done(text)

    knowledge.archive.edit(args.id, content, unchanged_since=context.consolidating_since, done=done)
    edit = MemoryEdit(tier="archival", target=args.id, before=old.text, after=content or "")
    return Outcome(text=text, must_read=False, edit=edit)


TOOLS = [
    Tool(archival_memory_insert, ArchivalInsert, "archival"),
    Tool(archival_memory_search, ArchivalSearch, "archival"),
    Tool(archival_memory_edit, ArchivalEdit, "archival"),
]
