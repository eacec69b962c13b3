"""Whose words a query asks for."""

import re
from collections import Counter
from dataclasses import dataclass

from mempage.stores.search.corpus import Corpus, Doc
from mempage.stores.search.query import Query
from mempage.stores.search.words import Words
from mempage.stores.sql.terms import terms

_SAMPLE = 8
_MIN_LABELLED = 3
_LABEL = re.compile(r"(?:[\[(][^\])\n]{0,60}[\])] ?)?([^\W\d_][\w.'-]{0,24}(?: [A-Z][\w.'-]{0,24}){0,2})(?:: |：)")
_ROLE = re.compile(r"\b(?:the )?(user|assistant)(?:(['’]s)\b|\b(?<=the user)|\b(?<=the assistant))", re.I)
_ASSISTANT_SAID = re.compile(
    r"\b(?:(?:did|have|had) you|you (?:said|told|gave|wrote|suggested|recommended|mentioned|promised)"
    r"|your (?:advice|suggestion|recommendation|answer))|你(?:之前|上次)?(?:说|推荐|建议)",
    re.I,
)
_FIRST_PERSON = re.compile(r"\b(?:i|my|mine|our|user)\b|我|私|僕|\b(?:내|제|나는)\b", re.I)


@dataclass(frozen=True)
class Speakers:
    names: tuple[str, ...] = ()
    """In the order that the query names them."""
    terms: frozenset[str] = frozenset()
    role: str = ""
    rephrased: str = ""
    """The query as they would put it: "Ada's dog" is "my dog" in what Ada wrote."""

    def share(self, doc: Doc) -> float:
        """How far this is the speaker whom the query asks about, from 0 to 1."""
        if self.names:
            return (doc.speaker == self.names[0]) * (1.0 if len(self.names) == 1 else 0.7)
        if self.role:
            return 0.7 * (doc.role == self.role)
        # What a user says is news, and an assistant mostly says it back.
        return 0.3 * (doc.role == "user" or (doc.ordinal is not None and bool(doc.speaker)))


def label_of(text: str) -> str:
    """Transcripts often name the speaker in the text, as in "Ada: hello"."""
    found = _LABEL.match(text)
    return found[1] if found else ""


def speakers_in(query: Query, corpus: Corpus, words: Words) -> Speakers:
    """A speaker's name is indexed with each of their messages, so its word list gives them away."""
    sample = corpus.load(sorted({row for rows in words.lists.values() for row in rows[:_SAMPLE]}))
    seen = Counter(doc.speaker for doc in sample if doc.speaker)
    declared = {doc.speaker for doc in sample if doc.item and "name" in doc.item.entry}
    places: dict[str, int] = {}
    text = query.text
    for name, count in seen.items():
        if (name in declared or count >= _MIN_LABELLED) and (found := _mention(name).search(query.text)):
            places[name] = found.start()
            text = _mention(name).sub(_as_self, text)
    if places:
        names = tuple(sorted(places, key=lambda name: (places[name], -len(name))))
        return Speakers(names, frozenset(terms(" ".join(names))), "", text)
    if found := _ROLE.search(text):
        role = found[1].lower()
        return Speakers((), frozenset(terms(role)), role, _ROLE.sub(_as_self, text))
    role = "assistant" if _ASSISTANT_SAID.search(text) else "user" if _FIRST_PERSON.search(text) else ""
    return Speakers(role=role, rephrased=text)


def _mention(name: str) -> re.Pattern[str]:
    first = re.escape((name.split() or [name])[0])
    return re.compile(rf"(?<![A-Za-z0-9])((?i:{re.escape(name)})|{first})(['’]s)?(?![A-Za-z0-9])")


def _as_self(mention: re.Match[str]) -> str:
    return "my" if mention[2] else "I"
