"""CPU, wait and disk per turn, beside create_agent + SummarizationMiddleware + SqliteSaver."""

import argparse
import sqlite3
import tempfile
from collections import defaultdict
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langgraph.checkpoint.sqlite import SqliteSaver

from benchmarks.workload import MESSAGES_PER_TURN, InstantModel, lookup, open_agent, play

WINDOW = 32_000
WARM_UP = 150
ROUND = 10


class Peer:
    def __init__(self, folder, model):
        self._connection = sqlite3.connect(folder / "peer.sqlite3", check_same_thread=False)
        # It summarises when its window is as full as mempage's is then.
        summarise = SummarizationMiddleware(InstantModel(), trigger=("tokens", 22_000), keep=("tokens", 10_000))
        self._app = create_agent(model, [lookup], middleware=[summarise], checkpointer=SqliteSaver(self._connection))

    def send(self, message):
        self._app.invoke({"messages": [("user", message)]}, {"configurable": {"thread_id": "t"}})

    def close(self):
        self._connection.close()


def disk_per_message(subject, folder, turns):
    subject.close()
    return sum(path.stat().st_size for path in folder.glob("*.sqlite3*")) / (turns * MESSAGES_PER_TURN) / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=400)
    parser.add_argument("--search", action="store_true", help="with prefetch and embedding on")
    parser.add_argument("--windows", type=int, nargs="*", default=[], help="more window sizes to measure disk at")
    args = parser.parse_args()
    turns = args.turns // ROUND * ROUND
    with tempfile.TemporaryDirectory() as root:
        folders = defaultdict(lambda: Path(tempfile.mkdtemp(dir=root)))
        models = defaultdict(InstantModel)
        subjects = {
            "peer": Peer(folders["peer"], models["peer"]),
            "mempage": open_agent(folders["mempage"], search=args.search, window=WINDOW, model=models["mempage"]),
        }
        spent = dict.fromkeys(subjects, 0.0)
        for name, subject in subjects.items():
            play(subject, WARM_UP)
            models[name].calls = models[name].messages_seen = 0
        for _ in range(turns // ROUND):
            for name, subject in subjects.items():
                spent[name] += play(subject, ROUND) * 1000 / turns
        print(f"{'':22}{'CPU, ms':>9}{'÷ peer':>8}{'wait, ms':>9}{'÷ peer':>8}{'kB/message':>12}{'per request':>13}")
        for name, subject in subjects.items():
            (cpu, wait), (of_cpu, of_wait) = spent[name], spent[name] / spent["peer"]
            print(
                f"{name:22}{cpu:9.1f}{of_cpu:8.2f}{wait:9.1f}{of_wait:8.2f}"
                f"{disk_per_message(subject, folders[name], WARM_UP + turns):12.2f}"
                f"{models[name].messages_seen / models[name].calls:13.0f}"
            )
        for window in args.windows:
            play(agent := open_agent(folders[window], search=False, window=window), WARM_UP + turns)
            print(f"{f'window of {window}':56}{disk_per_message(agent, folders[window], WARM_UP + turns):12.2f}")


if __name__ == "__main__":
    main()
