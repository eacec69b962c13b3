"""Real English for large stores, and its vectors, which are made once and kept in the user's cache."""

import hashlib
import random
import re
import sysconfig
from pathlib import Path

import numpy as np
from langchain_core.embeddings import Embeddings
from platformdirs import user_cache_path

from mempage.models.embeddings.local import DEFAULT_MODEL, LocalEmbeddings

_CACHE = user_cache_path("mempage", appauthor=False) / "benchmarks"
_SENTENCE = re.compile(r"\b[A-Z][a-z]*(?:,? [A-Za-z][a-z'-]*){4,17}")
_LINE_BREAK = re.compile(r"\n[ \t]*(?:#+ *)?")
_SHARD = 2000


def sentences(count):
    """Distinct sentences from the comments and docstrings of the installed Python packages."""
    kept = _CACHE / f"sentences-{count}.txt"
    if not kept.exists():
        found = {}
        for folder in {sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")}:
            for path in Path(folder).rglob("*.py"):
                source = _LINE_BREAK.sub(" ", path.read_text("utf-8", "ignore"))
                found |= {text.lower(): f"{text}." for text in _SENTENCE.findall(source)}
        if len(found) < count:
            raise SystemExit(f"Only {len(found):,} sentences are installed. Add the `test` extra.")
        _CACHE.mkdir(parents=True, exist_ok=True)
        kept.write_text("\n".join(random.Random(0).sample(sorted(found.values()), count)))
    return kept.read_text().splitlines()


class CachedEmbeddings(Embeddings):
    """The default embedder. The given texts come from disk; queries and other texts are embedded anew."""

    model = DEFAULT_MODEL

    def __init__(self, texts):
        self._real = LocalEmbeddings(DEFAULT_MODEL)
        self._known = {}
        for start in range(0, len(texts), _SHARD):
            shard = texts[start : start + _SHARD]
            path = _CACHE / f"{hashlib.sha256(repr((self.model, shard)).encode()).hexdigest()[:16]}.npy"
            if not path.exists():
                _CACHE.mkdir(parents=True, exist_ok=True)
                np.save(path, np.float32(self._real.embed_documents(shard)))
            self._known |= zip(shard, np.load(path), strict=True)

    def embed_documents(self, texts):
        if new := [text for text in texts if text not in self._known]:
            self._known |= zip(new, np.float32(self._real.embed_documents(new)), strict=True)
        return [self._known[text] for text in texts]

    def embed_query(self, text):
        return self._real.embed_query(text)
