"""What format 3 adds opens whole. data/make_folder.py wrote the file, and it is never written again."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from mempage.testing import FakeModel, say
from tests.support.clocks import Clock
from tests.support.stored import behind_the_back

STORED = Path(__file__).parents[1] / "data" / "format-3.zip"


def test_a_new_folder_has_the_tables_that_the_stored_one_gets(make_memory, data_dir, tmp_path):
    """It fails if step 3 is changed, which would not reach the folders that have taken it."""
    shutil.unpack_archive(STORED, tmp_path / "stored")
    schemas = []
    for folder in (data_dir, tmp_path / "stored"):
        make_memory(data_dir=folder).close()
        schemas.append(behind_the_back(folder, "SELECT name, sql FROM sqlite_master ORDER BY name"))
    assert schemas[0] == schemas[1]


@pytest.mark.parametrize("source", ["folder", "export"])
def test_facts_with_their_sources_dates_corrections_and_forgotten_words_open_whole(make_agent, data_dir, source):
    shutil.unpack_archive(STORED, data_dir)
    clock, model = Clock(datetime(2025, 6, 2, 10, tzinfo=UTC)), FakeModel(default=say("Done"))
    agent = make_agent("ada" if source == "folder" else "copy", model=model, clock=clock, timezone="UTC")
    memory = agent.memory
    if source == "export":
        memory.load(data_dir / "export.jsonl")
    else:
        assert agent.resume("approve", "paused").text == "Done"
        assert "under the blue pot" in model.requests[-1].text and "4821" not in model.requests[-1].text
        assert (memory.core["tasks"].value, memory.archival.search("shed")[0].shared) == ("Buy wax", "team")
        store = memory._store
        near = store.storage.vectors.nearest(store.scope("archive"), store.embedder.query("Bees like thyme."), 1)
        assert memory.archival.get(*near).tags == ("garden",)

    known = {fact.text: fact for fact in memory.facts.list(changed_since="2020-01-01")}
    goats = known["Mira keeps goats."]
    assert (goats.subject, goats.topic, goats.quote) == ("Mira", "family", "My sister Mira keeps goats")
    assert f"{known['The user ran a marathon.'].happened:%F}" == "2025-05-04"
    for old, new in (("lives in Leeds", "lives in York"), ("drives a Fiat", "drives a Volvo")):
        assert known[f"The user {old}."].replaced_by == known[f"The user {new}."].id
    assert "The user lives in York." in memory.core["human"].value
    assert [reminder.text for reminder in agent.reminders()] == ["Water the plants"]

    left = memory.recall.get(goats.message).text
    assert "Mira keeps goats" in left and "4821" not in left + str(known)
    memory.restore(memory.forgotten())
    assert memory.recall.get(goats.message).text == "My sister Mira keeps goats. My locker code is 4821."

    assert "The user is in Oslo." in [fact.text for fact in memory.facts.list()]
    clock.advance(days=40)
    assert "The user is in Oslo." not in [fact.text for fact in memory.facts.list()]
