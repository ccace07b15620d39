"""The messages that recall may choose from, as arrays."""

import sqlite3
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from longtalk.util.recall.index import FIELDS, Indexed, Passage, read_passages, read_postings

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]


def run_bounds(values: Integers) -> Integers:
    """Where each run of equal values starts, and then where the last ends."""
    changes = np.ones(len(values) + 1, bool)
    changes[1:-1] = values[1:] != values[:-1]
    return np.flatnonzero(changes)


class Corpus:
    """One session's visible passages below the id `before`, renumbered from 0, and the postings of `terms`.

    What is hidden is absent, so it can't sway a statistic or count as a neighbour.
    """

    def __init__(
        self, connection: sqlite3.Connection, indexed: Indexed, before: int, terms: Collection[str]
    ) -> None:
        self._table = np.asarray(read_passages(connection, indexed)).reshape(-1, FIELDS)
        ids = self._table[:, 0].astype(np.int64)
        kept = np.ones(len(ids), bool)
        for start, end in np.searchsorted(ids, [*indexed.hidden.spans(for_model=True), (before, 2**32)]):
            kept[start:end] = False

        self.numbers = np.flatnonzero(kept)
        """Each passage's number in the index."""
        self.starts = run_bounds(ids[kept])
        """Each message's first passage, and then the number of passages."""
        self.offsets = np.append(0, np.cumsum(self._column("tokens")[kept], dtype=np.int64))
        """The tokens before each passage, and then all tokens."""
        self.postings: dict[str, Integers] = {}

        renumbered = np.cumsum(kept) - 1
        for term, packed in read_postings(connection, indexed, terms).items():
            numbers = np.asarray(packed)
            numbers = numbers[numbers < len(kept)]
            if len(numbers := numbers[kept[numbers]]):
                self.postings[term] = renumbered[numbers]
        self._first_numbers = self.numbers[self.starts[:-1]]

    def __len__(self) -> int:
        return len(self.numbers)

    def passage(self, position: int) -> Passage:
        return Passage(*self._table[self.numbers[position]].tolist())

    def of_messages(self, field: str, messages: Integers | slice = slice(None)) -> Integers:
        """A field of `Passage`, for each message."""
        return np.asarray(self._column(field)[self._first_numbers[messages]], np.int64)

    def sizes(self, messages: Integers) -> Integers:
        sizes: Integers = self.offsets[self.starts[messages + 1]] - self.offsets[self.starts[messages]]
        return sizes

    def best_of_messages(self, scores: Floats) -> Floats:
        """For each message, the highest of its passages' scores."""
        return (
            scores if len(scores) == len(self.starts) - 1 else np.maximum.reduceat(scores, self.starts[:-1])
        )

    def _column(self, field: str) -> NDArray[np.uint32]:
        return self._table[:, Passage._fields.index(field)]
