"""What was acknowledged is on the disk: a power cut leaves only what had been synced."""

import os
import shutil

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from mempage import MemoryMiddleware, build_graph
from mempage.testing import FakeModel, call, say
from tests.support.tutor import tutor


@pytest.fixture
def disk(data_dir, monkeypatch):
    """The length of the write-ahead log at each sync, and a check that nothing has been written since the last."""

    class Disk(list):
        def syncs_in(self, write):
            self.clear()
            write()
            assert self[-1:] == [log.stat().st_size]
            return len(self)

    def fsync(descriptor):
        if log.exists() and os.path.samestat(os.fstat(descriptor), log.stat()):
            synced.append(log.stat().st_size)

    log, synced = data_dir / "mempage.sqlite3-wal", Disk()
    monkeypatch.setattr(os, "fsync", fsync)
    return synced


@pytest.fixture
def agent(make_agent):
    save = call("core_memory_save", section="human", memory="Likes tea")
    model = FakeModel([save, say("OK")], default=say("OK"), summary='{"facts": []}')
    agent = make_agent(model=model, embeddings=False, require_approval=["core_memory_save"])
    # So that the log only grows.
    agent.memory._store.db.run("PRAGMA wal_autocheckpoint = 0")
    return agent


async def test_a_turn_syncs_once_at_its_end(agent, disk, data_dir, tmp_path, make_memory):
    assert disk.syncs_in(lambda: agent.send("I like tea")) == 1
    assert disk.syncs_in(lambda: agent.resume("approve")) == 1
    assert disk.syncs_in(lambda: list(agent.stream("Hello"))) == 1
    disk.clear()
    await agent.asend("Goodbye")
    (length,) = disk
    agent.memory._store.db.run("DELETE FROM messages")
    shutil.copytree(data_dir, tmp_path / "after", ignore=shutil.ignore_patterns("*-shm"))
    os.truncate(tmp_path / "after" / "mempage.sqlite3-wal", length)
    after = make_memory(data_dir=tmp_path / "after", embeddings=False)
    assert [message.text for message in after.recall.messages()][-2:] == ["Goodbye", "OK"]
    assert (
        after.checkpointer.get(next(after.checkpointer.list(None)).config)["channel_values"]["messages"][-1].text
        == "OK"
    )


def test_every_write_syncs_before_it_returns(agent, disk, tmp_path):
    memory = agent.memory
    (tmp_path / "notes.txt").write_text("Bees hum", encoding="utf-8")
    for write in (
        lambda: memory.core.set("notes", "One"),
        lambda: memory.core.append("notes", "Two"),
        lambda: memory.core.revert("notes", 1),
        lambda: memory.core.delete("notes"),
        lambda: memory.core.attach("tasks", shared="team"),
        lambda: memory.core.detach("tasks"),
        lambda: memory.archival.attach("team"),
        lambda: memory.archival.detach("team"),
        lambda: memory.archival.add("Goats"),
        lambda: memory.archival.update(memory.archival.search("goats")[0].id, "Sheep"),
        lambda: memory.facts.correct(memory.facts.list()[0].id, "Lambs"),
        lambda: memory.archival.ingest(tmp_path / "notes.txt"),
        lambda: memory.forget(memory.archival.search("lambs")),
        lambda: memory.restore(memory.forgotten()),
        lambda: agent.remind("every day", "Water the plants"),
        lambda: agent.cancel_reminder(agent.reminders()[0].id),
        memory.reindex,
    ):
        assert disk.syncs_in(write) == 1
    memory.export(tmp_path / "ada.jsonl")
    assert disk.syncs_in(lambda: memory.recall.add([("user", "I keep bees")]))
    assert disk.syncs_in(lambda: memory.load(tmp_path / "ada.jsonl", overwrite=True))


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize("kind", ["graph", "middleware"])
def test_an_apps_turn_syncs_at_its_end(agent, disk, storage, kind, ours):
    saver, model = agent.memory.checkpointer if ours else InMemorySaver(), FakeModel(default="OK")
    if kind == "graph":
        app = build_graph(model=model, checkpointer=saver, embeddings=False, **storage)
    else:
        app = create_agent(model, middleware=[MemoryMiddleware("ada", embeddings=False, **storage)], checkpointer=saver)
    config = {"configurable": {"thread_id": "t", "agent_id": "ada"}}
    assert disk.syncs_in(lambda: app.invoke({"messages": ["Hello"]}, config)) <= 2


@pytest.mark.parametrize("pauses", [True, False])
async def test_a_turn_within_a_parent_graph_syncs_when_it_pauses_or_hands_off(agent, disk, storage, pauses):
    def transfer() -> Command:
        """Hands over."""
        return Command(graph=Command.PARENT, goto="billing")

    options = {"tools": [transfer], "require_approval": ["transfer"] * pauses, "embeddings": False, **storage}
    front = build_graph("ada", model=FakeModel(default=call("transfer")), **options)
    parent = StateGraph(MessagesState).add_node("front", front).add_node("billing", lambda _: {})
    app = parent.add_edge(START, "front").compile(InMemorySaver())
    assert disk.syncs_in(lambda: app.invoke({"messages": ["Hello"]}, {"configurable": {"thread_id": "1"}}))
    disk.clear()
    await app.ainvoke({"messages": ["Hello"]}, {"configurable": {"thread_id": "2"}})
    assert disk


@pytest.mark.parametrize("kind", ["agent", "middleware"])
def test_learning_on_request_syncs_before_it_returns(agent, disk, storage, make_agent, kind):
    agent.memory.recall.add([("user", "I keep bees.")])
    options = {"learning_model": tutor({"bees": "The user keeps bees."}), "embeddings": False}
    learner = make_agent(**options) if kind == "agent" else MemoryMiddleware("ada", **options, **storage)
    assert disk.syncs_in(learner.learn)
    assert agent.memory.facts.list()
