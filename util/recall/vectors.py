"""Vectors of passages: made in the background, kept in the index, and compared with the question.

A block of vectors holds its passages' numbers as 32-bit integers, and then a byte for each dimension of each.
"""

import hashlib
import time
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from longtalk.util._base.logging import logger, report_progress
from longtalk.util.errors import StorageError
from longtalk.util.log.index import IndexDatabase
from longtalk.util.recall import index_rows
from longtalk.util.recall.background import Background
from longtalk.util.recall.corpus import Corpus, Flags, Floats, Integers, run_bounds
from longtalk.util.recall.embedder import Embedder, EmbeddingError, Packed
from longtalk.util.recall.embeddings import LocalEmbeddings
from longtalk.util.recall.index_rows import Block, with_index
from longtalk.util.recall.loaded import Session, Vectors
from longtalk.util.recall.traits import Trait, is_other_script

if TYPE_CHECKING:
    from langchain_core.embeddings import Embeddings

WAIT_SECONDS = 0.2  # for a backlog, from the start of a recall
LEAST_WAIT_SECONDS = 0.05  # after the question's own embedding, however long that took
BATCH = 32
FOREIGN_SHARE = 0.1  # of the user's messages; fewer may be code, logs or lists of names
SAME_MODEL = 0.995  # the cosine of two vectors for the probe
PROBE_WEIGHT = 10  # in the usual similarity, the probe counts as this many passages

_background = Background()


class Meaning:
    """How near in meaning the passages of a corpus are to a question."""

    def __init__(self, embeddings: "Embeddings", corpus: Corpus, question: str = "") -> None:
        self._corpus, self._question = corpus, question
        self._wanted: Flags | None = None  # the passages that are worth embedding, unless all are
        if isinstance(embeddings, LocalEmbeddings):
            embeddings = embeddings.pick(_is_multilingual(corpus, question))
            # Long answers and tools' results are most of a history, and words find them about as well.
            lengths = np.diff(corpus.starts)
            self._wanted = (corpus.of_passages("from_user") > 0) | np.repeat(lengths == 1, lengths)
        self._embedder = Embedder(embeddings)

    def scores(self) -> Floats | None:
        """For each passage, how far it is from the usual similarity (0) to identity (1).

        One that has no vector yet gets 0. None if none has one, or if the model fails.
        """
        found = None
        if not self._embedder.is_paused:
            with suppress(EmbeddingError):
                found = self._similarities(self._corpus, self._question, self._wanted)
        self._embedder.tell_of_failure()
        if found is None:
            return None
        similarities, to_probe = found
        if not len(known := similarities[~np.isnan(similarities)]):
            return None
        # A short history may be all on one subject. The probe's sentence shows what an unrelated one gets.
        usual = (float(known.sum()) + PROBE_WEIGHT * to_probe) / (len(known) + PROBE_WEIGHT)
        return np.nan_to_num((similarities - usual) / max(1 - usual, 1e-3), copy=False)

    def embed_all(self) -> None:
        """Embed the backlog now, with progress. Raises ModelError if the model fails."""
        for done, total in self._backlog(self._corpus, self._wanted):
            if total > BATCH:
                report_progress("Embedding messages", done, total)

    def _similarities(
        self, corpus: Corpus, question: str, wanted: Flags | None
    ) -> tuple[Floats, float] | None:
        """The question's cosine with each passage, and with the probe.

        It is NaN for a passage that has no vector, or one of zeros, by which a model declines a text.
        """
        embedder, deadline = self._embedder, time.monotonic() + WAIT_SECONDS
        vectors, thread = self._known_vectors(corpus), None
        if vectors is None or len(_missing(corpus, vectors, wanted)):
            subject = id(corpus.loaded), id(embedder.embeddings)
            thread = _background.start(subject, self._quietly(copy(corpus), wanted))
        try:
            asked = embedder.question(question) if embedder.is_ready else None
        finally:
            # Only the turn that starts on a backlog waits. Mostly that is the last turn's two messages.
            if thread:
                thread.join(max(deadline - time.monotonic(), LEAST_WAIT_SECONDS))
        if (vectors := self._known_vectors(corpus)) is None:
            return None
        asked = embedder.question(question) if asked is None else asked
        if len(asked) != vectors.dimensions or (probe := embedder.known_probe) is None:
            return None
        if not len(_missing(corpus, vectors, wanted)):
            embedder.worked()
        slots, cosines = vectors.cosines(asked)
        similarities = np.full(len(corpus) + 1, np.nan)  # the last is for those that the corpus lacks
        similarities[corpus.positions(slots)] = cosines
        to_probe = float(asked @ probe / (np.linalg.norm(asked) * np.linalg.norm(probe) or 1))
        return np.where(True if wanted is None else wanted, similarities[:-1], np.nan), to_probe

    def _quietly(self, corpus: Corpus, wanted: Flags | None) -> Iterator[object]:
        """The next turn tells of a model's failure, and meets a store's itself."""
        try:
            yield from () if self._embedder.is_paused else self._backlog(corpus, wanted)
        except (EmbeddingError, StorageError) as error:
            logger.debug("Embedding in the background stopped: %s", error)

    def _backlog(self, corpus: Corpus, wanted: Flags | None) -> Iterator[tuple[int, int]]:
        """Embeds a batch at each step, newest first, and tells how many passages of how many are done."""
        probe, index = self._embedder.probe(), corpus.backend.index
        model = _Model(self._embedder.name, probe)
        if (vectors := corpus.loaded.vectors.get(model.id)) is None:
            vectors = Vectors(with_index(index, model.stored_as), len(probe))
        # Other processes may have embedded them.
        with vectors.filling:
            with_index(index, partial(_load, corpus, vectors, _missing(corpus, vectors, wanted)))
        vectors = corpus.loaded.vectors.setdefault(model.id, vectors)

        missing = _missing(corpus, vectors, wanted)
        for end in range(len(missing), 0, -BATCH):
            yield len(missing) - end, len(missing)
            with vectors.filling:
                batch = missing[max(end - BATCH, 0) : end]
                if len(batch := batch[~np.isin(corpus.slots[batch], vectors.slots)]):
                    corpus.forget_records()
                    packed = self._embedder.documents(corpus.texts(batch))
                    vectors.add(corpus.slots[batch], packed)
                    with_index(index, partial(model.save, vectors.model, _blocks(corpus, batch, packed)))
        yield len(missing), len(missing)

    def _known_vectors(self, corpus: Corpus) -> Vectors | None:
        probe = self._embedder.known_probe
        return None if probe is None else corpus.loaded.vectors.get(_Model(self._embedder.name, probe).id)


class _Model:
    """An embedding model, as the index knows it."""

    def __init__(self, name: int, probe: Packed) -> None:
        self._name, self._probe = name, probe
        digest = hashlib.blake2b(b"%d %b" % (name, probe.tobytes()), digest_size=7).digest()
        self.id = 1 + int.from_bytes(digest)

    def stored_as(self, index: IndexDatabase) -> int:
        """The id under which its vectors are stored. A server's vectors vary a little from call to call."""
        with index.transaction() as execute:
            rows = execute(
                "SELECT id, probe FROM longtalk_index_models WHERE name = ? ORDER BY id", self._name
            )
        probe = self._probe.astype(float)
        for model, data in rows:
            known = np.frombuffer(data, np.int8).astype(float)
            if len(known) == len(probe) and known @ probe > SAME_MODEL * np.sqrt(
                known @ known * (probe @ probe)
            ):
                return int(model)
        return self.id

    def save(self, stored_as: int, blocks: list[tuple[Session, Block]], index: IndexDatabase) -> None:
        keys = [session.key for session, _ in blocks]
        with index.transaction() as execute:  # a write would create the index of a user who was deleted
            if not index_rows.read_sessions(execute, index.owner, keys):
                return
        with index.transaction(write=True) as execute:
            model = stored_as, self._name, self._probe.tobytes()
            execute("INSERT INTO longtalk_index_models VALUES (?, ?, ?) ON CONFLICT DO NOTHING", *model)
            for session, block in blocks:
                index_rows.add_block(execute, session.id, stored_as, block)


def _is_multilingual(corpus: Corpus, question: str) -> bool:
    """One model serves the whole history, so that a question finds what was said in another language."""
    traits = corpus.of_messages("traits")[corpus.of_messages("from_user") > 0]
    is_foreign = traits & Trait.FOREIGN.value > 0
    return is_other_script(question) or bool(is_foreign.sum() > FOREIGN_SHARE * len(traits))


def _missing(corpus: Corpus, vectors: Vectors, wanted: Flags | None) -> Integers:
    missing = np.append(np.ones(len(corpus), bool) if wanted is None else wanted, False)
    missing[corpus.positions(vectors.slots)] = False
    return np.flatnonzero(missing)


def _by_session(corpus: Corpus, positions: Integers) -> Iterator[tuple[Session, slice, Integers]]:
    """For each session among these ascending positions: its part of them, and their numbers within it."""
    sessions = corpus.session_of[corpus.messages_at(positions)]
    bounds = run_bounds(sessions).tolist()
    for part in map(slice, bounds, bounds[1:]):
        session = corpus.sessions[sessions[part.start]]
        yield session, part, session.slots.searchsorted(corpus.slots[positions[part]])


def _blocks(corpus: Corpus, positions: Integers, packed: Packed) -> list[tuple[Session, Block]]:
    return [
        (
            session,
            Block(
                int(numbers[0]),
                int(numbers[-1]) + 1,
                numbers.astype("<u4").tobytes() + packed[part].tobytes(),
            ),
        )
        for session, part, numbers in _by_session(corpus, positions)
    ]


def _load(corpus: Corpus, vectors: Vectors, missing: Integers, index: IndexDatabase) -> None:
    sessions = {
        session.id: (session, int(numbers[0])) for session, _, numbers in _by_session(corpus, missing)
    }
    if not sessions:
        return
    with index.transaction() as execute:
        since = {row_id: first for row_id, (_, first) in sessions.items()}
        stored = index_rows.read_blocks(execute, index.owner, vectors.model, since)
    slots, values = [], []
    for row_id, blocks in stored.items():
        own = sessions[row_id][0].slots
        for block in blocks:
            count, rest = divmod(len(block.data), 4 + vectors.dimensions)
            if not rest:  # otherwise it is damaged, and its passages are embedded again
                numbers = np.frombuffer(block.data, "<u4", count)
                slots.append(np.where(numbers < len(own), own.take(numbers, mode="clip"), -1))
                values.append(memoryview(block.data)[4 * count :])
    if slots:
        distinct, rows = np.unique(np.concatenate(slots), return_index=True)
        new = (distinct >= 0) & ~np.isin(distinct, vectors.slots)
        packed = np.frombuffer(b"".join(values), np.int8).reshape(-1, vectors.dimensions)
        vectors.add(distinct[new], packed[rows[new]])
