"""The embedder: a local ONNX model by default, or any LangChain `Embeddings`."""

import logging
import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from langchain_core.embeddings import Embeddings
from numpy.typing import NDArray

from mempage.errors import ConfigError, EmbeddingError
from mempage.language import tokens
from mempage.models.embeddings.local import DEFAULT_MODEL, MULTILINGUAL_MODEL, LocalEmbeddings
from mempage.models.embeddings.onnx_model import files_in
from mempage.models.secrets import scrubbed
from mempage.runtime.workers import start

Matrix = NDArray[np.float32]
log = logging.getLogger("mempage")

MAX_EMBEDDED_CHARS = 2000
_PIECE_CHARS, _PIECES = 1000, 6
_ALIASES = {"local": DEFAULT_MODEL, "multilingual": MULTILINGUAL_MODEL}
_MAX_BATCH = 1000
# llama.cpp and Ollama answer 500 to a text that is too long.
_REFUSALS = (400, 413, 422, 500)
_SHORTEST_TRY = 200
_FOREIGN_TEXTS = 5


class _RefusedError(EmbeddingError):
    """The embedder may take fewer texts, or other ones."""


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
    folder = Path(name).expanduser()
    if name not in _ALIASES and (os.path.isdir(folder) or folder.is_absolute() or name.startswith(".")):
        try:
            files_in(folder)
        except (OSError, ValueError) as error:
            raise ConfigError(f"Bad option embeddings: {error}.") from None
        return _local(str(folder.resolve()))
    return _local(_ALIASES.get(name, name))


def _local_identity(model: str) -> str:
    """A folder that is named after one of our two models holds that model."""
    known = {Path(name).name: name for name in _ALIASES.values()} if Path(model).is_absolute() else {}
    return f"local:{known.get(Path(model).name, model)}"


@cache
def _advise_multilingual() -> None:
    log.warning(
        "Most of this text is in a script that the English embedder cannot read, so it is found by keywords alone. "
        'To find it by meaning too, pass embeddings="multilingual" (--embeddings multilingual) and reindex once.'
    )


class Embedder:
    def __init__(self, choice: Embeddings | str | Literal[False] | None) -> None:
        if choice is False:
            choice = "off"
        self._model = choice if isinstance(choice, Embeddings) else _named(choice or "local")
        self._warned = False
        self._batch = _MAX_BATCH
        self._foreign_lead = 0.0
        names = (getattr(self._model, field, None) for field in ("model", "model_name", "model_id"))
        name = next((name for name in names if isinstance(name, str)), "")
        self.identity = type(self._model).__name__ + (f":{name}" if name else "")
        if isinstance(self._model, LocalEmbeddings):
            self.identity = _local_identity(name)
        self._english_only = name.endswith("all-MiniLM-L6-v2")

    @property
    def enabled(self) -> bool:
        return self._model is not None

    @property
    def is_multilingual(self) -> bool:
        """As far as is known."""
        return self.enabled and not self._english_only

    @property
    def may_stall(self) -> bool:
        return not (isinstance(self._model, LocalEmbeddings) and self._model.is_quick)

    def reads(self, text: str) -> bool:
        """An English model sees other scripts as unknown tokens, and its vectors of them only add noise."""
        if not self._english_only:
            return self.enabled
        letters = "" if text.isascii() else [char for char in text[:400] if char.isalpha()]
        readable = sum(char > "\u024f" for char in letters) * 5 <= len(letters)
        self._foreign_lead += -1 if readable else 1
        if self._foreign_lead >= _FOREIGN_TEXTS:
            self._foreign_lead = -math.inf
            _advise_multilingual()
        return readable

    def count_tokens(self, text: str) -> int:
        if isinstance(model := self._model, LocalEmbeddings):
            with suppress(EmbeddingError):
                return int(self._guarded(lambda _: model.count_tokens(text)))
        return tokens.estimate(text)

    def documents(self, texts: Sequence[str]) -> Matrix:
        """A text that the embedder refuses gets zeros, and is found by its words."""
        parts = list(map(self._pieces, texts))
        vectors = iter(self._in_batches([piece for pieces in parts for piece in pieces], []))
        return np.array([np.mean([next(vectors) for _ in pieces], axis=0) for pieces in parts], np.float32)

    def _pieces(self, text: str) -> list[str]:
        """A local model reads a long text in pieces from start to end. A service is paid, so it reads the start."""
        if len(text) <= MAX_EMBEDDED_CHARS or not isinstance(self._model, LocalEmbeddings):
            return [text[:MAX_EMBEDDED_CHARS]]
        step = max(_PIECE_CHARS, math.ceil((len(text) - _PIECE_CHARS) / (_PIECES - 1)))
        return [text[start : start + _PIECE_CHARS] for start in range(0, len(text), step)][:_PIECES]

    def _in_batches(self, texts: list[str], refused: list[str]) -> list[Matrix]:
        vectors: list[Matrix] = []
        while batch := texts[len(vectors) : len(vectors) + self._batch]:
            vectors += self._or_halves(batch, refused)
        return vectors

    def _or_halves(self, texts: list[str], refused: list[str]) -> list[Matrix]:
        try:
            return list(self._matrix(lambda model: model.embed_documents(texts), len(texts)))
        except _RefusedError:
            # If this fails too, the texts are not the cause.
            blank = 0 * self._matrix(lambda model: model.embed_documents(["hello"]), 1)[0]
        if len(texts) == 1:
            refused += texts
            if len(text := texts[0]) > _SHORTEST_TRY:
                return self._or_halves([text[: len(text) // 2]], refused)
            log.warning("The embedding model %s refused a text, which is found by keywords alone.", self.identity)
            return [blank]
        half, before = (len(texts) + 1) // 2, len(refused)
        vectors = self._in_batches(texts[:half], refused) + self._in_batches(texts[half:], refused)
        if len(refused) == before:
            self._batch = min(self._batch, half)
        return vectors

    def expect(self, text: str) -> None:
        """Embeds a likely query on another core meanwhile. Our two models are quick, and keep their last vectors."""
        if not self.may_stall and len(text) <= _PIECE_CHARS and self.reads(text):
            start(self.query, text)

    def query(self, text: str) -> Matrix:
        return self._matrix(lambda model: [model.embed_query(text[:MAX_EMBEDDED_CHARS])], 1)

    def _matrix(self, embed: Callable[[Embeddings], list[list[float]]], count: int) -> Matrix:
        matrix: Matrix = self._guarded(lambda model: np.asarray(embed(model), dtype=np.float32))
        if matrix.ndim != 2 or len(matrix) != count or not np.isfinite(matrix).all():
            raise EmbeddingError(f"The embedder {self.identity} did not return one finite vector per text.")
        return matrix

    def _guarded(self, action: Callable[[Embeddings], Any]) -> Any:
        if self._model is None:
            raise EmbeddingError("Embeddings are turned off.")
        try:
            return action(self._model)
        except Exception as error:  # noqa: BLE001 - any library's error, as a typed one
            advice = (
                "Connect to huggingface.co once so that it can be downloaded, or pass embeddings= "
                "(MEMPAGE_EMBEDDINGS) to use a model's folder or another embedder."
                if isinstance(self._model, LocalEmbeddings)
                else "Check its settings, or pass embeddings= to use another."
            )
            cause = scrubbed(str(error) or type(error).__name__, self._model).rstrip(".")
            status = getattr(error, "status_code", getattr(getattr(error, "response", None), "status_code", None))
            kind = _RefusedError if status in _REFUSALS or isinstance(error, ValueError) else EmbeddingError
            raise kind(f"The embedding model {self.identity} failed: {cause}. {advice}") from None

    def warn_once(self, error: Exception) -> None:
        if not self._warned:
            self._warned = True
            log.warning("Searching by keywords alone. %s", error)


@cache
def embedder_that_made(identity: str) -> Embedder | None:
    """Only a local one: a service gets no text unless it is asked for."""
    return Embedder(_local(identity.removeprefix("local:"))) if identity.startswith("local:") else None
