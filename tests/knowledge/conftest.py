from datetime import UTC, datetime

import pytest

from mempage.testing import FakeModel, say


@pytest.fixture
def now():
    """The agents' clock, which a test may set."""
    return [datetime(2026, 3, 11, 12, tzinfo=UTC)]


@pytest.fixture
def learner(make_agent, now):
    """Makes an agent that learns with the given model, and has been told `history`."""

    def make(teacher, *history, **options):
        defaults = {"model": FakeModel(default=say("Noted.")), "learning_model": teacher, "learn": True}
        agent = make_agent(**defaults | {"embeddings": False, "timezone": "UTC", "clock": lambda: now[0]} | options)
        if history:
            agent.memory.recall.add(list(history))
        return agent

    return make
