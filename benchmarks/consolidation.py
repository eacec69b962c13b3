"""Turn latency while a slow model consolidates in the background, beside the same agent at rest."""

import statistics
import tempfile
import time

from benchmarks.workload import InstantModel, lookup, text
from mempage import Agent
from mempage.testing import FakeModel, call

ROUNDS = 6
TURNS = 100
THINKING_SECONDS = 0.5


def slowly(request):
    time.sleep(THINKING_SECONDS)
    return call("core_memory_rewrite", section="human", memory=text())


def latencies(folder, **options):
    with Agent("bench", model=InstantModel(), tools=[lookup], data_dir=folder, **options) as agent:
        # A backlog that keeps the consolidation busy for the whole round.
        agent.memory.recall.add([("user", text()) for _ in range(3000)])
        for _ in range(TURNS):
            start = time.perf_counter()
            agent.send(text())
            yield time.perf_counter() - start


def main():
    sleeper, samples = FakeModel(slowly), {"at rest": [], "consolidating": []}
    base = {"embeddings": False, "prefetch": False}
    for _ in range(ROUNDS):
        for name, found in samples.items():
            extra = {"consolidate_every": 1, "consolidation_model": sleeper} if name == "consolidating" else {}
            with tempfile.TemporaryDirectory() as folder:
                found += latencies(folder, **base, **extra)
    print(f"The slow model was called {len(sleeper.requests)} times.")
    for label, measure in (("median", statistics.median), ("mean", statistics.mean)):
        rest, busy = (measure(found) * 1000 for found in samples.values())
        print(f"{label}: {rest:.1f} ms at rest, {busy:.1f} ms consolidating, ratio {busy / rest:.2f}")


if __name__ == "__main__":
    main()
