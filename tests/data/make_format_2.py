"""Wrote format-2-more.zip, with commit 697078b and its tests on the path. Never write it again.

python make_format_2.py OUT.zip
"""

import json
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware

from mempage import Agent, Memory, MemoryMiddleware
from mempage.testing import FakeModel, call
from tests.support.embeddings import WordEmbeddings
from tests.support.servers import postgres_binaries, running

TOLD = {
    "2024-01-10": ("I live in Leeds.", "The user lives in Leeds.", "home"),
    "2024-02-01": ("I am allergic to sesame.", "The user is allergic to sesame.", "health"),
    "2024-03-01": ("I want you to answer in short sentences.", "The user wants short sentences.", "instruction"),
    "2024-07-12": ("I live in York now.", "The user lives in York.", "home"),
    "2024-08-01": ("My locker code is 4821.", "The user's locker code is 4821.", "other"),
}
ASKED = "Where did we leave off last time? Can you recommend a restaurant for dinner?"


def book(place: str) -> str:
    """Books a table."""
    return f"Booked {place}"


def learner(request):
    asked = request.last.text
    if asked.startswith("OLD:"):
        return json.dumps({"verdict": "no longer true" if "Leeds" in asked and "York" in asked else "still true"})
    return json.dumps(
        {"facts": [{"fact": fact, "topic": topic} for said, fact, topic in TOLD.values() if said in asked]}
    )


def fill(export, **place):
    place |= {"embeddings": WordEmbeddings(), "timezone": "UTC", "clock": lambda: datetime(2025, 6, 2, 9, tzinfo=UTC)}
    with Agent("ada", model="offline", learning_model=FakeModel(summary=learner), **place) as agent:
        memory = agent.memory
        memory.core.attach("tasks", shared="team", value="Buy wax")
        memory.archival.attach("team")
        memory.archival.add("Wax is in the shed.", shared="team")
        memory.archival.add("Bees like thyme.", tags=["garden"])
        for day, (said, *_) in TOLD.items():
            memory.recall.add([{"role": "user", "content": said, "time": day}], "old")
        agent.learn()
        memory.forget(memory.recall.search("4821", 1))
        agent.send(" ".join(f"Line {n} of the letter is about hive {n}." for n in range(120)), "letter")
        agent.send("The spare key is under the blue pot.")
        agent.remind("every Friday 9:00", "Water the plants")
        memory.archival.search("hive")
        memory.recall.search("key")
        if export:
            memory.export(export)
    with Memory("bob", **place) as memory:
        memory.archival.add("Goats eat brambles.")
        memory.recall.add([{"role": "user", "content": "I keep goats near the old mill.", "time": "2025-05-01"}])
        app = create_agent(
            FakeModel([call("book", place="Mill")]),
            [book],
            middleware=[MemoryMiddleware("bob", **place), HumanInTheLoopMiddleware({"book": True})],
            checkpointer=memory.checkpointer,
        )
        assert app.invoke({"messages": [ASKED]}, config := {"configurable": {"thread_id": "app"}})["__interrupt__"]
        assert app.get_state(config).values["mempage"]["recalled"]
    model = FakeModel([call("book", place="Oak")])
    with Agent("ada", model=model, tools=[book], require_approval=["book"], **place) as agent:
        assert agent.send(ASKED, "waiting").pending
        state = next(agent.memory.checkpointer.list(None)).checkpoint["channel_values"]
        assert {ref[0] for ref in state["turn"]["recalled"]} >= set("<!^")
        print(model.requests[0].last.text)


with tempfile.TemporaryDirectory() as scratch, running() as servers:
    out = Path(scratch)
    fill(out / "ada.jsonl", data_dir=out / "folder")
    fill(None, database_url=servers.postgres.url(), chroma_url=servers.chroma.url)
    dump = [postgres_binaries() / "pg_dump", "--no-owner", "--inserts", "-n", "mempage", servers.postgres.url()]
    (out / "postgres.sql").write_bytes(subprocess.run(dump, check=True, capture_output=True).stdout)
    servers.chroma.kill()
    shutil.copytree(servers.chroma.folder / "data", out / "chroma")
    for path in [*out.glob("*/locks"), *out.glob("chroma/*/")]:
        # An index of a few vectors is uninitialised memory, and Chroma makes it anew.
        shutil.rmtree(path)
    shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", out)
