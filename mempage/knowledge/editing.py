"""Carries an edit of core memory to the other tiers, and notes where its new lines came from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mempage.knowledge.corrections import replace_fact
from mempage.knowledge.lines import APP, HUMAN, has_line
from mempage.knowledge.origins import closest, is_substitution, words_in
from mempage.knowledge.tiers import Knowledge
from mempage.stores.agent_store import AgentStore
from mempage.stores.facts import StoredFact, stands
from mempage.stores.recall.marks import Named


@contextmanager
def editing(
    store: AgentStore,
    label: str,
    at: float,
    author: str = APP,
    sources_of: Callable[[str], list[Named]] = lambda _: [],
    *,
    condensing: bool = False,
    may_end: Callable[[StoredFact], None] = lambda _: None,
) -> Iterator[None]:
    """The body edits the block, and the facts follow in the same transaction.

    `sources_of` gives the messages behind a new line. A line that goes has ended, unless the editor is `condensing`.
    """
    knowledge = Knowledge(store, author)
    with knowledge.changing():
        block = store.core.all().get(label)
        # What the app keeps in blocks of its own is no fact.
        if block and (label == HUMAN or author != APP):
            knowledge.lines.of(label)
        before = knowledge.lines.texts_in(block.value if block else "")
        yield
        values = {label: block.value for label, block in store.core.all().items()}
        value = values.get(label, "")
        gone = {
            text: tellings[-1]
            for text, tellings in before.items()
            if tellings and stands(tellings) and not any(has_line(other, text) for other in values.values())
        }
        new = {text: tellings for text, tellings in knowledge.lines.texts_in(value).items() if text not in before}
        # The model names the text that it replaces. An app may set a block to something else altogether.
        only = next(iter(new)) if len(new) == len(gone) == 1 and author != APP else None
        heirs = {old: closest(old, list(new)) or only for old in gone}
        merged = [old for old in gone if old in value or (condensing and not is_substitution(old, heirs[old] or ""))]

        for old, heir in heirs.items():
            if old not in merged:
                may_end(gone[old])
                source = next(iter(sources_of(heir) if heir else ()), ())
                replace_fact(knowledge, old, StoredFact(heir, at, "", "state", *source) if heir else None, at)
        for text, tellings in new.items():
            if not (parents := [old for old in merged if heirs[old] == text]) and text not in heirs.values():
                # It was split off, or reworded beyond recognition.
                parents = [old for old in merged if not heirs[old] or old == closest(text, merged)]
            told = [_condensed(gone[old], text) for old in parents]
            if not parents or len(words_in(text) - words_in(" ".join(parents))) * 2 > len(words_in(text)):
                known = {fact.source for fact in knowledge.facts.of(text) if fact.since == at}
                told += [StoredFact(text, at, "", "state", *n) for n in sources_of(text) if n not in known]
            for fact in told or ([] if stands(knowledge.facts.of(text) or tellings) else [StoredFact(text, at)]):
                knowledge.note(fact)


def _condensed(old: StoredFact, text: str) -> StoredFact:
    return StoredFact(text, old.since, "", "state", *old.source, subject=old.subject, parent=old.uid)
