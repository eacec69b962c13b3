"""What a web server does to a process: it forks it, cancels its tasks, and fills its threads."""

import asyncio
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress

import anyio
import pytest

from mempage import Memory
from mempage.errors import StorageError, ThreadBusyError
from mempage.runtime.flow import each_beside
from mempage.runtime.forks import cached_property
from mempage.stores.locks import turn_lock
from mempage.stores.recall.threads import thread_id_for
from mempage.testing import FakeModel, call, say
from tests.support import workers
from tests.support.embeddings import WordEmbeddings

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]
MAIN = turn_lock(thread_id_for("ada", "main"))


@pytest.fixture
def storage(either_storage):
    return either_storage


def heard(agent, thread="main"):
    return [message.text for message in agent.memory.recall.messages(thread) if message.role == "user"]


def forked(work):
    """Returns a function that waits for the child and gives its exit code."""
    if not (child := os.fork()):
        try:
            signal.alarm(60)
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return lambda: os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.parametrize("inherited", [True, False])
def test_a_forked_child_keeps_its_turns_when_the_parent_closes(make_agent, inherited):
    options = {"model": FakeModel(default=say("OK")), "embeddings": False}
    parent = make_agent(**options)
    asyncio.run(parent.asend("Parent"))
    (ready, tell_ready), (closed, tell_closed) = os.pipe(), os.pipe()

    def talk():
        agent = parent if inherited else make_agent(**options)
        agent.send("Before")
        os.write(tell_ready, b"x")
        os.read(closed, 1)
        asyncio.run(agent.asend("After"))

    wait = forked(talk)
    os.close(tell_ready)
    os.read(ready, 1)
    parent.close()
    os.write(tell_closed, b"x")
    assert wait() == 0
    assert heard(make_agent(**options)) == ["Parent", "Before", "After"]


def test_a_fork_in_the_middle_of_other_threads_turns_harms_neither_side(make_agent):
    agent = make_agent(model=FakeModel(default=say("OK")), embeddings=False)
    agent.send("Warm", "child")
    with ThreadPoolExecutor(2) as pool:
        turns = [pool.submit(agent.send, f"Parent {number}") for number in range(12)]
        codes = [forked(lambda: agent.send("Child"))() for _ in range(3)]
    assert (codes, [turn.result().text for turn in turns]) == ([0] * 3, ["OK"] * 12)
    assert len(heard(agent)) == 15


def test_a_fork_while_another_thread_fills_a_cached_property_does_not_hang():
    entered, released = threading.Event(), threading.Event()

    class Slow:
        @cached_property
        def value(self):
            entered.set()
            return os.getpid() != parent or released.wait(60)

    parent = os.getpid()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: Slow().value)
        entered.wait(60)
        wait = forked(lambda: Slow().value)
        released.set()
    assert wait() == 0


def _hold_fork_and_die(options, told):
    with Memory("ada", embeddings=False, **options)._store.storage.locks.hold(MAIN):
        if not (child := os.fork()):
            time.sleep(30)
            os._exit(0)
        told.send(child)
        os._exit(0)


def test_a_child_does_not_keep_its_dead_parents_lock(memory, storage):
    hear, told = workers.processes.Pipe(duplex=False)
    workers.processes.Process(target=_hold_fork_and_die, args=(storage, told)).start()
    child = hear.recv()
    try:
        with memory._store.storage.locks.hold(MAIN, patience=10):
            os.kill(child, 0)
    finally:
        os.kill(child, signal.SIGKILL)


def test_chroma_after_a_fork_works_or_is_refused_at_once(make_agent, storage):
    agent = make_agent(model=FakeModel(default=say("OK")))
    agent.memory.archival.add("Bees like thyme")

    def use():
        assert agent.send("What do bees like?").text == "OK"
        assert agent.memory.archival.search("thyme")
        if "chroma_url" in storage:
            agent.memory.archival.add("Wasps do not")
        else:
            with pytest.raises(StorageError, match="forked"):
                agent.memory.archival.add("Wasps do not")

    assert forked(use)() == 0
    agent.memory.archival.add("Wasps do not")
    assert agent.memory.archival.count() == 2


async def test_a_cancel_that_repeats_leaves_no_lock_and_no_work_behind(make_agent):
    agent = make_agent(model=FakeModel(default=say("A reply of several words")), embeddings=False)
    await agent.asend("Warm up")
    start = time.monotonic()
    await agent.asend("How long is a turn?")
    turn, cut = time.monotonic() - start, 0
    for step in range(16):
        with anyio.move_on_after(turn * step / 16) as scope:
            async for _ in agent.astream("Hello"):
                pass
        cut += scope.cancelled_caught
        assert agent.memory._store.storage.locks.is_free(MAIN)
    assert cut
    assert (await agent.asend("Again")).stop_reason == "reply"


async def test_a_reader_that_stalls_does_not_keep_the_thread(make_agent, monkeypatch):
    monkeypatch.setattr("mempage.runtime.flow.READER_SECONDS", 0.05)
    agent = make_agent(model=FakeModel(default=say("A reply of several words")), embeddings=False)
    events = agent.astream("First")
    await anext(events)
    await asyncio.wait_for(agent.asend("Second"), 30)
    assert [event async for event in events][-1].text == "A reply of several words"
    assert heard(agent) == ["First", "Second"]


async def test_tools_that_wait_for_another_agent_take_none_of_the_loops_threads(make_agent):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    all_asking, asking = threading.Barrier(7), asyncio.Event()

    async def look_up() -> str:
        """Ends once everybody waits for it."""
        asking.set()
        while all_asking.n_waiting < 6:
            await asyncio.sleep(0.01)
        all_asking.wait()
        return "Found"

    def ask() -> str:
        """Asks the expert."""
        all_asking.wait(30)
        return expert.send("A question").text

    expert = make_agent("expert", model=FakeModel([call("look_up")], default=say("42")), tools=[look_up])
    first = asyncio.create_task(expert.asend("Hello"))
    await asking.wait()
    users = [make_agent(f"user {n}", model=FakeModel([call("ask"), say("OK")]), tools=[ask]) for n in range(6)]
    await asyncio.wait_for(asyncio.gather(first, *(user.asend("Go") for user in users)), 25)
    assert heard(expert) == ["Hello", *["A question"] * 6]


@pytest.mark.parametrize("streams", [False, True])
async def test_a_model_with_no_async_method_takes_none_of_the_loops_threads(make_agent, streams):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    all_asked = threading.Barrier(3)
    agent = make_agent(model=FakeModel(lambda _: (all_asked.wait(20), say("OK"))[1]), embeddings=False, max_retries=0)

    async def ask(thread):
        return (
            [event async for event in agent.astream("Go", thread)][-1] if streams else await agent.asend("Go", thread)
        )

    assert [reply.text for reply in await asyncio.gather(*map(ask, "abc"))] == ["OK"] * 3


async def test_a_blocking_stream_ends_when_its_reader_leaves():
    go_on, ended, read = threading.Event(), threading.Event(), []

    def source():
        try:
            for number in range(9):
                read.append(number)
                yield number
                go_on.wait(30)
        finally:
            ended.set()

    async with aclosing(each_beside(source)) as items:
        assert await anext(items) == 0
    go_on.set()
    assert ended.wait(30) and read == [0, 1]


async def test_messages_sent_at_once_are_taken_in_order(make_agent):
    agent = make_agent(model=FakeModel(default=say("OK")), embeddings=False)
    await asyncio.gather(*(agent.asend(str(number)) for number in range(12)))
    assert heard(agent) == list(map(str, range(12)))


def test_waiters_of_several_processes_are_taken_in_order(make_memory):
    # Other headers lead to the same memory through other connections and lines, as another process would have.
    locks = [make_memory(chroma_headers={"X-Worker": name})._store.storage.locks for name in "abc"]
    order = []

    def wait(number):
        with locks[number * number % 3].hold(MAIN):
            order.append(number)
            time.sleep(0.1)

    with ThreadPoolExecutor(6) as pool, locks[2].hold(MAIN):
        for number in range(6):
            pool.submit(wait, number)
            while sum(len(each._lines.get(MAIN, ())) for each in locks) <= number:
                time.sleep(0.01)
        time.sleep(0.2)
    assert order == list(range(6))


async def test_a_waiter_that_is_cancelled_or_dead_holds_up_nobody(memory, monkeypatch):
    monkeypatch.setattr("mempage.stores.locks._SILENT_SECONDS", 0.3)
    locks, db = memory._store.storage.locks, memory._store.db

    async def wait():
        async with locks.ahold(MAIN):
            pass

    async with locks.ahold(MAIN):
        waiting = asyncio.create_task(wait())
        while not (row := db.row("SELECT * FROM waiters")):
            await asyncio.sleep(0.01)
        waiting.cancel()
        with suppress(asyncio.CancelledError):
            await waiting
    db.run("INSERT INTO waiters VALUES (?, ?, ?, ?)", *row)
    await asyncio.wait_for(wait(), 20)


def test_every_wait_ends_in_an_error(make_agent, monkeypatch):
    agent = make_agent()
    monkeypatch.setattr("mempage.stores.locks.MAX_WAIT_SECONDS", 0.05)
    locks = agent.memory._store.storage.locks
    with locks.hold(MAIN), pytest.raises(ThreadBusyError, match="kept this thread busy"):
        agent.send("Hello")
    with locks.hold("scope:archive:ada"), pytest.raises(StorageError, match="has held the lock"):
        agent.memory.archival.add("A note")


def test_an_agent_per_request_embeds_its_messages(make_agent):
    embeddings = WordEmbeddings()
    for number in range(3):
        with make_agent(embeddings=embeddings) as agent:
            agent.send(f"Message {number}")
        assert f"Message {number}" in embeddings.embedded
