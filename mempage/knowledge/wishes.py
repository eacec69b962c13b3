"""The user's constraints and preferences, for a request that the embedder cannot compare with them.

To an English embedder, "Bestell mir ein Abendessen" is no nearer to an allergy than to any other text. So the newest
few are shown, and the model judges whether they bear on it.
"""

from collections.abc import Collection

from mempage.language.vocabulary import is_short
from mempage.search.corpus import Doc
from mempage.search.messages import MessageCorpus
from mempage.search.query import Query
from mempage.search.ranker import constraint_rows
from mempage.search.reading import read
from mempage.stores.agent_store import AgentStore

_TOPICS = ("health", "diet", "preference")
_MOST, _WEIGHED = 3, 12
_LONGEST_TOKENS = 60


def wishes_for(store: AgentStore, messages: MessageCorpus, query: Query, in_context: Collection[int]) -> list[Doc]:
    """Constraints first. What is in core memory, or has ended, is left out."""
    if store.embedder.is_multilingual or not query.may_be_a_foreign_errand:
        return []
    sources = {fact.source for topic in _TOPICS for fact in store.facts.about(topic)[-_WEIGHED:]}
    learned = {message.row.row for message in store.recall.by_name(sources)} if sources else set()
    rows = learned.union(constraint_rows(messages)).difference(in_context)
    short = [doc for doc in messages.load(sorted(rows)) if doc.text and is_short(doc.text, _LONGEST_TOKENS)]
    wishes = [doc for doc in short if doc.row in learned or _constrains(doc)]
    open_rows = _unheeded(store, [doc.row for doc in wishes]) if wishes else ()
    best = sorted((doc for doc in wishes if doc.row in open_rows), key=lambda doc: (not _constrains(doc), -doc.time))
    return best[:_MOST]


def _constrains(doc: Doc) -> bool:
    return read(doc.text or "", True).constrains


def _unheeded(store: AgentStore, rows: list[int]) -> set[int]:
    """Those that gave no fact, or one that still holds and is out of view."""
    said = {message.name: message.row.row for message in store.recall.by_row(rows)}
    facts = store.facts.from_messages(said)
    core = "\n".join(block.value for block in store.core.all().values())
    holding = {fact.source for fact in facts if fact.until is None and not fact.forgotten and fact.text not in core}
    learned = {fact.source for fact in facts}
    return {row for name, row in said.items() if name in holding or name not in learned}
