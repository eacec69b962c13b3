"""Wrote format-1-more.zip, with version 0.1.0 (commit 880290a) and its tests on the path. Never write it again.

python make_format_1.py OUT.zip
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from langchain.agents import create_agent
from langgraph.types import interrupt

from mempage import Agent, Memory, MemoryMiddleware
from mempage.testing import FakeModel, call, say
from tests.support.embeddings import WordEmbeddings
from tests.support.servers import postgres_binaries, running


def book(room: str) -> str:
    """Books a room."""
    return f"Booked {room}"


def ask(question: str) -> str:
    """Asks a person."""
    return f"They said {interrupt(question)}"


def fill(**place):
    place["embeddings"] = WordEmbeddings()
    with Agent("ada", model="offline", context_window=4096, **place) as agent:
        agent.memory.core.attach("tasks", shared="team", value="Buy wax")
        agent.memory.archival.add("Bees like thyme.", tags=["garden"])
        agent.memory.recall.add([{"role": "user", "content": "我去过杭州。", "time": "2025-03-14T09:30:00Z"}])
        agent.send("My name is Ada.")
        agent.send("The spare key is under the blue pot.")
        for day in range(6):
            agent.send(f"Day {day} was cloudy, with a little rain towards the evening. " * 8)
        agent.memory.recall.search("rain")
        agent.memory.export(out / "ada.jsonl")
    with Agent("ada", model="offline", require_approval=["core_memory_save"], **place) as agent:
        assert agent.send("I like tea.", "approval").pending
    model = FakeModel([[call("book", room="Oak"), call("ask", question="When?")]])
    with Agent("ada", model=model, tools=[book, ask], **place) as agent:
        assert agent.send("Plan the meeting.", "parallel").interrupts == ["When?"]
    with Memory("bob", **place) as memory:
        model = FakeModel([call("core_memory_save", section="human", memory="Keeps goats"), "Noted."])
        app = create_agent(model, middleware=[MemoryMiddleware("bob", **place)], checkpointer=memory.checkpointer)
        app.invoke({"messages": ["I keep goats."]}, {"configurable": {"thread_id": "app"}})


with tempfile.TemporaryDirectory() as scratch, running() as servers:
    out = Path(scratch)
    fill(data_dir=out / "folder")
    fill(database_url=servers.postgres.url(), chroma_url=servers.chroma.url)
    with Agent("ada", model=FakeModel(default=say("Noted.")), data_dir=out / "default") as agent:
        agent.send("My dog is called Biscuit.")
        agent.memory.archival.add(["The puppy sleeps in the kitchen.", "Taxes are due in April."])
        agent.memory.recall.search("dog")
    dump = [postgres_binaries() / "pg_dump", "--no-owner", "--inserts", "-n", "mempage", servers.postgres.url()]
    (out / "postgres.sql").write_bytes(subprocess.run(dump, check=True, capture_output=True).stdout)
    servers.chroma.kill()
    shutil.copytree(servers.chroma.folder / "data", out / "chroma")
    for path in [*out.glob("*/locks"), *out.glob("chroma/*/")]:
        # An index of a few vectors is uninitialised memory, and Chroma makes it anew.
        shutil.rmtree(path)
    shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", out)
