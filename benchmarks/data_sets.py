"""Reads labelled chats, and fills stores with them.

A path is LoCoMo's locomo10.json (Maharana et al., 2024) or a part of it, or a .jsonl file with one store a line: its
"name", "messages" as `recall.add` takes them, with ids, and "questions". A question has "question", "kind" and the ids
of its "evidence", and perhaps "answer" and "asked_at". `A+B` adds the messages of B's one store to each store of A.
"""

import hashlib
import json
import re
import sqlite3
import tempfile
import threading
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
from platformdirs import user_cache_path

from mempage import Memory
from mempage.models.embeddings.local import DEFAULT_MODEL, MULTILINGUAL_MODEL, LocalEmbeddings

LOCOMO_KINDS = {1: "multi-hop", 2: "temporal", 3: "open", 4: "single-hop"}
HALVES = {"tuning": slice(0, None, 2), "held-out": slice(1, None, 2), "both": slice(None)}


class Chat(NamedTuple):
    name: str
    messages: list
    questions: list

    def asked_at(self, question):
        """A day after the last message, unless the question says."""
        if "asked_at" in question:
            return datetime.fromisoformat(question["asked_at"])
        return max(datetime.fromisoformat(message["time"]) for message in self.messages) + timedelta(1)


def chats_in(path, half="both"):
    """Every other store of a file is held out."""
    path, _, filler = str(path).partition("+")
    text = Path(path).read_text("utf-8")
    if not path.endswith(".jsonl"):
        return list(map(_from_locomo, json.loads(text)))[HALVES[half]]
    more = chats_in(filler)[0].messages if filler else []
    stores = map(json.loads, text.rstrip().split("\n")[HALVES[half]])
    return [Chat(store["name"], store["messages"] + more, store["questions"]) for store in stores]


def _from_locomo(sample):
    chat, messages, questions = sample["conversation"], [], []
    for session in sorted((key for key in chat if re.fullmatch(r"session_\d+", key)), key=lambda k: int(k[8:])):
        time = datetime.strptime(chat[f"{session}_date_time"], "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC).isoformat()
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
    return Chat(sample["sample_id"], messages, questions)


class KeptEmbeddings(LocalEmbeddings):
    """A local model whose vectors stay in the user's cache, so that a rerun embeds nothing."""

    def __init__(self, model):
        super().__init__(model)
        path = user_cache_path("mempage", appauthor=False) / "benchmarks" / f"{Path(model).name}.sqlite3"
        path.parent.mkdir(parents=True, exist_ok=True)
        self._db, self._lock = sqlite3.connect(path, 60, check_same_thread=False), threading.Lock()
        self._db.execute("CREATE TABLE IF NOT EXISTS vectors (digest BLOB PRIMARY KEY, vector BLOB)")

    def embed_documents(self, texts):
        digests = {text: hashlib.sha256(text.encode()).digest() for text in texts}
        find = "SELECT vector FROM vectors WHERE digest = ?"
        with self._lock, self._db as db:
            if new := [text for text, digest in digests.items() if not db.execute(find, [digest]).fetchone()]:
                rows = zip(map(digests.get, new), map(bytes, np.float32(super().embed_documents(new))), strict=True)
                db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
            return [np.frombuffer(db.execute(find, [digests[text]]).fetchone()[0], np.float32) for text in texts]

    def embed_query(self, text):
        return self.embed_documents([text])[0]


def embeddings_named(name):
    model = {"local": DEFAULT_MODEL, "multilingual": MULTILINGUAL_MODEL}.get(name)
    return KeptEmbeddings(model) if model else name


@contextmanager
def filled(messages, embeddings):
    """Yields a `Memory` that has the messages and their vectors, and the options that open it.

    It is on the servers if MEMPAGE_DATABASE_URL and MEMPAGE_CHROMA_URL are set, so it has an id of its own.
    """
    with tempfile.TemporaryDirectory() as folder:
        options = {"agent_id": str(uuid.uuid4()), "data_dir": folder, "embeddings": embeddings, "timezone": "UTC"}
        with Memory(**options) as memory:
            try:
                memory.recall.add(messages)
                memory._store.storage.background.finish(3600)
                yield memory, options
            finally:
                memory.erase()
