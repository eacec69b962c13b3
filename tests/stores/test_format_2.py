"""What format 2 stored opens whole. The scripts in data/ wrote it, and it is never written again."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.types import Command

from mempage import MemoryMiddleware
from mempage.testing import FakeModel, say
from tests.support.embeddings import WordEmbeddings

DATA = Path(__file__).parents[1] / "data"
THEN = {"timezone": "UTC", "clock": lambda: datetime(2025, 6, 2, 10, tzinfo=UTC)}


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(DATA / "format-2-more.zip", tmp_path / "old")
    return tmp_path / "old"


def book(place: str) -> str:
    """Books a table."""
    return f"Booked {place}"


def check_ada(agent):
    memory = agent.memory
    assert memory.core["human"].value.splitlines() == [
        "The user is allergic to sesame.",
        "The user wants short sentences.",
        "The user lives in York.",
    ]
    assert memory.core.history("human")[1].value == "The user lives in Leeds."
    assert memory.archival.search("thyme", tags=["garden"])[0].text == "Bees like thyme."
    assert [hit.text for hit in memory.archival.search("lives", tags=["home"])] == ["The user lives in York."]
    (ended,) = memory.archival.search("lives", tags=["home"], as_of="2024-03")
    assert (ended.text, f"{ended.time:%F} {ended.until:%F}") == ("The user lives in Leeds.", "2024-01-10 2024-07-12")
    said = memory.recall.search("Leeds")[0]
    assert (said.text, said.outdated, ended.messages) == ("I live in Leeds.", True, (said.id,))
    assert "hive 57." in memory.archival.search("Line 57 hive 57", tags=["pasted"])[0].text
    assert memory.recall.search("spare key")[0].text == "The spare key is under the blue pot."
    assert [(reminder.text, reminder.every) for reminder in agent.reminders()] == [("Water the plants", "Fri")]

    def found(text):
        return {hit.text for tier in (memory.recall, memory.archival) for hit in tier.search(text) if text in hit.text}

    hidden = {"My locker code is 4821.", "The user's locker code is 4821."}
    assert ({hit.text for hit in memory.forgotten()}, found("4821")) == (hidden, set())
    memory.restore(memory.forgotten())
    assert found("4821") == hidden


@pytest.mark.parametrize("place", ["folder", "servers"])
def test_memories_open_whole_and_waiting_turns_go_on_with_what_was_prefetched(request, make_agent, old, place):
    where = {"data_dir": old / "folder"} if place == "folder" else request.getfixturevalue("old_servers")
    model = FakeModel(default=say("Done"))
    agent = make_agent(model=model, tools=[book], require_approval=["book"], **THEN, **where)
    assert [use.args for use in agent.pending("waiting")] == [{"place": "Oak"}]
    assert agent.resume("approve", "waiting").text == "Done"
    beside_the_message = "\n".join(message.text for message in model.requests[-1].messages[1:])
    # Its stored ids start with "<", "!" and "^", in this order.
    for shown in ("under the blue pot", "allergic to sesame", "short sentences", "Booked Oak"):
        assert shown in beside_the_message
    assert "4821" not in model.requests[-1].text
    check_ada(agent)
    assert (agent.memory.core["tasks"].value, agent.memory.archival.search("shed")[0].shared) == ("Buy wax", "team")

    bob = make_agent("bob", **THEN, **where).memory
    model = FakeModel(default="Done")
    middleware = [MemoryMiddleware("bob", embeddings=WordEmbeddings(), **THEN, **where)]
    middleware.append(HumanInTheLoopMiddleware({"book": True}))
    app = create_agent(model, [book], middleware=middleware, checkpointer=bob.checkpointer)
    app.invoke(Command(resume={"decisions": [{"type": "approve"}]}), {"configurable": {"thread_id": "app"}})
    assert "goats near the old mill" in model.requests[-1].text and "Booked Mill" in model.requests[-1].text
    middleware[0].close()

    # The two share a pool, whose vectors are still there, each under its owner.
    for memory, text in ((agent.memory, "Bees like thyme."), (bob, "Goats eat brambles.")):
        store = memory._store
        near = store.storage.vectors.nearest(store.scope("archive"), store.embedder.query(text), 100)
        assert memory.archival.get(max(near, key=near.get)).text == text
        assert len(near) == store.scope("archive").size
    agent.memory.erase()
    assert bob.reindex().passages == 1


def test_an_export_loads(make_agent, make_memory, old):
    make_memory(**THEN).load(old / "ada.jsonl")
    check_ada(make_agent(**THEN))


@pytest.mark.parametrize("source", ["folder", "export"])
def test_facts_forgetting_reminders_and_small_agents_vectors_open_whole(make_agent, data_dir, source):
    shutil.unpack_archive(DATA / "format-2.zip", data_dir)
    agent = make_agent("ada" if source == "folder" else "copy", context_window=4096)
    memory = agent.memory
    if source == "export":
        memory.load(data_dir / "export.jsonl")
    assert memory.archival.search("live", as_of="2024-03")[0].text == "I live in Leeds."
    assert memory.recall.search("Leeds")[0].outdated
    assert memory.archival.search("thyme", tags=["garden"])[0].text == "Bees like thyme."
    assert memory.recall.search("spare key")[0].text == "The spare key is under the blue pot."
    assert [hit.text for hit in memory.forgotten()] == ["My code is 4821."] * 2
    assert [reminder.text for reminder in agent.reminders()] == ["Water the plants"]
    assert agent.learn().messages == (source == "folder")
    if source == "folder":
        agent.resume("approve", "paused")
        assert memory.core["human"].value == "Name: Ada\nI moved to York.\nI like tea."


@pytest.mark.parametrize("source", ["folder", "export"])
def test_facts_with_no_subject_or_quote_are_listed_corrected_and_forgotten(make_memory, data_dir, source):
    shutil.unpack_archive(DATA / "format-2.zip", data_dir)
    memory = make_memory("ada" if source == "folder" else "copy")
    if source == "export":
        memory.load(data_dir / "export.jsonl")
    (leeds,), (york,) = memory.facts.list(topic="home", as_of="2024-03"), memory.facts.list(topic="home")
    assert (leeds.replaced_by, memory.recall.get(york.message).text) == (york.id, "I moved to York.")
    bath = memory.facts.correct(york.id, "I live in Bath.")
    assert memory.core["human"].value == "Name: Ada\nI live in Bath."
    memory.forget([leeds, bath])
    assert "Leeds" not in repr([memory.recall.search("Leeds"), memory.facts.list(changed_since="2000")])
    assert memory.core["human"].value == "Name: Ada"
    memory.restore(memory.forgotten())
    assert (memory.facts.list(topic="home"), memory.forgotten()) == ([bath], [])
