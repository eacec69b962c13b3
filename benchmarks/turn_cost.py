"""CPU and disk per turn, beside create_agent + SummarizationMiddleware + SqliteSaver."""

import argparse
import sqlite3
import tempfile
import time
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langgraph.checkpoint.sqlite import SqliteSaver

from benchmarks.workload import MESSAGES_PER_TURN, InstantModel, lookup, open_agent, text

WINDOW = 32_000
WARM_UP = 150
ROUND = 25


class Peer:
    def __init__(self, folder):
        self.folder, self.model = folder, InstantModel()
        self._connection = sqlite3.connect(folder / "peer.sqlite3", check_same_thread=False)
        # Fills and empties its window at the same marks as mempage does.
        summarise = SummarizationMiddleware(InstantModel(), trigger=("tokens", 22_000), keep=("tokens", 10_000))
        self._app = create_agent(
            self.model, [lookup], middleware=[summarise], checkpointer=SqliteSaver(self._connection)
        )

    def turns(self, count):
        for _ in range(count):
            self._app.invoke({"messages": [("user", text())]}, {"configurable": {"thread_id": "t"}})

    def close(self):
        self._connection.close()


class Ours:
    def __init__(self, folder, search, window=WINDOW):
        self.folder, self.model, self._search = folder, InstantModel(), search
        self._agent = open_agent(folder, search=search, window=window, model=self.model)

    def turns(self, count):
        for _ in range(count):
            self._agent.send(text())
        if self._search:
            # A search embeds what is waiting, so that work is counted here and not in a rival's round.
            self._agent.memory.recall.search("anything", limit=1)

    def close(self):
        self._agent.close()


def disk_per_message(subject, turns):
    subject.close()
    return sum(path.stat().st_size for path in subject.folder.glob("*.sqlite3*")) / (turns * MESSAGES_PER_TURN) / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=400)
    parser.add_argument("--search", action="store_true", help="with prefetch and embedding on")
    parser.add_argument("--windows", type=int, nargs="*", default=[], help="more window sizes to measure disk at")
    args = parser.parse_args()
    turns = args.turns // ROUND * ROUND
    with tempfile.TemporaryDirectory() as root:

        def folder():
            return Path(tempfile.mkdtemp(dir=root))

        subjects = {"peer": Peer(folder()), "mempage": Ours(folder(), args.search)}
        spent = dict.fromkeys(subjects, 0.0)
        for subject in subjects.values():
            subject.turns(WARM_UP)
            subject.model.calls = subject.model.messages_seen = 0
        for _ in range(turns // ROUND):
            for name, subject in subjects.items():
                start = time.process_time()
                subject.turns(ROUND)
                spent[name] += time.process_time() - start
                # Lets the embedder's threads stop spinning before the next clock starts.
                time.sleep(0.1)
        print(f"{'':22}{'CPU ms/turn':>12}{'vs peer':>9}{'kB/message':>12}{'messages/request':>18}")
        for name, subject in subjects.items():
            print(
                f"{name:22}{spent[name] / turns * 1000:12.1f}{spent[name] / spent['peer']:9.2f}"
                f"{disk_per_message(subject, WARM_UP + turns):12.2f}"
                f"{subject.model.messages_seen / subject.model.calls:18.0f}"
            )
        for window in args.windows:
            subject = Ours(folder(), False, window)
            subject.turns(WARM_UP + turns)
            print(f"{f'window of {window}':43}{disk_per_message(subject, WARM_UP + turns):12.2f}")


if __name__ == "__main__":
    main()
