"""What a small agent costs in a data folder, and what its erasure costs beside a large one.

    python -m benchmarks.agents [--agents 2000] [--keep-open] [--megabytes 200]

A small agent has one note and one turn. The embedder hashes words into 384 dimensions.
"""

import argparse
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics

import psutil

from mempage import Agent, Memory
from mempage.testing import FakeModel, say
from tests.support.embeddings import WordEmbeddings

_WORDS = " ".join(topics.values()).split()
STEPS = 5


def text(words=35):
    return " ".join(random.choices(_WORDS, k=words))


def small_agent(folder, name):
    model = FakeModel(default=say(text()), record=False)
    agent = Agent(name, model=model, data_dir=folder, embeddings=WordEmbeddings(size=384))
    agent.memory.archival.add(text())
    agent.send(text())
    agent.memory.recall.search(text())
    return agent


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def many(folder, count, keep_open):
    process, kept = psutil.Process(), []
    print("agents  kB of disk each  MB resident  descriptors  threads")
    for number in range(1, count + 1):
        agent = small_agent(folder, f"user {number}")
        kept.append(agent) if keep_open else agent.close()
        if number % (count // STEPS) == 0:
            disk, resident = megabytes(folder) * 1000 / number, process.memory_info().rss / 1e6
            print(
                f"{number:6} {disk:16.0f} {resident:12.0f} {process.num_fds():12} {process.num_threads():8}", flush=True
            )


def erasure(folder, neighbour):
    """Its CPU time and duration, and the slowest write of another agent meanwhile."""
    with small_agent(folder, "leaving") as agent, ThreadPoolExecutor(1) as pool:
        cpu, start, slowest = time.process_time(), time.perf_counter(), 0
        erasing = pool.submit(agent.memory.erase)
        while not erasing.done():
            before = time.perf_counter()
            neighbour.core.set("human", text(3))
            slowest = max(slowest, time.perf_counter() - before)
            time.sleep(0.02)
        erasing.result()
        return time.process_time() - cpu, time.perf_counter() - start, slowest


def erasures(folder, neighbour, largest):
    print("folder, MB  erasure's CPU, s  its time, s  another's slowest write, s (medians of 5)")
    for size in (0, largest / 4, largest):
        while megabytes(folder) < size:
            neighbour.recall.add([("user", text(600)) for _ in range(500)])
        cpu, seconds, slowest = map(
            statistics.median, zip(*(erasure(folder, neighbour) for _ in range(5)), strict=True)
        )
        print(f"{megabytes(folder):10.0f} {cpu:17.2f} {seconds:12.2f} {slowest:27.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--agents", type=int, default=2000)
    parser.add_argument("--keep-open", action="store_true", help="close no Agent")
    parser.add_argument("--megabytes", type=int, default=200)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.agents:
            with Memory("app", data_dir=Path(scratch, "many"), embeddings=False):
                many(Path(scratch, "many"), args.agents, args.keep_open)
        if args.megabytes:
            with Memory("large", data_dir=Path(scratch, "large"), embeddings=False) as neighbour:
                erasures(Path(scratch, "large"), neighbour, args.megabytes)


if __name__ == "__main__":
    main()
