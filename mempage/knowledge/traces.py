"""Follows what is forgotten to all that the agent made of it: answers, results, summaries, saves and reminders.

The answer to a message, and what was saved or set in it, go by their place. Of a later turn we know what it was shown
and looked up, but not which of that its reply drew on, so there words have to tell.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Set
from typing import NamedTuple

from mempage.entries import FORGET, LOOKUP_TOOLS, Entry, Shown, StoredEntry, full_text, opens_turn, to_json
from mempage.knowledge.origins import restates, words_in
from mempage.language.vocabulary import is_pair
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import Archive
from mempage.stores.facts import StoredFact
from mempage.stores.recall.marks import UNSEEN, Mark, Named, identity, parted, spans_of
from mempage.stores.recall.reader import ThreadMessage

EVERYTHING = json.dumps("*")
DONE = "You have forgotten it"
"""How the tool's result begins when it has hidden something."""
# A longer text is seldom repeated whole, and is known by its start.
_COMPARED_CHARS = 300
# In any language, the words that only hold a sentence together are shorter.
_TELLING_CHARS = 6
_CITED = re.compile(r"^(\S+) \(", re.MULTILINE)
_CODE = re.compile(r"(?!(?:19|20)\d\d$|\d0+$|\d+(?:st|nd|rd|th|am|pm)$)(?=.*\d).{4}")


def cause_of(asked: Named | str) -> str:
    """For a message's name, or the id of a passage or a fact."""
    return json.dumps(asked, ensure_ascii=False)


def named(store: AgentStore, names: Collection[Named]) -> list[ThreadMessage]:
    """Hidden or not. A tool's result has no id, and is found by its time."""
    recall = store.recall.including(*UNSEEN)
    results = [one for _, name in names if name.startswith("tool:") for one in recall.at(float(name.split(":")[-1]))]
    return recall.by_name(names) + [result for result in results if result.name in names]


def _all_words(entry: Entry) -> str:
    arguments = (to_json([*call["args"].values()]) for call in entry.get("calls", ()))
    return " ".join([full_text(entry), entry.get("thoughts", ""), *arguments])


def _telling(words: Set[str]) -> set[str]:
    return {word for word in words if len(word) >= _TELLING_CHARS or is_pair(word)}


class _Root(NamedTuple):
    """A message that told what is forgotten."""

    cause: str
    said: str
    part: str | None
    """What is forgotten of it, unless that is all."""


class Traces:
    """Of the forgettings with these causes, as they are stored."""

    def __init__(self, store: AgentStore, causes: Set[str]) -> None:
        self._store, self._causes = store, causes
        self._roots: dict[Named, list[_Root]] = {}
        self._words: dict[str, list[set[str]]] = {}
        """By cause."""
        self._refs: dict[str, set[str]] = {}
        """The causes, by the id of a message, passage or fact."""
        self._telling: dict[str, list[tuple[str, StoredFact]]] = {}
        """Causes and their facts, by a word that gives the fact away."""
        self._at = {cause: row for cause, row in store.marks.stamps().items() if cause in causes}
        self._all_until = self._at.get(EVERYTHING, 0)
        asked = {(name[0], name[1]): cause for cause in causes if isinstance(name := json.loads(cause), list)}
        marks = store.marks.on(asked, "forgotten")
        for message in named(store, asked):
            cause, text = asked[message.name], full_text(message.row.entry)
            own = [mark for mark in marks.get(message.name, ()) if mark.cause == cause and mark.spans]
            part = " ".join(parted(message.row.entry["text"], own)[1::2]) if own else None
            self._add_root(message, _Root(cause, text, part))
            self._add_words(cause, part or text)
        for scope in store.archival.changeable() if {*causes} - {EVERYTHING} else ():
            facts = [f for f in store.facts_in(scope).forgotten() if f.forgotten in causes or f.source in asked]
            self._add_facts(facts, asked, Archive(store, scope))
        # Under its rarest word, so that an entry is compared with few of them, however much is forgotten.
        counts = Counter(word for own in self._words.values() for words in own for word in words)
        self._by_word: dict[str, list[tuple[str, set[str]]]] = {}
        for cause, wordings in self._words.items():
            for words in wordings:
                self._by_word.setdefault(min(words, key=counts.__getitem__), []).append((cause, words))

    def _add_facts(self, facts: list[StoredFact], asked: dict[Named, str], archive: Archive) -> None:
        sources = {message.name: message for message in named(self._store, {fact.source for fact in facts})}
        marks, passages = self._store.marks.on(sources, "forgotten"), archive.by_text([fact.text for fact in facts])
        for fact in facts:
            cause = str(fact.forgotten if fact.forgotten in self._causes else asked[fact.source])
            self._add_words(cause, fact.text)
            for word in _telling(words_in(fact.text) & words_in(fact.quote)):
                self._telling.setdefault(word, []).append((cause, fact))
            for ref in (fact.uid, passages.get(fact.text, fact).uid):
                self._refs.setdefault(ref, set()).add(cause)
            is_hidden = any(mark.cause == cause for mark in marks.get(fact.source, ()))
            if is_hidden and fact.source not in asked and (message := sources.get(fact.source)):
                self._add_root(message, _Root(cause, message.row.entry["text"], f"{fact.text} {fact.quote}"))

    def _add_root(self, message: ThreadMessage, root: _Root) -> None:
        self._roots.setdefault(message.name, []).append(root)
        self._refs.setdefault(message.row.ref, set()).add(root.cause)

    def _add_words(self, cause: str, text: str) -> None:
        if words := words_in(text[:_COMPARED_CHARS]):
            # A number or code gives itself away, whatever is said around it.
            self._words.setdefault(cause, []).extend([words, *({word} for word in words if _CODE.match(word))])

    def repeated_in(self, text: str, told: Set[str] = frozenset()) -> set[str]:
        """Words that the user has just `told` anew, as of somebody else, repeat nothing."""
        words = words_in(text) if self._words else set()
        near = (found for word in words for found in self._by_word.get(word, ()))
        return {cause for cause, own in near if own <= words and not (own <= told and words - own)}

    def _touched_in(self, words: Set[str], read: Collection[str]) -> set[str]:
        """Once the model has had it recalled or has looked it up, one word in the question or the reply is enough."""
        return {cause for cause in read if any(own & words for own in self._words.get(cause, ()))}

    def _taken_from_view(self, step: Entry, thread: str, elsewhere: Set[str]) -> set[str]:
        """The step had the fact in its thread or in core memory, and has a word of it that nothing else gave it."""
        words = words_in(step["text"]) - elsewhere if self._telling else set()
        near = (found for word in words for found in self._telling.get(word, ()))
        return {cause for cause, fact in near if fact.since <= step["time"] and (fact.block or fact.thread == thread)}

    def behind(self, text: str, source: Named, row: int | None = None) -> str | None:
        """The cause, if this text, which the agent wrote on reading that message, is of something forgotten."""
        if row is not None and row <= self._all_until:
            said = "".join(message.row.entry["text"] for message in self._store.recall.by_row([row]))
            return None if words_in(text) & words_in(said) else EVERYTHING
        for root in self._roots.get(source, ()):
            if root.part is None or restates(text, root.part, root.said):
                return root.cause
        if not self.repeated_in(text):
            return None
        told = words_in(" ".join(message.row.entry["text"] for message in self._store.recall.by_name([source])))
        return min(self.repeated_in(text, told), default=None)

    def marks_for(self, thread: str, rows: Iterable[StoredEntry]) -> Iterator[Mark]:
        """Reads a thread, or its last turn, in order."""
        marked: dict[str, set[str]] = {}
        for mark in self._store.marks.of("forgotten", thread=thread):
            marked.setdefault(mark.message, set()).update({mark.cause} & self._causes)
        # What the turn answers and has looked up, what its last step holds, and what its next step no longer sees.
        answering, read, of_step, unseen = set[str](), set[str](), set[str](), set[str]()
        first_at: dict[str, int] = {}
        # The words of the turn's message, and those of all that stays in view.
        told, in_view = set[str](), set[str]()
        for row in rows:
            entry, name, text = row.entry, identity(row.entry), row.entry["text"]
            causes = {EVERYTHING} if row.row <= self._all_until and "notice" not in entry else set()
            if opens_turn(entry):
                causes |= self.repeated_in(text) if entry["role"] == "event" else set()
                answering = causes | {root.cause for root in self._roots.get((thread, name), ())}
                read, unseen, told = set(), set(), set() if answering or name in marked else words_in(text)
            elif entry["role"] == "summary":
                causes |= self.repeated_in(text) | {cause for cause, at in first_at.items() if at < entry["start"]}
            elif entry.get("name") == FORGET and text.startswith(DONE) and not causes | self._cited_in(entry) - of_step:
                # The model has to read this. Only the arguments go.
                yield from (Mark("forgotten", thread, name, cause, spans_of(text, ())) for cause in of_step)
                unseen |= of_step
            elif entry["role"] == "tool":
                causes |= of_step | self.repeated_in(full_text(entry), told) | self._cited_in(entry)
                read |= causes
            elif "notice" not in entry:
                read |= self._shown_to(entry)
                drawn_on = self._touched_in(words_in(text) | _telling(told), read) if text and read else set()
                causes |= (answering | drawn_on | self._taken_from_view(entry, thread, in_view)) - unseen
                causes |= self.repeated_in(_all_words(entry), told)
                of_step = causes | marked.get(name, set()) if "calls" in entry else set()
                unseen |= {cause for cause in answering | read if row.row > self._at.get(cause, row.row)}
            if self._telling and not (causes or name in marked):
                in_view |= words_in(full_text(entry))
            for cause in causes | marked.get(name, set()):
                first_at.setdefault(cause, row.position)
            yield from (Mark("forgotten", thread, name, cause) for cause in causes - marked.get(name, set()))

    def _shown_to(self, step: Entry) -> set[str]:
        shown = step.get("shown") or Shown(core={})
        roots = (root for thread, name in shown.get("messages", ()) for root in self._roots.get((thread, name), ()))
        return {root.cause for root in roots} | self._causes_of(shown.get("passages", ()))

    def _cited_in(self, entry: Entry) -> set[str]:
        if entry.get("name") not in (*LOOKUP_TOOLS, FORGET):
            return set()
        return self._causes_of([str(entry.get("args", {}).get("id")).strip(), *_CITED.findall(entry["text"])])

    def _causes_of(self, refs: Iterable[str]) -> set[str]:
        return {cause for ref in refs for cause in self._refs.get(ref, ())}
