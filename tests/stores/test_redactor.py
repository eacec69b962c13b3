"""Redaction finds a text however it was written, and changes nothing else."""

import json
import unicodedata

import pytest

from mempage.language.markup import defuse
from mempage.stores.redactor import Redactor
from mempage.stores.sql.keywords import SqliteKeywords, Where


@pytest.mark.parametrize(
    ("asked", "stored"),
    [
        ("ada@example.org", "Ada@Example.ORG"),
        ("HAUPTSTRASSE 5", "Hauptstraße 5"),
        ("hauptstraße 5", "HAUPTSTRASSE 5"),
        ("istanbul ılık", "İSTANBUL ILIK"),
        ("ΟΔΟΣ", "οδος"),
        ("пароль", "Пароль"),
        ("éloïse", unicodedata.normalize("NFD", "Éloïse")),
        ("éloïse", json.dumps("Éloïse")[1:-1]),
        ("[memory] key", defuse("[MEMORY] key")),
    ],
)
def test_letter_case_and_encoding_do_not_matter(asked, stored):
    assert Redactor(asked).text(f"Weiß İ: {stored}, {stored}.") == "Weiß İ: [redacted], [redacted]."


@pytest.mark.parametrize(("asked", "stored"), [("RED", "rREDed"), ("]x", "]xx"), ("d]d", "d]dD")])
def test_neither_the_mark_nor_a_gap_spells_it_anew(asked, stored):
    assert asked.lower() not in Redactor(asked).text(stored).lower()


def test_a_text_that_the_pieces_of_a_file_cut_in_two_is_found(memory, tmp_path):
    (tmp_path / "long.txt").write_text(" ".join(f"word{n}x" for n in range(900)), encoding="utf-8")
    memory.archival.ingest(tmp_path / "long.txt")
    first, second = sorted(
        (hit.text for hit in memory.archival.search(limit=99)), key=lambda t: int(t[4 : t.index("x")])
    )[:2]
    halves = first.split()[-1], second.split()[0]
    assert memory.redact(" ".join(halves).upper()).passages == 2
    assert not [hit for hit in memory.archival.search(limit=99) if set(halves) & set(hit.text.split())]


def test_words_are_found_and_written_while_their_key_changes(make_memory, monkeypatch):
    memory = make_memory(embeddings=False)
    memory.recall.add([("user", f"common number{n}") for n in range(250)])
    store, real, seen = memory._store, SqliteKeywords._stored, []

    def listed(*words):
        return len(store.storage.keywords.find("messages", store.scope().id, words, Where(), 999))

    def stored(*args):
        seen.append((listed("common"), listed("common", "number3")))
        if len(seen) == 3:
            memory.recall.add([("user", "common and late")], "other")
        if len(seen) == 5:
            raise KeyboardInterrupt
        return real(*args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SqliteKeywords, "_stored", stored)
        memory.redact("NUMBER249")
    assert seen == [(250, 1)] * 3 + [(251, 1)] * 2
    memory.redact("number3")
    assert (listed("common"), listed("number3"), listed("late"), listed("number4")) == (251, 0, 1, 1)
    store.db.run("INSERT INTO messages_words (messages_words) VALUES ('integrity-check')")
