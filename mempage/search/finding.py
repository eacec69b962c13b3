"""Searches recall and archival memory, leaving out what is forgotten or holds no longer."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from mempage.search.meaning import Meaning, meaning_of
from mempage.search.messages import MessageCorpus
from mempage.search.passages import PassageCorpus
from mempage.search.query import parse
from mempage.search.ranker import rank
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import StoredPassage
from mempage.stores.embedding import check_embedder
from mempage.stores.recall.embedding import catch_up
from mempage.stores.recall.marks import UNSEEN, Kind
from mempage.stores.recall.reader import ThreadMessage
from mempage.stores.sql.keywords import Where
from mempage.stores.sql.scopes import Scope

# More would crowd the others out of the lists of candidates, so they are filtered instead.
_MAX_SKIPPED = 100


class FoundMessage(NamedTuple):
    message: ThreadMessage
    score: float
    relevance: float


class FoundPassage(NamedTuple):
    filed: StoredPassage
    scope: Scope
    score: float = 0.0
    relevance: float = 0.0


def embedding_for(
    store: AgentStore, scopes: list[Scope], patience: float | None = None
) -> Callable[[str], Meaning | None]:
    for scope in scopes:
        check_embedder(store, scope)
    return cache(partial(meaning_of, store, scopes, patience))


def find_messages(
    store: AgentStore,
    text: str | None,
    where: Where,
    limit: int,
    offset: int = 0,
    skip: Collection[int] = (),
    hiding: Sequence[Kind] = UNSEEN,
) -> list[FoundMessage]:
    """Best first or, with no query, oldest first."""
    if asks := bool(text and text.strip()):
        catch_up(store)
    corpus, hidden = MessageCorpus(store, store.scope(), where), store.marks.named(*hiding)
    wanted = offset + limit + len(hidden)
    if asks:
        ranked = rank(corpus, parse(str(text), store.now()), embedding_for(store, corpus.scopes), wanted, skip)
        hits = [(hit.doc, hit.score, hit.relevance) for hit in ranked[:wanted]]
    else:
        hits = [(doc, 0.0, 0.0) for doc in corpus.in_order(wanted + len(skip)) if doc.row not in skip]
    names = store.threads.names(list({doc.thread for doc, *_ in hits}))
    found = (FoundMessage(ThreadMessage(names[doc.thread], corpus.stored(doc)), *scores) for doc, *scores in hits)
    return list(islice((hit for hit in found if hit.message.name not in hidden), offset, offset + limit))


def passages_out(store: AgentStore, scopes: list[Scope], as_of: float | None = None, *, past: bool = False) -> set[int]:
    return {row for scope in scopes if scope.size for row in store.facts_in(scope).passages_out(as_of, past=past)}


def find_passages(
    store: AgentStore,
    text: str,
    tags: Sequence[str] | None,
    limit: int,
    offset: int = 0,
    *,
    as_of: float | None = None,
    past: bool = False,
) -> list[FoundPassage]:
    """Best first or, with no query, in the order they were filed. With `past`, also those that hold no longer."""
    if text.strip():
        store.archival.catch_up()
    corpus = PassageCorpus(store, store.archival.visible(), tags)
    out = passages_out(store, corpus.scopes, as_of, past=past)
    if not text.strip():
        rows = [row for row in corpus.between(-math.inf, math.inf, offset + limit + len(out)) if row not in out]
        docs = sorted(corpus.load(rows[offset : offset + limit]), key=lambda doc: doc.row)
        return [FoundPassage(doc.item, corpus.by_id[doc.scope]) for doc in docs]
    if len(out) > _MAX_SKIPPED:
        corpus.where = Where(f"{corpus.where.sql} AND NOT d.id IN (*)", (*corpus.where.params, list(out)))
    ranked = rank(corpus, parse(text, store.now()), embedding_for(store, corpus.scopes), offset + limit, out)
    return [FoundPassage(h.doc.item, corpus.by_id[h.doc.scope], h.score, h.relevance) for h in ranked[offset:][:limit]]
