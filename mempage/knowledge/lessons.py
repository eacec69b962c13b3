"""Lessons: facts whose subject is a tool. They are written from clear evidence, and shown before the next call."""

from collections.abc import Callable, Mapping

from pydantic import BaseModel, Field

from mempage.entries import Entry, as_text, storable
from mempage.events import Finding, Learning
from mempage.knowledge import prompts
from mempage.knowledge.asking import Asker
from mempage.knowledge.episodes import Episode
from mempage.knowledge.exchanges import words_like
from mempage.knowledge.extract import Candidate, Extractor
from mempage.knowledge.telling import tell
from mempage.knowledge.tiers import Knowledge
from mempage.language.credentials import has_credential
from mempage.language.vocabulary import content_of
from mempage.models.chat import ChatModel
from mempage.records import LESSON, LearningRules
from mempage.search.finding import embedding_for
from mempage.search.passages import PassageCorpus
from mempage.search.query import parse
from mempage.search.ranker import rank
from mempage.stores.agent_store import AgentStore
from mempage.stores.archival.passages import Archive
from mempage.stores.facts import StoredFact, stands
from mempage.stores.locks import consolidation_lock
from mempage.stores.sql.scopes import Scope

_SHOWN = 2
_KNOWN = 8
_HITS = 20
_PATIENCE_SECONDS = 2.0


def standing_lessons(store: AgentStore) -> dict[str, StoredFact]:
    """Those of all archives that the agent can see, by the id of their passage."""
    found: dict[str, StoredFact] = {}
    for scope in (scope for scope in store.archival.visible() if scope.size):
        lessons = {fact.text: fact for fact in store.facts_in(scope).about(LESSON)}
        filed = Archive(store, scope).by_text([*lessons]) if lessons else {}
        found |= {passage.uid: lessons[text] for text, passage in filed.items()}
    return found


def lessons_for(store: AgentStore, request: str, tools: Mapping[str, str]) -> list[str]:
    """The passages of the lessons that are likeliest to matter. `tools` has the descriptions of those on offer.

    None is held back for seeming unrelated: "yes, go ahead" may lead to any call, and each names its own condition.
    """
    lessons = {uid: fact for uid, fact in standing_lessons(store).items() if fact.subject in tools}
    if len(lessons) <= _SHOWN:
        return list(lessons)
    corpus, words = PassageCorpus(store, store.archival.visible(), [LESSON]), content_of(request)
    hits = rank(corpus, parse(request, store.now()), embedding_for(store, corpus.scopes, _PATIENCE_SECONDS), _HITS)
    nearness = {hit.doc.item.uid: 1 / place for place, hit in enumerate(hits, 1)}

    def likelihood(uid: str) -> tuple[float, float]:
        about_tool = content_of(f"{lessons[uid].subject.replace('_', ' ')} {tools[lessons[uid].subject]}")
        return nearness.get(uid, 0) + len(words & about_tool) / 2, lessons[uid].since

    return sorted(lessons, key=likelihood, reverse=True)[:_SHOWN]


class _Answer(BaseModel):
    evidence: str
    tool: str | None = None
    proof: str | None = None
    known: int | None = None
    rule: str | None = Field(default=None, max_length=600)


class LessonRun:
    """One question about one episode, which `read` takes from the store each time it is called."""

    def __init__(
        self, store: AgentStore, model: ChatModel, rules: LearningRules, read: Callable[[], Episode | None]
    ) -> None:
        self._store, self._asker, self._read = store, Asker(model), read
        self._extractor = Extractor(store, self._asker, rules)
        self._kept, self._ended = list[Finding](), list[Finding]()

    @property
    def report(self) -> Learning:
        found = {"kept": self._kept, "ended": self._ended, "dropped": self._extractor.dropped, "edits": []}
        counts = {"messages": 0, "failed": 0, "calls": self._asker.calls, "usage": self._asker.usage}
        return Learning.model_validate(found | counts)

    def learn(self, shared: str | None) -> None:
        """Into the archive of that name if the agent may write to it, and else into its own."""
        store = self._store
        if not (episode := self._read()):
            return
        scope = next((one for one in store.archival.changeable() if (one.kind, one.name) == ("shared", shared)), None)
        known = [fact for fact in standing_lessons(store).values() if fact.subject in episode.tools][-_KNOWN:]
        lines = episode.transcript(min(self._asker.model.window // 4, 3000))
        answer = self._asker.ask(prompts.lesson(lines, episode.tools, [fact.text for fact in known]), _Answer)
        old = next(
            (fact for at, fact in enumerate(known, 1) if (at, fact.subject) == (answer.known, answer.tool)), None
        )
        source, quote = _evidence(answer, episode)
        new = self._lesson(answer, episode.thread, source, "" if scope else quote) if source else None
        has_relapsed = answer.evidence in (prompts.MENDED, prompts.RELAPSE) and answer.tool in episode.relapsed
        if new or (old and (source or has_relapsed)):
            # Erasure and redaction take this lock too. What the model has read may have gone meanwhile.
            with store.storage.locks.hold(consolidation_lock(store.agent_id)):
                if self._read() == episode:
                    self._write(episode, old, new, scope)

    def _lesson(self, answer: _Answer, thread: str, source: Entry, quote: str) -> StoredFact | None:
        tool = str(answer.tool)
        rule = storable(" ".join((answer.rule or "").split())).removeprefix(f"{tool}: ")
        if not rule or has_credential(rule):
            return None
        fact = StoredFact(f"{tool}: {rule}", source["time"], LESSON, "state", thread, source["id"], subject=tool)
        allowed = self._extractor.vetted([Candidate(fact._replace(quote="" if has_credential(quote) else quote))])
        return allowed[0].fact if allowed else None

    def _write(self, episode: Episode, old: StoredFact | None, new: StoredFact | None, scope: Scope | None) -> None:
        store, now = self._store, self._store.now().timestamp()
        knowledge = Knowledge(store, store.authors[2], scope)
        with knowledge.changing():
            if self._read() != episode:
                return
            if new and tell(knowledge, new):
                reason = f'It rests on "{new.quote}".' if new.quote else "It was learned from how a call went."
                self._kept.append(Finding(text=new.text, reason=reason, message=new.message))
        heir = self._kept[0].text if self._kept else None
        for holder in (Knowledge(store, store.authors[2], one) for one in store.archival.changeable()):
            with holder.changing():
                if old and old.text != heir and (told := holder.facts.of(old.text)) and stands(told):
                    holder.close(old.text, max(now, old.since), heir)
                    reason = f'It was replaced by "{heir}".' if heir else "It did not hold."
                    self._ended.append(Finding(text=old.text, reason=reason, message=old.message or None))


def _evidence(answer: _Answer, episode: Episode) -> tuple[Entry | None, str]:
    """The message that bears the answer out, with the user's words if it is theirs. The model's word is not enough."""
    proof = (answer.proof or "").strip()
    if answer.evidence == prompts.CORRECTION and episode.correction:
        words = words_like(proof, episode.correction["text"]) if answer.tool in episode.tools else None
        if words:
            return episode.correction, storable(words)
    # A small model calls any change a correction, and names an argument by its new value.
    if answer.evidence in (prompts.CORRECTION, prompts.MENDED):
        for wrong, right in episode.mended:
            changed = wrong.differences(right) if wrong.tool == answer.tool else ()
            values = [as_text(right.result.get("args", {}).get(name)) for name in changed]
            is_named = answer.evidence == prompts.MENDED and any(name in proof for name in changed)
            if is_named or proof in (*changed, *values):
                return wrong.step, ""
    return None, ""
