"""Evidence recall on LoCoMo (Maharana et al., 2024), beside plain vectors and BM25.

    python -m benchmarks.locomo PATH [--layout LAYOUT] [--embeddings NAME] [--fit]

PATH is the authors' locomo10.json, or a part of it. The labels are theirs.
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
from typing import NamedTuple

import numpy as np
from langchain_core.embeddings import DeterministicFakeEmbedding

from benchmarks.messages import SMALL_TALK, UNRELATED
from mempage import Memory
from mempage.models.embeddings import Embedder
from mempage.stores.prefetch import prefetch
from mempage.stores.recall.log import read_ref
from mempage.stores.search.vocabulary import STOP_WORDS
from mempage.stores.sql.terms import terms

CATEGORIES = {1: "multi-hop", 2: "temporal", 3: "open", 4: "single-hop"}
LAYOUTS = {
    "names": "user and assistant, with names, in one thread",
    "users": "both are users, with names, in a thread per session",
    "inline": 'user and assistant, with "Name: " in the text, in one thread',
}
TOP = 10


class Turn(NamedTuple):
    id: str
    speaker: str
    text: str
    time: datetime
    session: str


class Question(NamedTuple):
    text: str
    category: int
    evidence: set[str]


def read(sample):
    chat, turns = sample["conversation"], []
    for session in sorted((key for key in chat if re.fullmatch(r"session_\d+", key)), key=lambda k: int(k[8:])):
        time = datetime.strptime(chat[f"{session}_date_time"], "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC)
        for turn in chat[session]:
            text = f"{turn['text']} {turn.get('blip_caption', '')}".strip()
            turns.append(Turn(turn["dia_id"], turn["speaker"], text, time, session))
    ids, questions = {turn.id for turn in turns}, []
    for asked in sample["qa"]:
        # Some evidence ids are joined or malformed.
        cited = {f"D{int(a)}:{int(b)}" for a, b in re.findall(r"D:?(\d+):(\d+)", " ".join(asked["evidence"]))}
        if asked["category"] in CATEGORIES and cited & ids:
            questions.append(Question(asked["question"], asked["category"], cited & ids))
    return turns, questions


def load(memory, turns, layout):
    threads = defaultdict(list)
    for turn in turns:
        role = "user" if layout == "users" or turn.speaker == turns[0].speaker else "assistant"
        message = {"role": role, "id": turn.id, "time": turn.time.isoformat()}
        if layout == "inline":
            message["content"] = f"{turn.speaker}: {turn.text}"
        else:
            message |= {"content": turn.text, "name": turn.speaker}
        threads[turn.session if layout == "users" else "chat"].append(message)
    for thread, messages in threads.items():
        memory.recall.add(messages, thread=thread)


def by_vectors(turns, questions):
    embedder = Embedder("local")
    vectors = embedder.documents([f"{turn.speaker}: {turn.text}" for turn in turns])
    cosines = embedder.documents([question.text for question in questions]) @ vectors.T
    return [[turns[at].id for at in np.argsort(-row)[:TOP]] for row in cosines]


def by_bm25(turns, questions):
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE turns USING fts5 (id UNINDEXED, text, tokenize=porter)")
        db.executemany("INSERT INTO turns VALUES (?, ?)", [(t.id, f"{t.speaker}: {t.text}") for t in turns])
        found = []
        for question in questions:
            words = [word for word in re.findall(r"\w+", question.text) if set(terms(word)) - STOP_WORDS]
            match = " OR ".join(f'"{word}"' for word in words) or '""'
            rows = db.execute("SELECT id FROM turns(?) ORDER BY rank LIMIT ?", (match, TOP))
            found.append([row[0] for row in rows])
        return found


def prefetched(memory, text):
    store = memory._store
    return [read_ref(store, ref).entry["id"] for ref in prefetch(store, text, ())]


@contextmanager
def scratch_memory(embeddings):
    """On the servers if MEMPAGE_DATABASE_URL and MEMPAGE_CHROMA_URL are set, so under an id of its own."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Memory(f"locomo-{uuid.uuid4()}", data_dir=folder, embeddings=embeddings, timezone="UTC") as memory,
    ):
        try:
            yield memory
        finally:
            memory.erase()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", type=Path)
    parser.add_argument("--layout", choices=LAYOUTS, default="names", help=json.dumps(LAYOUTS, indent=0)[2:-2])
    parser.add_argument("--embeddings", default="local", help='an embedder\'s name, "off", or "random"')
    parser.add_argument("--fit", action="store_true", help="fit the ranker's weights instead")
    args = parser.parse_args()
    embeddings = DeterministicFakeEmbedding(size=64) if args.embeddings == "random" else args.embeddings
    recalls, fired, categories, examples = defaultdict(list), defaultdict(list), [], []
    for sample in json.loads(args.path.read_text("utf-8")):
        turns, questions = read(sample)
        with scratch_memory(embeddings) as memory:
            load(memory, turns, args.layout)
            if args.fit:
                from benchmarks import ranker_fit

                examples.append(ranker_fit.examples(memory, questions))
                continue
            results = {
                "plain vectors": by_vectors(turns, questions),
                "BM25": by_bm25(turns, questions),
                "mempage": [[hit.id for hit in memory.recall.search(q.text, TOP)] for q in questions],
                "prefetch alone": [prefetched(memory, question.text) for question in questions],
            }
            fired["the questions"] += map(bool, results["prefetch alone"])
            for kind, texts in {"small talk": SMALL_TALK, "unrelated requests": UNRELATED}.items():
                fired[kind] += [bool(prefetched(memory, text)) for text in texts]
        categories += [question.category for question in questions]
        for method, found in results.items():
            pairs = zip(questions, found, strict=True)
            recalls[method] += [len(q.evidence & set(ids)) / len(q.evidence) for q, ids in pairs]
    if args.fit:
        ranker_fit.report(examples, TOP)
    else:
        report(recalls, np.array(categories), fired)


def report(recalls, categories, fired):
    print(f"Share of the evidence among the top {TOP} turns, in % ({len(categories)} questions)")
    print(f"{'':16}{'all':>7}" + "".join(f"{name:>12}" for name in CATEGORIES.values()))
    for method, shares in recalls.items():
        each = "".join(f"{np.mean(shares, where=categories == c) * 100:12.1f}" for c in CATEGORIES)
        print(f"{method:16}{np.mean(shares) * 100:7.1f}{each}")
    print(f"Prefetch has some of the evidence for {np.mean(np.array(recalls['prefetch alone']) > 0):.1%}")
    for kind, flags in fired.items():
        print(f"Prefetch fires on {np.mean(flags):.1%} of {kind} ({sum(flags)} of {len(flags)})")


if __name__ == "__main__":
    main()
