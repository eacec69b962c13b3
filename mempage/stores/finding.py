"""The three searches: recall, archival memory, and the prefetch that looks in both."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, partial

from mempage.entries import StoredEntry
from mempage.stores.agent_store import AgentStore, Scope
from mempage.stores.archival.corpus import PassageCorpus
from mempage.stores.archival.passages import Archives, StoredPassage
from mempage.stores.embedding import check_embedder
from mempage.stores.recall.corpus import MessageCorpus, catch_up
from mempage.stores.search.meaning import Meaning, meaning_of
from mempage.stores.search.query import parse
from mempage.stores.search.ranker import Ranked, rank
from mempage.stores.search.relevance import RELEVANT
from mempage.stores.sql.keywords import Where

_PREFETCH_HITS = 8
_PREFETCH_SCORE_RANGE = 7.0
_PREFETCH_PATIENCE_SECONDS = 2.0


@dataclass(frozen=True)
class FoundMessage:
    row: StoredEntry
    thread: int
    score: float


@dataclass(frozen=True)
class FoundPassage:
    filed: StoredPassage
    scope: Scope
    score: float


def _embedding(
    store: AgentStore, scopes: list[Scope], patience: float | None = None
) -> Callable[[str], Meaning | None]:
    for scope in scopes:
        check_embedder(store, scope)
    return cache(partial(meaning_of, store, scopes, patience))


def find_messages(
    store: AgentStore, text: str | None, where: Where, limit: int, offset: int = 0, skip: Collection[int] = ()
) -> list[FoundMessage]:
    """Best first or, with no query, oldest first."""
    if not (text and text.strip()):
        corpus = MessageCorpus(store, store.scope(), where)
        docs = [doc for doc in corpus.in_order(limit, offset) if doc.row not in skip]
        return [FoundMessage(corpus.stored(doc), doc.thread, 0.0) for doc in docs]
    catch_up(store)
    corpus = MessageCorpus(store, store.scope(), where)
    embed = _embedding(store, corpus.scopes)
    ranked = rank(corpus, parse(text, store.now()), embed, offset + limit, skip)
    return [FoundMessage(corpus.stored(hit.doc), hit.doc.thread, hit.score) for hit in ranked[offset:][:limit]]


def find_passages(
    store: AgentStore, text: str, tags: Sequence[str] | None, limit: int, offset: int = 0
) -> list[FoundPassage]:
    """Best first or, with no query, in the order they were filed."""
    if text.strip():
        Archives(store).catch_up()
    corpus = PassageCorpus(store, Archives(store).visible(), tags)
    if not text.strip():
        docs = corpus.load(corpus.between(float("-inf"), float("inf"), offset + limit)[offset : offset + limit])
        return [FoundPassage(doc.item, corpus.by_id[doc.scope], 0.0) for doc in sorted(docs, key=lambda d: d.row)]
    embed = _embedding(store, corpus.scopes)
    ranked = rank(corpus, parse(text, store.now()), embed, offset + limit)
    return [FoundPassage(hit.doc.item, corpus.by_id[hit.doc.scope], hit.score) for hit in ranked[offset:][:limit]]


def prefetch(store: AgentStore, text: str, in_context: Collection[int]) -> list[str]:
    """The ids of the few best memories that are out of view. Empty, if none is relevant."""
    query = parse(text, store.now())
    if not (query.topical or query.exact or query.asks_about_period):
        return []
    messages = MessageCorpus(store, store.scope(), Where())
    passages = PassageCorpus(store, Archives(store).visible(), None)
    embed = _embedding(store, messages.scopes + passages.scopes, _PREFETCH_PATIENCE_SECONDS)
    # Core memory and the passages themselves say what memory edits said, and are up to date.
    recalled = [
        hit
        for hit in rank(messages, query, embed, _PREFETCH_HITS, in_context)
        if hit.doc.role != "memory_edit" and (hit.doc.item is None or hit.doc.item.entry["text"] != text)
    ]
    filed = rank(passages, query, embed, _PREFETCH_HITS)
    # Scores of the two do not compare, so they take turns.
    chosen = [(at, -hit.relevance, f"m{hit.doc.row}") for at, hit in enumerate(_worth_showing(recalled))]
    chosen += [(at, -hit.relevance, hit.doc.item.uid) for at, hit in enumerate(_worth_showing(filed))]
    return [ref for _, _, ref in sorted(chosen)[:_PREFETCH_HITS]]


def _worth_showing(hits: list[Ranked]) -> list[Ranked]:
    distinct: dict[str | int, Ranked] = {}
    for hit in hits:
        distinct.setdefault(hit.doc.text or hit.doc.row, hit)
    best = list(distinct.values())[:_PREFETCH_HITS]
    relevant = [hit.score for hit in best if hit.relevance >= RELEVANT]
    if not relevant:
        return []
    # One that ranks above a relevant hit is there for a reason too, such as its date or its speaker.
    return [hit for hit in best if hit.score >= max(relevant[-1], relevant[0] - _PREFETCH_SCORE_RANGE)]
