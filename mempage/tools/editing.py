"""The tools that change core and archival memory."""

from collections.abc import Callable
from difflib import get_close_matches

from mempage.context.entries import storable
from mempage.context.markup import defuse
from mempage.errors import ConflictError, EmbeddingError, InputError, StorageError
from mempage.events import MemoryEdit
from mempage.records import Block
from mempage.stores.core import BlockFullError, Blocks
from mempage.stores.passages import SHARED_TAG, Archives, Filed, checked_passage, checked_tags
from mempage.tools import schemas
from mempage.tools.outcome import Desk, Outcome


def _edit_block(desk: Desk, label: str, change: Callable[[Block], str], note: str = "") -> Outcome:
    def checked(block: Block) -> Block:
        if block.read_only:
            raise InputError(f"Block {label!r} is read-only.")
        return block.model_copy(update={"value": storable(change(block))})

    with desk.space.db.transaction():
        before, after = Blocks(desk.space).edit(label, checked, author=desk.author, message=desk.step_id)
        desk.done(text := f"Saved; {label} is at {len(after.value)}/{after.limit}.{note}")
    if desk.seen.get(label) == before.version:
        desk.seen[label] = after.version
    edit = MemoryEdit(tier="core", target=label, before=before.value, after=after.value)
    return Outcome(text=text, must_read=False, edit=edit)


def _file(desk: Desk, content: str, tags: list[str], result: str, shared: str | None = None) -> Outcome:
    draft = Filed(checked_passage(content), desk.space.now().timestamp(), checked_tags(tags))
    archive = Archives(desk.space).writable(shared)
    (filed,) = archive.add([draft], lambda stored: desk.done(result.replace("{id}", stored[0].uid)))
    edit = MemoryEdit(tier="archival", target=filed.uid, before="", after=filed.text)
    return Outcome(text=result.replace("{id}", filed.uid), must_read=False, edit=edit)


def core_memory_save(desk: Desk, args: schemas.CoreSave) -> Outcome:
    try:
        return _edit_block(desk, args.section, lambda b: f"{b.value}\n{args.memory}" if b.value else args.memory)
    except BlockFullError:
        full, advice = f"Block {args.section!r} is full", "Condense the block with core_memory_rewrite."
    try:
        result = f"{full}, so this went to archival memory as {{id}}. {advice}"
        outcome = _file(desk, args.memory, [args.section], result)
    except (EmbeddingError, StorageError) as error:
        raise InputError(f"{full}. {advice} Then save this again; archival memory could not take it: {error}") from None
    return outcome.model_copy(update={"must_read": True})


def core_memory_replace(desk: Desk, args: schemas.CoreReplace) -> Outcome:
    def replaced(block: Block) -> str:
        # The model quotes the prompt, where markers are defused. That moves no offset.
        text = block.value if args.old in block.value else defuse(block.value)
        if (count := text.count(args.old)) > 1:
            raise InputError(f"`old` occurs {count} times in {block.label!r}. Quote more, so that it occurs once.")
        if not count:
            close = get_close_matches(args.old[:500], block.value.splitlines()[:2000], n=1, cutoff=0.4)
            hint = f"The closest line is: {close[0]}" if close else f"It says: {block.value or '(nothing)'}"
            raise InputError(f"`old` is not in {block.label!r}. Quote it exactly, or use core_memory_save. {hint}")
        at = text.index(args.old)
        return block.value[:at] + args.new + block.value[at + len(args.old) :]

    return _edit_block(desk, args.section, replaced)


def core_memory_rewrite(desk: Desk, args: schemas.CoreRewrite) -> Outcome:
    def rewritten(block: Block) -> str:
        if desk.seen.get(block.label) != block.version:
            raise ConflictError(f"Not rewritten: {block.label!r} changed since you saw it. It now says:\n{block.value}")
        return args.memory

    note = ""
    if args.section in desk.cut and (old := Blocks(desk.space).get(args.section)).value.strip():
        # The model condenses what it saw, and would drop the part that was cut without knowing.
        try:
            draft = Filed(old.value, desk.space.now().timestamp(), (args.section,))
            (kept,) = Archives(desk.space).writable(None).add([draft])
            note = f" It was shown cut, so its old text is kept as {kept.uid}."
        except EmbeddingError:
            note = " It was shown cut; the part that you did not see is gone from it."
    return _edit_block(desk, args.section, rewritten, note)


def archival_memory_insert(desk: Desk, args: schemas.ArchivalInsert) -> Outcome:
    tags = [tag for tag in args.tags or () if tag]
    shared = next((tag.removeprefix(SHARED_TAG) for tag in tags if tag.startswith(SHARED_TAG)), None)
    return _file(desk, args.content, [tag for tag in tags if not tag.startswith(SHARED_TAG)], "Filed as {id}.", shared)


def archival_memory_edit(desk: Desk, args: schemas.ArchivalEdit) -> Outcome:
    content = checked_passage(args.content) if args.content.strip() else None
    text = f"{'Updated' if content else 'Deleted'} {args.id}."
    archive = Archives(desk.space).holder_of(args.id)
    old, _ = archive.edit(args.id, content, unchanged_since=desk.consolidating_since, done=lambda _: desk.done(text))
    edit = MemoryEdit(tier="archival", target=args.id, before=old.text, after=content or "")
    return Outcome(text=text, must_read=False, edit=edit)
