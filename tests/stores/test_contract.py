"""What holds on every back end: a data folder, and Postgres with a Chroma server."""

import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from langchain_core.messages import HumanMessage

import mempage
from mempage.errors import ConflictError, EmbedderMismatchError, InputError, ProviderError
from mempage.stores.sql import codec
from mempage.stores.vectors import SMALL
from mempage.testing import FakeModel, call, say
from tests.support.embeddings import WordEmbeddings
from tests.support.sizes import short_and_long
from tests.support.stored import behind_the_back

SECRET = "zq7xk4vault"
HISTORY = [
    {"id": "bees", "role": "user", "content": "I started keeping bees on the roof.", "time": "2024-03-01T10:00:00Z"},
    {"id": "honey", "role": "assistant", "content": "Expect honey in August.", "time": "2024-03-01T10:01:00Z"},
    {"id": "code", "role": "user", "content": "My locker code is 7f3a-91bc.", "time": "2024-05-02T09:00:00Z"},
    {"id": "nuts", "role": "user", "content": "我对花生过敏，不能吃宫保鸡丁。", "time": "2024-07-03T09:00:00Z"},
    {"id": "city", "role": "user", "content": "我下个月搬到成都工作。", "time": "2024-09-04T09:00:00Z"},
]


@pytest.fixture
def storage(either_storage):
    return either_storage


@pytest.fixture
def sql(storage, closing):
    """Runs a statement behind mempage's back."""
    if "database_url" in storage:
        import psycopg

        connection = closing(psycopg.connect(storage["database_url"], autocommit=True, options="-csearch_path=mempage"))

    def run(statement):
        if "database_url" in storage:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []
        return behind_the_back(storage["data_dir"], statement)

    return run


@pytest.fixture
def holders(request, storage, sql):
    """The tables and collections in which a query finds a text, compressed or not."""

    def readable(value):
        if isinstance(value, bytes) and value[:1] == b"\1":
            try:
                return repr(codec.decompress(value))
            except mempage.MempageError:
                pass
        return repr(value)

    def find(text):
        if "database_url" in storage:
            tables = sql("SELECT tablename FROM pg_tables WHERE schemaname = 'mempage'")
            collections = request.getfixturevalue("servers").collections(storage)
            found = {"chroma" for collection in collections if text in repr(collection.get())}
            samples = sql("SELECT most_common_vals::text, histogram_bounds::text FROM pg_stats")
            assert text not in repr(samples) and text.encode().hex() not in repr(samples)
            sql("ANALYZE " + ", ".join(table for (table,) in tables))
        else:
            tables = sql("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")
            files = (path for path in (storage["data_dir"] / "chroma").rglob("*") if path.is_file())
            found = {"chroma" for path in files if text.encode() in path.read_bytes()}
        return found | {
            table
            for (table,) in tables
            if any(text in readable(value) for row in sql(f"SELECT * FROM {table}") for value in row)
        }

    return find


def echo():
    return FakeModel(lambda request: say("Re: " + request.last.text.partition("\n")[0]))


def spoken(memory, thread="main"):
    return [m.text for m in memory.recall.messages(thread) if m.role in ("user", "assistant")]


def ids(hits):
    return [hit.id for hit in hits]


def test_a_turn_is_answered_and_recalled(make_agent):
    model = FakeModel([call("core_memory_save", section="human", memory="Name: Ada"), say("Hello, Ada."), say("Yes.")])
    agent = make_agent(model=model)
    assert agent.send("I am Ada.").text == "Hello, Ada."
    agent.send("Still there?")
    assert "Name: Ada" in model.requests[-1].text
    assert spoken(agent.memory) == ["I am Ada.", "Hello, Ada.", "Still there?", "Yes."]


async def test_async_turns_queue_on_a_thread_and_overlap_between_threads(make_agent):
    agent = make_agent(model=echo())
    replies = await asyncio.gather(*(agent.asend(f"note {n}", thread=f"t{n % 3}") for n in range(12)))
    assert [reply.text for reply in replies] == [f"Re: note {n}" for n in range(12)]
    for thread in range(3):
        said = spoken(agent.memory, f"t{thread}")
        assert sorted(said[::2]) == sorted(f"note {n}" for n in range(thread, 12, 3))
        assert said[1::2] == [f"Re: {text}" for text in said[::2]]


def test_a_message_sent_again_is_answered_once(make_agent):
    agent = make_agent(model=FakeModel([RuntimeError("lost"), say("First."), RuntimeError("lost"), say("Second.")]))
    with pytest.raises(ProviderError):
        agent.send("One", id="1")
    assert [agent.send("One", id="1").text for _ in range(2)] == ["First.", "First."]
    with pytest.raises(ProviderError):
        agent.send("Two", id="2")
    assert agent.send("One", id="1").text == "First."
    assert agent.send("Two", id="2").text == "Second."
    assert spoken(agent.memory) == ["One", "First.", "Two", "Second."]


def test_a_turn_that_failed_halfway_shares_the_next_reply(make_agent):
    agent = make_agent(model=FakeModel([call("conversation_search"), RuntimeError("lost"), say("Both.")]))
    with pytest.raises(ProviderError):
        agent.send("One", id="1")
    assert [agent.send("Two", id="2").text, agent.send("One", id="1").text] == ["Both.", "Both."]


def test_odd_text_and_names_are_kept(make_agent):
    name, text = "🙂'%s?\\" + "界" * 490, "100% of $1 ? '; -- \\ \0 %(x)s"
    model = FakeModel([call("core_memory_save", section="human", memory=text), say(text)])
    agent = make_agent(name, model=model)
    assert agent.send(text, thread=name, id=name, config={"metadata": {"note": text}}).text == text
    assert spoken(agent.memory, name) == [text, text]
    assert agent.memory.threads() == [name]
    passage = agent.memory.archival.add(text, tags=[name])
    assert ids(agent.memory.archival.search(text, tags=[name])) == [passage]
    with pytest.raises(InputError):
        agent.memory.archival.get("\0")


def test_compaction_keeps_evicted_messages_in_recall(make_agent):
    model = FakeModel(default=say("Noted."), summary="They listed parcels.")
    agent = make_agent(model=model, context_window=4000, prefetch=False)
    agent.send("The gate opens with marmalade.")
    for n in range(10):
        agent.send(f"Parcel {n} " + "is heavy and brown " * 40)
    assert "They listed parcels." in model.requests[-1].system
    assert "marmalade" not in model.requests[-1].text
    assert agent.memory.recall.search("marmalade")[0].text == "The gate opens with marmalade."
    assert len(spoken(agent.memory)) == 22


def test_another_process_goes_on_where_this_one_stopped(make_agent, storage):
    model = FakeModel(default=say("Fine."))
    agent = make_agent(model=model, embeddings=False)
    agent.send("The cat is called Miso.")
    script = """
import json, sys, mempage
from mempage.stores.vectors import SMALL
from mempage.testing import FakeModel
model = FakeModel(lambda request: "Miso!" if "called Miso" in request.text else "No idea.")
agent = mempage.Agent("ada", model=model, embeddings=False, prefetch=False, **json.loads(sys.argv[1]))
agent.send("What is the cat called?")
agent.memory.core.set("human", "Has a cat")
"""
    subprocess.run([sys.executable, "-c", script, json.dumps(storage, default=str)], check=True)
    agent.send("Thanks.")
    assert "Miso!" in model.requests[-1].text
    assert "Has a cat" in model.requests[-1].text


def test_a_fork_becomes_the_live_branch(make_memory, storage):
    memory, model = make_memory(), echo()
    graph = mempage.build_graph(model=model, checkpointer=memory.checkpointer, embeddings=False, **storage)
    invoke, config = partial(graph.invoke, context={"agent_id": "ada"}), {"configurable": {"thread_id": 7}}
    invoke({"messages": ["start"]}, config)
    fork = graph.get_state(config).config
    left = invoke({"messages": ["go left"]}, config)["messages"]
    left_end = graph.get_state(config).config
    right = invoke({"messages": ["go right"]}, fork)["messages"]
    assert [m.text for m in right] == ["start", "Re: start", "go right", "Re: go right"] == spoken(memory, "7")
    assert "go left" not in model.requests[-1].text
    assert not [hit for hit in memory.recall.search("left") if "left" in hit.text]
    assert graph.get_state(left_end).values["messages"] == left
    graph.update_state(config, {"messages": [HumanMessage("go up", id=right[2].id)]})
    invoke({"messages": ["and then"]}, config)
    assert "go up" in spoken(memory, "7")
    assert "go right" not in spoken(memory, "7")


def test_a_long_history_is_listed_whole(make_agent):
    agent = make_agent(model=echo())
    for n in range(20):
        agent.send(f"note {n}")
    saver = agent.memory.checkpointer
    config = {"configurable": {"thread_id": next(saver.list(None)).config["configurable"]["thread_id"]}}
    steps = [saved.metadata["step"] for saved in saver.list(config)]
    assert len(steps) > 110
    assert steps == list(range(steps[0], -2, -1))
    assert [saved.metadata["step"] for saved in saver.list(config, limit=105)] == steps[:105]


@pytest.mark.parametrize(("decision", "sent"), [("approve", ["Bob"]), ("reject", [])])
def test_an_approval_waits_for_another_agent_object(make_agent, decision, sent):
    mailed = []

    def mail(to: str) -> str:
        """Send a mail."""
        mailed.append(to)
        return "Sent"

    make = partial(make_agent, tools=[mail], require_approval=["mail"])
    with make(model=FakeModel([call("mail", to="Bob")])) as first:
        assert first.send("Mail Bob.").stop_reason == "interrupted"
    second = make(model=FakeModel([say("Settled.")]))
    assert [use.args for use in second.pending()] == [{"to": "Bob"}]
    assert second.resume(decision).text == "Settled."
    assert mailed == sent
    assert second.pending() == []


def test_blocks_keep_versions_and_refuse_stale_writes(memory):
    first = memory.core.set("human", "Likes tea")
    memory.core.set("human", "Likes coffee", expected_version=first.version)
    with pytest.raises(ConflictError):
        memory.core.set("human", "Likes milk", expected_version=first.version)
    with pytest.raises(InputError):
        memory.core.set("human", "x" * 2001)
    memory.core.revert("human", first.version)
    assert [v.value for v in memory.core.history("human")] == ["", "Likes tea", "Likes coffee", "Likes tea"]


def test_concurrent_writers_lose_nothing(make_memory):
    def write(writer):
        memory = make_memory(f"agent {writer % 2}")
        memory.core.attach("tasks", shared="team")
        memory.archival.attach("team")
        for n in range(5):
            memory.core.append("tasks", f"{writer}.{n}")
            memory.core.append("human", f"{writer}.{n}")
        memory.archival.add([f"From writer {writer}", "From everyone"], tags=["log"], shared="team")
        return memory

    with ThreadPoolExecutor(12) as pool:
        memory, *_ = pool.map(write, range(12))
    assert sorted(memory.core["tasks"].value.split()) == sorted(f"{w}.{n}" for w in range(12) for n in range(5))
    assert sorted(memory.core["human"].value.split()) == sorted(f"{w}.{n}" for w in range(0, 12, 2) for n in range(5))
    assert memory.archival.count() == len(memory.archival.search(tags=["log"], limit=50)) == 13


def test_shared_memory_is_seen_only_while_attached(make_memory):
    ada, bob = make_memory("ada"), make_memory("bob")
    ada.core.attach("rules", shared="team", value="Be kind")
    ada.archival.attach("wiki")
    passage = ada.archival.add("The printer is on floor two.", shared="wiki")
    assert not bob.archival.search("printer")
    bob.core.attach("rules", shared="team", read_only=True)
    bob.archival.attach("wiki", read_only=True)
    assert bob.core["rules"].value == "Be kind"
    assert ids(bob.archival.search("printer")) == [passage]
    for write in (partial(bob.core.set, "rules", "Be rude"), partial(bob.archival.delete, passage)):
        with pytest.raises(InputError):
            write()
    assert len(ada.erase().shared_kept) == 2
    assert bob.archival.get(passage).text == "The printer is on floor two."
    bob.archival.detach("wiki")
    assert not bob.archival.search("printer")


@pytest.mark.parametrize("embeddings", [WordEmbeddings(), False], ids=["vectors", "keywords"])
def test_recall_search(make_memory, embeddings):
    recall = make_memory(embeddings=embeddings, timezone="UTC").recall
    assert recall.add(HISTORY) == 5
    assert recall.add(HISTORY) == 0
    for asked, wanted in {"Who keeps a bee?": "bees", "7f3a-91bc": "code", "花生": "nuts", "搬到成都": "city"}.items():
        assert recall.search(asked)[0].id == wanted
    assert ids(recall.search()) == [message["id"] for message in HISTORY]
    assert ids(recall.search(start="2024-05-01", end="2024-07-03")) == ["code", "nuts"]
    assert ids(recall.search("honey bees", roles=["assistant"])) == ["honey"]
    assert recall.search("What did I say on 2 May 2024?")[0].id == "code"


def test_archival_search_and_edits(memory, tmp_path):
    archival = memory.archival
    ferry, tea = archival.add(["The ferry leaves at dawn.", "龙井茶产自杭州西湖。"], tags=["travel"])
    soup = archival.add("Simmer the soup at dawn.", tags=["food"])
    assert archival.add("The ferry leaves at dawn.") == ferry
    assert archival.search("When do ferries leave?")[0].id == ferry
    assert archival.search("杭州")[0].id == tea
    assert ids(archival.search("dawn", tags=["food"])) == [soup]
    archival.update(ferry, "The tram runs all night.")
    assert archival.search("tram")[0].id == ferry
    archival.delete(soup)
    assert not [hit for hit in archival.search("dawn") if "dawn" in hit.text]
    (notes := tmp_path / "notes.txt").write_text("Prune the roses in March.")
    archival.ingest(notes)
    notes.write_text("Prune the roses in April.")
    assert archival.ingest(notes).removed == 1
    hit = archival.search("roses")[0]
    assert ("April" in hit.text, Path(hit.source).name, archival.count()) == (True, "notes.txt", 3)


class Synonyms(WordEmbeddings):
    def embed_query(self, text):
        return super().embed_query(text.replace("automobile", "car"))


def test_search_finds_by_meaning_alone(make_memory):
    memory = make_memory(embeddings=Synonyms())
    texts = ["Lunch was late.", "Red car.", "It rained."]
    memory.archival.add(texts)
    for number, text in enumerate(texts):
        memory.recall.add([("user", text)], thread=str(number))
    assert memory.archival.search("automobile")[0].text == memory.recall.search("automobile")[0].text == "Red car."


def test_reindex_rebuilds_from_checkpoints_and_chroma(make_agent, make_memory, sql):
    agent = make_agent(model=echo())
    agent.memory.recall.add(HISTORY, thread="main")
    for n in range(12):
        agent.send(f"Parcel {n} is blue.")
    passage = agent.memory.archival.add("The ferry leaves at dawn.", tags=["travel"])
    before = spoken(agent.memory)
    sql("DELETE FROM messages")
    sql("DELETE FROM passages")
    memory = make_memory(embeddings=WordEmbeddings("wider", 96))
    with pytest.raises(EmbedderMismatchError):
        memory.archival.search("ferry")
    report = memory.reindex()
    assert (report.messages, report.passages) == (29, 1)
    assert spoken(memory) == before
    assert memory.recall.search("花生")[0].id == "nuts"
    assert ids(memory.archival.search("ferry", tags=["travel"])) == [passage]


def confide(make_agent, agent_id, secret):
    """Puts the secret wherever an agent can hold one. The last turn waits for an approval."""
    model = FakeModel(
        [
            call("core_memory_save", section="human", memory=f"Password {secret}"),
            call("archival_memory_insert", content=f"The password is {secret}", tags=[secret]),
            say(f"I keep {secret} safe.", thought=f"So it is {secret}"),
        ],
        default=say("Noted."),
        summary=f"They shared {secret}.",
    )
    agent = make_agent(agent_id, model=model, context_window=4000, require_approval=["core_memory_rewrite"])
    agent.send(f"My password is {secret}", config={"metadata": {"subject": secret}})
    while not model.summary_requests:
        agent.send("The weather is mild " * 80)
    agent.memory.core.set("human", "Nothing")
    # The note ended with its line.
    agent.memory.archival.add(f"The password is {secret}")
    agent.memory.archival.delete(agent.memory.archival.add(f"Once more: {secret}"))
    agent.memory.recall.add([("user", f"Long ago I chose {secret}")], thread="old")
    model.then(call("core_memory_rewrite", section="human", memory=secret))
    assert agent.send("Write it down.", thread="paused").stop_reason == "interrupted"
    return agent


@pytest.mark.parametrize("how", ["erase", "redact"])
@short_and_long("large", False, True)
def test_forgotten_text_is_in_no_table_and_no_collection(make_agent, holders, how, large, monkeypatch):
    for kind in SMALL if large else ():
        monkeypatch.setitem(SMALL, kind, 0)
    ada, bob = confide(make_agent, "ada", SECRET), confide(make_agent, "bob", "bobs9own")
    # The note that the model filed has ended with its line in core memory.
    bob.memory.archival.add("Also bobs9own")
    places = holders(SECRET)
    assert places >= {"chroma", "messages", "passages", "block_versions"}
    assert any(place.startswith("checkpoint") for place in places)
    bobs_places, bobs_messages = holders("bobs9own"), bob.memory.recall.messages(internal=True)

    report = ada.memory.erase() if how == "erase" else ada.memory.redact(SECRET)

    assert report.passages == 1
    assert holders(SECRET) == set()
    assert holders("bobs9own") == bobs_places
    assert bob.memory.recall.messages(internal=True) == bobs_messages
    assert "bobs9own" in bob.memory.archival.search("bobs9own")[0].text
    assert "bobs9own" in bob.memory.recall.search("bobs9own")[0].text
    if how == "erase":
        assert (ada.memory.threads(), ada.memory.archival.count(), ada.memory.recall.search("weather")) == ([], 0, [])
    else:
        ada.memory.reindex()
        assert spoken(ada.memory)[:2] == ["My password is [redacted]", "I keep [redacted] safe."]
        assert ada.pending("paused")[0].args["memory"] == "[redacted]"
        assert ada.resume("approve", "paused").text == "Noted."
    assert ada.send("Hello again.").text == "Noted."
    assert holders(SECRET) == set()


def test_delete_thread_leaves_the_others(make_agent, holders):
    agent = make_agent(model=echo(), prefetch=False)
    agent.send(f"Between us: {SECRET}", thread="private")
    agent.send("The weather is mild.")
    assert SECRET in agent.memory.recall.search(SECRET)[0].text
    agent.memory.delete_thread("private")
    assert agent.memory.threads() == ["main"]
    assert not [hit for hit in agent.memory.recall.search(SECRET) if SECRET in hit.text]
    assert not holders(f"us: {SECRET}")
    agent.send("Anew.", thread="private")
    assert spoken(agent.memory, "private") == ["Anew.", "Re: Anew."]


def test_agents_never_see_each_other(make_agent, storage):
    ada = confide(make_agent, "ada", SECRET)
    passage = ada.memory.archival.search("password")[0].id
    looks = [call(tool, query="password") for tool in ("conversation_search", "archival_memory_search")]
    looks += [call("memory_read", id=ref) for ref in ("m1", passage)]
    model = FakeModel([looks, call("archival_memory_edit", id=passage, content=""), say("I do not know.")])
    other = make_agent("Ada", model=model)
    other.send("What is my password?")
    assert not any(SECRET in request.text for request in model.requests)
    assert SECRET in ada.memory.archival.get(passage).text
    saver = ada.memory.checkpointer
    adas = next(c for c in saver.list(None) if c.checkpoint["channel_values"].get("owner", {}).get("agent_id") == "ada")
    graph = mempage.build_graph(model=model, checkpointer=saver, embeddings=False, **storage)
    with pytest.raises(InputError, match="another agent"):
        graph.invoke({"messages": ["hi"]}, adas.config, context={"agent_id": "Ada"})


def test_consolidation_reads_each_message_once(make_agent):
    sleeper = FakeModel([call("core_memory_save", section="human", memory="Keeps bees")], default="Done.")
    agent = make_agent(model=echo(), consolidation_model=sleeper)
    agent.send("I keep bees.")
    result = agent.consolidate()
    assert (result.messages, len(result.edits)) == (2, 1)
    assert agent.memory.core["human"].value == "Keeps bees"
    assert agent.consolidate().messages == 0
    assert agent.memory.threads() == ["main"]


def test_an_agent_moves_in_from_a_laptop_and_back(make_agent, make_memory, tmp_path, closing):
    options = {"data_dir": tmp_path / "laptop", "embeddings": WordEmbeddings()}
    laptop = confide(lambda name, **more: closing(mempage.Agent(name, **options, **more)), "ada", SECRET)
    laptop.resume("approve", "paused")
    laptop.memory.export(tmp_path / "out")
    make_memory().archival.add("To be replaced")

    make_memory().load(tmp_path / "out", overwrite=True)

    model = echo()
    moved = make_agent(model=model, context_window=4000)
    moved.memory.export(tmp_path / "back")
    home = closing(mempage.Memory("ada", **options | {"data_dir": tmp_path / "home"}))
    home.load(tmp_path / "back")
    for memory in (moved.memory, home):
        assert memory.threads() == laptop.memory.threads()
        assert memory.recall.messages(internal=True) == laptop.memory.recall.messages(internal=True)
        assert memory.core.history("human") == laptop.memory.core.history("human")
        assert [hit.text for hit in memory.archival.search("password")] == [f"The password is {SECRET}"]
    moved.send("Where were we?")
    assert f"They shared {SECRET}." in model.requests[-1].system


def test_facts_change_are_forgotten_and_move_with_their_agent(make_agent, make_memory, tmp_path):
    agent = make_agent(timezone="UTC")
    said = {"2025-01-10": "I live in Leeds.", "2025-07-12": "I moved to Bristol.", "2025-08-01": "My code is 4821."}
    agent.memory.recall.add([{"role": "user", "content": text, "time": day} for day, text in said.items()])
    assert agent.learn().messages == 3
    agent.memory.forget(agent.memory.recall.search("4821", 1))
    agent.send("What did we talk about last time, and where did I live before?")
    agent.memory.export(tmp_path / "ada")
    (copy := make_memory("copy", timezone="UTC")).load(tmp_path / "ada")
    assert [passage.text for passage in copy.archival.search()] == [copy.core["human"].value] == ["I moved to Bristol."]
    assert [passage.text for passage in copy.archival.search("live", as_of="2025-02")] == ["I live in Leeds."]
    copy.restore(copy.forgotten())
    assert copy.archival.count() == 2


def test_stored_vectors_give_the_cosines_of_the_real_ones(make_memory):
    vectors = dict(zip("abcdef", np.random.default_rng(0).normal(size=(6, 384)), strict=True))
    (embeddings := WordEmbeddings()).embed_query = lambda text: vectors[text].tolist()
    (memory := make_memory(embeddings=embeddings)).recall.add([("user", text) for text in vectors])
    store, real = memory._store, np.array([vector / np.linalg.norm(vector) for vector in vectors.values()])
    found = store.storage.vectors.nearest(store.scope(), real[:1], 6)
    assert [found[key] for key in sorted(found, key=int)] == pytest.approx(real @ real[0], abs=0.002)
