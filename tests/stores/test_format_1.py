"""What version 0.1.0 stored opens whole. The scripts in data/ wrote it, and it is never written again."""

import hashlib
import shutil
import zipfile
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langgraph.types import interrupt

from mempage import MemoryMiddleware
from mempage.errors import StorageError
from mempage.stores.checkpoints import format as checkpoint_format
from mempage.stores.checkpoints import values
from mempage.stores.postgres import format_1
from mempage.stores.sql import codec
from mempage.testing import FakeModel, say
from tests.support.embeddings import WordEmbeddings
from tests.support.stored import every_byte

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(DATA / "format-1-more.zip", tmp_path / "old")
    return tmp_path / "old"


def test_the_frozen_tables_are_as_they_were():
    names = "\n".join(checkpoint_format._NAMES[:36]).encode()
    assert hashlib.sha256(names).hexdigest()[:16] == "92ab55691043d0b2"
    assert hashlib.sha256(codec._DICTIONARY.as_bytes()).hexdigest()[:16] == "2f30241294234da4"
    kinds = [kind.__name__.removesuffix("Message") for kind in values._MESSAGE_TYPES[:5]]
    assert kinds == ["Human", "AI", "System", "Tool", "Remove"]


def test_a_folder_of_format_1_opens_whole(make_agent, data_dir):
    """tests/data/make_folder.py wrote it. It is never written again: a new format gets a new file."""
    with zipfile.ZipFile(Path(__file__).parents[1] / "data" / "format-1.zip") as archive:
        archive.extractall(data_dir)
    model = FakeModel(default=say("Still here"))
    agent = make_agent(model=model, context_window=4096)
    memory = agent.memory
    assert [version.value for version in memory.core.history("human")] == ["", "Name: Ada"]
    assert (memory.core["tasks"].value, memory.core["tasks"].shared) == ("Buy wax", "team")
    assert memory.archival.search("thyme", tags=["garden"])[0].text == "Bees like thyme."
    assert memory.archival.search("shed")[0].shared == "team"
    assert memory.recall.search("杭州")[0].thread == "import"
    assert memory.recall.search("spare key")[0].text == "The spare key is under the blue pot."
    assert "Topics" in agent.context().summary
    messages = memory.recall.messages(internal=True)
    assert memory.reindex().kept_threads == ()
    assert memory.recall.messages(internal=True) == messages
    assert agent.send("Hello").text == "Still here"
    assert "Day 11" in model.requests[0].text
    agent.resume("approve", "paused")
    assert memory.core["human"].value == "Name: Ada\nI like tea."


def check_ada(agent):
    memory = agent.memory
    assert [version.value for version in memory.core.history("human")] == ["", "Name: Ada"]
    assert memory.archival.search("thyme", tags=["garden"])[0].text == "Bees like thyme."
    assert memory.recall.search("杭州")[0].thread == "import"
    assert memory.recall.search("spare key")[0].text == "The spare key is under the blue pot."
    assert "Topics" in agent.context().summary
    assert len([message for message in memory.recall.messages("main") if message.role == "user"]) == 8


@pytest.mark.parametrize("place", ["folder", "servers"])
def test_every_kind_of_thread_goes_on(request, make_agent, old, place, monkeypatch):
    def book(room: str) -> str:
        """Books a room."""
        raise AssertionError("It ran before the pause.")

    def ask(question: str) -> str:
        """Asks a person."""
        return f"They said {interrupt(question)}"

    where = {"data_dir": old / "folder"} if place == "folder" else request.getfixturevalue("old_servers")
    if place == "servers":
        moves = [format_1._move] * 30
        with monkeypatch.context() as patch, pytest.raises(StorageError, match="Cut short"):
            patch.setattr(format_1, "_move", lambda *args: moves.pop()(*args) if moves else cut_short())
            make_agent(**where)
    model = FakeModel(default=say("Still here"))
    agent = make_agent(model=model, context_window=4096, tools=[book, ask], **where)
    memory, store = agent.memory, agent.memory._store
    check_ada(agent)
    for kind in ("recall", "archive"):
        assert max(
            store.storage.vectors.nearest(store.scope(kind), store.embedder.query("Bees like thyme."), 1).values()
        )

    assert agent.resume("noon", "parallel").text == "Still here"
    assert [m.text for m in model.requests[-1].messages if m.type == "tool"] == ["Booked Oak", "They said noon"]
    agent.resume("approve", "approval")
    assert memory.core["human"].value == "Name: Ada\nI like tea."
    messages = memory.recall.messages("main", internal=True)
    store.db.run("UPDATE messages SET body = ? WHERE scope = ?", codec.encode({}), store.scope().id)
    assert memory.reindex().kept_threads == ()
    assert memory.recall.messages("main", internal=True) == messages
    agent.send("Hello")
    assert "Day 5" in model.requests[-1].text

    model = FakeModel(default="Goats.")
    middleware = MemoryMiddleware("bob", embeddings=WordEmbeddings(), **where)
    app = create_agent(model, middleware=[middleware], checkpointer=memory.checkpointer)
    app.invoke({"messages": ["What do I keep?"]}, {"configurable": {"thread_id": "app"}})
    middleware.close()
    assert "Keeps goats" in model.requests[-1].system
    heard = [m.text for m in make_agent("bob", **where).memory.recall.messages("app") if m.role != "tool"]
    assert heard == ["I keep goats.", "Noted.", "What do I keep?", "Goats."]


def cut_short():
    raise StorageError("Cut short")


def test_an_old_agent_is_erased_from_an_old_folder(make_memory, old):
    assert b"spare" in every_byte(old / "folder")
    make_memory(data_dir=old / "folder").erase()
    assert not [word for word in (b"spare", b"thyme", b"cloudi") if word in every_byte(old / "folder")]


def test_the_default_embedder_still_fits_its_old_vectors(make_memory, old):
    memory = make_memory(data_dir=old / "default", embeddings=None)
    assert memory.archival.search("Where does my dog rest?")[0].text == "The puppy sleeps in the kitchen."
    assert memory.recall.search("puppy")[0].text == "My dog is called Biscuit."


def test_an_export_loads(make_agent, make_memory, old):
    make_memory().load(old / "ada.jsonl")
    check_ada(make_agent(context_window=4096))
