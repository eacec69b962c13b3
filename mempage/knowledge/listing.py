"""Facts and passages as people see them. The tellings of a text that end together are one fact."""

from collections.abc import Iterable, Sequence

from mempage.errors import NotFoundError
from mempage.knowledge.lines import APP
from mempage.knowledge.tiers import Knowledge
from mempage.records import Fact, Passage
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import Archive, StoredPassage
from mempage.stores.facts import StoredFact, is_forgotten
from mempage.stores.sql.scopes import Scope

Span = list[StoredFact]
"""The tellings of one fact, oldest first."""


def id_of(span: Span) -> str:
    return min(span, key=lambda fact: fact.row).uid


def place_of(span: Span) -> tuple[float, int]:
    """In the order of a list."""
    return span[0].since, span[0].row


def changed_at(span: Span) -> float:
    return span[0].since if span[0].until is None else span[0].until


def facts_of(tellings: Iterable[StoredFact]) -> list[Span]:
    spans: dict[tuple[str, float | None], Span] = {}
    for fact in tellings:
        spans.setdefault((fact.text, fact.until), []).append(fact)
    return list(spans.values())


def known_facts(store: AgentStore, author: str = APP) -> list[Span]:
    """All that holds or held and is not forgotten, oldest first. Documents and pasted text are no facts."""
    if not store.scope().exists:
        return []
    knowledge = Knowledge(store, author)
    with knowledge.changing():
        lines = {fact.text for fact in knowledge.lines.all()}
        notes = knowledge.all_notes()
    tellings = knowledge.facts.all()
    hidden = {fact.text for fact in tellings if fact.forgotten or fact.kind == "pasted"}
    filed = {fact.uid for fact in tellings if fact.text in notes}

    def is_listed(span: Span) -> bool:
        text, has_ended = span[0].text, span[0].until is not None
        # A line that condenses facts of the archive says nothing that they do not.
        is_line = (text in lines or has_ended) and not all(fact.parent in filed for fact in span)
        return text not in hidden and (text in notes or is_line)

    return sorted(filter(is_listed, facts_of(tellings)), key=place_of)


def find_fact(store: AgentStore, uid: str, *, forgotten: bool = False) -> Span:
    """By its own id or its passage's."""
    found = store.facts.by_uid([uid])
    for note in () if found else Archive(store, store.scope("archive")).by_uid([uid]):
        found = sorted(Knowledge(store).adopt(note), key=lambda fact: fact.until is None)[-1:]
    tellings = store.facts.of(found[0].text) if found else []
    if not found or (is_forgotten(tellings) and not forgotten):
        raise NotFoundError(f"There is no fact {uid!r}.")
    return [fact for fact in tellings if fact.until == found[0].until]


def public_facts(store: AgentStore, spans: Sequence[Span]) -> list[Fact]:
    quoted = {fact.source for span in spans for fact in span if fact.quote}
    said = {message.name: message.row.entry["text"] for message in store.recall.including("refused").by_name(quoted)}
    heirs = store.facts.by_text(span[0].successor for span in spans if span[0].successor)

    def public(span: Span) -> Fact:
        first, until = span[0], span[0].until
        # The words may have been forgotten with another fact, or have expired.
        quoting = [fact for fact in span if fact.quote and fact.quote in said.get(fact.source, "")]
        source = next((fact for fact in (*quoting, *span) if fact.message), first)
        later = [] if is_forgotten(told := heirs.get(first.successor or "", [])) else facts_of(told)
        heir = next((one for one in later if one[0].until is None or one[0].until >= (until or 0)), None)
        happened = next((fact.happened for fact in span if fact.happened is not None), None)
        lapses = None if any(fact.lapses is None for fact in span) else span[-1].lapses
        return Fact(
            id=id_of(span),
            text=first.text,
            subject=next((fact.subject for fact in span if fact.subject), ""),
            topic=next((fact.topic for fact in span if fact.topic), ""),
            quote=source.quote if quoting else "",
            message=source.message or None,
            thread=source.thread or None,
            time=store.local(first.since),
            happened=None if happened is None else store.local(happened),
            until=None if until is None else store.local(until),
            lapses=None if lapses is None else store.local(lapses),
            replaced_by=id_of(heir) if heir else None,
        )

    return list(map(public, spans))


def public_passage(
    store: AgentStore, scope: Scope, filed: StoredPassage, score: float = 0.0, as_of: float | None = None
) -> Passage:
    """With the span in which it holds now, held at `as_of`, or held last."""
    passage, tellings = store.archival.public(scope, filed, score), store.facts_in(scope).of(filed.text)
    if not tellings:
        return passage
    ends = {fact.until for fact in tellings if as_of is None or fact.held_at(as_of)}
    until = None if None in ends else max(filter(None, ends), default=None)
    span = [fact for fact in tellings if fact.until == until] or tellings
    return passage.model_copy(
        update={
            "time": store.local(span[0].since),
            "until": until and store.local(until),
            "messages": tuple(dict.fromkeys(fact.message for fact in span if fact.message)),
        }
    )


def remembered_passage(store: AgentStore, uid: str) -> tuple[Scope, StoredPassage]:
    scope, passage = store.archival.find(uid)
    if is_forgotten(store.facts_in(scope).of(passage.text)):
        raise NotFoundError(f"Passage {uid} is forgotten.")
    return scope, passage
