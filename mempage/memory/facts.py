"""`memory.facts`."""

from mempage.entries import checked_name, checked_text
from mempage.errors import ConflictError
from mempage.knowledge.corrections import replace_fact
from mempage.knowledge.listing import Span, changed_at, find_fact, known_facts, place_of, public_facts
from mempage.knowledge.tiers import Knowledge
from mempage.language.times import When, timestamp
from mempage.memory.tier import Tier, checked_limit, durable
from mempage.records import Fact, Hits
from mempage.runtime.flow import async_twin
from mempage.stores.archival.passages import checked_passage
from mempage.stores.facts import StoredFact


class FactMemory(Tier):
    """What is known: learned facts, notes, the lines of `human`, and what the model saved in other blocks."""

    def list(
        self,
        *,
        subject: str | None = None,
        topic: str | None = None,
        as_of: When | None = None,
        changed_since: When | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> Hits[Fact]:
        """What holds now or held at `as_of`, oldest first. `after` is the id of the last fact of the page before.

        With `changed_since`, what has begun or ended since then.
        """
        store, zone = self._store, self._store.settings.timezone
        then = None if as_of is None else timestamp(as_of, zone, end=True)
        since = None if changed_since is None else timestamp(changed_since, zone)
        labels = {"subject": subject, "topic": topic}
        wanted = {name: checked_text(label, name).casefold() for name, label in labels.items() if label is not None}

        def is_wanted(span: Span) -> bool:
            if since is not None and changed_at(span) < since:
                return False
            if then is not None and not any(fact.held_at(then) for fact in span):
                return False
            if then is None and since is None and span[0].until is not None:
                return False
            return all(any(getattr(f, name).casefold() == label for f in span) for name, label in wanted.items())

        spans = known_facts(store)
        if after is not None:
            # That fact may have been corrected or forgotten since it was listed.
            last = find_fact(store, checked_name(after, "after"), forgotten=True)
            spans = [span for span in spans if place_of(span) > place_of(last)]
        return Hits(public_facts(store, [*filter(is_wanted, spans)][: None if limit is None else checked_limit(limit)]))

    def get(self, id: str) -> Fact:
        """Also one that holds no longer."""
        return public_facts(store := self._store, [find_fact(store, checked_name(id, "A fact's id"))])[0]

    @durable
    def correct(self, id: str, text: str) -> Fact:
        """Put the right text in its place, in every tier, and return that fact. The old one is kept as history."""
        store, text = self._store, checked_passage(text).strip()
        self.get(id)
        knowledge, now = Knowledge(store), store.now().timestamp()
        with knowledge.changing():
            if (old := find_fact(store, id)[-1]).until is not None:
                raise ConflictError(f"Fact {id} holds no longer. Correct the one that replaced it, or add a note.")
            if text != old.text:
                replace_fact(knowledge, old.text, StoredFact(text, max(now, old.since)), now)
            new = next(fact for fact in knowledge.facts.of(text) if fact.until is None)
        return self.get(new.uid)

    alist = async_twin(list)
    aget = async_twin(get)
    acorrect = async_twin(correct)
