"""The tools of archival memory."""

from mempage.events import MemoryEdit
from mempage.stores.archival.passages import SHARED_TAG, Archives, StoredPassage, checked_passage, checked_tags
from mempage.stores.finding import find_passages
from mempage.tools.hits import page_of, passage_line, results
from mempage.tools.outcome import Outcome, ToolContext
from mempage.tools.tool import Arguments, Page, Tags, Tool


def file_note(context: ToolContext, content: str, tags: list[str], result: str, shared: str | None = None) -> Outcome:
    draft = StoredPassage(checked_passage(content), context.store.now().timestamp(), checked_tags(tags))
    archive = Archives(context.store).writable(shared)
    (filed,) = archive.add([draft], lambda stored: context.done(result.replace("{id}", stored[0].uid)))
    edit = MemoryEdit(tier="archival", target=filed.uid, before="", after=filed.text)
    return Outcome(text=result.replace("{id}", filed.uid), must_read=False, edit=edit)


class ArchivalInsert(Arguments):
    """File a self-contained note in archival memory."""

    content: str
    tags: Tags = None


def archival_memory_insert(context: ToolContext, args: ArchivalInsert) -> Outcome:
    tags = [tag for tag in args.tags or () if tag]
    shared = next((tag.removeprefix(SHARED_TAG) for tag in tags if tag.startswith(SHARED_TAG)), None)
    return file_note(
        context, args.content, [tag for tag in tags if not tag.startswith(SHARED_TAG)], "Filed as {id}.", shared
    )


class ArchivalSearch(Arguments):
    """Search notes and documents."""

    query: str
    tags: Tags = None
    page: Page = 1


def archival_memory_search(context: ToolContext, args: ArchivalSearch) -> Outcome:
    limit, offset = page_of(context, args.page)
    tags = checked_tags([tag.removeprefix("#") for tag in args.tags or () if tag and not tag.startswith(SHARED_TAG)])
    found = find_passages(context.store, args.query, tags, limit, offset)
    lines = [passage_line(context.store, hit.scope, hit.filed) for hit in found]
    return results(context, lines, args.query, args.page, limit)


class ArchivalEdit(Arguments):
    """Correct a note. Empty content deletes it."""

    id: str
    content: str


def archival_memory_edit(context: ToolContext, args: ArchivalEdit) -> Outcome:
    content = checked_passage(args.content) if args.content.strip() else None
    text = f"{'Updated' if content else 'Deleted'} {args.id}."
    archive = Archives(context.store).holder_of(args.id)
    old, _ = archive.edit(
        args.id, content, unchanged_since=context.consolidating_since, done=lambda _: context.done(text)
    )
    edit = MemoryEdit(tier="archival", target=args.id, before=old.text, after=content or "")
    return Outcome(text=text, must_read=False, edit=edit)


TOOLS = [
    Tool(archival_memory_insert, ArchivalInsert, "archival"),
    Tool(archival_memory_search, ArchivalSearch, "archival"),
    Tool(archival_memory_edit, ArchivalEdit, "archival"),
]
