"""Writes a small data folder in the current format: python -m tests.data.make_folder OUT.zip"""

import shutil
import sys
import tempfile
from pathlib import Path

from mempage import Agent
from tests.support.embeddings import WordEmbeddings

with tempfile.TemporaryDirectory() as folder:
    options = {"model": "offline", "data_dir": folder, "embeddings": WordEmbeddings(), "context_window": 4096}
    with Agent("ada", **options) as agent:
        agent.memory.core.attach("tasks", shared="team", value="Buy wax")
        agent.memory.archival.attach("team")
        agent.memory.archival.add("Wax is in the shed.", shared="team")
        agent.memory.archival.add("Bees like thyme.", tags=["garden"])
        agent.memory.recall.add([{"role": "user", "content": "我去过杭州。", "time": "2025-03-14T09:30:00Z"}])
        agent.send("My name is Ada.")
        agent.send("The spare key is under the blue pot.")
        for day in range(12):
            agent.send(f"Day {day} was cloudy, with a little rain towards the evening. " * 3)
        agent.memory.recall.search("rain")
        moves = {"2024-01-10": "I live in Leeds.", "2024-07-12": "I moved to York.", "2024-08-01": "My code is 4821."}
        agent.memory.recall.add([{"role": "user", "content": text, "time": day} for day, text in moves.items()], "old")
        agent.learn()
        agent.memory.forget(agent.memory.recall.search("4821", 1))
        agent.remind("every Friday 9:00", "Water the plants")
        agent.memory.export(Path(folder, "export.jsonl"))
    with Agent("ada", require_approval=["core_memory_save"], **options) as agent:
        agent.send("I like tea.", "paused")
    shutil.rmtree(Path(folder, "locks"))
    shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", folder)
