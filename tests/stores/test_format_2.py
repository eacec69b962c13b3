"""What format 2 adds opens whole. data/make_folder.py wrote the folder, and it is never written again."""

import shutil
from pathlib import Path

import pytest


@pytest.mark.parametrize("source", ["folder", "export"])
def test_facts_forgetting_reminders_and_small_agents_vectors_open_whole(make_agent, data_dir, source):
    shutil.unpack_archive(Path(__file__).parents[1] / "data" / "format-2.zip", data_dir)
    agent = make_agent("ada" if source == "folder" else "copy", context_window=4096)
    memory = agent.memory
    if source == "export":
        memory.load(data_dir / "export.jsonl")
    assert memory.archival.search("live", as_of="2024-03")[0].text == "I live in Leeds."
    assert memory.recall.search("Leeds")[0].outdated
    assert memory.archival.search("thyme", tags=["garden"])[0].text == "Bees like thyme."
    assert memory.recall.search("spare key")[0].text == "The spare key is under the blue pot."
    assert [hit.text for hit in memory.forgotten()] == ["My code is 4821."] * 2
    assert [reminder.text for reminder in agent.reminders()] == ["Water the plants"]
    assert agent.learn().messages == (source == "folder")
    if source == "folder":
        agent.resume("approve", "paused")
        assert memory.core["human"].value == "Name: Ada\nI moved to York.\nI like tea."
