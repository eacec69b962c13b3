"""Runs a sentence-transformers model from its ONNX file."""

import json
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# Best first. Eight-bit weights take half the time, and their vectors mix with those of the full ones.
_WEIGHTS = ("model_quantized.onnx", "model_quint8_avx2.onnx", "model.onnx", "model_optimized.onnx")
_WORTH_THREADS = 16
_POOLINGS: dict[str, Callable[[Any], Any]] = {
    "mean": lambda states: states.mean(axis=0),
    "cls": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
    "max": lambda states: states.max(axis=0),
}


class ModelFiles(NamedTuple):
    weights: Path
    tokenizer: Path
    pooling: str = "mean"
    max_tokens: int = 512


def files_in(folder: Path) -> ModelFiles:
    """The model in a folder, with the pooling and the length that the folder states."""

    def stated(name: str) -> Any:
        return json.loads((folder / name).read_bytes()) if (folder / name).exists() else {}

    found = [path for file in _WEIGHTS for path in (folder / file, folder / "onnx" / file) if path.is_file()]
    if not (found and (folder / "tokenizer.json").is_file()):
        raise FileNotFoundError(f"{folder} is no folder with tokenizer.json and model.onnx or onnx/model.onnx")
    if any(module.get("type", "").endswith("Dense") for module in stated("modules.json")):
        raise ValueError(f"the model in {folder} has a Dense layer after its pooling, which mempage cannot run")
    config = stated("1_Pooling/config.json")
    # Older folders have a flag for each mode, such as pooling_mode_cls_token.
    flags = [name.removeprefix("pooling_mode_") for name, on in config.items() if on and "_mode_" in name]
    modes = config.get("pooling_mode") or [flag.partition("_token")[0] for flag in flags] or "mean"
    if (pooling := modes if isinstance(modes, str) else " and ".join(modes)) not in _POOLINGS:
        raise ValueError(f"the model in {folder} pools by {pooling}, and mempage knows {', '.join(_POOLINGS)}")
    files = ModelFiles(found[0], folder / "tokenizer.json", pooling)
    return files._replace(max_tokens=int(stated("sentence_bert_config.json").get("max_seq_length") or files.max_tokens))


class OnnxModel:
    """It has the methods of fastembed's `TextEmbedding`.

    Each text runs alone on one thread. That is as fast as a padded batch, leaves no thread spinning, and gives a
    text the same vector in any company, which eight-bit batches do not.
    """

    def __init__(self, files: ModelFiles) -> None:
        import onnxruntime  # type: ignore[import-untyped]
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(str(files.weights), options, ["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]
        self._tokenizer = Tokenizer.from_file(str(files.tokenizer))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._files = files
        self.vector = lru_cache(maxsize=512)(self._vector)
        """A user's message is a query first, and is stored soon after."""

    def _vector(self, text: str) -> Any:
        encoding = self._tokenizer.encode_batch([text], add_special_tokens=False)[0]
        encoding.truncate(self._files.max_tokens - self._tokenizer.num_special_tokens_to_add(False))
        ids = np.array([self._tokenizer.post_process(encoding).ids], np.int64)
        given = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.arange(ids.size, dtype=np.int64)[None],
        }
        states = np.atleast_2d(self._session.run(None, {name: given[name] for name in self._inputs})[0][0])
        pooled = _POOLINGS[self._files.pooling](states)
        return pooled / np.linalg.norm(pooled)

    def embed(self, texts: list[str], batch_size: int) -> list[Any]:
        if len(texts) < _WORTH_THREADS:
            return list(map(self.vector, texts))
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8), "mempage-embed") as pool:
            return list(pool.map(self.vector, texts))

    def query_embed(self, text: str) -> list[Any]:
        return [self.vector(text)]

    def token_count(self, text: str) -> int:
        return len(self._tokenizer.encode_batch([text])[0].ids)
