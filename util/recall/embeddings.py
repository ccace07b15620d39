"""A small English embedding model that runs in this process."""

import threading
from importlib.util import find_spec
from typing import Any

import numpy as np
from langchain_core.embeddings import Embeddings

from longtalk.util._base.folders import model_folder
from longtalk.util._base.logging import logger
from longtalk.util.errors import ModelError, UsageError
from longtalk.util.recall.terms import CJK

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
DIMENSIONS = 384
MOST_TOKENS = 256


class LocalEmbeddings(Embeddings):
    """all-MiniLM-L6-v2 on onnxruntime. Its 23 MB are downloaded when it is first needed.

    Chinese, Japanese and Korean text gets a vector of zeros, because the model ranks it worse than words do.
    """

    def __init__(self) -> None:
        if not (find_spec("onnxruntime") and find_spec("tokenizers")):
            raise UsageError(
                "Local embeddings need onnxruntime. Install longtalk with its extra [embeddings], "
                "on a Python that onnxruntime has a build for: 3.11 to 3.14, or to 3.13 on an Intel Mac."
            )
        self._lock = threading.Lock()
        self._loaded: tuple[Any, Any] | None = None

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        # One at a time: on a CPU, padding a batch costs more than batching saves.
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text: str) -> list[float]:
        if CJK.search(text):
            return [0.0] * DIMENSIONS
        with self._lock:
            tokenizer, model = self._loaded = self._loaded or _load()
        ids = np.array([tokenizer.encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector = model.run(None, inputs)[0][0].mean(axis=0)
        unit: list[float] = (vector / np.linalg.norm(vector)).tolist()
        return unit


def _load() -> tuple[Any, Any]:
    import onnxruntime
    from tokenizers import Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(_fetch("tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=MOST_TOKENS)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # idle between turns
    model = onnxruntime.InferenceSession(
        _fetch("onnx/model_quantized.onnx"), options, providers=["CPUExecutionProvider"]
    )
    return tokenizer.compile(), model


def _fetch(name: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(REPOSITORY, name, cache_dir=model_folder()), str):
        return cached
    logger.info("Downloading %s of %s", name, REPOSITORY)
    try:
        return hf_hub_download(REPOSITORY, name, cache_dir=model_folder())
    except Exception as error:  # the hub's client raises its transport's errors as well as its own
        raise ModelError(f"Can't download {REPOSITORY} from huggingface.co. Check the connection.") from error
