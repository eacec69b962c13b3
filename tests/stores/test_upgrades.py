"""Migrations, and programs of two versions on one store."""

import shutil
import sqlite3
from contextlib import closing as closed_after
from pathlib import Path

import pytest

from mempage.errors import ConfigError, StorageError
from mempage.stores.sql.migrations import MIGRATIONS, migrate
from mempage.testing import FakeModel, say
from tests.support.stored import behind_the_back, files_of

LATER = "CREATE TABLE later (x BIGINT)"


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "data" / "format-2-more.zip", tmp_path / "old")
    return tmp_path / "old"


@pytest.fixture
def steps():
    released = MIGRATIONS[:]
    yield MIGRATIONS
    MIGRATIONS[:] = released


def test_a_folder_from_a_newer_version_is_refused_untouched(make_memory, data_dir):
    make_memory().close()
    behind_the_back(data_dir, "INSERT INTO migrations VALUES (99)")
    before = files_of(data_dir)
    with pytest.raises(StorageError, match=r"format 99.*Upgrade"):
        make_memory()
    assert files_of(data_dir) == before


def test_a_migration_runs_once_and_a_failing_one_changes_nothing(make_memory, data_dir, steps):
    make_memory().close()
    steps.append({"sqlite": f"{LATER}; NONSENSE"})
    with pytest.raises(StorageError):
        make_memory()
    steps[-1] = {"sqlite": f"{LATER}; UPDATE scopes SET size = size"}
    make_memory().close()
    make_memory().core.set("human", "Ada")
    assert behind_the_back(data_dir, "SELECT max(version) FROM migrations") == [(len(steps),)]


@pytest.mark.parametrize("place", ["folder", "servers"])
def test_a_connection_of_format_2_can_write_to_no_table_once_the_store_is_migrated(
    request, make_memory, old, closing, place
):
    if place == "folder":
        where = {"data_dir": old / "folder"}
        connection = closing(closed_after(sqlite3.connect(old / "folder" / "mempage.sqlite3", isolation_level=None)))
        listing = "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table'"
    else:
        import psycopg

        where = request.getfixturevalue("old_servers")
        as_it_connects = "-csearch_path=mempage -cenable_mergejoin=off"
        connection = closing(psycopg.connect(where["database_url"], autocommit=True, options=as_it_connects))
        listing = "SELECT tablename FROM pg_tables WHERE schemaname = 'mempage'"
    connection.execute(prepared := "UPDATE scopes SET size = size")
    make_memory(**where).core.set("human", "The new version writes")
    tables = {name for (name,) in connection.execute(listing)} - {"sqlite_schema", "sqlite_sequence", "migrations"}
    assert {"messages", "checkpoints", "erasures"} < tables
    for write in [prepared, "INSERT INTO erased_threads VALUES ('x')", *(f"DELETE FROM {table}" for table in tables)]:
        with pytest.raises(Exception, match=r"now has format \d+\. Restart this program"):
            connection.execute(write)
    # It asks this before it writes a passage to Chroma.
    with pytest.raises(Exception, match="details"):
        connection.execute("SELECT details FROM passages")


def test_this_version_stops_writing_when_a_later_one_migrates_the_store(make_agent, either_storage, steps):
    def upgraded_meanwhile(_):
        steps.append({"sqlite": LATER, "postgres": LATER})
        migrate(memory._store.db, "here")
        steps.pop()
        return say("Too late")

    agent = make_agent(model=FakeModel([upgraded_meanwhile]), **either_storage)
    memory = agent.memory
    note = memory.archival.add("Bees like thyme")
    for write in (
        lambda: agent.send("Hello"),
        lambda: memory.core.set("human", "Ada"),
        lambda: memory.archival.add("Wasps do not"),
        lambda: memory.archival.update(note, "Changed"),
        lambda: memory.redact("thyme"),
        memory.erase,
    ):
        with pytest.raises(StorageError, match=f"has format {len(steps) + 1}"):
            write()
    store = memory._store
    assert [message.text for message in memory.recall.messages()] == ["Hello"]
    assert next(store.storage.vectors.pages(store.scope("archive"), "documents"))["documents"] == ["Bees like thyme"]


def test_an_old_sqlite_is_refused_by_name(make_memory, data_dir, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.31.1")
    with pytest.raises(ConfigError, match=r"has SQLite 3\.31\.1.*needs SQLite 3\.38 or later"):
        make_memory()
    assert not data_dir.exists()
