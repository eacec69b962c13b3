"""Does a turn cost the same at 100,000 messages as at 1,000? And with 2,000 agents in one process?"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.workload import MESSAGES_PER_TURN, SummedEmbeddings, open_agent, text
from mempage import Memory

ROUNDS = 3
# More than one cycle of filling and compacting the window.
TURNS = 120


def fill(folder, messages, search):
    """With real turns, so that the checkpoints are as many as they would be."""
    if not (folder / "filled").exists():
        with open_agent(folder, search=False) as agent:
            for _ in range(messages // MESSAGES_PER_TURN):
                agent.send(text())
        (folder / "filled").touch()
    if search and not (folder / "embedded").exists():
        with Memory("bench", data_dir=folder, embeddings=SummedEmbeddings()) as memory:
            # Adding embeds whatever is waiting.
            memory.recall.add([])
        (folder / "embedded").touch()


def probe(folder, search):
    """Runs in a process of its own."""
    start = time.perf_counter()
    with open_agent(folder, search=search) as agent:
        agent.send(text())
        opened = time.perf_counter()
        for _ in range(TURNS):
            agent.send(text())
        turn = (time.perf_counter() - opened) / TURNS
        memory = psutil.Process().memory_info().rss
    print(
        json.dumps(
            {"turn, ms": turn * 1000, "open and first turn, ms": (opened - start) * 1000, "RSS, MB": memory / 1e6}
        )
    )


def compare(root, large, search):
    samples = {1000: [], large: []}
    for size in samples:
        fill(root / str(size), size, search)
    for _ in range(ROUNDS):
        for size, found in samples.items():
            copy = shutil.copytree(root / str(size), root / "copy")
            subprocess.run(["sync"], check=False)
            command = [sys.executable, "-m", "benchmarks.growth", "--probe", copy, *["--search"] * search]
            found.append(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))
            shutil.rmtree(copy)
    print(f"{'prefetch and embedding ' + ('on' if search else 'off'):30}{1000:>10,}{large:>10,}{'ratio':>8}")
    for name in samples[1000][0]:
        few, many = (statistics.median(sample[name] for sample in found) for found in samples.values())
        print(f"{name:30}{few:10.1f}{many:10.1f}{many / few:8.2f}")


def many_agents(folder, count):
    """None is closed, and each has both of its Chroma collections."""
    process, agents, descriptors, memory = psutil.Process(), [], 0, 0
    for number in range(count):
        agents.append(agent := open_agent(folder, search=True, agent_id=f"user-{number}"))
        agent.memory.archival.add(text())
        agent.send(text())
        agent.memory.recall.search(text())
        descriptors, memory = max(descriptors, process.num_fds()), max(memory, process.memory_info().rss)
    print(f"{count:,} agents: at most {descriptors} file descriptors and {memory / 1e6:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--search", action="store_true", help="with prefetch and embedding on")
    parser.add_argument("--agents", type=int, help="measure this many agents instead")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the filled stores between runs")
    parser.add_argument("--probe", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.probe:
        probe(args.probe, args.search)
        return
    with tempfile.TemporaryDirectory() as scratch:
        if args.agents:
            many_agents(scratch, args.agents)
        else:
            compare(args.keep or Path(scratch), args.messages, args.search)


if __name__ == "__main__":
    main()
