"""Real processes on one data folder, some of them killed.

They are forked from a server that has the libraries loaded, so that each starts in milliseconds.
"""

import multiprocessing
import random
import re
import time
from collections import Counter

from mempage import Agent, Block, Memory
from mempage.testing import FakeModel, call, say
from tests.support.embeddings import WordEmbeddings

processes = multiprocessing.get_context(
    "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
)
if processes.get_start_method() == "forkserver":
    processes.set_forkserver_preload([__name__, "chromadb"])

ROOMY = {"human": Block(limit=1_000_000)}


def saving(section):
    """A model that saves the token in each message to a block and to the archive, and then answers."""

    def answer(request):
        last = max(at for at, message in enumerate(request.messages) if "[STATUS]" in message.text)
        token = re.findall(r"^save (\S+)", request.messages[last].text, re.MULTILINE)[-1]
        if any(message.type == "tool" for message in request.messages[last:]):
            return say(f"saved {token}")
        save = call("core_memory_save", section=section, memory=token)
        return [save, call("archival_memory_insert", content=f"note {token}")] if section == "human" else save

    return FakeModel(answer, record=False)


def open_agent(folder, agent_id="ada", section="human"):
    options = {"embeddings": WordEmbeddings(), "blocks": ROOMY, "context_window": 8000}
    return Agent(agent_id, model=saving(section), data_dir=folder, **options)


def talk_until_killed(folder, prefix, acknowledge):
    agent = open_agent(folder)
    acknowledge.send(None)
    for number in range(10**6):
        agent.send(f"save {prefix}-{number}")
        acknowledge.send(f"{prefix}-{number}")
        if number % 3 == 0:
            agent.memory.recall.search("save")


def check_saved(memory, tokens):
    """Each token was heard, answered, saved and filed exactly once."""
    said = Counter(message.text for message in memory.recall.messages())
    lines = Counter(memory.core["human"].value.split())
    notes = {passage.text for passage in memory.archival.search(limit=10_000)}
    for token in tokens:
        assert (said[f"save {token}"], said[f"saved {token}"], lines[token]) == (1, 1, 1), token
        assert f"note {token}" in notes, token
    assert set(lines.values()) <= {1}


def survive_kills(folder, kills, seed=0):
    """Returns how many turns were acknowledged."""
    chance, acknowledged = random.Random(seed), []
    for kill in range(kills):
        reader, writer = processes.Pipe(duplex=False)
        process = processes.Process(target=talk_until_killed, args=(folder, f"k{kill}", writer))
        process.start()
        writer.close()
        # Mostly in full flow, and now and then while it is still opening the stores.
        for _ in range(chance.choice([0, 1, 2, 2, 2])):
            acknowledged.append(reader.recv())
        time.sleep(chance.uniform(0, 0.25))
        assert process.is_alive()
        process.kill()
        process.join()
        try:
            while True:
                acknowledged.append(reader.recv())
        except (EOFError, OSError):
            acknowledged = [token for token in acknowledged if token]
        with open_agent(folder) as agent:
            latest = next(agent.memory.checkpointer.list(None, limit=1), None)
            if latest and kill % 2:
                # LangGraph's own way back: replay the step that was cut short.
                agent.graph.invoke(None, {"configurable": {"thread_id": latest.config["configurable"]["thread_id"]}})
            assert agent.send(f"save after-{kill}").text == f"saved after-{kill}"
            acknowledged.append(f"after-{kill}")
            assert agent.memory.archival.search(f"note after-{kill}")[0].text == f"note after-{kill}"
            check_saved(agent.memory, acknowledged)
    with Memory("ada", data_dir=folder, embeddings=WordEmbeddings()) as memory:
        memory.reindex()
        check_saved(memory, acknowledged)
    return len(acknowledged)


def in_processes(function, arguments):
    with processes.Pool(len(arguments)) as pool:
        return pool.starmap(function, arguments, chunksize=1)


def talk(folder, prefix, turns):
    with open_agent(folder) as agent:
        for number in range(turns):
            agent.send(f"save {prefix}-{number}")
            agent.memory.core.append("agent", f"{prefix}-{number}")
            agent.memory.archival.add(f"direct {prefix}-{number}")


def append_to_shared(folder, prefix, turns):
    agents = [open_agent(folder, f"{prefix}{side}", "tasks") for side in "ab"]
    for agent in agents:
        agent.memory.core.attach("tasks", shared="team", limit=20_000)
    for number in range(turns):
        for agent in agents:
            agent.send(f"save {agent.agent_id}-{number}")
