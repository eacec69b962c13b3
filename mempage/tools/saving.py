"""What every save of the model's goes through: where it came from, and whether it may be kept."""

from mempage.errors import ConflictError
from mempage.knowledge.forget import overtaking
from mempage.knowledge.origins import closest, origins_of, words_in
from mempage.stores.facts import StoredFact, stands
from mempage.stores.recall.marks import UNSEEN, Named
from mempage.tools.outcome import ToolContext

_LOOK_BACK = 8


def sources_of(context: ToolContext, text: str) -> list[Named]:
    """The messages that the model acts on: the one that opened the turn, or some of a consolidation's transcript."""
    if not context.this_turn:
        return []
    recall, opening = context.store.recall.including(*UNSEEN), min(context.this_turn)
    if context.consolidating_since is not None:
        read = sorted(recall.cited_in(opening), key=lambda one: (one.row.entry["role"] != "user", -one.row.row))
        return origins_of(text, {message.name: message.row.entry["text"] for message in read})
    before = reversed(recall.around(opening, _LOOK_BACK, 0))
    said = {message.name: message.row.entry["text"] for message in before if message.row.entry["role"] == "user"}
    names, texts = list(said), list(said.values())
    # After "remember that", the words are in an earlier message.
    earlier = None if not said or words_in(text) & words_in(texts[0]) else closest(text, texts[1:])
    return names[:1] + ([names[texts.index(earlier)]] if earlier else [])


def check_save(context: ToolContext, text: str) -> None:
    """Call this in the transaction of the write."""
    is_consolidating, opening = context.consolidating_since is not None, min(context.this_turn, default=None)
    if is_consolidating and not stands(context.store.facts.of(text.strip())):
        raise ConflictError("Not saved: this no longer holds.")
    traces = overtaking(context.store, opening) if opening and text.strip() else None
    if traces and (
        is_consolidating or any(traces.behind(text, name, opening) for name in sources_of(context, text) or [("", "")])
    ):
        raise ConflictError("Not saved: the user has just asked to forget what this came from.")


def check_not_newer(context: ToolContext, fact: StoredFact) -> None:
    """Consolidation reads old messages, which must not undo what was said or corrected after them."""
    is_told = fact.message or context.store.facts.replaced_by(fact.text)
    if context.consolidating_since is not None and is_told and fact.since > context.said_at():
        raise ConflictError(f"Not changed: this is newer than the transcript: {fact.text}")
