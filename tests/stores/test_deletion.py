"""Deleted threads, passages and old messages leave no byte, with what came of them."""

import struct
from datetime import UTC, datetime

import pytest

from mempage.errors import NotFoundError
from mempage.stores.sql import gaps
from mempage.stores.sql.database import Sqlite
from mempage.stores.vectors import SMALL
from mempage.testing import FakeModel, call, say
from tests.stores.test_contract import holders, sql  # noqa: F401 - fixtures
from tests.support.clocks import Clock
from tests.support.embeddings import WordEmbeddings
from tests.support.stored import every_byte
from tests.support.tutor import fact, said, standing, tutor

LETTER = " ".join(f"Line {n} of the clinic letter mentions case zq7xk9{n:03}." for n in range(100))


@pytest.fixture
def storage(either_storage):
    return either_storage


@pytest.fixture
def traces(storage, holders):  # noqa: F811
    return lambda text: (
        bool(holders(text)) or ("data_dir" in storage and text.encode() in every_byte(storage["data_dir"]))
    )


folder_only = pytest.mark.parametrize("either_storage", ["folder"], indirect=True)


def saving(line, note):
    return [call("core_memory_save", section="human", memory=line), call("archival_memory_insert", content=note)]


@pytest.fixture
def talked(make_agent):
    """All that starts with zq7xk9 has come from the thread "private"."""
    model = FakeModel(default=say("OK"))
    agent = make_agent(model=model)
    memory = agent.memory
    memory.archival.add("The ferry leaves at dawn")
    model.then(saving("Keeps a falcon called zq7xk9line", "The zq7xk9note flies at noon"), say("OK"))
    agent.send("My falcon is zq7xk9said", "private")
    model.then(saving("Likes tea", "The ferry leaves at dawn"), call("archival_memory_insert", content="Rows a boat"))
    agent.send("I like tea, and I row to the ferry", "private")
    model.then(call("archival_memory_insert", content="Owls hoot"))
    agent.send(LETTER, "private")
    memory.archival.add("Owls hoot")
    model.then(call("conversation_search", query="falcon"), call("archival_memory_search", query="flies noon"))
    model.then(call("archival_memory_insert", content="Rows a boat"))
    agent.send("Look up my bird. I row a boat.")
    assert all(word in model.requests[-1].text for word in ("zq7xk9said", "zq7xk9note", "zq7xk9line"))
    assert memory.archival.search("clinic letter") and memory.recall.search("falcon")
    return agent, model


def check_the_rest(agent, model):
    memory = agent.memory
    assert (memory.threads(), memory.core["human"].value) == (["main"], "")
    assert {hit.text for hit in memory.archival.search()} == {"The ferry leaves at dawn", "Rows a boat", "Owls hoot"}
    assert memory.recall.search("bird")[0].text == "Look up my bird. I row a boat."
    assert memory._store.scope().size == memory.reindex().messages
    for thread in ("main", "private"):
        assert agent.send("What is my falcon called?", thread).text == "OK"
        assert "zq7xk9" not in model.requests[-1].text


def test_a_thread_takes_along_what_came_from_it_alone(talked, traces):
    agent, model = talked
    assert traces("zq7xk9")
    report = agent.memory.delete_thread("private")
    assert (report.threads, report.messages > 5, report.passages > 2) == (1, True, True)
    assert not traces("zq7xk9")
    check_the_rest(agent, model)


@folder_only
@pytest.mark.parametrize("commits", [3, 7, 11, 15])
def test_a_deletion_that_is_cut_short_is_finished_by_whoever_opens_the_folder(
    talked, make_memory, traces, monkeypatch, commits
):
    agent, model = talked
    db, real, writes = agent.memory._store.db, Sqlite.rows, []

    def rows(self, statement, *params):
        if writes or statement.startswith("INSERT INTO erasures"):
            writes.extend([statement] * (statement == "COMMIT" or not writes))
        if len(writes) > commits:
            raise KeyboardInterrupt
        return real(self, statement, *params)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Sqlite, "rows", rows)
        agent.memory.delete_thread("private")
    assert agent.memory.threads() == ["main"] and db.row("SELECT 1 FROM erasures")
    make_memory("someone else")
    assert not traces("zq7xk9")
    check_the_rest(agent, model)


@folder_only
def test_what_another_thread_says_stays_as_it_was_said(make_agent):
    model = FakeModel([call("core_memory_save", section="human", memory="Likes tea")], default=say("OK"))
    agent = make_agent(model=model)
    agent.send("Tea, please", "private")
    agent.send("My aunt likes tea")
    agent.memory.delete_thread("private")
    agent.memory.reindex()
    assert agent.memory.recall.messages()[0].text == "My aunt likes tea"
    assert not any("tea" in version.value for version in agent.memory.core.history("human"))


@pytest.mark.parametrize("small", [64, 0], ids=["pooled", "large"])
def test_deleted_passages_leave_no_byte(make_agent, traces, monkeypatch, small):
    monkeypatch.setitem(SMALL, "archive", small)
    agent = make_agent(model=FakeModel([call("archival_memory_search", query="code")], default=say("OK")))
    archival = agent.memory.archival
    one, two, three, _ = archival.add(["The code is zq7xk9one", "zq7xk9two", "zq7xk9three", "Bees hum"], ["tag"])
    agent.memory.core.set("human", "Name: Ada\nThe code is zq7xk9one")
    agent.send("Look it up")
    archival.delete(one)
    assert not traces("zq7xk9one") and agent.memory.core["human"].value == "Name: Ada"
    with pytest.raises(NotFoundError):
        archival.delete([two, one])
    archival.delete([two, three])
    assert not traces("zq7xk9")
    assert [hit.text for hit in archival.search("bees")] == ["Bees hum"]


@folder_only
def test_the_vectors_and_the_keyword_key_of_what_is_deleted_go_too(make_memory, data_dir):
    class Telling(WordEmbeddings):
        def embed_query(self, text):
            return [0.6, 0.8, 0.0, 0.0] if "kestrel" in text else [0.0, 0.0, 1.0, 0.0]

    memory = make_memory(embeddings=Telling())
    memory.recall.add([("user", "kestrel")], "private")
    memory.recall.add([("user", "other")])
    note, _ = memory.archival.add(["kestrel", "other"])
    marks = [struct.pack("2f", 0.6, 0.8), struct.pack("4e", 0.6, 0.8, 0, 0)]
    marks += memory._store.db.column("SELECT key FROM word_keys")
    assert [mark in every_byte(data_dir) for mark in marks] == [True] * 4
    memory.delete_thread("private")
    memory.archival.delete(note)
    stored = every_byte(data_dir)
    assert [mark in stored for mark in marks] == [False] * 4


@pytest.mark.parametrize("goes_on", [False, True])
def test_the_pieces_of_an_expired_paste_go_with_it(make_agent, traces, goes_on):
    clock = Clock(datetime(2025, 1, 1, tzinfo=UTC))
    model = FakeModel(default=say("OK"))
    agent = make_agent(model=model, clock=clock)
    agent.send(LETTER)
    cutoff = clock.advance(days=1)
    model.then(call("archival_memory_search", query="clinic letter"))
    agent.send("Look it up", "main" if goes_on else "other")
    assert agent.memory.delete_messages(before=cutoff).passages > 1
    assert (traces("zq7xk9"), agent.memory.archival.count()) == (False, 0)


@folder_only
def test_expiry_over_all_agents_reads_the_file_once(make_memory, traces, monkeypatch):
    memories = [make_memory(name, embeddings=False) for name in ("ada", "bob", "cy")]
    for memory in memories:
        memory.recall.add(
            [
                {"role": "user", "content": text, "time": day}
                for text, day in [("zq7xk9", "2020-01-01"), ("New", "2025-01-01")]
            ]
        )
    reads, real = [], gaps.Pages.unclean
    monkeypatch.setattr(gaps.Pages, "unclean", lambda *args: reads.append(1) or real(*args))
    report = memories[0].delete_messages(before="2024-01-01", all_agents=True)
    assert (report.threads, report.messages, len(reads), traces("zq7xk9")) == (3, 3, 1, False)
    assert [hit.text for memory in memories for hit in memory.recall.search()] == ["New"] * 3


@pytest.fixture
def taught(make_agent):
    facts = {
        "I live in zq7xk9town": fact("Lives in zq7xk9town.", "home"),
        "Zq7xk9aunt has a parrot": fact("An aunt has a parrot.", subject="Zq7xk9aunt"),
        "I keep bees": fact("Keeps bees.", "work"),
    }
    agent = make_agent(learning_model=tutor(facts))
    agent.memory.recall.add([said(f"{words}.", "2024-01-01") for words in facts], "private")
    agent.memory.recall.add([said("I keep bees.", "2025-01-01")], "main")
    agent.learn()
    assert len(standing(agent)) == 3 and "zq7xk9town" in agent.memory.core["human"].value
    return agent


def test_learned_facts_go_with_their_thread_unless_another_told_them_too(taught, traces):
    taught.memory.delete_thread("private")
    assert not traces("q7xk9")
    assert [(one.text, one.thread) for one in taught.memory.facts.list()] == [("Keeps bees.", "main")]
    assert standing(taught) == taught.memory.core["human"].value.splitlines() == ["Keeps bees."]


@folder_only
def test_a_fact_loses_its_quote_when_its_message_is_redacted_or_expires(taught, traces):
    def quotes():
        return sorted(one.quote for one in taught.memory._store.facts.all() if one.quote)

    taught.memory.redact("zq7xk9aunt")
    assert not traces("q7xk9aunt") and quotes() == ["I keep bees", "I keep bees", "I live in zq7xk9town"]
    taught.memory.delete_messages(before="2024-06-01")
    assert quotes() == ["I keep bees"] and len(standing(taught)) == 3
