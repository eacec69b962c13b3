"""An erasure writes to SQLite's file directly. It must harm no file that people may have."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from mempage.errors import StorageError
from mempage.stores.sql.database import Sqlite

WRITER = """
import random, sqlite3, sys
db, chance = sqlite3.connect(sys.argv[1], timeout=60, isolation_level=None), random.Random(0)
db.execute("PRAGMA wal_autocheckpoint = 20")
db.execute("PRAGMA mmap_size = 100000000")
for step in range(10**9):
    db.execute("REPLACE INTO notes VALUES (?, ?)", (chance.randrange(2000), "x" * chance.randrange(900)))
    print(step, flush=True) if step % 100 == 0 else None
"""


@pytest.fixture
def filled(tmp_path, closing):
    def fill(*settings):
        (path := tmp_path / "notes.sqlite3").touch()
        db = Sqlite(path)
        closing(contextlib.closing(db))
        for setting in (*settings, "journal_mode = WAL"):
            db.run(f"PRAGMA {setting}")
        db.run("CREATE TABLE notes (id PRIMARY KEY, text) WITHOUT ROWID")
        db.run_many("INSERT INTO notes VALUES (?, ?)", [(n * 7919 % 2000, "x" * (n % 3000)) for n in range(2000)])
        db.run("DELETE FROM notes WHERE id % 3 = 0")
        return db

    return fill


@pytest.mark.parametrize("size", [512, 4096, 65536])
@pytest.mark.parametrize("vacuum", ["NONE", "FULL", "INCREMENTAL"])
def test_any_layout_of_the_file_stays_whole(filled, size, vacuum):
    db = filled(f"page_size = {size}", f"auto_vacuum = {vacuum}")
    kept = db.rows("SELECT * FROM notes")
    db.scrub()
    assert (db.value("PRAGMA integrity_check"), db.rows("SELECT * FROM notes")) == ("ok", kept)


def test_another_process_may_write_and_checkpoint_meanwhile(filled):
    db = filled()
    with subprocess.Popen([sys.executable, "-c", WRITER, db.path], stdout=subprocess.PIPE) as writer:
        try:
            for _ in range(5):
                assert writer.stdout.readline()
                db.scrub()
        finally:
            writer.kill()
    assert db.value("PRAGMA integrity_check") == "ok"


def test_a_file_that_was_restored_meanwhile_is_left_alone(filled):
    db = filled()
    db.run("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.copy(db.path.rename(db.path.with_name("old")), db.path)
    before = db.path.read_bytes()
    with pytest.raises(StorageError, match="was replaced"):
        db.scrub()
    assert db.path.read_bytes() == before


def test_the_rows_of_a_page_with_a_damaged_header_stay(filled):
    db = filled()
    db.run("CREATE TABLE few AS SELECT 'Still to be found' AS text")
    start = (db.value("SELECT rootpage FROM sqlite_master WHERE name = 'few'") - 1) * 4096
    db.run("PRAGMA wal_checkpoint(TRUNCATE)")
    with db.path.open("r+b") as file:
        file.seek(start + 5)
        file.write((4096).to_bytes(2))
    db.scrub()
    assert b"Still to be found" in db.path.read_bytes()


def test_others_write_while_an_erasure_waits_for_a_backup(filled):
    db = filled()
    with ThreadPoolExecutor(2) as pool, contextlib.closing(sqlite3.connect(db.path)) as backup:
        backup.execute("BEGIN").execute("SELECT count(*) FROM notes").fetchall()
        scrubbing = pool.submit(db.scrub)
        time.sleep(0.1)
        pool.submit(db.run, "DELETE FROM notes WHERE id = 1").result(30)
        assert not scrubbing.done()
    scrubbing.result()


def test_the_file_stays_open_for_a_second_user_and_no_longer(filled):
    def descriptors():
        return [file for file in psutil.Process().open_files() if file.path == str(db.path)]

    db = filled()
    other = Sqlite(db.path)
    db.scrub()
    (ours,) = [file for file in descriptors() if file.fd == db._pages._file]
    db.close()
    # Closing it would have dropped the other's locks.
    assert ours in descriptors()
    other.close()
    assert descriptors() == []
