"""How long other users of a data folder wait while a large agent's memory is redacted, expired or erased.

    python -m benchmarks.erasure [--messages 400000]

Two other agents each add a message every 50 ms: one in the same process, and one in another. The first row shows what
they wait while nothing is removed. On a busy machine, go by the CPU that the process spent during a wait.
No vectors are made.
"""

import argparse
import multiprocessing
import random
import tempfile
import threading
import time
from datetime import UTC, datetime, timedelta

from mempage import Memory

_START = datetime(2020, 1, 1, tzinfo=UTC)


def history(count):
    chance = random.Random(1)
    words = ["".join(chance.choices("abcdefghiklmnoprstuv", k=6)) for _ in range(20_000)]
    for number in range(count):
        text = " ".join(chance.choices(words, k=28)) + (" My PIN is 4071-zebra." if number % 10_000 == 0 else "")
        yield {"role": "user", "content": text, "time": _START + timedelta(minutes=number)}


def neighbour(folder, name, begun, stop, results):
    with Memory(name, data_dir=folder, embeddings=False) as memory:
        waits, spent = [], []
        begun.wait()
        while not (waits and stop.wait(0.05)):
            start, cpu = time.perf_counter(), time.process_time()
            memory.recall.add([("user", f"It is {start} now.")])
            waits.append(time.perf_counter() - start)
            spent.append(time.process_time() - cpu)
    usual = sorted(waits)[len(waits) * 99 // 100]
    report = f"  {name:14}{len(waits):6} writes, 99% within {usual:.3f} s, the slowest {max(waits):.3f} s"
    results.put(report + f", at most {max(spent):.3f} s of CPU" * (name == "same process"))


def measure(folder, label, work):
    context = multiprocessing.get_context("spawn")
    begun, stop, results = context.Barrier(3), context.Event(), context.Queue()
    kinds = {"same process": threading.Thread, "other process": context.Process}
    others = [kind(target=neighbour, args=(folder, name, begun, stop, results)) for name, kind in kinds.items()]
    for other in others:
        other.start()
    begun.wait()
    start, cpu = time.perf_counter(), time.process_time()
    try:
        work()
    finally:
        stop.set()
    print(f"{label}: {time.perf_counter() - start:.1f} s, {time.process_time() - cpu:.1f} s of CPU")
    print(*sorted(results.get() for _ in others), sep="\n", flush=True)
    for other in others:
        other.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--messages", type=int, default=400_000)
    parser.add_argument("--only", choices=["redact", "expire", "erase"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Memory("large", data_dir=folder, embeddings=False) as memory:
        memory.recall.add(history(args.messages))
        jobs = {
            "redact": lambda: memory.redact("4071-zebra"),
            "expire": lambda: memory.delete_messages(before=_START + timedelta(minutes=args.messages // 10)),
            "erase": memory.erase,
        }
        measure(folder, "nothing", lambda: time.sleep(10))
        for name in [args.only] if args.only else jobs:
            measure(folder, name, jobs[name])


if __name__ == "__main__":
    main()
