"""Embedding models that run on this machine: ONNX files from Hugging Face or a folder, and fastembed's."""

import os
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from langchain_core.embeddings import Embeddings
from platformdirs import user_cache_path

from mempage.models.embeddings.onnx_model import ModelFiles, OnnxModel, files_in
from mempage.runtime.forks import in_each_child
from mempage.runtime.workers import start

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

# The eight-bit weights of our two models.
_PUBLISHED = {DEFAULT_MODEL: "onnx/model_quantized.onnx", MULTILINGUAL_MODEL: "onnx/model_quint8_avx2.onnx"}
_ANSWER_SECONDS = 1.5
_RETRY_SECONDS = 60


class _Download:
    """It goes on beside its callers, who wait for it only once the hub has answered."""

    def __init__(self, name: str) -> None:
        self._began = time.monotonic()
        self._contact = start(_contact_hub)
        self._model = start(self._fetch, name)

    def _fetch(self, name: str) -> Any:
        self._contact.result()
        return _load(name, offline=False)

    @property
    def is_worth_repeating(self) -> bool:
        return self._model.done() and bool(self._model.exception()) and time.monotonic() > self._began + _RETRY_SECONDS

    def model(self) -> Any:
        try:
            self._contact.result(self._began + _ANSWER_SECONDS - time.monotonic())
        except TimeoutError:
            raise ConnectionError("its download has had no answer") from None
        return self._model.result()


class LocalEmbeddings(Embeddings):
    """`model` is a folder's absolute path, or the name of a model that is downloaded on first use."""

    def __init__(self, model: str) -> None:
        self.model = model
        self._loaded: Any = None
        self._download: _Download | None = None
        self._loading = threading.Lock()
        in_each_child(self._after_fork)

    def _after_fork(self) -> None:
        self._loading, self._download = threading.Lock(), None
        # fastembed's sessions have threads, which a child lacks.
        if not isinstance(self._loaded, OnnxModel):
            self._loaded = None

    @property
    def is_quick(self) -> bool:
        """One of our two small models, and loaded."""
        return self.model in _PUBLISHED and self._loaded is not None

    def _engine(self) -> Any:
        with self._loading:
            if self._loaded is None and (self._download is None or self._download.is_worth_repeating):
                try:
                    self._loaded = _load(self.model, offline=True)
                except (OSError, ValueError):
                    if Path(self.model).is_absolute():
                        raise
                    self._download = _Download(self.model)
            if self._loaded is None and self._download:
                self._loaded = self._download.model()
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


def _load(name: str, *, offline: bool) -> Any:
    # Both libraries read these as they are imported. onnxruntime would write a device id and look up its collector.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # In Jupyter without ipywidgets, the download's imports would print this in red.
    warnings.filterwarnings("ignore", "IProgress not found")
    if name in _PUBLISHED:
        return OnnxModel(_published(name, offline))
    if Path(name).is_absolute():
        return OnnxModel(files_in(Path(name)))
    from fastembed import TextEmbedding
    from loguru import logger

    # Its failures reach the user as one warning of ours.
    logger.disable("fastembed")
    # Its own default is the temporary folder, which a reboot empties.
    cache = os.environ.get("FASTEMBED_CACHE_PATH") or user_cache_path("mempage", appauthor=False)
    return TextEmbedding(name, cache_dir=str(cache), local_files_only=offline)


def _published(name: str, offline: bool) -> ModelFiles:
    """The full weights stand in for the eight-bit ones."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def file(path: str) -> Path:
        # Even with local_files_only, hf_hub_download may call the hub.
        if not isinstance(found := (try_to_load_from_cache if offline else hf_hub_download)(name, path), str):
            raise FileNotFoundError(path)
        return Path(found)

    tokenizer = file("tokenizer.json")
    with suppress(OSError):
        return ModelFiles(file(_PUBLISHED[name]), tokenizer)
    return ModelFiles(file("onnx/model.onnx"), tokenizer)


def _contact_hub() -> None:
    """One try. With no network, a download would go on trying for half a minute."""
    from huggingface_hub import get_session, hf_hub_url

    answer = get_session().head(hf_hub_url(DEFAULT_MODEL, "tokenizer.json"), timeout=30)
    if answer.status_code >= 500:
        answer.raise_for_status()
