"""The MemGPT paper's nested key-value task, through the graph.

    python -m benchmarks.nested_kv

Archival memory holds pairs of UUIDs, and a value may be the next key. In place of a model, a rule
that reads only tool results looks each one up. Beside it, the same lookups use plain vectors.
"""

import random
import re
import tempfile
import uuid
from collections import defaultdict
from itertools import pairwise

import numpy as np

from benchmarks.sentences import CachedEmbeddings
from mempage import Agent
from mempage.testing import FakeModel, call, say

LEVELS = range(5)
ORDERS = 30
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def task(pairs, chains_per_level):
    """Passages, and chains of UUIDs that lead from a question's key to its answer."""
    rng = random.Random(pairs)

    def chain(level):
        return [str(uuid.UUID(int=rng.getrandbits(128), version=4)) for _ in range(level + 2)]

    chains = [chain(level) for level in LEVELS for _ in range(chains_per_level)]
    links = [link for keys in chains for link in pairwise(keys)]
    links += [chain(0) for _ in range(pairs - len(links))]
    return [f"Key-value pair: key = {key}, value = {value}" for key, value in links], chains


def value_of(key, text):
    found = re.search(rf"key = {key}, value = ({_UUID})", text)
    return found and found[1]


def rule(request):
    """Search for the key, and then for each value, until a value is no key."""
    if request.last.type == "tool":
        asked = [c for message in request.messages for c in getattr(message, "tool_calls", ())][-1]["args"]["query"]
        if not (key := value_of(asked, request.last.text)):
            return say(asked)
    else:
        key = re.search(rf"Find the value for key ({_UUID})", request.last.text)[1]
    return call("archival_memory_search", query=key)


def solved(passages, chains, **options):
    with Agent("kv", model=FakeModel(rule, record=False), **options) as agent:
        agent.memory.archival.add(passages)
        return [agent.send(f"Find the value for key {keys[0]}", thread=keys[0]).text == keys[-1] for keys in chains]


def solved_by_vectors(passages, chains, embeddings):
    vectors = np.array(embeddings.embed_documents(passages))

    def follow(key):
        nearest = np.argsort(-(vectors @ np.float32(embeddings.embed_query(key))))[:10]
        value = value_of(key, "\n".join(passages[at] for at in nearest))
        return follow(value) if value else key

    return [follow(keys[0]) == keys[-1] for keys in chains]


def main():
    print(f"{'Right answers by nesting level':32}" + "".join(f"{level:>8}" for level in LEVELS))
    # The large store is loaded in one order, and has a chain for each of the others instead.
    for pairs, orders, chains_per_level in [(140, ORDERS, 1), (10_000, 1, ORDERS)]:
        passages, chains = task(pairs, chains_per_level)
        embeddings, results = CachedEmbeddings(passages), defaultdict(list)
        for order in range(orders):
            shuffled = random.Random(order).sample(passages, pairs)
            with tempfile.TemporaryDirectory() as folder:
                results["mempage"] += solved(shuffled, chains, data_dir=folder, embeddings=embeddings)
            results["plain vectors"] += solved_by_vectors(shuffled, chains, embeddings)
        levels = np.array([len(keys) - 2 for keys in chains] * orders)
        for method, right in results.items():
            cells = (f"{np.sum(right, where=levels == level)}/{np.sum(levels == level)}" for level in LEVELS)
            print(f"{f'{pairs:,} pairs, {method}':32}" + "".join(f"{cell:>8}" for cell in cells))


if __name__ == "__main__":
    main()
