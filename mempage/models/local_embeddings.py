"""Embedding models that run on this machine: ONNX files from Hugging Face or a folder, and fastembed's."""

import json
import os
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from langchain_core.embeddings import Embeddings
from platformdirs import user_cache_path

from mempage.runtime.forks import in_each_child

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

# Best first. Eight-bit weights take half the time, and their vectors mix with those of the full ones.
_WEIGHTS = ("model_quantized.onnx", "model_quint8_avx2.onnx", "model.onnx", "model_optimized.onnx")
_PUBLISHED = {DEFAULT_MODEL: ("model_quantized.onnx",), MULTILINGUAL_MODEL: ("model_quint8_avx2.onnx", "model.onnx")}
_MAX_TOKENS = 512
_RETRY_SECONDS = 60
_WORTH_THREADS = 16


class LocalEmbeddings(Embeddings):
    """`model` is a folder's absolute path, or the name of a model that is downloaded on first use."""

    def __init__(self, model: str) -> None:
        self.model = model
        self._loaded: Any = None
        self._failure: tuple[float, Exception] | None = None
        self._loading = threading.Lock()
        in_each_child(self._after_fork)

    def _after_fork(self) -> None:
        self._loading = threading.Lock()
        # fastembed's sessions have threads, which a child lacks.
        if not isinstance(self._loaded, OnnxModel):
            self._loaded = None

    @property
    def is_quick(self) -> bool:
        """One of our two small models, and loaded."""
        return self.model in _PUBLISHED and self._loaded is not None

    def _engine(self) -> Any:
        with self._loading:
            if self._loaded is None:
                # Without a network each attempt takes seconds, which no turn should pay twice.
                if self._failure and time.monotonic() - self._failure[0] < _RETRY_SECONDS:
                    raise self._failure[1]
                try:
                    self._loaded = _load_patiently(self.model)
                except Exception as error:
                    self._failure = (time.monotonic(), error)
                    raise
            return self._loaded

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        # A batch is padded to its longest text, so texts of like length go together.
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        vectors = self._engine().embed([texts[index] for index in order], batch_size=32)
        return [vector.tolist() for _, vector in sorted(zip(order, vectors, strict=True), key=lambda p: p[0])]

    def embed_query(self, text: str) -> list[float]:
        vector: list[float] = next(iter(self._engine().query_embed(text))).tolist()
        return vector

    def count_tokens(self, text: str) -> int:
        return int(self._engine().token_count(text))


class OnnxModel:
    """A sentence-transformers model, with the methods of fastembed's `TextEmbedding`.

    Each text runs alone on one thread. That is as fast as a padded batch, leaves no thread spinning, and gives a
    text the same vector in any company, which eight-bit batches do not.
    """

    def __init__(self, weights: Path, folder: Path) -> None:
        import onnxruntime  # type: ignore[import-untyped]
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(str(weights), options, ["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS)
        pooling = folder / "1_Pooling" / "config.json"
        self._first_token = pooling.exists() and json.loads(pooling.read_bytes()).get("pooling_mode_cls_token")
        self.vector = lru_cache(maxsize=512)(self._vector)
        """A user's message is a query first, and is stored soon after."""

    def _ids(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode_batch([text])[0].ids
        return ids

    def _vector(self, text: str) -> Any:
        ids = np.array([self._ids(text)], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states = np.atleast_2d(self._session.run(None, {name: given[name] for name in self._inputs})[0][0])
        pooled = states[0] if self._first_token else states.mean(axis=0)
        return pooled / np.linalg.norm(pooled)

    def embed(self, texts: list[str], batch_size: int) -> list[Any]:
        if len(texts) < _WORTH_THREADS:
            return list(map(self.vector, texts))
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8), "mempage-embed") as pool:
            return list(pool.map(self.vector, texts))

    def query_embed(self, text: str) -> list[Any]:
        return [self.vector(text)]

    def token_count(self, text: str) -> int:
        return len(self._ids(text))


def _load_patiently(name: str) -> Any:
    # Under pytest an import parses source, which Python 3.11.7 can fail at if another thread parses too.
    for _ in range(3):
        with suppress(SystemError):
            return _load(name)
    return _load(name)


def _load(name: str) -> Any:
    # In Jupyter without ipywidgets, the download's imports would print this in red.
    warnings.filterwarnings("ignore", "IProgress not found")
    if name in _PUBLISHED:
        weights = _fetch(name, [f"onnx/{file}" for file in _PUBLISHED[name]], "onnx/model.onnx")
        return OnnxModel(weights, _fetch(name, ["tokenizer.json"]).parent)
    if (folder := Path(name)).is_absolute():
        return OnnxModel(weights_in(folder), folder)
    from fastembed import TextEmbedding
    from loguru import logger

    # Its failures reach the user as one warning of ours.
    logger.disable("fastembed")
    # Its own default is the temporary folder, which a reboot empties.
    cache = os.environ.get("FASTEMBED_CACHE_PATH") or user_cache_path("mempage", appauthor=False)
    return TextEmbedding(name, cache_dir=str(cache))


def weights_in(folder: Path) -> Path:
    found = [path for file in _WEIGHTS for path in (folder / file, folder / "onnx" / file) if path.is_file()]
    if not (found and (folder / "tokenizer.json").is_file()):
        raise FileNotFoundError(f"{folder} is no folder with tokenizer.json and model.onnx or onnx/model.onnx")
    return found[0]


def _fetch(name: str, files: list[str], *stand_ins: str) -> Path:
    """The first of `files` that can be had. Stand-ins serve only if they are here already."""
    from huggingface_hub import hf_hub_download

    failure: Exception = FileNotFoundError(name)
    for wanted, offline in ((files, True), (files, False), (stand_ins, True)):
        for file in wanted:
            try:
                return Path(hf_hub_download(name, file, local_files_only=offline))
            except Exception as error:  # noqa: BLE001 - of the hub or of its HTTP client
                failure = failure if offline else error
    raise failure
