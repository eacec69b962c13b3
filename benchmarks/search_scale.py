"""Search and prefetch in a large store, beside a small one.

    python -m benchmarks.search_scale [--messages N] [--passages N] [--keep FOLDER]

The first run embeds 100,000 sentences, which takes minutes. Times include embedding the query.
"""

import argparse
import random
import re
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from benchmarks.sentences import CachedEmbeddings, sentences
from mempage import Memory
from mempage.knowledge.prefetch import prefetch
from mempage.language.terms import terms
from mempage.language.vocabulary import STOP_WORDS
from mempage.search.messages import MessageCorpus
from mempage.search.passages import PassageCorpus
from mempage.search.query import parse
from mempage.stores.sql.keywords import Where

SMALL = 1000
QUERIES = 200
FACT, QUESTION = "My dog is Biscuit, a beagle.", "what is my dog called?"
START = datetime(2022, 1, 1, tzinfo=UTC)


def fill(memory, messages, passages):
    """Sittings of 50 turns, 12 hours apart."""
    if memory.threads():
        return
    turns = [
        {
            "role": ("user", "assistant")[at % 2],
            "content": text,
            "id": str(at),
            "time": START + timedelta(hours=12 * (at // 50), minutes=at % 50),
        }
        for at, text in enumerate(messages)
    ]
    for start in range(0, len(turns), 10_000):
        memory.recall.add(turns[start : start + 10_000])
    memory.archival.add(passages)


def commonplaces(texts):
    """Sentences made only of common words, each with three that no other text has together."""
    having, spelling = defaultdict(set), defaultdict(Counter)
    for at, text in enumerate(texts):
        for word in re.findall("[a-z]+", text.lower()):
            having[term := terms(word)[0]].add(at)
            spelling[term][word] += 1
    common = sorted(having.keys() - STOP_WORDS, key=lambda term: (-len(having[term]), term))[:40]
    rng, found = random.Random(0), {}
    for trio in (rng.sample(common, 3) for _ in range(2000)):
        if len(found) < 10 and not set.intersection(*(having[term] for term in trio)):
            words = [spelling[term].most_common(1)[0][0] for term in trio]
            found[" ".join(words)] = "There was a {} with the {} and its {}.".format(*words)
    return found


def medians(actions, queries):
    """In milliseconds. The actions take turns, so that a busy machine slows all alike."""
    times = defaultdict(list)
    for query in queries:
        for name, action in actions.items():
            start = time.perf_counter()
            action(query)
            times[name].append((time.perf_counter() - start) * 1000)
    return {name: np.median(taken) for name, taken in times.items()}


def vector_recall(corpus, embeddings, texts, queries):
    """The share of the 10 truly nearest texts that are among the 10 nearest by the index."""
    vectors, shares = np.array(embeddings.embed_documents(texts)), []
    for query in queries:
        vector = np.float32([embeddings.embed_query(query)])
        exact = {texts[at] for at in np.argsort(-(vectors @ vector[0]))[:10]}
        shares.append(len(exact & {doc.text for doc in corpus.load(list(corpus.nearest(vector, 10)))}) / 10)
    return np.mean(shares)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--passages", type=int, default=50_000)
    parser.add_argument("--keep", type=Path, help="keep the stores in this folder for the next run")
    args = parser.parse_args()
    texts = sentences(max(args.messages, args.passages))
    embeddings, plain = CachedEmbeddings(texts), commonplaces(texts)
    messages, passages = texts[: args.messages], texts[-args.passages :]
    for number, text in enumerate([FACT, *plain.values()]):
        messages[10 + 50 * number] = text
    # Pieces of sentences from all over the large store: rare and common words, as they come.
    queries = [" ".join(text.split()[1:7]) for text in random.Random(1).sample(texts, QUERIES)]
    with ExitStack() as stack:
        root = args.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        small, large, beside = (
            stack.enter_context(Memory(name, data_dir=root / folder, embeddings=embeddings, timezone="UTC"))
            for name, folder in [("small", "alone"), ("large", "shared"), ("small", "shared")]
        )
        fill(large, messages, passages)
        for memory in (small, beside):
            fill(memory, messages[:SMALL], passages[:SMALL])
        report_times(small, large, beside, queries)
        store = large._store
        for kind, corpus, held in [
            ("messages", MessageCorpus(store, store.scope(), Where()), messages),
            ("passages", PassageCorpus(store, [store.scope("archive")], None), passages),
        ]:
            print(f"Vector recall@10, {len(held):,} {kind}: {vector_recall(corpus, embeddings, held, queries):.3f}")
        found = sum(text in [hit.text for hit in large.recall.search(query)] for query, text in plain.items())
        print(f"Old messages found by three of the 40 commonest words: {found} of {len(plain)}")
        refs = [ref for _, ref in prefetch(store, parse(QUESTION, store.now())) if ref[0] == "m"]
        shown = [store.recall.by_ref(ref).row.entry["text"] for ref in refs]
        print(f"Prefetch for {QUESTION!r} shows message 11 of {len(messages):,}: {FACT in shown}")


def report_times(small, large, beside, queries):
    print(f"{'Median, ms':24}{'small':>8}{'large':>8}{'ratio':>8}{'small beside large':>20}{'ratio':>8}")
    for name, action in {
        "recall": lambda memory, query: memory.recall.search(query),
        "recall, by role": lambda memory, query: memory.recall.search(query, roles=["user"]),
        "recall, with a date": lambda memory, query: memory.recall.search(f"{query} in January 2022"),
        "archival": lambda memory, query: memory.archival.search(query),
        "prefetch": lambda memory, query: prefetch(memory._store, parse(query, memory._store.now())),
    }.items():
        actions = {memory: lambda query, m=memory, act=action: act(m, query) for memory in (small, large, beside)}
        alone, big, shared = medians(actions, queries).values()
        print(f"{name:24}{alone:8.1f}{big:8.1f}{big / alone:8.2f}{shared:20.1f}{shared / alone:8.2f}")


if __name__ == "__main__":
    main()
