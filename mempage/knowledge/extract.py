"""Asks the model for the facts of some messages, checks each against what was said, and works out its dates."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from mempage.entries import storable
from mempage.events import Finding
from mempage.knowledge import prompts
from mempage.knowledge.asking import BAD_ANSWER, Asker, Unusable
from mempage.knowledge.exchanges import USER, Exchange, words_like
from mempage.knowledge.pasted import PASTED_FROM_CHARS
from mempage.language.credentials import has_credential
from mempage.language.periods import period_of
from mempage.records import LESSON, Fact, LearningRules
from mempage.stores.agent_store import AgentStore
from mempage.stores.facts import StoredFact

# A small model calls everything essential, so only these topics and the app's own reach core memory. Each may fill
# this share of the block: the last quarter is kept for what does harm when it is overlooked.
CORE_SHARES = {"name": 0.75, "home": 0.75, "work": 0.75, "health": 1.0, "diet": 1.0, "instruction": 1.0}
_SECRET, _FORBIDDEN = "It is a key or a password.", "The app's rules say never to keep it."


class Candidate(NamedTuple):
    """A fact that has passed the checks, and is not written yet."""

    fact: StoredFact
    core_share: float = 0.0
    """How far it may fill the `human` block. At 0 it stays out of core memory."""
    touches: dict[str, bool] | None = None
    """For each known text that the model was shown with the message, whether it bears on that."""


class _Claim(BaseModel):
    """Where no schema is enforced, a model may leave out what it has nothing to say on."""

    message: int = 0
    quote: str = Field(max_length=2000)
    basis: str = "stated"
    subject: str = Field(default="", max_length=200)
    fact: str = Field(max_length=1000, pattern=r"\S")
    topic: str = "other"
    kind: str = "state"
    time_words: str = Field(default="", max_length=200)
    when: str = Field(default="", max_length=200)
    until: str = Field(default="", max_length=200)
    core: bool = False
    lasts: str = ""
    known: Any = None

    def model_post_init(self, _: Any, /) -> None:
        """A small model may give the end of a state as its time, and its start as its end."""
        if self.kind == "state" and self.when.casefold().startswith("until "):
            self.when, self.until = "", self.until or self.when
        if self.until and (self.lasts == "years" or self.until.casefold().startswith(("since ", "from "))):
            self.when, self.until = self.when or self.until, ""


class _Extraction(BaseModel):
    facts: list[dict[str, Any]]


class _Split(BaseModel):
    parts: list[str]


class Extractor:
    """Reads one batch. `dropped` then says what it has left out."""

    def __init__(self, store: AgentStore, asker: Asker, rules: LearningRules) -> None:
        self._store, self._asker, self._rules = store, asker, rules
        self.dropped: list[Finding] = []

    def facts_in(self, exchanges: Sequence[Exchange], known: Sequence[str]) -> list[Candidate]:
        found = []
        for claim in self._claims(exchanges, known):
            if candidate := self._checked(claim, exchanges):
                found.append(candidate._replace(touches=_touches(claim, known)))
        found = list({(one.fact.source, one.fact.text): one for one in found}.values())
        for exchange in exchanges:
            if exchange.is_cut:
                self._drop("", "The middle of this long message was not read.", exchange.name[1])
        return self.vetted(found)

    def vetted(self, found: list[Candidate]) -> list[Candidate]:
        """As the app's rules leave them."""
        return [changed for one in self._allowed(found) if (changed := self._after_apps_check(one))]

    def _drop(self, text: str, reason: str, message: str | None = None) -> None:
        """Reports end up in logs, so they repeat nothing that may be secret or forbidden."""
        is_safe = not (self._rules.never or reason == _SECRET or has_credential(text))
        self.dropped.append(Finding(text=text if is_safe else "", reason=reason, message=message))

    def _claims(self, exchanges: Sequence[Exchange], known: Sequence[str]) -> list[_Claim]:
        asked = prompts.extraction(exchanges, self._rules, known, self._asker.local_window)
        answer = self._asker.ask(asked, _Extraction).facts
        claims = []
        for given in answer:
            try:
                # What a small model lists as no fact has only its quote.
                aside = {"fact": given.get("quote")} if given.get("basis") in prompts.UNSOUND_BASES else {}
                claims.append(_Claim.model_validate(aside | {name: v for name, v in given.items() if v is not None}))
            except ValidationError:
                self._drop(str(given.get("fact", ""))[:200], "The model did not give it in the form that was asked.")
        if answer and not claims:
            raise Unusable(f"{self._asker.model.name} gave no fact in the form that learning asks for.")
        if len({claim.fact for claim in claims}) == prompts.MAX_FACTS:
            if len(exchanges) > 1:
                raise Unusable("These messages have more facts than one answer can hold.")
            self._drop("", f"Any facts after the first {prompts.MAX_FACTS} were not taken.", exchanges[0].name[1])
        return claims

    def _checked(self, claim: _Claim, exchanges: Sequence[Exchange]) -> Candidate | None:
        text, subject = (storable(" ".join(words.split())) for words in (claim.fact, claim.subject))
        source, quote = _source(claim, exchanges)
        if claim.basis == "secret" or has_credential(text):
            self._drop(text, _SECRET, source and source.name[1])
        elif not source:
            self._drop(text, "The words that it rests on are not a person's own in these messages.")
        elif claim.basis.casefold() not in prompts.SOUND_BASES:
            self._drop(text, f"It was not stated as true ({claim.basis}).", source.name[1])
        else:
            if claim.basis == "stated" and not self._rules.instructions and _is_translated(text, quote):
                # A small model's translation may name another drug or another town.
                text = f'{source.speaker}: "{storable(quote)}"'
            if subject.casefold() in ("", USER, source.speaker.casefold()):
                subject = source.speaker
                # Or two people's facts could not be told apart.
                text = text if subject == USER or subject.casefold() in text.casefold() else f"{subject}: {text}"
            topic = claim.topic if claim.topic in (*self._rules.topics, *prompts.TOPICS) else "other"
            kind = "event" if claim.kind in ("event", "plan") else "state"
            fact = StoredFact(text, source.said.timestamp(), topic, kind, *source.name, subject=subject)
            fact = fact._replace(quote="" if has_credential(quote) else storable(quote), **_dates(claim, source))
            lasts = kind == "state" and not claim.until and len(source.text) < PASTED_FROM_CHARS
            share = CORE_SHARES.get(topic, 0.75 if topic in self._rules.topics else 0.0)
            # Whether a fact is essential is beyond a small model, so it is asked only how long that matters.
            is_core = claim.core or (claim.lasts == "years" and subject == source.speaker)
            return Candidate(fact, share if is_core and lasts else 0.0)
        return None

    def _allowed(self, found: list[Candidate], *, may_split: bool = True) -> list[Candidate]:
        """A model that is busy extracting overlooks a ban, so it is asked about that alone. Quotes are kept too."""
        texts = [text for fact, *_ in found for text in (fact.text, fact.quote)]
        forbidden, allowed, parts = self._asker.forbidden(texts, self._rules.never), [], []
        for one in found:
            if (fact := one.fact).text in forbidden or fact.topic in self._rules.never:
                self._drop(fact.text, _FORBIDDEN, fact.message)
                parts += self._parts(one) if may_split and fact.topic not in (*self._rules.never, LESSON) else []
            else:
                allowed.append(one._replace(fact=fact._replace(quote="")) if fact.quote in forbidden else one)
        return allowed + (self._allowed(parts, may_split=False) if parts else [])

    def _parts(self, joined: Candidate) -> list[Candidate]:
        """A small model joins what may be kept and what may not in one fact. Its quote tells of both."""
        try:
            parts = self._asker.ask(prompts.splitting(joined.fact.text), _Split).parts
        except BAD_ANSWER:
            return []
        texts = dict.fromkeys(storable(" ".join(part.split())) for part in parts if part.strip())
        facts = [joined.fact._replace(text=text, quote="") for text in texts if len(text) < len(joined.fact.text)]
        return [joined._replace(fact=fact) for fact in facts] if len(facts) > 1 else []

    def _after_apps_check(self, candidate: Candidate) -> Candidate | None:
        if not (check := self._rules.check):
            return candidate
        fact, store = candidate.fact, self._store
        words = {name: getattr(fact, name) for name in ("text", "subject", "topic", "quote")}
        times: dict[str, Any] = {
            name: (at := getattr(fact, name)) and store.local(at) for name in ("happened", "lapses")
        }
        given = Fact(id="", message=fact.message, thread=fact.thread, time=store.local(fact.since), **words, **times)
        try:
            if (kept := check(given)) is None:
                self._drop("", "The app's check turned it down.", fact.message)
                return None
            if not isinstance(kept, Fact) or not kept.text.strip():
                raise TypeError("it must return a Fact that has a text, or None")
            changes: dict[str, Any] = {name: storable(getattr(kept, name)) for name in words}
            changes |= {name: (at := getattr(kept, name)) and store.zoned(at).timestamp() for name in times}
        except Exception as error:
            raise Unusable(f"The `check` of LearningRules failed: {error!r}.") from error
        if kept.text != fact.text and kept.quote == fact.quote:
            # What the check took out of the text would live on in the quote.
            changes["quote"] = ""
        return candidate._replace(fact=fact._replace(**changes))


def _touches(claim: _Claim, known: Sequence[str]) -> dict[str, bool] | None:
    """An answer in another form costs no fact. The question is then asked on its own."""
    if not (isinstance(claim.known, list) and all(isinstance(copy, str) for copy in claim.known)):
        return None
    return {text: any(words_like(copy, text) for copy in claim.known) for text in known}


def _is_translated(text: str, quote: str) -> bool:
    """Whether most letters of the quote are in a script that the text has nothing of."""

    def scripts(words: str) -> list[str]:
        return [unicodedata.name(char, "").partition(" ")[0] for char in words if char.isalpha()]

    used, told = set(scripts(text)), scripts(quote)
    return not has_credential(quote) and sum(script in used for script in told) * 4 < len(told)


def _source(claim: _Claim, exchanges: Sequence[Exchange]) -> tuple[Exchange | None, str]:
    """A small model miscounts, so the number only decides between messages that both have the words."""
    likely, quote = [*exchanges[claim.message - 1 : claim.message], *exchanges], claim.quote.strip()
    for exchange in likely:
        if words := words_like(quote, exchange.text):
            return exchange, words
        if claim.basis == "accepted" and exchange.may_accept(quote):
            return exchange, exchange.text
    return None, ""


def _dates(claim: _Claim, source: Exchange) -> dict[str, Any]:
    """The model puts the time words into English, and code does the arithmetic. A time that nobody gave is left out."""

    def is_given(english: str) -> bool:
        years = (year for year in re.findall(r"\b\d{4}\b", english) if not source.mentions(year))
        is_near = all(abs(int(year) - source.said.year) <= 1 for year in years)
        return is_near and source.mentions(claim.time_words or english)

    when = is_given(claim.when) and period_of(claim.when, source.said, "future" if claim.kind == "plan" else "past")
    # What has happened stays true.
    until = claim.kind != "event" and is_given(claim.until) and period_of(claim.until, source.said, "future")
    return {
        "happened": when.start.timestamp() if when else None,
        "lapses": until.end.timestamp() if until and until.end > source.said else None,
    }
