"""A state machine over tell, change, correct, consolidate, forget, restore, import, reindex, crash and export.

Nothing that is forgotten reaches a prompt, what holds is what was said last, and nothing else is lost.
"""

import re
import tempfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from mempage import Agent
from mempage.stores.sql.database import Sqlite
from mempage.testing import FakeModel, call, say
from tests.support.tutor import fact, tutor

START = datetime(2026, 1, 1, tzinfo=UTC)
FILLER = "We walked along the river and talked about nothing much, until the light began to fade. "
SUBJECTS = {"town": "home", "employer": "work", "parrot": "pets"}
VALUE = re.compile(r"zq\d+x")
subjects, threads, picks = (
    st.sampled_from(list(SUBJECTS)),
    st.sampled_from(["main", "main", "other"]),
    st.integers(0, 99),
)
ways = st.sampled_from(["message", "passage", "fact"])


class Crash(BaseException):
    pass


def chat(request):
    """Repeats what it is told and what it finds, as talkative models do."""
    if request.last.type == "tool":
        return say(f"Found: {request.last.text[:300]}")
    said = request.last.text.split("\n\n[")[0]
    if said.startswith("Search"):
        return [call("conversation_search", query=said[7:]), call("archival_memory_search", query=said[7:])]
    return say(f"So: {said[:60]}")


def tidy(request):
    """Files a note of each value that the user gave in the transcript."""
    told = re.findall(r"user\): My \w+ is (\w+)", request.last.text) if request.last.type != "tool" else []
    return [call("archival_memory_insert", content=f"Memo {value}") for value in told] or "Done."


def extract(asked):
    told = re.findall(r"<message .*?>(My (\w+) is (\w+))", asked)
    return {"facts": [fact(f"The user's {s} is {value}.", SUBJECTS[s], quote=quote) for quote, s, value in told]}


class Life(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.numbers, self.agent_id = tempfile.TemporaryDirectory(), count(1), "ada"
        self.model = FakeModel(
            chat, summary=lambda request: " ".join(dict.fromkeys(VALUE.findall(request.text))) or "None"
        )
        self.tutor = tutor(ends=[(subject, subject) for subject in SUBJECTS], extract=extract)
        self.tidier = FakeModel(tidy)
        self.told, self.corrections, self.forgotten, self.ever_forgotten = {}, set(), set(), set()
        self.now, self.crash_after = START, None
        self.open()

    def open(self):
        options = {"context_window": 4096, "embeddings": False, "clock": lambda: self.now, "stable_prompt": True}
        models = {"model": self.model, "learning_model": self.tutor, "consolidation_model": self.tidier}
        self.agent = Agent(self.agent_id, data_dir=self.folder.name, **models, **options)

    def teardown(self):
        self.agent.close()
        self.folder.cleanup()

    def do(self, work):
        """If a crash is due, every statement from some point on fails, and the work is asked for again."""
        if (left := self.crash_after) is not None:
            statements, real, self.crash_after = count(), Sqlite.rows, None

            def rows(*args):
                if next(statements) >= left:
                    raise Crash
                return real(*args)

            with mock.patch.object(Sqlite, "rows", rows), suppress(Crash):
                work()
            self.agent.close()
            self.open()
        work()

    def statement(self, subject, time):
        self.told[value := f"zq{next(self.numbers)}x"] = (time, subject)
        return value, f"My {subject} is {value}."

    @rule(after=st.integers(0, 90))
    def crash_during_the_next_step(self, after):
        self.crash_after = after

    @rule(subject=subjects, thread=threads)
    def tell_or_change(self, subject, thread):
        self.now += timedelta(minutes=1)
        value, text = self.statement(subject, self.now)
        self.agent.send(text, thread, id=value)
        self.do(lambda: self.agent.learn())

    @rule(subject=subjects)
    def import_older_history(self, subject):
        value, text = self.statement(subject, time := START - timedelta(len(self.told) + 1))
        self.agent.memory.recall.add([{"role": "user", "content": text, "time": time, "id": value}])
        self.do(lambda: self.agent.learn())

    @rule(
        subject=subjects, thread=threads, how=st.sampled_from(["What is my {}?", "What was my {} before?", "Search {}"])
    )
    def ask(self, subject, thread, how):
        self.now += timedelta(minutes=1)
        self.do(lambda: self.agent.send(how.format(subject), thread))

    @rule()
    def fill_the_window(self):
        for _ in range(4):
            self.agent.send(FILLER * 5)

    @precondition(lambda self: self.told.keys() - self.forgotten)
    @rule(pick=picks)
    def correct(self, pick):
        if standing := self.agent.memory.facts.list(subject="user"):
            old, self.now = standing[pick % len(standing)], self.now + timedelta(minutes=1)
            value, _ = self.statement(subject := self.told[VALUE.search(old.text)[0]][1], self.now)
            self.corrections.add(value)

            def correct():
                # The crash may have come after the commit.
                if not self.agent.memory.facts.get(old.id).until:
                    self.agent.memory.facts.correct(old.id, f"The user's {subject} is {value}.")

            self.do(correct)

    @rule()
    def consolidate(self):
        self.do(lambda: self.agent.consolidate())

    def to_forget(self, pick, how):
        value = (known := sorted(self.told.keys() - self.forgotten))[pick % len(known)]
        memory, (time, subject) = self.agent.memory, self.told[value]
        self.forgotten.add(value)
        self.ever_forgotten.add(subject)
        if how == "message" and value not in self.corrections:
            return value, memory.recall.get(value)
        if how == "passage":
            return value, memory.archival.search(value, 1, as_of=time)
        return value, [one for one in memory.facts.list(as_of=time) if value in one.text]

    @precondition(lambda self: self.told.keys() - self.forgotten)
    @rule(pick=picks, how=ways)
    def forget(self, pick, how):
        _, hits = self.to_forget(pick, how)
        self.do(lambda: self.agent.memory.forget(hits))

    @precondition(lambda self: self.told.keys() - self.forgotten)
    @rule(pick=picks, how=ways, thread=threads)
    def forget_during_a_turn(self, pick, how, thread):
        value, hits = self.to_forget(pick, how)

        def answer(_):
            self.agent.memory.forget(hits)
            for log in self.logs():
                log.clear()
            saves = [
                call("core_memory_save", section="human", memory=f"Memo {value}"),
                call("archival_memory_insert", content=f"Memo again {value}"),
            ]
            return [*saves, say(f"It is {value}.")]

        self.model.then(answer)
        self.agent.send("Tell me what you know.", thread)

    def logs(self):
        return [self.model.requests, self.model.summary_requests, self.tutor.summary_requests, self.tidier.requests]

    @precondition(lambda self: self.forgotten)
    @rule(pick=picks)
    def restore(self, pick):
        value = sorted(self.forgotten)[pick % len(self.forgotten)]
        hits = [hit for hit in self.agent.memory.forgotten() if value in hit.text]
        self.do(lambda: self.agent.memory.restore(hits))
        self.forgotten.remove(value)

    @rule()
    def reindex(self):
        self.do(lambda: self.agent.memory.reindex())

    @rule()
    def move_to_another_agent_id(self):
        self.agent.memory.export(path := Path(self.folder.name, "export"))
        self.agent.close()
        self.agent_id = f"ada{next(self.numbers)}"
        self.open()
        self.do(lambda: self.agent.memory.load(path, overwrite=True))

    @invariant()
    def nothing_forgotten_reaches_a_prompt(self):
        logs = self.logs()
        seen = [request.text for log in logs for request in log] + [
            str(self.agent.context(t)) for t in ("main", "other")
        ]
        assert [line for line in "\n".join(seen).splitlines() if self.forgotten & set(VALUE.findall(line))] == []
        for log in logs:
            log.clear()

    @invariant()
    def nothing_else_is_lost_and_the_newest_holds(self):
        memory, kept = self.agent.memory, self.told.keys() - self.forgotten
        assert {message.id for message in memory.recall.search(limit=999, roles=["user"])} & self.told.keys() == (
            kept - self.corrections
        )
        passages, facts = (
            [one.text for one in found] for found in (memory.archival.search(limit=999), memory.facts.list())
        )
        assert sorted(passages) == sorted(facts)
        assert self.forgotten.isdisjoint(VALUE.findall(" ".join(facts)))
        standing = [VALUE.search(text)[0] for text in facts if not text.startswith("Memo")]
        for subject, topic in SUBJECTS.items():
            values = sorted((value for value in self.told if self.told[value][1] == subject), key=self.told.get)
            if values and values[-1] in kept:
                assert values[-1] in standing
                assert (values[-1] in memory.core["human"].value) == (topic != "pets")
            # Nothing can replace a fact while it is forgotten.
            if subject not in self.ever_forgotten:
                assert [value for value in standing if value in values] == values[-1:]
        for value in kept:
            assert any(value in hit.text for hit in memory.archival.search(value, as_of=self.told[value][0]))


@pytest.mark.parametrize("lives", [3, pytest.param(100, marks=pytest.mark.soak)])
def test_memory_stays_true(lives):
    limits = {"stateful_step_count": 30, "phases": [Phase.generate]}
    run_state_machine_as_test(
        seed(1)(Life), settings=settings(max_examples=lives, suppress_health_check=list(HealthCheck), **limits)
    )
