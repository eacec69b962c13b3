"""The data folder: its checkpointer, its format, its index and its failures."""

import os
import shutil
import stat
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from langchain_core.messages import AIMessage, ChatMessage, ToolMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver

from mempage import Memory, build_graph, errors
from mempage.stores.checkpoints.values import Values
from mempage.stores.vectors import SMALL
from mempage.testing import FakeModel, call, say
from tests.support.clocks import clock_ahead
from tests.support.embeddings import BrokenEmbeddings, WordEmbeddings
from tests.support.sizes import short_and_long
from tests.support.stored import behind_the_back, stored_bytes

FILLER = "We walked along the river and talked about nothing much, until the light began to fade. "


async def test_the_checkpointer_passes_the_conformance_suite(make_memory, tmp_path):
    folders = (tmp_path / str(number) for number in range(100))

    @checkpointer_test(name="mempage")
    async def saver():
        yield make_memory(data_dir=next(folders)).checkpointer

    report = await validate(saver)
    assert report.passed_all_base(), report.to_dict()


def test_any_value_comes_back_from_a_checkpoint_as_a_fresh_equal_object(memory):
    deep = []
    for _ in range(60):
        deep = [deep]
    values = {
        "messages": [
            AIMessage("", tool_calls=call("f", x=0).tool_calls),
            ToolMessage("", tool_call_id="1", artifact=0),
        ],
        "others": [ChatMessage("hi", role="critic"), {1: b"x"}, {"a"}, datetime.now(UTC), "x" * 500, -(2**62), deep],
        "small": [{"at": datetime.now(UTC)}, [uuid.uuid4()], [{1: 2}], [Decimal(1)]],
    }
    checkpoint = empty_checkpoint() | {"channel_values": values}
    config = memory.checkpointer.put({"configurable": {"thread_id": "t"}}, checkpoint, {}, {})
    memory.checkpointer.get(config)["channel_values"]["messages"][0].content = "changed in place"
    assert memory.checkpointer.get(config) == checkpoint


def test_a_value_changed_in_place_is_stored_anew_and_the_old_one_stays(memory):
    saver, message, note = memory.checkpointer, AIMessage(FILLER, id="1"), {"text": FILLER, "seen": []}
    config, stored = {"configurable": {"thread_id": "t"}}, []
    for number in range(3):
        message.response_metadata["round"] = number
        note["seen"].append(number)
        checkpoint = empty_checkpoint() | {"channel_values": {"all": [message, note]}}
        stored.append(config := saver.put(config, checkpoint, {}, {"all": number}))
    loaded = [saver.get(config)["channel_values"]["all"] for config in stored]
    assert [(m.response_metadata["round"], n["seen"]) for m, n in loaded] == [(0, [0]), (1, [0, 1]), (2, [0, 1, 2])]


def test_a_reader_in_the_middle_of_a_rewrite_keeps_no_old_value(memory):
    saver, config = memory.checkpointer, {"configurable": {"thread_id": "t"}}
    saver.put(config, empty_checkpoint() | {"channel_values": {"note": AIMessage(FILLER)}}, {}, {})
    reads = []

    def change(value):
        reads.append(reads or saver.get(config))
        return value.replace("river", "road") if isinstance(value, str) else value

    saver.rewrite("t", change)
    assert "river" in str(reads[0])
    assert "river" not in str(saver.get(config))


def test_checkpoints_store_each_message_summary_and_prompt_once(make_agent, data_dir):
    summaries = (f"Summary number {number}. {FILLER}" for number in range(99))
    model = FakeModel(default=say("OK"), summary=lambda _: next(summaries))
    agent = make_agent(model=model, context_window=4096)
    for number in range(30):
        agent.send(f"Message number {number}. {FILLER}")
    stored = stored_bytes(data_dir, "checkpoint")
    assert {stored.count(f"Message number {number}.".encode()) for number in range(30)} == {1}
    # Once by itself, and once inside the system prompt that shows it.
    assert stored.count(b"Summary number 0.") == 2
    assert stored.count(b"Answer each message with send_message") == len(model.summary_requests) + 1


def test_reindex_rebuilds_the_index_from_checkpoints_and_chroma_alone(make_agent, storage, data_dir):
    agent = make_agent(context_window=4096)
    agent.memory.recall.add([("user", f"Imported remark {number} about otters") for number in range(30)])
    for number in range(20):
        agent.send(f"I like otter number {number}. {FILLER}")
    latest = next(agent.memory.checkpointer.list(None))
    thread = {"configurable": {"thread_id": latest.config["configurable"]["thread_id"]}}
    earlier = [state for state in agent.graph.get_state_history(thread) if not state.next][2]
    agent.graph.invoke({"messages": ["An otter on the live branch"]}, earlier.config)
    agent.memory.archival.add([f"Otters eat {food}" for food in ("fish", "crabs")], tags=["diet"])

    def everything(agent):
        memory = agent.memory
        found = memory.recall.search("otter river", 30), memory.archival.search("otters", tags=["diet"])
        hits = [[(hit.id, hit.text, hit.time) for hit in some] for some in found]
        return hits, memory.recall.messages("main", internal=True), agent.context().system, agent.context().tokens

    before = everything(agent)
    agent.close()
    tables = ("messages", "passages", "passage_tags", "tag_counts")
    wipes = [f"INSERT INTO {table}_words ({table}_words) VALUES ('delete-all')" for table in tables[:2]]
    behind_the_back(data_dir, *(f"DELETE FROM {table}" for table in tables), *wipes)

    agent = make_agent(context_window=4096)
    assert agent.memory.recall.search("otter") == []
    assert agent.memory.reindex().kept_threads == ()
    assert everything(agent) == before


def test_reindex_keeps_a_thread_whose_checkpoints_are_elsewhere(memory, storage):
    graph = build_graph(model="offline", checkpointer=InMemorySaver(), embeddings=WordEmbeddings(), **storage)
    graph.invoke({"messages": ["The otter is called Pip"]}, {"configurable": {"thread_id": "t", "agent_id": "ada"}})
    assert memory.reindex().kept_threads == ("t",)
    assert memory.recall.search("otter")[0].text == "The otter is called Pip"


@pytest.mark.skipif(os.name == "nt", reason="Windows has no permission bits")
def test_a_data_folder_is_private(make_agent, data_dir):
    agent = make_agent()
    agent.send("Remember that bees like thyme")
    for path in (data_dir, *data_dir.iterdir()):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(errors.StorageError, match=r"Cannot write to the data folder .*file.*MEMPAGE_HOME"):
        Memory("ada", data_dir=tmp_path / "file" / "data")


@short_and_long("rounds", 6, 12)
def test_a_full_disk_is_a_clear_error_and_harms_nothing(make_agent, rounds):
    agent = make_agent(model=FakeModel(default=say("OK")), embeddings=False)
    db, acknowledged = agent.memory._store.db, []
    for spare in range(0, 12, 12 // rounds):
        db.run(f"PRAGMA max_page_count = {db.value('PRAGMA page_count') + spare}")
        with pytest.raises(errors.StorageError, match="disk may be full"):
            for _ in range(500):
                message = os.urandom(700).hex()
                agent.send(message)
                acknowledged.append(message)
        db.run("PRAGMA max_page_count = 1000000")
        assert agent.send("Room again").text == "OK"
    assert acknowledged
    agent.memory.reindex()
    assert set(acknowledged) <= {message.text for message in agent.memory.recall.messages()}


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), errors.StorageError("The server is gone.")])
def test_what_stops_the_reading_of_a_checkpoint_is_raised_as_it_is(make_agent, monkeypatch, failure):
    def fail(*_):
        raise failure

    agent = make_agent(model=FakeModel(default=say("Noted.")))
    agent.send(FILLER)
    monkeypatch.setattr(Values, "_body", fail)
    with pytest.raises(type(failure)) as raised:
        agent.memory.reindex()
    assert raised.value is failure


def test_a_damaged_database_is_named_and_left_as_it_is(make_memory, data_dir):
    make_memory().close()
    (data_dir / "mempage.sqlite3").write_bytes(b"not a database" * 500)
    with pytest.raises(errors.StorageError, match=r"mempage\.sqlite3.*damaged"):
        make_memory()
    assert (data_dir / "mempage.sqlite3").read_bytes() == b"not a database" * 500


@pytest.mark.parametrize(
    "damage", [lambda path: path.write_bytes(b"junk" * 999), lambda path: shutil.rmtree(path.parent)]
)
def test_damaged_vectors_harm_one_archive_and_reindex_mends_them(
    make_agent, make_memory, data_dir, damage, monkeypatch
):
    monkeypatch.setitem(SMALL, "archive", 0)
    with make_memory() as memory:
        memory.archival.add("Bees like thyme")
    (chroma,) = data_dir.glob("chroma/archive-*/chroma.sqlite3")
    damage(chroma)
    make_memory("bob").archival.add("Unharmed")
    agent = make_agent()
    assert "thyme" in agent.send("What do bees like?").text
    with pytest.raises(errors.StorageError, match="reindex"):
        agent.memory.archival.add("Wasps do not")
    agent.memory.reindex()
    agent.memory.archival.add("Wasps do not")
    assert agent.memory.archival.count() == 2


def test_a_clock_that_is_set_back_loses_no_turn(make_agent):
    agent = make_agent(model=FakeModel(default=say("OK")))
    with clock_ahead(600):
        agent.send("One")
    agent.send("Two")
    agent.send("Three")
    assert next(agent.memory.checkpointer.list(None)).checkpoint["channel_values"]["messages"][-2].text == "One"
    assert [message.text for message in agent.memory.recall.messages()[::2]] == ["One", "Two", "Three"]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda memory: memory.archival.add({"text": "x"}),
        lambda memory: memory.archival.add(None),
        lambda memory: memory.archival.delete(7),
        lambda memory: memory.recall.add(("user", "a pair")),
        lambda memory: memory.recall.add(None),
    ],
)
def test_a_wrong_shape_is_refused_and_not_stored(memory, mistake):
    with pytest.raises(errors.InputError):
        mistake(memory)
    assert (memory.threads(), memory.archival.count()) == ([], 0)


def test_a_pickled_checkpoint_value_is_refused(memory):
    with pytest.raises(NotImplementedError):
        memory.checkpointer.serde.loads_typed(("pickle", b"\x80\x04K\x01."))


def test_a_copy_of_the_folder_is_a_backup(make_agent, data_dir, tmp_path):
    with make_agent() as agent:
        agent.send("My name is Ada")
        agent.memory.archival.add("Bees like thyme")
    shutil.copytree(data_dir, tmp_path / "backup")
    shutil.rmtree(data_dir)
    restored = make_agent(data_dir=tmp_path / "backup")
    assert "Ada" in restored.send("What is my name?").text
    assert restored.memory.archival.search("bees")[0].text == "Bees like thyme"


def test_blocks_are_versioned_snapshots(memory):
    first = memory.core.set("human", "One")
    memory.core.set("human", "Two", expected_version=first.version)
    with pytest.raises(errors.ConflictError, match="version 3"):
        memory.core.set("human", "Three", expected_version=first.version)
    with pytest.raises(errors.InputError, match="limit is 2000"):
        memory.core.set("human", "x" * 2001)
    with pytest.raises(KeyError, match="The blocks are"):
        memory.core["nobody"]
    assert first.value == memory.core.revert("human", first.version).value == "One"
    assert memory.core.set("notes", "x" * 3000, limit=5000).version == 1


@pytest.mark.parametrize("off", [True, False], ids=["off", "unreachable"])
def test_passages_wait_for_their_vectors_and_are_found_by_keywords_meanwhile(make_memory, off):
    lacking = WordEmbeddings()
    lacking.embed_query = BrokenEmbeddings().embed_query
    first, without = make_memory().archival, make_memory(embeddings=False if off else lacking).archival
    early = without.add("Goats eat thistles")
    edited, tagged = first.add(["Cats purr", "Bees hum"])
    without.update(edited, "Cats hiss")
    without.update(tagged, tags=["insects"])
    without.delete(without.add("Soon gone"))
    assert without.add("Goats eat thistles", ["farm"]) == early
    assert [without.search(word)[0].id for word in ("thistles", "hiss", "hum")] == [early, edited, tagged]
    make_memory(embeddings=False).reindex()
    assert (without.get(edited).text, without.get(tagged).tags) == ("Cats hiss", ("insects",))

    store = make_memory(embeddings=(embeddings := WordEmbeddings()))._store
    for _ in range(2):
        store.archival.catch_up()
    assert embeddings.embedded == ["Cats hiss", "Goats eat thistles"]
    (held,) = store.storage.vectors.pages(store.scope("archive"), "documents")
    assert sorted(held["documents"]) == ["Bees hum", "Cats hiss", "Goats eat thistles"]
