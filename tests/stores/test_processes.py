"""Several processes on one data folder, and processes that die."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mempage.testing import FakeModel, say
from tests.support import workers
from tests.support.sizes import short_and_long


@short_and_long("kills", 3, int(os.environ.get("MEMPAGE_LIVE_KILLS", "40")))
def test_kills_at_random_moments_lose_nothing_and_repeat_nothing(data_dir, kills):
    assert workers.survive_kills(data_dir, kills) > kills


@short_and_long("turns", 3, 10)
def test_four_processes_on_one_thread_lose_no_turn_block_edit_or_passage(data_dir, memory, turns):
    workers.in_processes(workers.talk, [(data_dir, prefix, turns) for prefix in "abcd"])
    tokens = [f"{prefix}-{number}" for prefix in "abcd" for number in range(turns)]
    workers.check_saved(memory, tokens)
    assert sorted(memory.core["agent"].value.split()) == tokens
    # With the keyword index out of the picture, only intact vectors can find these.
    memory._store.storage.keywords.purge("passages", memory._store.scope("archive").id)
    for token in tokens:
        assert f"direct {token}" in [hit.text for hit in memory.archival.search(f"direct {token}", limit=4)]


@short_and_long("turns", 4, 50)
def test_eight_agents_in_four_processes_append_to_one_block(data_dir, memory, turns):
    workers.in_processes(workers.append_to_shared, [(data_dir, prefix, turns) for prefix in "wxyz"])
    lines = memory.core.attach("tasks", shared="team").value.split()
    assert len(lines) == len(set(lines)) == 8 * turns
    assert all(v.value.split()[-1].startswith(f"{v.author}-") for v in memory.core.history("tasks")[1:])


def test_turns_on_one_thread_queue_while_other_threads_go_on(make_agent):
    inside, go_on = threading.Event(), threading.Event()
    agent = make_agent(model=FakeModel([lambda _: inside.set() or (go_on.wait(30) and say("1"))], default=say("2")))
    with ThreadPoolExecutor() as pool:
        pool.submit(agent.send, "First")
        inside.wait(30)
        second = pool.submit(agent.send, "Second")
        assert agent.send("Elsewhere", "other").text == "2"
        with pytest.raises(TimeoutError):
            second.result(0.3)
        go_on.set()
    assert [message.text for message in agent.memory.recall.messages()] == ["First", "1", "Second", "2"]


@short_and_long("turns", 12, 40)
async def test_many_async_turns_on_one_thread_all_land(make_agent, turns):
    agent = make_agent(model=FakeModel(default=say("OK")))
    await asyncio.gather(*(agent.asend(f"Message {number}") for number in range(turns)))
    assert [message.role for message in agent.memory.recall.messages()] == ["user", "assistant"] * turns
