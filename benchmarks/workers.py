"""Worker processes on real Postgres and Chroma servers: throughput, disk, and a soak with failures.

    python -m benchmarks.workers [--only speed|soak|disk] [--agents 200] [--turns 5000] [--embeddings local]

It starts both servers itself, and needs the extra `test` and PostgreSQL's binaries. The model is a script that
answers at once, so the figures are mempage's own cost. Each turn opens an `Agent`, as a web request would.
"""

import argparse
import logging
import multiprocessing
import os
import queue
import random
import re
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pydoc_data.topics import topics
from typing import NamedTuple

import psutil

from mempage import Agent, Block, Memory
from mempage.errors import StorageError
from mempage.stores.recall.embedding import embed_batch
from mempage.stores.recall.threads import thread_id_for
from mempage.testing import FakeModel, call, say
from mempage.window.render import NO_RESULT
from tests.support.embeddings import WordEmbeddings
from tests.support.servers import missing, query, running

MESSAGE_CHARS = 200
_PROSE = " ".join(re.findall(r"[A-Za-z]+[,.]?", " ".join(topics.values())))
_MARK = re.compile(r"user(\d+)x(\d+)")
_OUTAGE_SECONDS = 1.0
_STALL_SECONDS = 120


class Request(NamedTuple):
    agent: int
    number: int

    @property
    def mark(self):
        return f"user{self.agent}x{self.number}"

    @property
    def tool(self):
        """One turn in ten writes to core memory, and one in ten to the archive."""
        return {3: "core_memory_save", 7: "archival_memory_insert"}.get(self.number % 10)


def prose(seed):
    start = random.Random(seed).randrange(len(_PROSE) - MESSAGE_CHARS)
    return _PROSE[start : start + MESSAGE_CHARS].strip()


def scripted_model(agent):
    """Like a real model it knows only its prompt, and it answers every message that still waits."""

    def answer(prompt):
        if {int(owner) for owner, _ in _MARK.findall(prompt.text)} != {agent}:
            return say("CROSSED")
        waiting, calls, settled = [], {}, set()
        for message in prompt.messages[1:]:
            if message.type == "human":
                typed = message.text.partition("[RECALLED]")[0]
                waiting += [Request(agent, int(number)) for number in re.findall(r"ask user\d+x(\d+)", typed)]
            for made in getattr(message, "tool_calls", ()):
                calls[made["id"]] = str(made["args"])
                if made["name"] == "send_message":
                    waiting = []
            if message.type == "tool" and message.text != NO_RESULT:
                settled.add(calls[message.tool_call_id])
        for request in waiting:
            if request.tool and not any(f"[{request.mark}]" in args for args in settled):
                if request.tool == "core_memory_save":
                    return call(request.tool, section="human", memory=f"[{request.mark}]")
                return call(request.tool, content=f"[{request.mark}] {prose(request.number)}")
        return say(f"{' '.join(request.mark for request in waiting)} {prose(-len(prompt.text))}")

    return FakeModel(answer, record=False)


def serve(pipe, options):
    logging.getLogger("mempage").setLevel(logging.ERROR)
    # As an app does at its start. It also keeps a data folder open.
    with Memory("start", **options) as memory:
        memory.archival.add("Loads the embedder and Chroma's client.")
        pipe.send("ready")
        while request := pipe.recv():
            setup = {"model": scripted_model(request.agent), "blocks": {"human": Block(limit=20_000)}}
            try:
                with Agent(f"user{request.agent}", context_window=8000, **setup, **options) as agent:
                    pipe.send(agent.send(f"ask {request.mark} {prose(request.mark)}", id=request.mark).text)
            except StorageError as error:
                pipe.send(error)


class Worker:
    def __init__(self, options):
        self._options = options
        self.start()

    def start(self):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["chromadb", "mempage.agent", "mempage.testing", "mempage.stores.postgres"])
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, self._options), daemon=True)
        self.process.start()
        theirs.close()
        self._ready = False

    def wait_until_ready(self):
        self._ready = self._ready or self.pipe.recv() == "ready"

    def ask(self, request):
        """The reply, or None if the turn was not acknowledged."""
        try:
            self.wait_until_ready()
            self.pipe.send(request)
            reply = self.pipe.recv()
        except (EOFError, OSError):
            self.process.join()
            if self.process.exitcode >= 0:
                raise RuntimeError("A worker failed with an error that is no StorageError.") from None
            self.start()
            return None
        return reply if isinstance(reply, str) else None

    def stop(self):
        self.process.kill()
        self.process.join()


@dataclass
class Outcome:
    replies: dict = field(default_factory=dict)
    retries: int = 0
    seconds: float = 0
    worker_bytes: int = 0


def drive(options, workers, agents, turns, faults=(lambda pool: None,)):
    """Any worker takes any turn, and one that is not acknowledged is sent again with the same id."""
    todo, outcome, draw = queue.Queue(), Outcome(), random.Random(0)
    pool, stopping = [Worker(options) for _ in range(workers)], False

    def feed(worker):
        while not stopping:
            try:
                request = todo.get(timeout=0.05)
            except queue.Empty:
                continue
            if (reply := worker.ask(request)) is None:
                outcome.retries += 1
                todo.put(request)
                time.sleep(0.1)
            else:
                outcome.replies[request] = reply

    def reach(count):
        done, since = 0, time.monotonic()
        while done < count:
            time.sleep(0.01)
            for feeder in filter(lambda feeder: feeder.done(), feeders):
                feeder.result()
            if len(outcome.replies) > done:
                done, since = len(outcome.replies), time.monotonic()
            elif time.monotonic() - since > _STALL_SECONDS:
                raise RuntimeError(f"No turn was acknowledged for {_STALL_SECONDS} s.")

    try:
        for worker in pool:
            worker.wait_until_ready()
        start = time.monotonic()
        with ThreadPoolExecutor(workers) as threads:
            feeders = [threads.submit(feed, worker) for worker in pool]
            try:
                # Each fault has its own share of the turns, so that it strikes while the workers are busy.
                for at, fault in enumerate(faults):
                    first, end = (turns * part // len(faults) for part in (at, at + 1))
                    for number in range(first, end):
                        todo.put(Request(number if number < agents else draw.randrange(agents), number))
                    reach((first + end) // 2)
                    fault(pool)
                    reach(end)
                outcome.seconds = time.monotonic() - start
            finally:
                stopping = True
        outcome.worker_bytes = max(psutil.Process(worker.process.pid).memory_info().rss for worker in pool)
    finally:
        for worker in pool:
            worker.stop()
    return outcome


def soak(servers, options, agents, turns):
    def crash(server):
        with server.down():
            time.sleep(_OUTAGE_SECONDS)

    faults = [lambda _: crash(servers.chroma), lambda _: crash(servers.postgres), lambda pool: pool[0].process.kill()]
    return drive(options, 4, agents, turns, faults)


def audit(servers, options, replies):
    """What is wrong with the stored memory, given the acknowledged replies."""
    by_agent, problems = defaultdict(dict), []
    for request, reply in replies.items():
        by_agent[request.agent][request] = reply
    in_chroma = {text for found in servers.collections(options) for text in found.get()["documents"]}
    for agent, acknowledged in by_agent.items():
        with Memory(f"user{agent}", **options) as memory:
            problems += _audit_agent(memory, agent, acknowledged, in_chroma)
    return problems


def _marks(texts):
    return Counter(found[0] for text in texts for found in _MARK.finditer(text))


def _audit_agent(memory, agent, acknowledged, in_chroma):
    recalled = memory.recall.messages()
    said = {role: [m.text for m in recalled if m.role == role] for role in ("user", "assistant", "tool")}
    journals = memory.checkpointer.journals(thread_id_for(memory.agent_id, "main"))
    checkpointed = {entry["text"] for journal in journals for entry in journal}
    passages = [passage.text for passage in memory.archival.search(limit=1000)]
    # With Chroma down an insert fails, and the model is told so.
    refused = _marks(text for text in said["tool"] if "Cannot use Chroma" in text)
    once = Counter(request.mark for request in acknowledged)
    saved = Counter(request.mark for request in acknowledged if request.tool == "core_memory_save")
    filed = Counter(request.mark for request in acknowledged if request.tool == "archival_memory_insert")
    found = [hit.text for hit in memory.recall.search(prose(agent), limit=50)]
    checks = {
        "messages lost or doubled": _marks(said["user"]) == once,
        "replies lost or doubled": _marks(said["assistant"]) == once,
        "an acknowledged reply is not stored": set(acknowledged.values()) <= set(said["assistant"]),
        "a reply answers another message": all(asked.mark in _marks([reply]) for asked, reply in acknowledged.items()),
        "checkpoints lack a message": {*said["user"], *said["assistant"]} <= checkpointed,
        "core memory writes lost or doubled": _marks([memory.core["human"].value]) == saved,
        "passages lost or doubled": filed - refused <= _marks(passages) <= filed,
        "a passage is not in Chroma": set(passages) <= in_chroma,
        "a prompt held another agent's words": "CROSSED" not in said["assistant"],
        "a search found another agent's words": _marks(found).keys() <= once.keys(),
    }
    return [f"{memory.agent_id}: {problem}" for problem, passed in checks.items() if not passed]


def table_sizes(options):
    sizes = "SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables WHERE schemaname = 'mempage'"
    return Counter(dict(query(options["database_url"], sizes)))


def report_disk(servers, options, agents, turns, empty):
    for agent in range(agents):
        with Memory(f"user{agent}", **options) as memory:
            while embed_batch(memory._store):
                pass
    sizes = (table_sizes(options) - empty).items()
    parts = Counter()
    for table, size in sizes:
        parts[next((part for part in ("checkpoint", "words", "vectors") if part in table), "the rest")] += size
    each = ", ".join(f"{name} {size / turns / 2000:.1f}" for name, size in parts.most_common())
    print(f"Postgres, kB per message of {MESSAGE_CHARS} characters: {parts.total() / turns / 2000:.1f} ({each})")
    chroma = sum(path.stat().st_size for path in (servers.chroma.folder / "data").rglob("*") if path.is_file())
    resident = psutil.Process(servers.chroma.process.pid).memory_info().rss
    print(f"Chroma: {chroma / turns / 2000:.1f} kB per message, which is {chroma / agents / 1000:.0f} kB per agent;")
    print(f"  {resident / 1e6:.0f} MB resident with {len(servers.collections(options))} collections")


def report_soak(embeddings, agents, turns, only_disk):
    with running(fsync=True) as servers, servers.databases() as urls:
        options = urls | {"embeddings": embeddings}
        Memory("start", **options).close()
        empty = table_sizes(options)
        if only_disk:
            drive(options, 1, agents, turns)
            report_disk(servers, options, agents, turns, empty)
            return True
        outcome = soak(servers, options, agents, turns)
        problems = audit(servers, options, outcome.replies)
        print(f"Soak: {len(outcome.replies)} turns of {agents} agents on 4 workers in {outcome.seconds:.0f} s.")
        print(f"Chroma, Postgres and a worker were killed once each; {outcome.retries} turns were sent again.")
        print("\n".join(problems) or "Nothing was lost, doubled or crossed.")
        report_disk(servers, options, agents, turns, empty)
        print(f"Largest worker: {outcome.worker_bytes / 1e6:.0f} MB resident")
    return not problems


def report_speed(embeddings, agents, turns):
    print(f"{turns} turns of {agents} agents")
    with tempfile.TemporaryDirectory() as folder:
        embedded = turns / drive({"data_dir": folder, "embeddings": embeddings}, 1, agents, turns).seconds
    print(f"             workers  turns/s  ratio\ndata folder  {1:7} {embedded:8.1f} {1:6.2f}")
    with running(fsync=True) as servers:
        for workers in (1, 2, 4):
            with servers.databases() as urls:
                rate = turns / drive(urls | {"embeddings": embeddings}, workers, agents, turns).seconds
            print(f"servers      {workers:7} {rate:8.1f} {rate / embedded:6.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=["speed", "soak", "disk"])
    parser.add_argument("--agents", type=int, default=200)
    parser.add_argument("--turns", type=int, default=5000, help="of the soak; each speed run takes a tenth of both")
    parser.add_argument("--embeddings", help="an embedder's name; by default hashed words, 384 wide")
    args = parser.parse_args()
    if reason := missing():
        raise SystemExit(f"Cannot run: {reason}.")
    embeddings = args.embeddings or WordEmbeddings(size=384)
    print(f"{os.cpu_count()} cores, shared by workers and servers; load average before: {os.getloadavg()[0]:.1f}")
    if args.only in (None, "speed"):
        report_speed(embeddings, max(args.agents // 10, 1), args.turns // 10)
    if args.only != "speed" and not report_soak(embeddings, args.agents, args.turns, args.only == "disk"):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
