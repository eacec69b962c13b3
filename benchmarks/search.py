"""How much of a question's evidence search finds, beside plain vectors and BM25.

    python -m benchmarks.search PATH... [--embeddings NAME] [--fit]

benchmarks/data_sets.py says what a PATH holds.
"""

import argparse
import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np
from langchain_core.embeddings import DeterministicFakeEmbedding

from benchmarks import ranker_fit
from benchmarks.data_sets import chats_in, embeddings_named, filled
from mempage.language.terms import terms
from mempage.language.vocabulary import STOP_WORDS
from mempage.search.meaning import unit

TOP = 10
LONG_CHARS = 2000


def text_of(message):
    return f"{message['name']}: {message['content']}" if "name" in message else message["content"]


def by_vectors(embedder, messages, queries):
    vectors = unit(embedder.documents(list(map(text_of, messages))))
    return [[messages[at]["id"] for at in np.argsort(-vectors @ embedder.query(text)[0])[:TOP]] for text in queries]


def by_bm25(messages, queries):
    """SQLite's, on mempage's terms, so that it reads Chinese too."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE turns USING fts5 (id UNINDEXED, text, tokenize=ascii)")
        db.executemany("INSERT INTO turns VALUES (?, ?)", [(m["id"], " ".join(terms(text_of(m)))) for m in messages])
        matches = (" OR ".join(f'"{term}"' for term in sorted(set(terms(text)) - STOP_WORDS)) for text in queries)
        best = f"SELECT id FROM turns(?) ORDER BY rank LIMIT {TOP}"
        return [[row[0] for row in db.execute(best, [match or '""'])] for match in matches]


def measure(path, embeddings):
    recalls, kinds, long_found = defaultdict(list), [], []
    for _, messages, questions in chats_in(path):
        queries = [question["question"] for question in questions]
        with filled(messages, embeddings) as (memory, _):
            embedder = memory._store.embedder
            results = {"plain vectors": by_vectors(embedder, messages, queries)} if embedder.enabled else {}
            results["BM25"] = by_bm25(messages, queries)
            results["mempage"] = [[hit.id for hit in memory.recall.search(text, TOP)] for text in queries]
        long = {message["id"] for message in messages if len(message["content"]) > LONG_CHARS}
        for question, ids in zip(questions, results["mempage"], strict=True):
            long_found += [cited in ids for cited in long.intersection(question["evidence"])]
        kinds += [question["kind"] for question in questions]
        for method, found in results.items():
            pairs = zip((set(question["evidence"]) for question in questions), found, strict=True)
            recalls[method] += [len(evidence & set(ids)) / len(evidence) for evidence, ids in pairs]
    print(f"\n{path.name}: share of the evidence among the top {TOP} turns, in % ({len(kinds)} questions)")
    print(f"{'':26}" + "".join(f"{method:>16}" for method in recalls))
    for kind in ["all", *sorted(set(kinds))]:
        among = [kind in ("all", each) for each in kinds]
        print(f"{kind:26}" + "".join(f"{np.mean(shares, where=among) * 100:16.1f}" for shares in recalls.values()))
    if long_found:
        print(f"Evidence of over {LONG_CHARS:,} characters: {sum(long_found)} of {len(long_found)} found")


def examples(path, embeddings):
    for _, messages, questions in chats_in(path):
        with filled(messages, embeddings) as (memory, _):
            yield ranker_fit.examples(memory, questions)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--embeddings", default="local", help='an embedder\'s name or folder, "off", or "random"')
    parser.add_argument("--fit", action="store_true", help="fit the ranker's weights instead")
    args = parser.parse_args()
    embeddings = (
        DeterministicFakeEmbedding(size=64) if args.embeddings == "random" else embeddings_named(args.embeddings)
    )
    if args.fit:
        ranker_fit.report({path.name: list(examples(path, embeddings)) for path in args.paths}, TOP)
    else:
        for path in args.paths:
            measure(path, embeddings)


if __name__ == "__main__":
    main()
