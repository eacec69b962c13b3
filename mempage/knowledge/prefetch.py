"""Chooses the memories that are shown unasked beside a message."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import zip_longest

from mempage.language.terms import terms
from mempage.language.vocabulary import content_of
from mempage.search.finding import embedding_for, passages_out
from mempage.search.messages import MessageCorpus
from mempage.search.passages import PassageCorpus
from mempage.search.query import Query, is_about_self, parse
from mempage.search.ranker import Ranked, rank
from mempage.search.relevance import RELEVANT
from mempage.search.topics import topics_in
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import Archive
from mempage.stores.recall.marks import UNSEEN
from mempage.stores.sql.keywords import Where

# Before an id: of the conversation before this one, a constraint that bears on a request, a standing instruction.
LAST_SITTING, HEED, FOLLOW = "<", "!", "^"

_HITS = 8
# Every turn pays for these. A search's 30 would take a quarter longer, and find 0.2 points more of the evidence.
_WITH_NEIGHBOURS = 12
_MOST = 40
_QUESTION_CHARS = 200
_SCORE_RANGE = 7.0
_PATIENCE_SECONDS = 2.0
_TALKING = r"\b(?:talk|chat|discuss|sp[eo][ak]|conversation|session|cover|say|said|t[eo]l|ask|work|going over|topic)"
_EARLIER = rf"\b(?:(?:last|previous|most recent) (?:time|thing|{_TALKING})|last\W*$|previously|the other day|earlier)"
_LAST_TIME = re.compile(
    rf"^(?=.*{_TALKING})(?=.*{_EARLIER})(?=.*\b(?:we|our|you|i)\b)|\bwhere (?:were we|did we (?:leave|stop|get|end))"
    r"|\b(?:we|i) left off|\bwhat were we\b|\b(?:recap|remind me|catch me up|continue|pick up).{0,30}\blast time"
    r"|(?:上次|上回|上一次|前一次|之前|最近一次|刚才).{0,8}(?:聊|说|谈|讨论|讲|对话|话题)|(?:聊|说|讲|谈)到哪",
    re.IGNORECASE | re.DOTALL,
)
_THE_PAST = re.compile(
    r"\b(?:before|used? to|previous(?:ly)?|former(?:ly)?|old|originally|back then|in the past|ever)\b"
    r"|以前|之前|原来|原先|曾经|过去",
    re.IGNORECASE,
)
_ABOUT_ASSISTANT = re.compile(r"\b(?:your?|answer|advice)\b|你|回答|建议", re.IGNORECASE)


def prefetch(store: AgentStore, text: str, in_context: Collection[int], row: int = 0) -> list[str]:
    """The ids of the best memories that are out of view, best first. Empty, if none is relevant. `row` has the text."""
    query = parse(text, store.now())
    if query.period and query.period.end > store.now() and query.asks_advice:
        # "Tonight" is when the advice is for, and not when something was said.
        query = replace(query, period=None)
    last = _last_sitting(store, row) if row and not query.period and _LAST_TIME.search(query.text) else []
    searches = query.topical or query.exact or query.asks_about_period
    found = _Prefetch(store, query).refs(text, in_context) if searches else []
    return list(dict.fromkeys([*last[:3], *_standing(store, query), *found, *last]))[:_MOST]


def _standing(store: AgentStore, query: Query) -> list[str]:
    """These are in core memory too, but a small model heeds only what stands beside the message."""
    archive = Archive(store, store.scope("archive"))
    if not archive.scope.size:
        return []
    topics = {"instruction": FOLLOW} | ({"health": HEED, "diet": HEED} if query.asks_advice else {})
    facts = [fact for topic in topics for fact in store.facts_in(archive.scope).about(topic) if fact.kind == "state"]
    filed = archive.by_text([fact.text for fact in facts]) if facts else {}
    return [topics[fact.topic] + filed[fact.text].uid for fact in facts[::-1][:_HITS] if fact.text in filed]


def _last_sitting(store: AgentStore, asking: int) -> list[str]:
    """What the user brought up says more of it than the answers do."""
    sitting = store.recall.last_sitting(asking)
    hidden = store.marks.among([message.name for message in sitting], *UNSEEN)
    rows = [message.row for message in sitting if message.name not in hidden]
    said = [row for row in rows if row.entry["role"] == "user"]
    spread = [*said[:1], *said[-1:], *said[1 : -1 : len(said) // _HITS + 1], *rows[-1:]]
    return list(dict.fromkeys(LAST_SITTING + row.ref for row in spread))


class _Prefetch:
    def __init__(self, store: AgentStore, query: Query) -> None:
        self._store, self._query = store, query
        self._archive = Archive(store, store.scope("archive"))
        self._facts = store.facts_in(self._archive.scope)
        self._wants_past = bool(_THE_PAST.search(query.text) or query.period)

    def refs(self, text: str, in_context: Collection[int]) -> list[str]:
        store, query = self._store, self._query
        messages = MessageCorpus(store, store.scope(), Where())
        passages = PassageCorpus(store, store.archival.visible(), None)
        embed = embedding_for(store, messages.scopes + passages.scopes, _PATIENCE_SECONDS)
        # Core memory and the passages themselves say what memory edits said, and are up to date.
        recalled = [
            hit
            for hit in rank(messages, query, embed, _HITS, in_context, _WITH_NEIGHBOURS)
            if hit.doc.role != "memory_edit" and (hit.doc.item is None or hit.doc.item.entry["text"] != text)
        ]
        filed = _worth_showing(rank(passages, query, embed, _HITS, passages_out(store, passages.scopes, past=True)))
        if query.asks_advice:
            # A constraint is relevant though it ranks low, so to rank above it says little.
            filed = [hit for hit in filed if hit.relevance >= RELEVANT / 2]
        notes = [ref for hit in filed for ref in self._as_it_stands(hit)]
        if topical := self._of_its_topics():
            notes = [*topical, *notes] if self._wants_past else [*notes[:1], *topical, *notes]
        if any(fact.topic for hit in filed[:1] for fact in self._facts.of(hit.doc.item.text)) or topical:
            # Learned facts say it more briefly than messages do, and a list needs them all.
            known = content_of(" ".join(hit.doc.item.text for hit in filed)) if query.asks_about_self else set()
            adding = [hit for hit in recalled if hit.relevance >= RELEVANT and self._adds(hit, known)]
            return [*notes, *self._said(adding)]
        # Scores of the two do not compare, so they take turns.
        return [ref for pair in zip_longest(notes, self._said(recalled)) for ref in pair if ref]

    def _adds(self, hit: Ranked, known: set[str]) -> bool:
        """Whether it adds to the learned facts. A small model repeats an old answer, even "you never told me"."""
        if _ABOUT_ASSISTANT.search(self._query.text):
            return True
        if hit.doc.role != "assistant":
            return not self._asks_the_same(hit.doc.text or "")
        # A fact told in passing was followed by an answer to something else.
        if (self._query.topical - known).isdisjoint(terms(hit.doc.text or "")):
            return False
        return not self._asks_the_same(self._store.recall.around(hit.doc.row, 1, 0)[0].row.entry.get("text", ""))

    def _asks_the_same(self, text: str) -> bool:
        if not (self._query.asks_about_self and len(text) < _QUESTION_CHARS and is_about_self(text)):
            return False
        return len(parse(text, self._store.now()).topical - self._query.topical) <= 1

    def _ids(self, texts: Iterable[str | None]) -> list[str]:
        wanted = [text for text in texts if text]
        found = self._archive.by_text(wanted) if wanted else {}
        return [found[text].uid for text in wanted if text in found]

    def _as_it_stands(self, hit: Ranked) -> list[str]:
        passage = hit.doc.item
        facts = self._store.facts_in(self._archive.scope._replace(id=passage.scope))
        if (current := facts.current(passage.text)) == passage.text:
            return [passage.uid]
        # A move may have ended "the key is under the mat", but says nothing to one who asks for the key.
        topic = facts.of(passage.text)[-1].topic
        is_aside = topic not in ("", "other", *topics_in(passage.text), *topics_in(self._query.text))
        return [passage.uid] * (self._wants_past or is_aside) + self._ids([current])

    def _of_its_topics(self) -> list[str]:
        if not (self._archive.scope.size and self._query.asks_about_self):
            return []
        facts = [fact for topic in topics_in(self._query.text) for fact in self._facts.about(topic)]
        ended = [old.text for fact in facts for old in self._facts.replaced_by(fact.text)] if self._wants_past else []
        return self._ids([*ended, *(fact.text for fact in reversed(facts))][:_MOST])

    def _said(self, hits: list[Ranked]) -> list[str]:
        """A message that is outdated, and the answer to it, give way to what holds now."""
        browser, marks = self._store.recall, self._store.marks
        placed = {message.row.row: message for message in browser.by_row(hit.doc.row for hit in hits[: _HITS * 3])}
        hidden = marks.among([message.name for message in placed.values()], *UNSEEN)
        refs: list[str] = []
        for hit in _worth_showing([h for h in hits if h.doc.row in placed and placed[h.doc.row].name not in hidden]):
            message = placed[hit.doc.row]
            source = message if hit.doc.role == "user" else browser.around(hit.doc.row, 1, 0)[0]
            if marks.among([source.name], "outdated"):
                facts = self._facts.from_messages([source.name])
                refs += self._ids(self._facts.current(fact.text) for fact in facts)
                refs += [message.row.ref] * (self._wants_past and source is message)
            else:
                refs += [
                    *self._ids(f.text for f in self._facts.from_messages([message.name]) if f.topic),
                    message.row.ref,
                ]
        return refs


def _worth_showing(hits: list[Ranked]) -> list[Ranked]:
    distinct: dict[str | int, Ranked] = {}
    for hit in hits:
        distinct.setdefault(hit.doc.text or hit.doc.row, hit)
    best = list(distinct.values())[:_HITS]
    relevant = [hit.score for hit in best if hit.relevance >= RELEVANT]
    if not relevant:
        return []
    # One that ranks above a relevant hit is there for a reason too, such as its date or its speaker. Once something is
    # shown, less will do for the user's own words: an answer often takes two of their statements.
    near = [hit for hit in best if hit.score >= relevant[0] - _SCORE_RANGE]
    return [
        hit for hit in near if hit.score >= relevant[-1] or (hit.doc.role == "user" and hit.relevance >= RELEVANT / 2)
    ]
