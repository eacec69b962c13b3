import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mempage import Block
from mempage.errors import ConflictError, InputError, NotFoundError, StorageError
from mempage.stores.place import agent_ids
from mempage.transfer.importing import agent_name_in
from tests.support.documents import zipped
from tests.support.embeddings import WordEmbeddings


def chat(count):
    return [
        {"role": ("user", "assistant")[n % 2], "content": f"line {n}", "id": f"id{n}", "time": 1_700_000_000 + n}
        for n in range(count)
    ]


@pytest.fixture
def ada(make_memory, tmp_path):
    memory = make_memory("ada")
    memory.core.set("human", "Name: Ada")
    memory.core.append("human", "住在上海\u2028by the river")
    memory.core.set("rules", "Be kind.", limit=50, description="House rules", read_only=True)
    memory.recall.add(chat(30), thread="main")
    memory.recall.add([{"role": "user", "content": "My cat is Miso.\0", "name": "Ada"}], thread="工作")
    memory.archival.update(memory.archival.add("The door code is 1111.", tags=["home"]), "The door code is 4711.")
    (tmp_path / "lease.txt").write_text("The rent is 900.")
    memory.archival.ingest(tmp_path / "lease.txt")
    return memory


@pytest.fixture
def exported(ada, tmp_path):
    ada.export(path := tmp_path / "ada.jsonl")
    return path


@pytest.fixture
def old(make_memory):
    memory = make_memory("old")
    memory.core.set("human", "Name: Olga")
    memory.core.set("hobby", "chess")
    memory.recall.add([("user", "an old message")], thread="main")
    memory.archival.add("an old note")
    return memory


def everything(memory):
    return (
        {label: (block, memory.core.history(label)) for label, block in memory.core.items()},
        {thread: memory.recall.messages(thread, internal=True) for thread in memory.threads()},
        sorted(memory.archival.search(limit=1000), key=lambda passage: passage.id),
    )


def agents(memory):
    return agent_ids(memory._store.db)


def test_an_agent_arrives_whole_under_another_id(ada, exported, make_memory):
    copy = make_memory("copy", embeddings=WordEmbeddings("other", 32))
    report = copy.load(exported)
    counts = {"blocks": 2, "threads": 2, "messages": 31, "passages": 2, "reminders": 0}
    assert dict(report) == counts | {"undated": 0, "left_out": ()}
    assert everything(copy) == everything(ada)
    assert copy.recall.search("cat")[0].thread == "工作"
    assert copy.archival.search("door code")[0].text == "The door code is 4711."
    assert agents(copy) == ["ada", "copy"]
    copy.reindex()
    assert everything(copy) == everything(ada)


def test_exporting_the_copy_gives_the_same_file(exported, make_memory, tmp_path):
    assert agent_name_in(exported) == "ada"
    copy = make_memory("copy")
    copy.load(exported)
    copy.export(tmp_path / "copy.jsonl")
    first, second = (sorted(p.read_bytes().splitlines()[1:]) for p in (exported, tmp_path / "copy.jsonl"))
    assert first == second


def test_ingested_files_are_still_known(exported, make_memory, tmp_path):
    (copy := make_memory("copy")).load(exported)
    assert copy.archival.ingest(tmp_path / "lease.txt").unchanged == 1
    (tmp_path / "lease.txt").write_text("The rent is 950.")
    assert copy.archival.ingest(tmp_path / "lease.txt").removed == 1


def test_the_copy_has_the_same_summary_and_window_and_goes_on(make_agent, tmp_path):
    ada = make_agent("ada", context_window=4000, prefetch=False)
    ada.send("My name is Ada.")
    for number in range(12):
        ada.send(f"Note {number}: " + "the quick brown fox jumps over the lazy dog " * 12)
    assert any(message.role == "summary" for message in ada.memory.recall.messages(internal=True))
    ada.consolidate()
    ada.memory.export(path := tmp_path / "ada.jsonl")
    copy = make_agent("copy", context_window=4000, prefetch=False)
    copy.memory.load(path)

    def state(agent):
        return agent.memory._store.db.row(
            "SELECT head, consolidated FROM threads WHERE agent = ? AND name = 'main'",
            agent.memory._store.scope().id,
        )

    assert state(copy) == state(ada)
    assert state(copy)[1] > 0
    assert (copy.context().system, copy.context().tokens) == (ada.context().system, ada.context().tokens)
    assert [v.author for v in copy.memory.core.history("human")][:2] == ["app", "copy"]
    assert copy.send("Still there?").text
    assert copy.memory.recall.messages()[0].text == "My name is Ada."


def test_shared_memory_is_neither_exported_nor_attached(ada, make_memory, tmp_path):
    ada.core.attach("tasks", shared="team", value="team secret")
    ada.archival.attach("wiki")
    ada.archival.add("wiki secret", shared="wiki")
    ada.export(path := tmp_path / "ada.jsonl")
    assert b"secret" not in path.read_bytes()
    copy = make_memory("copy")
    block, archive = copy.load(path).left_out
    assert "'tasks' of 'team'" in block
    assert "archive 'wiki'" in archive
    assert "tasks" not in copy.core
    assert copy.archival.count() == 2


def test_restoring_a_backup_keeps_what_is_attached(ada, exported):
    ada.core.attach("tasks", shared="team", value="ship it")
    ada.archival.attach("wiki")
    note = ada.archival.add("only Ada has this attached", shared="wiki")
    ada.load(exported, overwrite=True)
    assert ada.core["tasks"].value == "ship it"
    assert ada.archival.get(note).shared == "wiki"


def test_the_file_is_private_and_has_no_key_or_redacted_text(make_agent, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    agent = make_agent()
    agent.send("My PIN is 90210.")
    agent.memory.redact("90210.")
    agent.memory.export(path := tmp_path / "ada.jsonl")
    assert b"My PIN is [redacted]" in path.read_bytes()
    assert b"sk-very-secret" not in path.read_bytes()
    assert os.name != "posix" or path.stat().st_mode & 0o777 == 0o600


def test_a_failed_export_leaves_the_earlier_file(ada, exported, make_memory, monkeypatch):
    before, listed = exported.read_bytes(), set(exported.parent.iterdir())
    with pytest.raises(NotFoundError, match="adda"):
        make_memory("adda").export(exported)
    with pytest.raises(InputError, match="folder"):
        ada.export(exported.parent)

    def full(_):
        raise OSError(28, "No space left on device")

    ada.core.set("human", "changed")
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="No space"):
        patch.setattr(os, "fsync", full)
        ada.export(exported)
    assert (exported.read_bytes(), set(exported.parent.iterdir())) == (before, listed)


def test_an_agent_is_replaced_only_when_asked(ada, exported, old):
    before = everything(old)
    with pytest.raises(ConflictError, match="overwrite"):
        old.load(exported)
    assert everything(old) == before
    old.load(exported, overwrite=True)
    assert everything(old) == everything(ada)
    assert "an old message" not in [hit.text for hit in old.recall.search("old message")]


@pytest.mark.parametrize(
    "learn",
    [lambda m: m.core.set("human", "x"), lambda m: m.archival.add("x"), lambda m: m.recall.add([("user", "x")])],
)
def test_any_one_memory_protects_an_agent(exported, make_memory, learn):
    learn(memory := make_memory("new"))
    with pytest.raises(ConflictError):
        memory.load(exported)


def test_blank_blocks_do_not_protect_an_agent_but_first_values_do(exported, make_agent):
    agent = make_agent("new", blocks={"plan": Block(limit=50)})
    agent.memory.load(exported)
    assert agent.memory.core["human"].value.startswith("Name: Ada")
    assert agent.memory.core["plan"].limit == 50
    with pytest.raises(ConflictError):
        make_agent("other", blocks={"human": "Written by the app"}).memory.load(exported)


def changed(kind, change):
    def edit(text):
        lines = [json.loads(line) for line in text.split("\n")[:-1]]
        change(next(line for line in lines if line.get("type") == kind))
        return "\n".join(map(json.dumps, lines))

    return edit


DAMAGE = [
    (lambda text: text[: text.rindex('{"type": "end"')], "cut short"),
    (lambda text: text[:-40], "cut short"),
    (lambda text: text[: text.index("\n")], "cut short"),
    (lambda text: text + text, "after the end"),
    (lambda text: "\n".join(line for line in text.split("\n") if "id7" not in line), "should have"),
    (changed(None, lambda header: header.update(version=99)), "newer mempage"),
    (changed("block", lambda block: block.update(label="rules")), "repeats the block 'rules'"),
    (changed("block", lambda block: block["history"].reverse()), "versions"),
    (changed("thread", lambda thread: thread.update(type="shared")), "outside any thread"),
    (changed("message", lambda line: line["message"].update(role="king")), "Line 5, .*role"),
    (changed("message", lambda line: line["message"].update(time=float("nan"))), "time"),
    (changed("message", lambda line: line["message"].update(role="summary")), "start"),
    (changed("message", lambda line: line["message"].update(role="summary", start=9)), "points past"),
    (changed("passage", lambda passage: passage.update(text="")), "empty"),
]


def test_a_bad_file_names_the_cause_and_changes_nothing(exported, old):
    before, text = everything(old), exported.read_text("utf-8")
    for damage, cause in DAMAGE:
        exported.write_text(damage(text), "utf-8")
        with pytest.raises(InputError, match=rf"ada\.jsonl\. .*{cause}"):
            old.load(exported, overwrite=True)
    with pytest.raises(InputError, match=r"missing\.jsonl\. No such file"):
        old.load(exported.with_name("missing.jsonl"), overwrite=True)
    assert everything(old) == before


def test_an_export_survives_windows_and_pretty_printing(ada, exported, make_memory):
    text = exported.read_text("utf-8")
    pretty = "\n".join(json.dumps(json.loads(line), indent=2) for line in text.splitlines())
    listed = json.dumps(list(map(json.loads, text.splitlines()))).encode()
    forms = [text.replace("\n", "\r\n").encode("utf-16"), pretty.encode("utf-8-sig"), listed, zipped({"a.jsonl": text})]
    for number, data in enumerate(forms):
        exported.write_bytes(data)
        (copy := make_memory(f"copy{number}")).load(exported)
        assert everything(copy) == everything(ada)


def test_a_damaged_byte_is_not_taken_for_another_encoding(ada, exported, make_memory):
    ada.recall.add([("user", "Déjà vu. " * 2000 + "The end.")], thread="long")
    ada.export(exported)
    exported.write_bytes(exported.read_bytes().replace(b"The end.", b"The \xe9nd."))
    with pytest.raises(InputError, match="damaged"):
        make_memory("copy").load(exported)


def test_a_failure_halfway_leaves_nothing_and_costs_nothing(exported, old, make_memory):
    class Interrupted(WordEmbeddings):
        def embed_documents(self, texts):
            raise KeyboardInterrupt

    before = everything(old)
    for agent_id in ("new", "old"):
        with pytest.raises(KeyboardInterrupt):
            make_memory(agent_id, embeddings=Interrupted()).load(exported, overwrite=True)
    assert agents(old) == ["ada", "old"]
    assert everything(old) == before


def test_what_is_learned_during_an_import_is_not_overwritten(exported, make_memory):
    class Meanwhile(WordEmbeddings):
        def embed_documents(self, texts):
            make_memory("new").core.set("human", "learned just now")
            return super().embed_documents(texts)

    with pytest.raises(ConflictError):
        make_memory("new", embeddings=Meanwhile()).load(exported)
    assert make_memory("new").core["human"].value == "learned just now"


KILLED = """
import json, os, sys
import mempage
from mempage.stores.recall.log import Log
from tests.support.embeddings import WordEmbeddings

append, left = Log.append, int(sys.argv[3])

def append_then_die(*args):
    global left
    rows, left = append(*args), left - 1
    return rows if left else os._exit(9)

Log.append = append_then_die
mempage.Memory("old", embeddings=WordEmbeddings(), **json.loads(sys.argv[1])).load(sys.argv[2], overwrite=True)
"""


# Each of the two threads is written once to the side, and once in place.
@pytest.mark.parametrize(("writes", "survivor"), [(2, "old"), (4, "ada")])
def test_a_killed_import_leaves_one_agent_or_the_other(ada, exported, old, make_memory, storage, writes, survivor):
    expected = everything({"old": old, "ada": ada}[survivor])
    command = [sys.executable, "-c", KILLED, json.dumps(storage, default=str), exported, str(writes)]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == 9
    assert everything(make_memory("old")) == expected
    assert agents(old) == ["ada", "old"]


def test_from_a_folder_to_servers(ada, exported, make_memory, servers):
    with servers.databases() as options, make_memory("ada", **options) as moved:
        moved.archival.add("to be replaced")
        moved.load(exported, overwrite=True)
        assert everything(moved) == everything(ada)
        assert agents(moved) == ["ada"]


@pytest.mark.parametrize(("write", "other"), [("export", "inspect"), ("inspect", "export")])
def test_only_an_empty_file_or_an_earlier_one_of_the_kind_is_replaced(ada, tmp_path, write, other):
    (notes := tmp_path / "notes.txt").write_text("Try mempage.")
    getattr(ada, other)(tmp_path / "other")
    for path in (notes, tmp_path / "missing" / ".." / "notes.txt", tmp_path / "other"):
        with pytest.raises(InputError, match="did not write it"):
            getattr(ada, write)(path)
    assert notes.read_text() == "Try mempage."
    (own := tmp_path / "own").touch()
    getattr(ada, write)(own)
    ada.core.set("human", "Keeps bees.")
    getattr(ada, write)(own)
    assert "Keeps bees." in own.read_text("utf-8")
