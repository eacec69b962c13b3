"""The tools of archival memory."""

from mempage.errors import ConflictError
from mempage.events import MemoryEdit
from mempage.knowledge.tiers import Knowledge, remembered_passage
from mempage.search.finding import find_passages
from mempage.stores.archival.passages import SHARED_TAG, StoredPassage, checked_passage, checked_tags
from mempage.stores.facts import Fact, stands
from mempage.tools.hits import page_of, passage_line, results
from mempage.tools.outcome import Outcome, ToolContext
from mempage.tools.tool import Arguments, Page, Tags, Tool


def check_not_newer(context: ToolContext, fact: Fact) -> None:
    """Consolidation reads old messages, which must not undo what was said after them."""
    if fact.message and context.consolidating_since is not None and fact.since > context.said_at():
        raise ConflictError(f"Not changed: this is newer than the transcript: {fact.text}")


def check_not_ended(context: ToolContext, text: str) -> None:
    if context.consolidating_since is not None and not stands(context.store.facts.of(text.strip())):
        raise ConflictError(f"Not saved: this no longer holds: {text}")


def file_note(context: ToolContext, content: str, tags: list[str], result: str, shared: str | None = None) -> Outcome:
    check_not_ended(context, content)
    draft = StoredPassage(checked_passage(content), context.said_at(), checked_tags(tags))
    archive = context.store.archival.writable(shared)

    def done(stored: list[StoredPassage]) -> None:
        asked = None if shared else context.store.recall.question_behind(context.step_id)
        fact = Fact(draft.text, draft.time, "", "state", *(asked.name if asked else ()))
        Knowledge(context.store, scope=archive.scope).tell(fact)
        context.done(result.replace("{id}", stored[0].uid))

    (filed,) = archive.add([draft], done)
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
    """Search notes and files."""

    query: str
    tags: Tags = None
    page: Page = 1


def archival_memory_search(context: ToolContext, args: ArchivalSearch) -> Outcome:
    limit, offset = page_of(context, args.page)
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
    store, (_, old) = context.store, remembered_passage(context.store, args.id)
    archive, said = store.archival.holder_of(args.id), context.said_at()
    knowledge = Knowledge(store, context.author, archive.scope)
    check_not_ended(context, args.content)
    check_not_newer(context, knowledge.adopt(old)[-1])

    def done(_: object) -> None:
        if content != old.text:
            asked = store.recall.question_behind(context.step_id) if archive.scope.kind == "archive" else None
            labels = knowledge.close(old.text, said, content)
            if content:
                knowledge.tell(
                    Fact(content, said, knowledge.adopt(old)[-1].topic, "state", *(asked.name if asked else ()))
                )
            for label in labels if content else ():
                knowledge.put_line(label, str(content), message=context.step_id)
            # The id goes on with the new text. The old one stays as history, under another.
            archive.keep(old)
        context.done(text)

    archive.edit(args.id, content, unchanged_since=context.consolidating_since, done=done)
    edit = MemoryEdit(tier="archival", target=args.id, before=old.text, after=content or "")
    return Outcome(text=text, must_read=False, edit=edit)


TOOLS = [
    Tool(archival_memory_insert, ArchivalInsert, "archival"),
    Tool(archival_memory_search, ArchivalSearch, "archival"),
    Tool(archival_memory_edit, ArchivalEdit, "archival"),
]
