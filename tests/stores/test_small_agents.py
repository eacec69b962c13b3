"""Small archives share a Chroma collection, and short histories need none."""

import shutil

import pytest

from mempage.stores.vectors import SMALL, pools
from tests.support.embeddings import WordEmbeddings
from tests.support.stored import every_byte


def in_chroma(memory):
    store = memory._store
    return sorted(
        text for page in store.storage.vectors.pages(store.scope("archive"), "documents") for text in page["documents"]
    )


def by_meaning(memory, kind, text):
    store = memory._store
    return store.storage.vectors.nearest(store.scope(kind), store.embedder.query(text), 1000)


def collections(data_dir):
    return sorted(path.name.partition("-")[0] for path in data_dir.glob("chroma/*"))


def test_an_agent_with_a_note_and_a_message_takes_under_50_kb(make_agent, data_dir):
    for number in range(30):
        agent = make_agent(f"user {number}", embeddings=WordEmbeddings(size=384))
        agent.memory.archival.add(f"Note {number}")
        agent.send(f"Hello from {number}")
        assert agent.memory.recall.search("Hello")
    agent.memory._store.db.scrub()
    assert collections(data_dir) == ["pool"]
    assert sum(path.stat().st_size for path in data_dir.rglob("*") if path.is_file()) < 30 * 50_000


def test_neighbours_in_a_pool_stay_apart_and_outlast_an_erasure(make_memory, data_dir, monkeypatch):
    monkeypatch.setattr(pools, "SEATS", 3)
    memories = [make_memory(f"user {number}") for number in range(4)]
    for number, memory in enumerate(memories):
        memory.archival.add([f"Secret zqseat{number}x", "The same for all"])
    memories[1].archival.delete(memories[1].archival.add("Deleted zqseat1y"))
    embedded = [len(memory._store.embedder._model.embedded) for memory in memories]
    assert collections(data_dir) == ["pool", "pool"]
    memories[1].erase()
    assert b"zqseat1" not in every_byte(data_dir)
    for number in (0, 2, 3):
        assert in_chroma(memories[number]) == [f"Secret zqseat{number}x", "The same for all"]
        assert len(by_meaning(memories[number], "archive", "same")) == 2
        memories[number].erase()
    assert [len(memory._store.embedder._model.embedded) for memory in memories] == embedded
    assert collections(data_dir) == []


def test_a_search_sees_what_another_process_did_to_a_pooled_archive(make_memory):
    reader, writer = make_memory(), make_memory(chroma_headers={"opens": "a second storage"})
    (goats,) = writer.archival.add(["Goats"])
    assert len(by_meaning(reader, "archive", "Goats")) == 1
    writer.archival.add("Sheep")
    assert len(by_meaning(reader, "archive", "Goats")) == 2
    writer.archival.delete(goats)
    assert list(by_meaning(reader, "archive", "Sheep").values()) == pytest.approx([1])


def test_a_scope_that_grows_moves_to_a_collection_of_its_own(make_memory, data_dir, monkeypatch):
    for kind in SMALL:
        monkeypatch.setitem(SMALL, kind, 2)
    ada, bob = make_memory(embeddings=(embeddings := WordEmbeddings())), make_memory("bob")
    bob.archival.add("Goats")
    for word in ("zqone", "zqtwo", "zqthree"):
        assert collections(data_dir) == ["pool"]
        ada.archival.add(word, ["tag"])
        ada.recall.add([("user", word)])
    assert collections(data_dir) == ["archive", "pool", "recall"]
    assert len(embeddings.embedded) == 6
    for kind in ("archive", "recall"):
        assert sorted(by_meaning(ada, kind, "zqone").values())[::2] == pytest.approx([0, 1], abs=0.01)
    ada.erase()
    assert (b"zqone" in every_byte(data_dir), in_chroma(bob)) == (False, ["Goats"])


@pytest.mark.parametrize("drops", [3, 5, 6])
def test_an_erasure_that_stops_at_any_step_is_finished_and_costs_the_neighbour_nothing(
    make_memory, data_dir, monkeypatch, drops
):
    ada, bob = make_memory(), make_memory("bob")
    ada.archival.add("zqsecret")
    bob.archival.add("Goats")
    chroma = ada._store.storage.vectors.chroma
    left = [chroma.drop] * (drops - 1)

    def drop(name):
        if not left:
            raise KeyboardInterrupt
        left.pop()(name)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(chroma, "drop", drop)
        ada.erase()
    bob.archival.add("Sheep")
    make_memory("someone else")
    assert (b"zqsecret" in every_byte(data_dir), in_chroma(bob)) == (False, ["Goats", "Sheep"])


@pytest.mark.parametrize(
    "damage", [lambda path: path.write_bytes(b"junk" * 999), lambda path: shutil.rmtree(path.parent)]
)
def test_a_damaged_pool_mends_itself(make_memory, data_dir, damage):
    for name in ("ada", "bob"):
        with make_memory(name) as memory:
            memory.archival.add(f"Of {name}")
    damage(next(data_dir.glob("chroma/pool-*/chroma.sqlite3")))
    ada, bob = make_memory(), make_memory("bob")
    assert bob.archival.search("bob")[0].text == "Of bob"
    ada.archival.add("More")
    for memory in (ada, bob):
        memory._store.archival.catch_up()
    assert (in_chroma(ada), in_chroma(bob)) == (["More", "Of ada"], ["Of bob"])


def test_after_sql_alone_is_restored_nobody_gets_the_passages_of_one_who_was_lost(make_memory, data_dir, tmp_path):
    def signs_up(name):
        with make_memory(name) as memory:
            memory.archival.add(f"Of {name}")
            return memory._store.scope("archive").id

    signs_up("ann")
    shutil.copy(data_dir / "mempage.sqlite3", tmp_path / "backup")
    lost = signs_up("bob")
    shutil.copy(tmp_path / "backup", data_dir / "mempage.sqlite3")
    assert signs_up("cy") == lost
    for memory in map(make_memory, ["cy", "ann"]):
        memory.reindex()
        assert [hit.text for hit in memory.archival.search()] == in_chroma(memory) == [f"Of {memory.agent_id}"]


def test_an_idle_process_lets_go_of_a_pool_that_another_wants_to_delete(make_memory, monkeypatch):
    """Windows deletes no file that is open."""
    monkeypatch.setattr("mempage.stores.vectors.embedded._WATCH_SECONDS", 0.01)
    monkeypatch.setitem(SMALL, "archive", 1)
    ada, idle = make_memory(), make_memory(chroma_headers={"opens": "a second storage"})
    refused = []

    def as_on_windows(path, remove=shutil.rmtree, **options):
        if path.name in idle._store.storage.vectors.chroma._idle:
            refused.append(path)
            raise PermissionError(13, "The file is in use by another process")
        remove(path, **options)

    ada.archival.add("One")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", as_on_windows)
        for write in (lambda: ada.archival.add("Two"), ada.erase):
            assert by_meaning(idle, "archive", "One")
            write()
    assert refused and not any(path.exists() for path in refused)
