"""How much of a question's evidence search finds, beside plain vectors and BM25.

    python -m benchmarks.search PATH... [--embeddings NAME] [--fit]

A PATH is LoCoMo's locomo10.json (Maharana et al., 2024) or a part of it, or a .jsonl file with one store a line:
"messages" as `recall.add` takes them, with ids, and "questions", each with "question", "kind" and the ids of its
"evidence".
"""

import argparse
import json
import re
import sqlite3
import tempfile
import uuid
from collections import defaultdict
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from langchain_core.embeddings import DeterministicFakeEmbedding

from benchmarks import ranker_fit
from benchmarks.messages import SMALL_TALK, UNRELATED
from mempage import Memory
from mempage.knowledge.prefetch import prefetch
from mempage.language.terms import terms
from mempage.language.vocabulary import STOP_WORDS
from mempage.search.meaning import unit

LOCOMO_KINDS = {1: "multi-hop", 2: "temporal", 3: "open", 4: "single-hop"}
TOP = 10
LONG_CHARS = 2000


def stores_in(path):
    """Pairs of messages and questions."""
    text = path.read_text("utf-8")
    if path.suffix != ".jsonl":
        return list(map(from_locomo, json.loads(text)))
    return [(store["messages"], store["questions"]) for store in map(json.loads, text.rstrip().split("\n"))]


def from_locomo(sample):
    chat, messages, questions = sample["conversation"], [], []
    for session in sorted((key for key in chat if re.fullmatch(r"session_\d+", key)), key=lambda k: int(k[8:])):
        time = datetime.strptime(chat[f"{session}_date_time"], "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC)
        for turn in chat[session]:
            role = "user" if turn["speaker"] == chat["speaker_a"] else "assistant"
            text = f"{turn['text']} {turn.get('blip_caption', '')}".strip()
            messages.append(
                {"id": turn["dia_id"], "role": role, "name": turn["speaker"], "content": text, "time": time}
            )
    for asked in sample["qa"]:
        # Some evidence ids are joined or malformed.
        cited = {f"D{int(a)}:{int(b)}" for a, b in re.findall(r"D:?(\d+):(\d+)", " ".join(asked["evidence"]))}
        if asked["category"] in LOCOMO_KINDS and (cited := cited & {message["id"] for message in messages}):
            questions.append(
                {"question": asked["question"], "kind": LOCOMO_KINDS[asked["category"]], "evidence": cited}
            )
    return messages, questions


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


def prefetched(memory, text):
    store = memory._store
    return [store.recall.by_ref(ref).row.entry["id"] for ref in prefetch(store, text, ())]


@contextmanager
def filled(embeddings, messages):
    """On the servers if MEMPAGE_DATABASE_URL and MEMPAGE_CHROMA_URL are set, so under an id of its own."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Memory(f"search-{uuid.uuid4()}", data_dir=folder, embeddings=embeddings, timezone="UTC") as memory,
    ):
        try:
            memory.recall.add(messages)
            yield memory
        finally:
            memory.erase()


def measure(path, embeddings):
    recalls, fired, kinds, long_found = defaultdict(list), defaultdict(list), [], []
    for number, (messages, questions) in enumerate(stores_in(path)):
        queries = [question["question"] for question in questions]
        with filled(embeddings, messages) as memory:
            embedder = memory._store.embedder
            results = {"plain vectors": by_vectors(embedder, messages, queries)} if embedder.enabled else {}
            results["BM25"] = by_bm25(messages, queries)
            results["mempage"] = [[hit.id for hit in memory.recall.search(text, TOP)] for text in queries]
            results["prefetch alone"] = [prefetched(memory, text) for text in queries]
            fired["the questions"] += map(bool, results["prefetch alone"])
            for kind, texts in {"small talk": SMALL_TALK, "unrelated requests": UNRELATED}.items():
                fired[kind] += [bool(prefetched(memory, text)) for text in texts if number < 6]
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
    for kind, flags in fired.items():
        print(f"Prefetch fires on {np.mean(flags):.1%} of {kind} ({sum(flags)} of {len(flags)})")


def examples(path, embeddings):
    for messages, questions in stores_in(path):
        with filled(embeddings, messages) as memory:
            yield ranker_fit.examples(memory, questions)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", type=Path, nargs="+")
    parser.add_argument("--embeddings", default="local", help='an embedder\'s name or folder, "off", or "random"')
    parser.add_argument("--fit", action="store_true", help="fit the ranker's weights instead")
    args = parser.parse_args()
    embeddings = DeterministicFakeEmbedding(size=64) if args.embeddings == "random" else args.embeddings
    if args.fit:
        ranker_fit.report({path.name: list(examples(path, embeddings)) for path in args.paths}, TOP)
    else:
        for path in args.paths:
            measure(path, embeddings)


if __name__ == "__main__":
    main()
