"""The embedder: a local ONNX model by default, or any LangChain `Embeddings`."""

import logging
import os
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from langchain_core.embeddings import Embeddings
from numpy.typing import NDArray
from platformdirs import user_cache_path

from mempage.context import tokens
from mempage.errors import EmbeddingError
from mempage.models.secrets import scrubbed

Matrix = NDArray[np.float32]
log = logging.getLogger("mempage")

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
# What is past this is beyond the reach of small embedders anyway, and keywords cover it.
MAX_EMBEDDED_CHARS = 2000
_RETRY_SECONDS = 60
_BATCH = 32
_FILES = ("onnx/model.onnx", "config.json", "special_tokens_map.json", "tokenizer_config.json", "tokenizer.json")


class LocalEmbeddings(Embeddings):
    """A fastembed model, downloaded from Hugging Face on first use."""

    def __init__(self, model: str) -> None:
        self.model = model
        self._loaded: Any = None
        self._failure: tuple[float, Exception] | None = None
        self._loading = threading.Lock()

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
        vectors = self._engine().embed([texts[index] for index in order], batch_size=_BATCH)
        return [vector.tolist() for _, vector in sorted(zip(order, vectors, strict=True), key=lambda p: p[0])]

    def embed_query(self, text: str) -> list[float]:
        vector: list[float] = next(iter(self._engine().query_embed(text))).tolist()
        return vector

    def count_tokens(self, text: str) -> int:
        return int(self._engine().token_count(text))


def _load_patiently(name: str) -> Any:
    # Under pytest an import parses source, which Python 3.11.7 can fail at if another thread parses too.
    for _ in range(3):
        with suppress(SystemError):
            return _load(name)
    return _load(name)


def _load(name: str) -> Any:
    # In Jupyter without ipywidgets, fastembed's imports would print this in red.
    warnings.filterwarnings("ignore", "IProgress not found")
    import onnxruntime  # type: ignore[import-untyped]
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from loguru import logger

    onnxruntime.disable_telemetry_events()
    # Its failures reach the user as one warning of ours.
    logger.disable("fastembed")
    if name != DEFAULT_MODEL:
        # fastembed's own default is the temporary folder, which a reboot empties.
        folder = os.environ.get("FASTEMBED_CACHE_PATH") or user_cache_path("mempage", appauthor=False)
        return TextEmbedding(name, cache_dir=str(folder))
    if all(model["model"] != name for model in TextEmbedding.list_supported_models()):
        TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    return TextEmbedding(name, specific_model_path=_download(name))


def _download(name: str) -> str:
    """fastembed would sleep between attempts for most of a minute when there is no network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for file in _FILES:
        cached = try_to_load_from_cache(name, file)
        path = cached if isinstance(cached, str) else hf_hub_download(name, file)
    return str(Path(path).parent)


@cache
def _local(model: str) -> LocalEmbeddings:
    return LocalEmbeddings(model)


def _named(name: str) -> Embeddings | None:
    if name == "off":
        return None
    if name.startswith("openai:"):
        from langchain_openai import OpenAIEmbeddings
        from pydantic import SecretStr

        return OpenAIEmbeddings(
            model=name.removeprefix("openai:"),
            base_url=os.environ.get("OPENAI_BASE_URL"),
            api_key=SecretStr(os.environ.get("OPENAI_API_KEY") or "none"),
            # Otherwise it sends token arrays, which compatible servers refuse.
            check_embedding_ctx_length=False,
            timeout=60,
        )
    return _local(DEFAULT_MODEL if name == "local" else name)


class Embedder:
    def __init__(self, choice: Embeddings | str | Literal[False] | None) -> None:
        if choice is False:
            choice = "off"
        self._model = choice if isinstance(choice, Embeddings) else _named(choice or "local")
        self._warned = False
        names = (getattr(self._model, field, None) for field in ("model", "model_name", "model_id"))
        name = next((name for name in names if isinstance(name, str)), "")
        kind = "local" if isinstance(self._model, LocalEmbeddings) else type(self._model).__name__
        self.identity = f"{kind}:{name}" if name else kind
        self._english_only = name.endswith("all-MiniLM-L6-v2")

    @property
    def enabled(self) -> bool:
        return self._model is not None

    def reads(self, text: str) -> bool:
        """An English model sees other scripts as unknown tokens, and its vectors of them only add noise."""
        if not self._english_only or text.isascii():
            return self.enabled
        letters = [char for char in text[:400] if char.isalpha()]
        return sum(char > "\u024f" for char in letters) * 5 <= len(letters)

    def count_tokens(self, text: str) -> int:
        if isinstance(model := self._model, LocalEmbeddings):
            return int(self._guarded(lambda _: model.count_tokens(text)))
        return tokens.estimate(text)

    def documents(self, texts: Sequence[str]) -> Matrix:
        cut = [text[:MAX_EMBEDDED_CHARS] for text in texts]
        return self._matrix(lambda model: model.embed_documents(cut), len(texts))

    def query(self, text: str) -> Matrix:
        return self._matrix(lambda model: [model.embed_query(text[:MAX_EMBEDDED_CHARS])], 1)

    def _matrix(self, embed: Callable[[Embeddings], list[list[float]]], count: int) -> Matrix:
        matrix: Matrix = self._guarded(lambda model: np.asarray(embed(model), dtype=np.float32))
        if matrix.ndim != 2 or len(matrix) != count or not np.isfinite(matrix).all():
            raise EmbeddingError(f"The embedder {self.identity} did not return one finite vector per text.")
        return matrix

    def _guarded(self, action: Callable[[Embeddings], Any]) -> Any:
        if self._model is None:
            raise EmbeddingError("Archival memory needs an embedder, and embeddings are turned off.")
        try:
            return action(self._model)
        except Exception as error:  # noqa: BLE001 - any library's error, as a typed one
            advice = (
                "Connect to huggingface.co once so that it can be downloaded, or pass embeddings= "
                "(MEMPAGE_EMBEDDINGS) to use another."
                if isinstance(self._model, LocalEmbeddings)
                else "Check its settings, or pass embeddings= to use another."
            )
            cause = scrubbed(str(error) or type(error).__name__, self._model).rstrip(".")
            raise EmbeddingError(f"The embedding model {self.identity} failed: {cause}. {advice}") from None

    def warn_once(self, error: Exception) -> None:
        if not self._warned:
            self._warned = True
            log.warning("Searching by keywords alone. %s", error)
