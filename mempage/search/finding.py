"""Searches recall and archival memory, leaving out what is forgotten or holds no longer."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from mempage.records import LESSON
from mempage.search.corpus import Key
from mempage.search.meaning import Meaning, meaning_of
from mempage.search.messages import MessageCorpus
from mempage.search.passages import PassageCorpus
from mempage.search.query import Query, parse
from mempage.search.ranker import Ranked, rank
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
_KEYS = 20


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


def keys_to_messages(store: AgentStore, query: Query, passages: list[Ranked]) -> tuple[dict[int, Key], set[str]]:
    """The learned facts that match a query, by the row of their message; and the texts of those that it says itself."""
    own = store.scope("archive")
    if not own.size:
        return {}, set()
    facts = store.facts_in(own)
    near = {hit.doc.item.text: hit.similarity for hit in passages[: _KEYS * 2] if hit.doc.scope == own.id}
    dated = facts.during(query.period.start.timestamp(), query.period.end.timestamp(), _KEYS) if query.period else []
    told = [fact for tellings in facts.by_text(near).values() for fact in tellings[-_KEYS:] if fact.topic != LESSON]
    # A note that the model filed while it answered a message may say something else than that message does.
    learned = [fact for fact in dict.fromkeys(told + dated) if (fact.quote or fact.topic) and not fact.forgotten]
    rows = {message.name: message.row.row for message in store.recall.by_name({fact.source for fact in learned})}
    keys: dict[int, Key] = {}
    for fact in learned:
        if row := rows.get(fact.source):
            text, similarity, is_of_period = keys.get(row, ("", 0.0, False))
            keys[row] = Key(
                f"{text}\n{fact.text}", max(similarity, near.get(fact.text, 0)), is_of_period or fact in dated
            )
    return keys, {fact.text for fact in learned if fact.quote and fact.source in rows}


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
        store.archival.catch_up()
    corpus, hidden = MessageCorpus(store, store.scope(), where), store.marks.hidden(*hiding)
    wanted = offset + limit + len(hidden)
    if asks:
        query, notes = parse(str(text), store.now()), PassageCorpus(store, [store.scope("archive")], None)
        embed = embedding_for(store, corpus.scopes + notes.scopes)
        facts = rank(notes, query, embed, _KEYS, passages_out(store, notes.scopes, past=True))
        corpus.keys, _ = keys_to_messages(store, query, facts)
        ranked = rank(corpus, query, embed, wanted, skip)
        hits = [(hit.doc, hit.score, hit.relevance) for hit in ranked[:wanted]]
    else:
        hits = [(doc, 0.0, 0.0) for doc in corpus.in_order(wanted + len(skip)) if doc.row not in skip]
    names = store.threads.names(list({doc.thread for doc, *_ in hits}))
    found = (FoundMessage(ThreadMessage(names[doc.thread], corpus.stored(doc)), *scores) for doc, *scores in hits)
    page = list(islice((hit for hit in found if hit.message.name not in hidden), offset, offset + limit))
    reader = store.recall.including(*set(UNSEEN).difference(hiding))
    shown = {message.row.row: message for message in reader.shown(hit.message for hit in page)}
    return [hit._replace(message=shown[hit.message.row.row]) for hit in page if hit.message.row.row in shown]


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
