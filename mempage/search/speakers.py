"""Whose words a query asks for."""

import re
from collections import Counter
from dataclasses import dataclass
from difflib import get_close_matches

from mempage.language import cues
from mempage.language.terms import terms
from mempage.search.corpus import Corpus, Doc
from mempage.search.query import Query
from mempage.search.words import Words

_SAMPLE = 8
_MIN_LABELLED = 3
_CAPITALISED = re.compile(r"\b[A-Z][a-z]{2,}\b")


@dataclass(frozen=True)
class Speakers:
    names: tuple[str, ...] = ()
    """In the order that the query names them."""
    terms: frozenset[str] = frozenset()
    role: str = ""
    rephrased: str = ""
    """The query as they would put it: "Ada's dog" is "my dog" in what Ada wrote."""
    sums_up: bool = False

    def share(self, doc: Doc) -> float:
        """How far this is the speaker whom the query asks about, from 0 to 1."""
        if self.names:
            return (doc.speaker == self.names[0]) * (1.0 if len(self.names) == 1 else 0.3)
        if self.sums_up:
            # A summary covers the replies too. This makes up for what they lose by being about the listener.
            return 1.0 if doc.role == "assistant" else 0.4
        if self.role:
            return 0.7 * (doc.role == self.role)
        # What a user says is news, and an assistant mostly says it back.
        return 0.3 * (doc.role == "user" or (doc.ordinal is not None and bool(doc.speaker)))


def speakers_in(query: Query, corpus: Corpus, words: Words) -> Speakers:
    """A speaker's name is indexed with each of their messages, so its word list gives them away."""
    each = _SAMPLE if len(words.lists) <= _SAMPLE else _MIN_LABELLED
    sample = corpus.load(sorted({row for rows in words.lists.values() for row in rows[:each]}))
    seen = Counter(doc.speaker for doc in sample if doc.speaker)
    declared = _declared(sample)
    places: dict[str, int] = {}
    text = query.text
    for name, count in seen.items():
        if (name in declared or count >= _MIN_LABELLED) and (found := _mention(name).search(query.text)):
            places[name] = found.start()
            text = _mention(name).sub(_as_self, text)
    if len(declared) == 1:
        # What one of two speakers is called stands only in the other's messages.
        declared |= _declared(corpus.load(corpus.around(sample[-_SAMPLE:])))
    aliases = _aliases(query, corpus, words, declared) if len(declared) == 2 else {}
    for alias, name in aliases.items():
        places.setdefault(name, query.text.index(alias))
        text = _mention(alias).sub(_as_self, text)
    if places:
        names = tuple(sorted(places, key=lambda name: (places[name], -len(name))))
        return Speakers(names, frozenset(terms(" ".join([*names, *aliases]))), "", text)
    if found := cues.ROLE.search(text):
        role = found[1].lower()
        return Speakers((), frozenset(terms(role)), role, cues.ROLE.sub(_as_self, text))
    if cues.SUMS_UP.search(text):
        return Speakers(rephrased=text, sums_up=True)
    role = "assistant" if cues.ASSISTANT_SAID.search(text) else "user" if cues.FIRST_PERSON.search(text) else ""
    return Speakers(role=role, rephrased=text)


def _declared(docs: list[Doc]) -> set[str]:
    return {doc.speaker for doc in docs if doc.speaker and doc.item and "name" in doc.item.entry}


def _aliases(query: Query, corpus: Corpus, words: Words, names: set[str]) -> dict[str, str]:
    """A speaker's name as the query misspells it, or as the other speaker says it."""
    spelled, found = {name.split()[0].title(): name for name in names if name.strip()}, {}
    for word in _CAPITALISED.findall(query.text)[:4]:
        if word in spelled or (rows := words.lists.get(terms(word)[0])) is None:
            continue
        using = corpus.load(rows[: _SAMPLE * 4])
        greeted = re.compile(rf"{cues.GREETING}{word}\b(?!['’])")
        # A comma may also be that of a list.
        hailing = [doc.speaker for doc in using if re.search(rf", {word}[.,!?]", doc.text or "")]
        callers = [doc.speaker for doc in using if greeted.search(doc.text or "")]
        callers += hailing if len(hailing) >= len(using) / 3 else []
        if len(callers) >= 2 and len(others := names.difference(callers)) == 1:
            found[word] = others.pop()
        elif not rows and (close := get_close_matches(word, list(spelled), 1, 0.65)):
            found[word] = spelled[close[0]]
    return found


def _mention(name: str) -> re.Pattern[str]:
    first = re.escape((name.split() or [name])[0])
    return re.compile(rf"(?<![A-Za-z0-9])((?i:{re.escape(name)})|{first})(['’]s)?(?![A-Za-z0-9])")


def _as_self(mention: re.Match[str]) -> str:
    return "my" if mention[2] else "I"
