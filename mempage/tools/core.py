"""The tools that change core memory."""

from collections.abc import Callable
from difflib import get_close_matches
from functools import partial

from pydantic import Field

from mempage.entries import storable
from mempage.errors import ConflictError, EmbeddingError, InputError, StorageError
from mempage.events import MemoryEdit
from mempage.knowledge.editing import editing
from mempage.language.markup import defuse
from mempage.records import Block
from mempage.stores.archival.passages import StoredPassage
from mempage.stores.core import BlockFullError
from mempage.tools.archival import file_note
from mempage.tools.outcome import Outcome, ToolContext
from mempage.tools.saving import check_not_newer, check_save, sources_of
from mempage.tools.tool import Arguments, Tool


def _edit_block(
    context: ToolContext, label: str, change: Callable[[Block], str], note: str = "", *, condensing: bool = False
) -> Outcome:
    def checked(block: Block) -> Block:
        if block.read_only:
            raise InputError(f"Block {label!r} is read-only.")
        value, known = storable(change(block)), set(block.value.splitlines())
        for line in value.splitlines():
            if line not in known:
                check_save(context, line)
        return block.model_copy(update={"value": value})

    store, sources, may_end = context.store, partial(sources_of, context), partial(check_not_newer, context)
    with editing(store, label, context.said_at(), context.author, sources, condensing=condensing, may_end=may_end):
        before, after = store.core.edit(label, checked, author=context.author, message=context.step_id)
        context.done(text := f"Saved; {label} is at {len(after.value)}/{after.limit}.{note}")
    if context.seen.get(label) == before.version:
        context.seen[label] = after.version
    edit = MemoryEdit(tier="core", target=label, before=before.value, after=after.value)
    return Outcome(text=text, must_read=False, edit=edit)


class CoreSave(Arguments):
    """Add a line to the MEMORY block named section."""

    section: str
    memory: str = Field(min_length=1)


def core_memory_save(context: ToolContext, args: CoreSave) -> Outcome:
    try:
        return _edit_block(context, args.section, lambda b: f"{b.value}\n{args.memory}" if b.value else args.memory)
    except BlockFullError:
        full, advice = f"Block {args.section!r} is full", "Condense the block with core_memory_rewrite."
    try:
        result = f"{full}, so this went to archival memory as {{id}}. {advice}"
        outcome = file_note(context, args.memory, [args.section], result)
    except (EmbeddingError, StorageError) as error:
        raise InputError(f"{full}. {advice} Then save this again; archival memory could not take it: {error}") from None
    return outcome.model_copy(update={"must_read": True})


class CoreReplace(Arguments):
    """Replace text that occurs once in a block."""

    section: str
    old: str = Field(min_length=1)
    new: str


def core_memory_replace(context: ToolContext, args: CoreReplace) -> Outcome:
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

    return _edit_block(context, args.section, replaced)


class CoreRewrite(Arguments):
    """Condense a whole block."""

    section: str
    memory: str


def core_memory_rewrite(context: ToolContext, args: CoreRewrite) -> Outcome:
    def rewritten(block: Block) -> str:
        if context.seen.get(block.label) != block.version:
            raise ConflictError(f"Not rewritten: {block.label!r} changed since you saw it. It now says:\n{block.value}")
        return args.memory

    note = ""
    if args.section in context.cut and (old := context.store.core.get(args.section)).value.strip():
        # The model condenses what it saw, and would drop the part that was cut without knowing.
        try:
            draft = StoredPassage(old.value, context.store.now().timestamp(), (args.section,))
            (kept,) = context.store.archival.writable(None).add([draft])
            note = f" It was shown cut, so its old text is kept as {kept.uid}."
        except EmbeddingError:
            note = " It was shown cut; the part that you did not see is gone from it."
    return _edit_block(context, args.section, rewritten, note, condensing=True)


TOOLS = [
    Tool(core_memory_save, CoreSave, "core"),
    Tool(core_memory_replace, CoreReplace, "core"),
    Tool(core_memory_rewrite, CoreRewrite, "core"),
]
