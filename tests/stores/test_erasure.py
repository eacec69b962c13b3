"""Erase and redact leave no trace in any file."""

import random
import re
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from mempage import build_graph, errors
from mempage.stores.vectors import Vectors
from mempage.testing import FakeModel, call, say
from tests.support.embeddings import WordEmbeddings
from tests.support.stored import every_byte

FILLER = "We walked along the river and talked about nothing much, until the light began to fade. "
SECRETS = ["zq7xkestrel42", '麒麟"暗号']


def traces(folder, secret):
    data = every_byte(folder)
    parts = secret.split('"')
    spellings = {spelling for part in parts for spelling in (part.encode(), part.encode("unicode_escape"))}
    return [spelling for spelling in spellings if spelling in data]


@tool
def lookup(query: dict) -> dict:
    """Looks up."""
    return {"found": query}


@pytest.fixture
def filled(make_agent, tmp_path):
    def fill(secret):
        model = FakeModel(default=say("OK"), summary=f"They spoke of {secret}. {FILLER}")
        agent = make_agent(model=model, tools=[lookup], context_window=4096, require_approval=["core_memory_rewrite"])
        memory = agent.memory
        model.then(
            [
                call("core_memory_save", inner_thoughts=f"Keep {secret}", section="human", memory=f"Code {secret}"),
                call("archival_memory_insert", content=f"The code is {secret}", tags=[secret]),
                call("lookup", query={secret: [secret], "id": secret, "padding": ["x" * 40] * 3}),
                call("conversation_search", query=secret),
            ],
            say(f"I have {secret} now. {FILLER}"),
        )
        agent.send(f"My code is {secret}")
        memory.core.set("human", "Moved on", description=f"Not {secret}")
        for _ in range(12):
            agent.send(FILLER * 2)
        assert secret in agent.context().summary
        memory.recall.add([{"role": "user", "name": secret, "content": secret}])
        memory.archival.delete(memory.archival.add(f"Deleted {secret}"))
        memory.archival.update(memory.archival.add(f"Edited {secret}"), "Harmless")
        (tmp_path / "notes.txt").write_text(f"A file that says {secret}", encoding="utf-8")
        memory.archival.ingest(tmp_path / "notes.txt")
        memory.recall.add([("user", f"Soon gone: {secret}")], thread="deleted")
        memory.delete_thread("deleted")
        model.then(RuntimeError(f"cannot handle {secret}"), call("core_memory_rewrite", section="agent", memory=secret))
        with pytest.raises(errors.ProviderError):
            agent.send(secret, "failed")
        assert agent.send(secret, "paused").pending
        agent.remind("every day", f"Change {secret}")
        memory.archival.add("Current", replaces=memory.archival.add(f"Replaced {secret}"))
        memory.recall.search(secret)
        return agent

    return fill


@pytest.fixture
def neighbour(make_agent):
    """Its collections are made after the other agent's text has been through this process's memory."""

    def check(before):
        bob = make_agent("bob")
        if before:
            bob.send("My name is Bob")
            bob.memory.archival.add("Bob keeps goats")
        assert bob.memory.recall.search("name")[0].text == "My name is Bob"
        assert bob.memory.archival.search("goats")[0].text == "Bob keeps goats"
        assert "Bob" in bob.send("What is my name?").text

    return check


@pytest.mark.parametrize("secret", SECRETS)
def test_redact_leaves_no_trace_and_a_working_agent(filled, neighbour, data_dir, secret):
    agent = filled(secret)
    neighbour(before=True)
    planned = agent.memory.redact(secret, dry_run=True)
    assert traces(data_dir, secret)
    assert agent.memory.redact(secret.upper()) == planned
    assert (planned.threads, planned.block_versions, planned.passages) == (4, 1, 3)

    assert traces(data_dir, secret) == []
    assert agent.memory.recall.messages()[0].text == "My code is [redacted]"
    assert agent.memory.archival.search("file")[0].text == "A file that says [redacted]"
    assert "[redacted]" in agent.context().summary
    assert agent.resume("reject", "paused").text == agent.send("Hello").text == agent.send("Hi", "failed").text == "OK"
    agent.memory.reindex()
    assert traces(data_dir, secret) == []
    neighbour(before=False)


def test_redact_removes_the_vectors_made_from_the_text(make_memory, data_dir):
    class Telling(WordEmbeddings):
        def embed_query(self, text):
            return [0.6, 0.8, 0.0, 0.0] if "kestrel" in text else [0.0, 0.0, 1.0, 0.0]

    memory, fingerprint = make_memory(embeddings=Telling()), struct.pack("2f", 0.6, 0.8)
    memory.recall.add([("user", "kestrel"), ("user", "other")])
    memory.archival.add(["kestrel", "other"])
    assert fingerprint in every_byte(data_dir)
    memory.redact("kestrel")
    assert fingerprint not in every_byte(data_dir)


@pytest.mark.parametrize("word", ["user", "a", "red", "1"])
def test_redacting_a_word_that_the_format_uses_breaks_nothing(make_agent, word):
    model = FakeModel([call("core_memory_save", section="human", memory="a red user 1")], default=say("OK"))
    agent = make_agent(model=model)
    agent.send("a red user 1")
    agent.memory.redact(word)
    assert word not in agent.memory.recall.messages()[0].text
    assert agent.send("Hello").text == "OK"
    agent.memory.reindex()
    assert [m.role for m in agent.memory.recall.messages()] == ["user", "tool", "assistant", "user", "assistant"]


def test_erase_leaves_no_trace_and_the_id_can_start_again(filled, neighbour, data_dir):
    agent = filled(SECRETS[0])
    neighbour(before=True)
    assert agent.memory.erase().threads == 4
    assert traces(data_dir, SECRETS[0]) == traces(data_dir, "river") == []
    assert (agent.memory.threads(), agent.memory.archival.count(), agent.memory.core["human"].value) == ([], 0, "")
    neighbour(before=False)
    agent.send("Hello")
    assert len(agent.memory.recall.messages()) == 2


def test_erase_removes_the_agents_id_and_leaves_what_others_share(make_agent, make_memory, data_dir):
    model = FakeModel([[call("core_memory_save", section="tasks", memory="Buy wax"), say("OK")]])
    agent, bob = make_agent("ada@example.org", model=model), make_memory("bob")
    for memory in (agent.memory, bob):
        memory.core.attach("tasks", shared="team")
        memory.archival.attach("team")
    agent.memory.core.attach("diary", shared="alone", value="zq7xkestrel42")
    agent.memory.archival.add("Wax is in the shed", shared="team")
    agent.send("Add it")
    assert agent.memory.erase().shared_kept == ("block tasks of team", "archive team")
    assert (bob.core["tasks"].value, bob.archival.count()) == ("Buy wax", 1)
    assert traces(data_dir, "ada@example.org") == traces(data_dir, "zq7xkestrel42") == []


@pytest.mark.parametrize("kind", ["erase", "redact"])
def test_an_interrupted_run_is_finished_by_whoever_opens_the_folder(filled, make_memory, data_dir, monkeypatch, kind):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    agent = filled(SECRETS[0])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Vectors, "drop", interrupted)
        agent.memory.erase() if kind == "erase" else agent.memory.redact(SECRETS[0])
    agent.close()
    assert traces(data_dir, SECRETS[0])
    make_memory("someone else")
    assert traces(data_dir, SECRETS[0]) == []


@pytest.mark.parametrize("kind", ["erase", "redact"])
def test_a_foreign_checkpointer_is_reported_and_brings_nothing_back(memory, storage, data_dir, kind):
    model, config = FakeModel(default=say("OK")), {"configurable": {"thread_id": "t", "agent_id": "ada"}}
    graph = build_graph(model=model, checkpointer=InMemorySaver(), embeddings=WordEmbeddings(), **storage)
    graph.invoke({"messages": [f"My code is {SECRETS[0]}"]}, config)
    report = memory.erase() if kind == "erase" else memory.redact(SECRETS[0])
    assert report.unreachable_threads == ("t",)
    graph.invoke({"messages": ["Hello"]}, config)
    assert SECRETS[0] not in model.requests[-1].text
    assert traces(data_dir, SECRETS[0]) == []


def test_deleting_a_thread_leaves_the_others(make_agent):
    agent = make_agent()
    agent.send("The otter is Pip", "one")
    agent.send("The otter is Pop", "two")
    agent.memory.delete_thread("one")
    assert [hit.text for hit in agent.memory.recall.search("otter", roles=["user"])] == ["The otter is Pop"]
    assert agent.context("one").tokens["messages"] == 0
    with pytest.raises(KeyError, match="no thread 'one'"):
        agent.memory.delete_thread("one")


def test_a_tool_can_redact_and_the_work_follows_its_turn(make_agent, make_memory, data_dir):
    @tool
    def forget(text: str) -> str:
        """Forgets."""
        return f"In {agent.memory.redact(text).messages} message(s)"

    save = call("core_memory_save", section="human", memory=SECRETS[0])
    agent = make_agent(model=FakeModel([call("forget", text=SECRETS[0]), save, say("Gone")]), tools=[forget])
    assert agent.send(f"Forget {SECRETS[0]}").text == "Gone"
    assert make_memory().core["human"].value == "[redacted]"
    agent.memory.redact("waits for any clean-up in hand")
    assert traces(data_dir, SECRETS[0]) == []


def test_a_consolidation_in_hand_does_not_bring_an_erased_agent_back(make_agent, data_dir):
    reading = threading.Event()
    save = call("core_memory_save", section="human", memory=SECRETS[0])
    agent = make_agent(model=FakeModel(lambda _: reading.set() or time.sleep(0.1) or save), context_window=4096)
    agent.memory.recall.add([("user", f"{SECRETS[0]} {FILLER * 5}")] * 10)
    with ThreadPoolExecutor() as pool:
        pool.submit(agent.consolidate)
        reading.wait(30)
        agent.memory.erase()
    assert traces(data_dir, SECRETS[0]) == []


def test_one_agents_failing_job_holds_up_no_other(make_memory, data_dir):
    with make_memory() as memory:
        memory.archival.add(SECRETS[0])
    next(data_dir.glob("chroma/pool-*/chroma.sqlite3")).write_bytes(b"junk" * 999)
    ada, bob = make_memory(), make_memory("bob")
    bob.core.set("human", "goats")
    with pytest.raises(errors.StorageError, match="stays queued"):
        ada.redact(SECRETS[0])
    bob.erase()
    ada.erase()
    assert traces(data_dir, SECRETS[0]) == traces(data_dir, "goats") == []


def test_reindex_does_not_take_in_another_agent_that_ran_inside_a_tool(make_agent, storage):
    inner = build_graph(model=FakeModel(default=say("OK", "Bob's thought")), embeddings=False, **storage)

    @tool
    def ask_bob() -> str:
        """Asks."""
        return inner.invoke({"messages": ["Hello"]}, context={"agent_id": "bob"})["messages"][-1].text

    agent = make_agent(model=FakeModel([call("ask_bob"), say("Done")]), tools=[ask_bob])
    agent.send("Go")
    agent.memory.reindex()
    assert agent.memory.redact("Bob's thought", dry_run=True).messages == 0


def test_every_table_is_emptied_by_some_tier(filled, make_memory):
    """A new table fails here until `filled` writes to it and its tier erases it."""
    memory = filled("kestrel").memory
    memory.core.attach("team", "crew")
    memory.archival.attach("library")
    db = memory._store.db

    memory.forget(memory.recall.messages("import"))

    def filled_tables():
        return {table for table in tables if db.row(f"SELECT 1 FROM {table} LIMIT 1")}

    listed = db.column("SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table'")
    tables = set(listed) - {"sqlite_schema", "sqlite_sequence", "migrations", "erasures", "erased_threads", "waiters"}
    assert filled_tables() == tables
    memory.erase()
    assert filled_tables() == set()


def test_erasing_an_idle_agent_does_not_wait_for_another_agents_turn(make_agent, make_memory):
    inside, go_on = threading.Event(), threading.Event()
    ada = make_agent(model=FakeModel(lambda _: inside.set() or (go_on.wait(60) and say("OK"))))
    make_memory("bob").core.set("human", "goats")
    with ThreadPoolExecutor() as pool:
        pool.submit(ada.send, "Hello")
        inside.wait(30)
        erasing = pool.submit(ada.memory.erase)
        while not ada.memory._store.db.row("SELECT 1 FROM erasures"):
            time.sleep(0.01)
        try:
            assert pool.submit(lambda: make_memory("bob").erase()).result(30).block_versions
            assert not erasing.done()
        finally:
            go_on.set()


def test_no_copy_of_a_row_stays_in_the_unused_part_of_a_page(memory, make_memory, data_dir):
    db, other, chance = memory._store.db, make_memory(chroma_headers={"X": "y"})._store.db, random.Random(0)
    db.run("CREATE TABLE notes (text TEXT PRIMARY KEY, owner) WITHOUT ROWID")
    owners = [chance.randrange(600) for _ in range(12_000)]
    db.run_many(
        "INSERT INTO notes VALUES (?, ?)",
        [(f"{chance.random()}" + f"<{n}>" * chance.randrange(1, 60), n) for n in owners],
    )

    def ghosts():
        return {int(owner) for owner in re.findall(rb"<(\d+)>", every_byte(data_dir))} & set(range(300))

    db.run_many("DELETE FROM notes WHERE owner = ?", [(owner,) for owner in range(300)])
    db.run("PRAGMA wal_checkpoint(TRUNCATE)")
    assert ghosts()
    for each in (db, other):
        each.run("PRAGMA cache_size = 100000")
        kept = each.rows("SELECT * FROM notes")
    db.scrub()
    assert not ghosts()
    assert (db.value("PRAGMA integrity_check"), db.rows("SELECT * FROM notes")) == ("ok", kept)
    # A connection that still had the old pages would write them back.
    for each, start in ((db, ""), (other, "0.5")):
        each.run("UPDATE notes SET owner = owner + 1 WHERE text BETWEEN ? AND ?", start, "1" if start else "0.5")
    assert not ghosts()


@pytest.mark.parametrize("kind", ["erase", "redact"])
def test_the_key_of_the_word_lists_goes_with_the_words(memory, data_dir, kind):
    memory.recall.add([("user", SECRETS[0])])
    memory.archival.add(SECRETS[0])
    keys = memory._store.db.column("SELECT key FROM word_keys")
    memory.erase() if kind == "erase" else memory.redact(SECRETS[0])
    assert [key in every_byte(data_dir) for key in keys] == [False, False]
