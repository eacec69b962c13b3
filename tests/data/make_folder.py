"""Writes a small data folder and an export in the current format: python -m tests.data.make_folder OUT.zip

It wrote format-3.zip and, in its earlier forms, format-1.zip and format-2.zip. A released format's file is never
written again.
"""

import shutil
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from mempage import Agent
from mempage.testing import FakeModel, call, say
from tests.support.embeddings import WordEmbeddings
from tests.support.tutor import fact, said, tutor

FACTS = {
    "I live in Leeds": fact("The user lives in Leeds.", "home"),
    "I live in York now": fact("The user lives in York.", "home"),
    "My sister Mira keeps goats": fact("Mira keeps goats.", "family", subject="Mira", core=False),
    "I am in Oslo until 2025-07-01": fact("The user is in Oslo.", until="2025-07-01"),
    "I ran a marathon yesterday": fact("The user ran a marathon.", kind="event", when="yesterday", core=False),
    "My locker code is 4821": fact("The user's locker code is 4821."),
    "I drive a Fiat": fact("The user drives a Fiat.", core=False),
}
HISTORY = [
    said("I live in Leeds.", "2024-01-10"),
    said("I live in York now.", "2024-07-12"),
    said("My sister Mira keeps goats. My locker code is 4821.", "2024-08-01"),
    said("I drive a Fiat.", "2024-09-01"),
    said("I ran a marathon yesterday.", "2025-05-05"),
    said("I am in Oslo until 2025-07-01.", "2025-06-01"),
]

with tempfile.TemporaryDirectory() as folder:
    model = FakeModel(default=say("Noted."))
    with Agent(
        "ada",
        model=model,
        learning_model=tutor(FACTS, ends=[("Leeds", "York")]),
        learn=False,
        require_approval=["core_memory_save"],
        data_dir=folder,
        embeddings=WordEmbeddings(),
        timezone="UTC",
        clock=lambda: datetime(2025, 6, 2, 9, tzinfo=UTC),
    ) as agent:
        memory = agent.memory
        memory.core.attach("tasks", shared="team", value="Buy wax")
        memory.archival.attach("team")
        memory.archival.add("Wax is in the shed.", shared="team")
        memory.archival.add("Bees like thyme.", tags=["garden"])
        memory.recall.add(HISTORY, "old")
        agent.learn()
        known = {one.text: one for one in memory.facts.list()}
        memory.forget(known["The user's locker code is 4821."])
        memory.facts.correct(known["The user drives a Fiat."].id, "The user drives a Volvo.")
        agent.remind("every Friday 9:00", "Water the plants")
        agent.send("The spare key is under the blue pot.")
        memory.archival.search("goats")
        memory.recall.search("key")
        memory.export(Path(folder, "export.jsonl"))
        model.then(call("core_memory_save", section="human", memory="Has a blue pot."))
        assert agent.send("Where is the spare key?", "paused").pending
        assert "blue pot" in model.requests[-1].text
    shutil.rmtree(Path(folder, "locks"))
    shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", folder)
