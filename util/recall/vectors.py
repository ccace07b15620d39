"""Embeddings of passages: made a few seconds' worth a turn, kept in the index, compared with the question."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING
from weakref import finalize

import numpy as np
from numpy.typing import NDArray

from longtalk.util._base.logging import logger, report_progress
from longtalk.util.errors import LongtalkError
from longtalk.util.log.protocol import Log
from longtalk.util.log.reading import message_at
from longtalk.util.recall.corpus import Corpus, Floats, Integers
from longtalk.util.recall.index import checksum
from longtalk.util.recall.index_file import IndexFile

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings

BACKLOG_SECONDS = 10.0  # a turn starts no new batch after this long
BATCH = 32
PAUSE_SECONDS = 60.0  # after a failure, so that a dead endpoint doesn't slow every turn
# A name alone doesn't tell models apart (a local server answers to any), so we compare a vector too.
PROBE = "Which model gives this sentence its vector?"
SAME_MODEL = 0.995

Vectors = NDArray[np.float32]


class _EmbeddingError(Exception):
    pass


@dataclass
class _Health:
    """What we know of an Embeddings object, for as long as it lives."""

    probe: Vectors | None = None
    failed_at: float | None = None


_health: dict[int, _Health] = {}  # by id, since pydantic's objects have no hash


class VectorScorer:
    def __init__(self, embeddings: "Embeddings", log: Log) -> None:
        self._embeddings, self._log = embeddings, log
        if id(embeddings) not in _health:
            _health[id(embeddings)] = _Health()
            finalize(embeddings, _health.pop, id(embeddings), None)
        self._health = _health[id(embeddings)]

    def scores(self, index: IndexFile, session: int, corpus: Corpus, question: str) -> Floats | None:
        """For each passage, how far it is from the usual similarity (0) to identity (1); None on failure."""
        failed_at = self._health.failed_at
        if failed_at is not None and time.monotonic() < failed_at + PAUSE_SECONDS:
            return None
        try:
            similarities = self._similarities(index, session, corpus, question)
        except _EmbeddingError as error:
            if failed_at is None:
                logger.warning(
                    "Embeddings failed (%s), so recall goes by words until they work again.", error
                )
            self._health.probe, self._health.failed_at = None, time.monotonic()
            return None
        self._health.failed_at = None
        if np.isnan(similarities).all():
            return None
        usual = float(np.nanmean(similarities))
        return np.nan_to_num((similarities - usual) / max(1 - usual, 1e-3))

    def _similarities(self, index: IndexFile, session: int, corpus: Corpus, question: str) -> Floats:
        """NaN for a passage that has no vector yet, or one of zeros, by which a model declines a text."""
        similarities = np.full(corpus.numbers[-1] + 1, np.nan)
        embedded = np.zeros(len(similarities), bool)
        [asked] = _checked(lambda: [self._embeddings.embed_query(_sendable(question))], 1)
        if asked.any():
            model = self._model(index, len(asked))
            for numbers, vectors in _stored(index, session, model, len(similarities)):
                similarities[numbers], embedded[numbers] = _cosines(vectors, asked), True
            missing = np.flatnonzero(~embedded[corpus.numbers])[::-1]
            for numbers, vectors in self._embed(corpus, missing, len(asked)):
                with index.transaction(write=True) as connection:
                    connection.executemany(
                        "REPLACE INTO vectors SELECT id, ?, ?, ? FROM sessions WHERE id = ?",
                        [
                            (model, number, vector.tobytes(), session)
                            for number, vector in zip(numbers.tolist(), vectors, strict=True)
                        ],
                    )
                similarities[numbers] = _cosines(vectors, asked)
        return similarities[corpus.numbers]

    def _model(self, index: IndexFile, size: int) -> int:
        probe = self._health.probe
        if probe is None or len(probe) != size:
            [probe] = _checked(lambda: self._embeddings.embed_documents([PROBE]), 1, size)
            self._health.probe = probe
        packed = _packed(probe[None])
        names = [getattr(self._embeddings, attribute, "") for attribute in ("model", "model_name")]
        name = checksum(
            " ".join([type(self._embeddings).__name__, *(n for n in names if isinstance(n, str))])
        )
        with index.transaction(write=True) as connection:
            for model, known in connection.execute(
                "SELECT id, probe FROM models WHERE name = ? AND length(probe) = ?", (name, size)
            ):
                vector = np.frombuffer(known, np.int8)[None]
                if known == packed.tobytes() or _cosines(vector, probe)[0] >= SAME_MODEL:
                    return int(model)
            added = connection.execute(
                "INSERT INTO models (name, probe) VALUES (?, ?)", (name, packed.tobytes())
            )
            return added.lastrowid or 0

    def _embed(
        self, corpus: Corpus, missing: Integers, size: int
    ) -> Iterator[tuple[Integers, NDArray[np.int8]]]:
        @lru_cache(maxsize=1)  # a message's passages come one after another
        def text_of(message: int) -> str:
            record = message_at(self._log, message)
            return record.whole_text if record else ""

        deadline = time.monotonic() + BACKLOG_SECONDS
        try:
            for done in range(0, len(missing), BATCH):
                if len(missing) > BATCH:
                    report_progress("Embedding messages", done, len(missing))
                batch = missing[done : done + BATCH]
                texts = [_sendable(text_of(p.message)[p.start : p.end]) for p in map(corpus.passage, batch)]
                vectors = _checked(partial(self._embeddings.embed_documents, texts), len(texts), size)
                yield corpus.numbers[batch], _packed(vectors)
                if time.monotonic() > deadline:
                    break
        finally:
            if len(missing) > BATCH:
                report_progress("Embedding messages", len(missing), len(missing))


def _stored(
    index: IndexFile, session: int, model: int, below: int
) -> Iterator[tuple[Integers, NDArray[np.int8]]]:
    with index.transaction() as connection:
        cursor = connection.execute(
            "SELECT passage, vector FROM vectors WHERE session = ? AND model = ? AND passage < ?",
            (session, model, below),
        )
        while rows := cursor.fetchmany(1024):
            numbers, vectors = zip(*rows, strict=True)
            yield np.array(numbers), np.frombuffer(b"".join(vectors), np.int8).reshape(len(rows), -1)


def _checked(embed: Callable[[], list[list[float]]], count: int, size: int | None = None) -> Vectors:
    try:
        vectors = np.array(embed(), np.float32)
    except LongtalkError as error:
        raise _EmbeddingError(str(error).rstrip(".")) from error
    except Exception as error:  # any client's failure; only its kind is told, as its text may quote a key
        raise _EmbeddingError(type(error).__name__) from error
    if vectors.ndim != 2 or vectors.shape != (count, size or vectors.shape[1] or 1):
        raise _EmbeddingError("the vectors have the wrong shape")
    if not np.isfinite(vectors).all():
        raise _EmbeddingError("the vectors are not finite")
    return vectors


def _sendable(text: str) -> str:
    """Endpoints refuse lone surrogates and empty texts."""
    return text.encode(errors="replace").decode() if text.strip() else "-"


def _packed(vectors: Vectors) -> NDArray[np.int8]:
    """A byte for each dimension is enough to rank by."""
    largest = np.abs(vectors).max(axis=1, keepdims=True).clip(min=1e-12)
    packed: NDArray[np.int8] = np.rint(vectors / largest * 127).astype(np.int8)
    return packed


def _cosines(packed: NDArray[np.int8], vector: Vectors) -> Vectors:
    vectors = packed.astype(np.float32)
    with np.errstate(invalid="ignore"):
        cosines: Vectors = vectors @ vector / (np.linalg.norm(vectors, axis=1) * np.linalg.norm(vector))
    return cosines
