"""Does a turn cost the same at 1,000,000 messages as at 1,000?"""

import argparse
import secrets
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil

from benchmarks.workload import MESSAGES_PER_TURN, SummedEmbeddings, open_agent, play, text
from mempage import Memory
from mempage.entries import Entry, new_id
from mempage.stores.recall.embedding import embed_batch
from mempage.stores.recall.history import add_history
from mempage.stores.vectors.chroma import CONFIGURATION

SMALL = 1000
# Together, more than one cycle of filling and compacting the window.
SLICES, TURNS = 24, 5


def old_turn():
    call = {"id": secrets.token_hex(12), "name": "lookup", "args": {"question": text()}}
    return [
        Entry(role="user", text=text()),
        Entry(role="assistant", text="", calls=[call]),
        Entry(role="tool", text=text(), name="lookup", call_id=call["id"], args=call["args"]),
        Entry(role="assistant", text=text()),
    ]


def embed_all(store):
    """Chroma's index is built with less care and saved seldom, which takes a fifth of the time."""
    with patch.dict(CONFIGURATION["hnsw"], ef_construction=16, sync_threshold=50_000):
        while embed_batch(store, 5000):
            pass
    usual = {"hnsw": {"sync_threshold": 1000}}
    store.storage.vectors.chroma.use(store.scope().collection, lambda found: found.modify(configuration=usual))


def fill(folder, messages, search):
    """The newest messages come from real turns. Older ones, a minute apart, are imported: that takes far less time."""
    if not (folder / "filled").exists():
        old, now = (messages - SMALL) // MESSAGES_PER_TURN, time.time()
        entries = (
            entry | {"id": new_id(), "time": now - 60 * (old - at), "imported": True}
            for at in range(old)
            for entry in old_turn()
        )
        with open_agent(folder, search=False) as agent:
            add_history(agent.memory._store, "main", entries, skip_known=False)
            for _ in range(SMALL // MESSAGES_PER_TURN):
                agent.send(text())
        (folder / "filled").touch()
    if search and not (folder / "embedded").exists():
        with Memory("bench", data_dir=folder, embeddings=SummedEmbeddings()) as memory:
            embed_all(memory._store)
        (folder / "embedded").touch()


def probe(folder, search):
    """Runs in a process of its own. Each line of input asks for figures: first of the opening, then of slices."""
    print(flush=True)
    input()
    start = time.perf_counter()
    with open_agent(folder, search=search) as agent:
        agent.send(text())
        print(time.perf_counter() - start, flush=True)
        for _ in sys.stdin:
            print(*play(agent, TURNS) / TURNS, flush=True)


def ask(process):
    print(file=process.stdin, flush=True)
    return [float(seconds) * 1000 for seconds in process.stdout.readline().split()]


def one_round(folders, search):
    """The processes take turns in short slices, so that a change in the machine's speed meets both."""
    with ExitStack() as stack:
        command = [sys.executable, "-m", "benchmarks.growth", *["--search"] * search, "--probe"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        probes = [stack.enter_context(subprocess.Popen([*command, folder], **pipes)) for folder in folders]
        for process in probes:
            process.stdout.readline()
        opening = [ask(process)[0] for process in probes]
        cpu, wait = np.mean([[ask(process) for process in probes] for _ in range(SLICES)], axis=0).T
        return {
            "CPU per turn, ms": cpu,
            "wait for a reply, ms": wait,
            "open and first turn, ms": opening,
            "RSS, MB": [psutil.Process(process.pid).memory_info().rss / 1e6 for process in probes],
        }


def compare(root, large, search, rounds):
    sizes, samples = (SMALL, large), defaultdict(list)
    for size in sizes:
        fill(root / str(size), size, search)
    for _ in range(rounds):
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            copies = [shutil.copytree(root / str(size), Path(scratch, str(size))) for size in sizes]
            subprocess.run(["sync"], check=False)
            for name, pair in one_round(copies, search).items():
                samples[name].append(pair)
    print(f"{'prefetch and embedding ' + ('on' if search else 'off'):30}{SMALL:>10,}{large:>10,}{'ratio':>8}")
    for name, pairs in samples.items():
        few, many = map(statistics.median, zip(*pairs, strict=True))
        print(f"{name:30}{few:10.1f}{many:10.1f}{many / few:8.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--search", action="store_true", help="with prefetch and embedding on")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the filled stores between runs")
    parser.add_argument("--probe", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.probe:
        probe(args.probe, args.search)
        return
    with tempfile.TemporaryDirectory() as scratch:
        compare(args.keep or Path(scratch), args.messages, args.search, args.rounds)


if __name__ == "__main__":
    main()
