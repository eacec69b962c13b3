"""A state machine over tell, change, forget, restore, import, reindex, crash and export.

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
        self.told, self.forgotten, self.ever_forgotten = {}, set(), set()
        self.now, self.crash_after = START, None
        self.open()

    def open(self):
        options = {"context_window": 4096, "embeddings": False, "clock": lambda: self.now, "stable_prompt": True}
        self.agent = Agent(
            self.agent_id, model=self.model, learning_model=self.tutor, data_dir=self.folder.name, **options
        )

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
    @rule(pick=picks, as_fact=st.booleans())
    def forget(self, pick, as_fact):
        value = (known := sorted(self.told.keys() - self.forgotten))[pick % len(known)]
        memory = self.agent.memory
        hits = as_fact and memory.archival.search(value, 1, as_of=self.told[value][0])
        hits = hits or [hit for hit in memory.recall.search(value, roles=["user"]) if hit.id == value]
        self.do(lambda: self.agent.memory.forget(hits))
        self.forgotten.add(value)
        self.ever_forgotten.add(self.told[value][1])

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
        logs = [self.model.requests, self.model.summary_requests, self.tutor.summary_requests]
        seen = [request.text for log in logs for request in log] + [
            str(self.agent.context(t)) for t in ("main", "other")
        ]
        assert [line for line in "\n".join(seen).splitlines() if self.forgotten & set(VALUE.findall(line))] == []
        for log in logs:
            log.clear()

    @invariant()
    def nothing_else_is_lost_and_the_newest_holds(self):
        memory, kept = self.agent.memory, self.told.keys() - self.forgotten
        assert {message.id for message in memory.recall.search(limit=999, roles=["user"])} & self.told.keys() == kept
        standing = [VALUE.search(passage.text)[0] for passage in memory.archival.search(limit=999)]
        assert self.forgotten.isdisjoint(standing)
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
    limits = {"stateful_step_count": 30, "deadline": None, "database": None, "phases": [Phase.generate]}
    run_state_machine_as_test(
        seed(1)(Life), settings=settings(max_examples=lives, suppress_health_check=list(HealthCheck), **limits)
    )
