"""Calling an embedding model: its answers are checked, and after a failure it is left alone for a while."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import finalize

import numpy as np
from numpy.typing import NDArray

from longtalk.util._base.logging import notify
from longtalk.util.errors import LongtalkError, ModelError
from longtalk.util.recall.blocks import checksum

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings

PAUSE_SECONDS = 60.0  # so that a dead endpoint doesn't slow every turn
# A name alone doesn't tell models apart (a local server answers to any), so we compare a vector too.
PROBE = "Which model gives this sentence its vector?"

Packed = NDArray[np.int8]


class EmbeddingError(ModelError):
    """The embedding model failed, or gave something that is not a vector."""


@dataclass
class _Health:
    """What we know of an Embeddings object, for as long as it lives."""

    probe: Packed | None = None
    failure: str = ""
    failed_at: float = 0.0
    is_told: bool = False


_health: dict[int, _Health] = {}  # by id, since pydantic's objects have no hash


class Embedder:
    """Vectors come as a byte for each dimension, which is enough to rank by."""

    def __init__(self, embeddings: "Embeddings") -> None:
        self.embeddings = embeddings
        if id(embeddings) not in _health:
            _health[id(embeddings)] = _Health()
            finalize(embeddings, _health.pop, id(embeddings), None)
        self._health = _health[id(embeddings)]

    @property
    def name(self) -> int:
        names = [getattr(self.embeddings, attribute, "") for attribute in ("model", "model_name")]
        return checksum(" ".join([type(self.embeddings).__name__, *(n for n in names if isinstance(n, str))]))

    @property
    def is_ready(self) -> bool:
        """False while a local model has yet to be downloaded or loaded."""
        return getattr(self.embeddings, "ready", True) is not False

    @property
    def is_paused(self) -> bool:
        return bool(self._health.failure) and time.monotonic() < self._health.failed_at + PAUSE_SECONDS

    @property
    def known_probe(self) -> Packed | None:
        return self._health.probe

    def probe(self) -> Packed:
        if (probe := self._health.probe) is None:
            probe = self._health.probe = self.documents([PROBE])[0]
        return probe

    def question(self, text: str) -> NDArray[np.float32]:
        vector: NDArray[np.float32] = self._checked(
            lambda: [self.embeddings.embed_query(_sendable(text))], 1
        )[0]
        return vector

    def documents(self, texts: list[str]) -> Packed:
        vectors = self._checked(
            lambda: self.embeddings.embed_documents(list(map(_sendable, texts))), len(texts)
        )
        largest = np.abs(vectors).max(axis=1, keepdims=True).clip(min=1e-12)
        packed: Packed = np.rint(vectors / largest * 127).astype(np.int8)
        return packed

    def tell_of_failure(self) -> None:
        """Once, until it has worked again. A turn calls this, so that no thread writes over a prompt."""
        health = self._health
        if health.failure and not health.is_told:
            health.is_told = True
            notify(
                "embeddings",
                f"Embeddings failed ({health.failure}), so recall goes by words until they work again.",
            )

    def worked(self) -> None:
        if not self.is_paused:
            self._health.failure, self._health.is_told = "", False

    def _checked(self, embed: Callable[[], list[list[float]]], count: int) -> NDArray[np.float32]:
        probe = self._health.probe
        try:
            vectors = np.array(embed(), np.float32)
        except LongtalkError as error:
            raise self._failed(str(error).rstrip(".")) from error
        except Exception as error:  # any client's failure; only its kind is told, as its text may quote a key
            raise self._failed(type(error).__name__) from None
        if vectors.ndim != 2 or vectors.shape != (
            count,
            (vectors.shape[1] or 1) if probe is None else len(probe),
        ):
            raise self._failed("the vectors have the wrong shape")
        if not np.isfinite(vectors).all():
            raise self._failed("the vectors are not finite")
        return vectors

    def _failed(self, reason: str) -> EmbeddingError:
        health = self._health
        health.probe, health.failed_at, health.failure = None, time.monotonic(), reason
        return EmbeddingError(f"Embeddings failed ({reason}). Recall goes by words until they work again.")


def _sendable(text: str) -> str:
    """Endpoints refuse lone surrogates and empty texts."""
    return text.encode(errors="replace").decode() if text.strip() else "-"
