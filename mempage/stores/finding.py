"""The three searches: recall, archival memory, and the prefetch that looks in both."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, partial

from mempage.context.entries import Stored
from mempage.stores.keywords import Where
from mempage.stores.passage_corpus import PassageCorpus
from mempage.stores.passages import Archives, Filed
from mempage.stores.recall import MessageCorpus, catch_up
from mempage.stores.scope_vectors import check_embedder
from mempage.stores.search.meaning import Meaning, meaning_of
from mempage.stores.search.query import parse
from mempage.stores.search.ranker import Ranked, rank
from mempage.stores.space import Scope, Space

_PREFETCH_HITS = 8
_PREFETCH_PATIENCE_SECONDS = 2.0


@dataclass(frozen=True)
class FoundMessage:
    row: Stored
    thread: int
    score: float


@dataclass(frozen=True)
class FoundPassage:
    filed: Filed
    scope: Scope
    score: float


def _embedding(space: Space, scopes: list[Scope], patience: float | None = None) -> Callable[[str], Meaning | None]:
    for scope in scopes:
        check_embedder(space, scope)
    return cache(partial(meaning_of, space, scopes, patience))


def find_messages(
    space: Space, text: str | None, where: Where, limit: int, offset: int = 0, skip: Collection[int] = ()
) -> list[FoundMessage]:
    """Best first or, with no query, oldest first."""
    if not (text and text.strip()):
        corpus = MessageCorpus(space, space.scope(), where)
        docs = [doc for doc in corpus.in_order(limit, offset) if doc.row not in skip]
        return [FoundMessage(corpus.stored(doc), doc.thread, 0.0) for doc in docs]
    catch_up(space)
    corpus = MessageCorpus(space, space.scope(), where)
    embed = _embedding(space, corpus.scopes)
    ranked = rank(corpus, parse(text, space.now()), embed, offset + limit, skip)
    return [FoundMessage(corpus.stored(hit.doc), hit.doc.thread, hit.score) for hit in ranked[offset:]]


def find_passages(
    space: Space, text: str, tags: Sequence[str] | None, limit: int, offset: int = 0
) -> list[FoundPassage]:
    """Best first or, with no query, in the order they were filed."""
    corpus = PassageCorpus(space, Archives(space).visible(), tags)
    if not text.strip():
        docs = corpus.load(corpus.between(float("-inf"), float("inf"), offset + limit)[offset : offset + limit])
        return [FoundPassage(doc.item, corpus.by_id[doc.scope], 0.0) for doc in sorted(docs, key=lambda d: d.row)]
    embed = _embedding(space, corpus.scopes)
    ranked = rank(corpus, parse(text, space.now()), embed, offset + limit)
    return [FoundPassage(hit.doc.item, corpus.by_id[hit.doc.scope], hit.score) for hit in ranked[offset:]]


def _relevance(hit: Ranked) -> float:
    """On an absolute scale, unlike a rank's score. From 1 up, it is worth the model's attention."""
    by_meaning = max((hit.similarity or 0) - 0.2, 0) / 0.25
    return 2 * hit.exact + by_meaning + 2 * hit.coverage


def prefetch(space: Space, text: str, in_context: Collection[int]) -> list[str]:
    """The ids of the few best memories that are out of view. None, if none is relevant."""
    query = parse(text, space.now())
    if not (query.topical or query.exact or query.period):
        return []
    messages = MessageCorpus(space, space.scope(), Where())
    passages = PassageCorpus(space, Archives(space).visible(), None)
    embed = _embedding(space, messages.scopes + passages.scopes, _PREFETCH_PATIENCE_SECONDS)
    # Core memory and the passages themselves say what memory edits said, and are up to date.
    recalled = [
        (hit, f"m{hit.doc.row}")
        for hit in (rank(messages, query, embed, _PREFETCH_HITS * 2, in_context) if messages.size else ())
        if hit.doc.role != "memory_edit" and (hit.doc.item is None or hit.doc.item.entry["text"] != text)
    ]
    filed = [(hit, hit.doc.item.uid) for hit in (rank(passages, query, embed, _PREFETCH_HITS) if passages.size else ())]
    chosen: list[tuple[int, float, str]] = []
    for hits in (recalled, filed):
        # A hit that ranks above a relevant one is there for a reason too: it may be the answer to it.
        relevant = [at for at, (hit, _) in enumerate(hits[:_PREFETCH_HITS]) if _relevance(hit) >= 1]
        count = relevant[-1] + 1 if relevant else 0
        chosen += [(at, -_relevance(hit), ref) for at, (hit, ref) in enumerate(hits[:count])]
    return [ref for _, _, ref in sorted(chosen)[:_PREFETCH_HITS]]
