"""Chooses the memories that are shown unasked beside a message."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from mempage.knowledge.companions import Companions, companions_of, short_answers
from mempage.knowledge.wishes import wishes_for
from mempage.language import cues
from mempage.language.periods import DAY
from mempage.language.sentences import only_asks
from mempage.language.terms import terms
from mempage.records import LESSON
from mempage.search.corpus import Doc
from mempage.search.finding import embedding_for, keys_to_messages, passages_out
from mempage.search.messages import MessageCorpus
from mempage.search.passages import PassageCorpus
from mempage.search.query import Query
from mempage.search.ranker import Breadth, Ranked, rank
from mempage.stores.agent_store import AgentStore
from mempage.stores.sql.keywords import Where

Kind = Literal["whole", "brief", "sitting"]
# A turn's state holds each ref behind one of these. A turn that an earlier release paused may have the last two.
_SIGNS: dict[str, Kind] = {"~": "brief", "<": "sitting", "!": "brief", "^": "brief"}

BRIEF_TOKENS = 120
# What a line takes beside its text, for the speaker and the date.
_LINE_TOKENS = 25
# So many hits are weighed, and so many of them may be an assistant's or a tool's.
_MOST, _ANSWERS = 40, 2
_BEFORE_BEARING = 3
_LEAST_NEAREST = 5
_SITTING_MESSAGES, _OPENING_MESSAGES = 8, 3
_UNLEARNED, _UNLEARNED_SECONDS = 10, 900
_PATIENCE_SECONDS = 2.0
_CLOSEST, _CLOSE_CHANCE, _FAINT = 8, 0.1, 0.04
# So many more are read if they are this short, since a line or two distracts little.
_SHORT, _SHORT_TOKENS = 4, 36


class Recalled(NamedTuple):
    kind: Kind
    """Shown whole if it fits, shown by its best sentences, or part of the first or the last conversation."""
    ref: str
    """The id of a message or a passage."""

    @classmethod
    def read(cls, stored: str) -> "Recalled":
        return cls(_SIGNS[stored[0]], stored[1:]) if stored[0] in _SIGNS else cls("whole", stored)

    @property
    def row(self) -> int | None:
        """None for a passage."""
        return int(self.ref[1:]) if self.ref[0] == "m" and self.ref[1:].isdecimal() else None

    def stored(self) -> str:
        return next((sign for sign, kind in _SIGNS.items() if kind == self.kind), "") + self.ref


class _Need(NamedTuple):
    """How much memory a kind of message is worth. No provider has this text cached, so each turn pays in full."""

    tokens: int
    price: float
    """The chance of being needed that a hit must have for every 100 of its tokens."""
    least: float
    """The relevance that some hit must have."""
    sure: float
    """Below this relevance the message gets only a part of `tokens`."""
    exchanges: int
    """So many of the user's messages bring the turns around them."""
    breadth: Breadth
    faintest: float = 0
    """The relevance that every other hit must have."""


_ANSWER = _Need(2400, price=0.005, least=0.6, sure=1.5, exchanges=2, breadth=Breadth(80, 12))
_QUESTION = _Need(1800, price=0.008, least=1, sure=3, exchanges=2, breadth=Breadth(50, 8), faintest=0.3)
_ADVICE = _Need(1800, price=0.012, least=1, sure=4, exchanges=1, breadth=Breadth(60, 4), faintest=0.3)
_REQUEST = _Need(700, price=0.05, least=1, sure=2, exchanges=1, breadth=Breadth(30, 2), faintest=0.4)
_ANYTHING = _Need(150, price=0.3, least=1.3, sure=1.3, exchanges=0, breadth=Breadth(10, 0))


def prefetch(store: AgentStore, query: Query, in_context: Collection[int] = (), row: int = 0) -> list[Recalled]:
    """The memories that bear on a message and are out of view, best first. `row` is the message's own."""
    if row and query.asks_about_first_time:
        return [
            Recalled("sitting", one.row.ref) for one in store.recall.opening(_OPENING_MESSAGES) if one.row.row != row
        ]
    if row and query.asks_about_last_time:
        return _last_sitting(store, row)
    if query.period and query.period.end > query.now and query.asks_advice:
        # "Tonight" is when the advice is for, and not when something was said.
        query = replace(query, period=None)
    if not (query.topical or query.exact or query.asks_about_period):
        return []
    need, messages = _need_of(query), MessageCorpus(store, store.scope(), Where())
    messages.asking = row
    hits = _candidates(store, messages, query, need, in_context)
    # A sure match outweighs the kind of message, which is only a guess.
    if need is _ANYTHING and not query.is_remark and any(hit.relevance >= _REQUEST.sure for hit in hits):
        need = _REQUEST
    chosen = _chosen(_worthy(hits, need), messages, query, need, in_context)
    wishes = (Recalled("whole", f"m{doc.row}") for doc in wishes_for(store, messages, query, in_context))
    return list(dict.fromkeys([*chosen, *wishes]))


def closest(store: AgentStore, query: Query, row: int) -> list[Recalled]:
    """The few likeliest memories, in view or not. Each further one misleads a small model more than it helps."""
    messages = MessageCorpus(store, store.scope(), Where())
    messages.asking = row
    hits = sorted(_worthy(_candidates(store, messages, query, _ANSWER, {row}), _ANSWER), key=lambda hit: -hit.chance)
    # The turn beside a match can be likely without sharing anything with the question.
    hits = [hit for hit in hits if hit.relevance or hit.bears or _is_of_period(hit.doc, query)]
    likely = [hit for hit in hits[:_CLOSEST] if hit.chance >= min(_CLOSE_CHANCE, hits[0].chance / 5)]
    if likely and not query.names_the_chat:
        likely += _easily_missed(likely, [hit for hit in hits[len(likely) :] if hit.doc.is_own], query)
    need = _ANSWER._replace(sure=_ANSWER.least, exchanges=int(query.names_the_chat))
    return _chosen(likely, messages, query, need, {row})


def _is_of_period(doc: Doc, query: Query) -> bool:
    return bool(query.period and query.period.start.timestamp() <= doc.time < query.period.end.timestamp())


def _easily_missed(likely: list[Ranked], others: list[Ranked], query: Query) -> list[Ranked]:
    """Less likely hits that an answer may still turn on. `others` are the user's own, likeliest first."""
    # Of two things that a question names, the one that was told at length can push the other out.
    lacking = query.topical.difference(*(terms(hit.doc.text or "") for hit in likely))
    naming = [(len(lacking.intersection(terms(hit.doc.text or ""))), hit) for hit in others if hit.chance >= _FAINT]
    found = [hit for count, hit in sorted(naming, key=lambda named: -named[0])[:1] if count]
    # News of a change seldom has the words of the question, as the old statement does.
    is_of_now = not (cues.PAST_TENSE.search(query.text) or cues.ASKS_SPAN.search(query.text))
    news = [hit for hit in others if is_of_now and hit.bears and hit.doc.time > likely[0].doc.time]
    short = [hit for hit in news + others if hit.doc.tokens <= _SHORT_TOKENS and (hit.bears or hit.chance >= _FAINT)]
    return _each_once(found + news[:1] + _each_once(short)[:_SHORT])


def _each_once(hits: list[Ranked]) -> list[Ranked]:
    return list({id(hit): hit for hit in hits}.values())


def _candidates(
    store: AgentStore, messages: MessageCorpus, query: Query, need: _Need, in_context: Collection[int]
) -> list[Ranked]:
    passages = PassageCorpus(store, store.archival.visible(), None)
    embed = embedding_for(store, messages.scopes + passages.scopes, _PATIENCE_SECONDS)
    filed = rank(passages, query, embed, _LEAST_NEAREST, passages_out(store, passages.scopes, past=True), need.breadth)
    # A learned fact leads to the user's own words, and is not shown in their place.
    messages.keys, learned = keys_to_messages(store, query, filed)
    notes = [hit for hit in filed if hit.doc.item.text not in learned and LESSON not in hit.doc.item.tags]
    # Core memory and the passages themselves say what memory edits said, and are up to date.
    said = [
        hit
        for hit in rank(messages, query, embed, _LEAST_NEAREST, in_context, need.breadth)
        if hit.doc.role != "memory_edit" and hit.doc.text != query.text
    ]
    return notes + _remembered(store, said, need)


def _chosen(
    hits: list[Ranked], messages: MessageCorpus, query: Query, need: _Need, in_context: Collection[int]
) -> list[Recalled]:
    """As many as there are tokens for, each with the turns that it needs."""

    def is_news(talk: list[Doc]) -> bool:
        return not any(doc.row in in_context or doc.text == query.text for doc in talk)

    spoken = [hit.doc for hit in hits if hit.doc.role]
    leading = [doc for at, doc in enumerate(spoken) if at < need.exchanges or not doc.is_own]
    companions = companions_of(leading, messages, to_the_end=query.names_the_chat)
    certainty = min(max((hit.relevance for hit in hits), default=0) / need.sure, 1)
    choice = _Choice(max(int(need.tokens * certainty), need.tokens // 8, _ANYTHING.tokens))
    for hit in hits:
        beside, sequel = companions.get(hit.doc.row, Companions()) if hit.doc.role else Companions()
        if any(doc.text == query.text for doc in beside) and _must_be_answered_anew(query, [hit.doc, *beside]):
            continue
        is_first = not choice.kinds
        if choice.add(hit.doc, whole=_pays(hit, need, hit.doc.tokens), must=is_first):
            for doc in (doc for doc in beside if doc.row not in in_context):
                choice.add(doc, whole=is_first and query.names_the_chat, must=is_first or doc.role == "user")
            choice.add_together(sequel if is_news([*beside, *sequel]) else [])
    shown = [hit.doc for hit in hits if hit.relevance >= need.least and f"m{hit.doc.row}" in choice.kinds]
    for talk in filter(is_news, short_answers(shown, messages) if need.exchanges else ()):
        choice.add_together(talk)
    return [Recalled(kind, ref) for ref, kind in choice.kinds.items()]


def _must_be_answered_anew(query: Query, exchange: list[Doc]) -> bool:
    """A model repeats its answer to the same words, even "you never told me", and even if they ask it to act."""
    return not query.asks or query.asks_what_was_told or any(doc.role == "tool" for doc in exchange)


def _need_of(query: Query) -> _Need:
    if query.asks_what_was_told:
        return _ANSWER
    if query.asks_advice:
        return _ADVICE
    return _QUESTION if query.asks or query.exact else _REQUEST if query.may_ask else _ANYTHING


def _remembered(store: AgentStore, said: list[Ranked], need: _Need) -> list[Ranked]:
    """What is forgotten must not make the messages around it look relevant."""
    leading = [hit.doc.row for hit in said if hit.relevance >= need.least or hit.bears][:_MOST]
    gone = set(leading).difference(message.row.row for message in store.recall.by_row(leading)) if leading else ()
    return [hit for hit in said if hit.doc.row not in gone]


def _pays(hit: Ranked, need: _Need, cost: int) -> bool:
    return hit.chance >= need.price * (cost + _LINE_TOKENS) / 100


def _is_faint(hit: Ranked, need: _Need) -> bool:
    """A text that the embedder cannot read may bear on advice or on a question without sharing a word with it."""
    return hit.relevance < need.faintest and (hit.is_measured or need not in (_ADVICE, _QUESTION))


def _worthy(hits: list[Ranked], need: _Need) -> list[Ranked]:
    """The likeliest, then the best value. An answer may rest on several statements, though only one looks relevant."""
    distinct: dict[object, Ranked] = {}
    for hit in sorted(hits, key=lambda hit: -hit.chance):
        # The same words on another day are another event.
        day = hit.doc.time // DAY * (hit.doc.role == "user")
        distinct.setdefault((hit.doc.text or hit.doc.row, day), hit)
    hits = list(distinct.values())
    best = next((hit for hit in hits if hit.relevance >= need.least), None)
    paying = [
        hit
        for hit in hits[:_MOST]
        if hit is best or (best and not _is_faint(hit, need) and _pays(hit, need, min(hit.doc.tokens, BRIEF_TOKENS)))
    ]
    # An assistant's answers are many and long, and would crowd out the rest.
    answers = [hit for hit in paying if not hit.doc.is_own][_ANSWERS:]
    paying = [hit for hit in paying if hit not in answers]
    rest = sorted(paying[_BEFORE_BEARING:], key=lambda hit: (hit.doc.tokens + _LINE_TOKENS) / hit.chance)
    return _each_once(paying[:_BEFORE_BEARING] + [hit for hit in hits if hit.bears] + rest)


class _Choice:
    """Fills the tokens that a message is worth."""

    def __init__(self, tokens: int) -> None:
        self._tokens = self._room = tokens
        self.kinds: dict[str, Kind] = {}

    def add(self, doc: Doc, *, whole: bool, must: bool) -> bool:
        """Says whether it is chosen now."""
        ref, cost = f"m{doc.row}" if doc.role else doc.item.uid, doc.tokens
        whole = cost <= BRIEF_TOKENS or (whole and (must or cost + _LINE_TOKENS <= self._room))
        if self.kinds.get(ref) in ("whole", "whole" if whole else "brief"):
            return True
        cost = (cost if whole else BRIEF_TOKENS) + _LINE_TOKENS
        if cost > self._room and not must:
            return False
        self.kinds[ref] = "whole" if whole else "brief"
        # One long text leaves room for the short ones.
        self._room -= min(cost, self._tokens // 2)
        return True

    def add_together(self, talk: Sequence[Doc]) -> None:
        """All or none, since its last message may take back the others."""
        if sum(min(doc.tokens, BRIEF_TOKENS) + _LINE_TOKENS for doc in talk) <= self._room:
            for doc in talk:
                self.add(doc, whole=False, must=True)


def unlearned(store: AgentStore, thread: str) -> list[Recalled]:
    """What was just said on other threads and waits to be learned, so that core memory does not have it yet."""
    names = [name for name in store.marks.named("owed") if name[0] != thread]
    rows = [message.row for message in store.recall.by_name(names)][-_UNLEARNED:] if names else []
    recent = (row for row in reversed(rows) if row.entry["time"] > store.now().timestamp() - _UNLEARNED_SECONDS)
    return [Recalled("brief", row.ref) for row in recent if not only_asks(row.entry["text"][:2000])]


def _last_sitting(store: AgentStore, asking: int) -> list[Recalled]:
    """What the user brought up says more of it than the answers do."""
    rows = [message.row for message in store.recall.last_sitting(asking)]
    said = [row for row in rows if row.entry["role"] == "user"]
    spread = [*said[:1], *said[-1:], *rows[-1:], *said[1 : -1 : len(said) // _SITTING_MESSAGES + 1]]
    return list(dict.fromkeys(Recalled("sitting", row.ref) for row in spread))
