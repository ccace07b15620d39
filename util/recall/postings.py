"""Finding the passages that hold a term, among blocks in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from longtalk.util.recall.blocks import Integers, Unpacked

MOST_UNSORTED = 20_000  # terms; going through fewer costs less than keeping them sorted


class Growing:
    """An array that is added to along its last axis. What `values` gave earlier never changes."""

    def __init__(self, dtype: DTypeLike, *shape: int) -> None:
        self._room = self.values = np.zeros((*shape, 0), dtype)

    def __len__(self) -> int:
        return int(self.values.shape[-1])

    @property
    def nbytes(self) -> int:
        return self._room.nbytes

    def extend(self, more: NDArray[Any]) -> None:
        start, end = len(self), len(self) + more.shape[-1]
        if not start:
            self._room = np.require(more, self._room.dtype, "W")
        else:
            if end > self._room.shape[-1]:
                self._room = np.empty((*more.shape[:-1], end + end // 4), self._room.dtype)
                self._room[..., :start] = self.values
            self._room[..., start:end] = more
        self.values = self._room[..., :end]


class Postings:
    """The terms of all blocks as one list of entries, each with its run of postings.

    A passage is known here by its *slot*: its place among the passages of all blocks, in the order loaded.
    """

    def __init__(self) -> None:
        self._terms = Growing(np.uint32)
        self._counts = Growing(np.uint16)
        self._ends = Growing(np.uint32)
        self._places = Growing(np.uint8)
        self._first_entries = Growing(np.int64)  # of each block
        self._first_slots = Growing(np.int64)
        self._sorted = np.zeros(0, np.uint64)  # the earlier entries: a term above each one's number
        self._look_ups = 0

    @property
    def nbytes(self) -> int:
        parts = (self._terms, self._counts, self._ends, self._places, self._sorted)
        return sum(part.nbytes for part in parts)

    def add(self, blocks: Unpacked, first_slots: Integers) -> None:
        self._first_entries.extend(len(self._terms) + np.cumsum(blocks.block_terms) - blocks.block_terms)
        self._first_slots.extend(first_slots)
        self._ends.extend(np.cumsum(blocks.counts, dtype=np.uint32) + np.uint32(len(self._places)))
        self._terms.extend(blocks.terms)
        self._counts.extend(blocks.counts)
        self._places.extend(blocks.postings)

    def slots(self, ranges: Sequence[tuple[int, int]]) -> tuple[Integers, Integers]:
        """For each occurrence of a term between a first and a last code: that range's number, and the slot.

        All ranges are looked up in one go, since the cost of a rare term is all overhead.
        """
        self._look_ups += 1
        # A command that searches once and exits is better off without the sort.
        if self._look_ups > 2 and len(self._terms) - len(self._sorted) > MOST_UNSORTED:
            self._sorted = self._sort(np.arange(len(self._terms)))
        limits = np.array([(first << 32, last << 32 | 2**32 - 1) for first, last in ranges], np.uint64)
        # The codes of a range share their upper half, which rules out nearly all of the unsorted entries.
        is_wanted = np.zeros(2**16, bool)
        is_wanted[[first >> 16 for first, _ in ranges]] = True
        likely = is_wanted.take(self._terms.values[len(self._sorted) :] >> 16).nonzero()[0]
        entries, sizes = [], []
        for run in (self._sorted, self._sort(likely + len(self._sorted))):
            starts, ends = run.searchsorted(limits).T
            sizes.append(ends - starts)
            entries.append(run[_spread(ends, sizes[-1])].astype(np.uint32))
        numbers = np.repeat(np.arange(2 * len(ranges)) % len(ranges), np.concatenate(sizes))
        return self._occurrences(np.concatenate(entries, dtype=np.int64), numbers)

    def _sort(self, entries: Integers) -> NDArray[np.uint64]:
        terms = self._terms.values[entries].astype(np.uint64)
        return np.sort(terms << np.uint64(32) | entries.astype(np.uint64))

    def _occurrences(self, entries: Integers, numbers: Integers) -> tuple[Integers, Integers]:
        counts = self._counts.values[entries].astype(np.int64)
        blocks = self._first_entries.values.searchsorted(entries, "right") - 1
        places = self._places.values[_spread(self._ends.values[entries], counts)]
        return numbers.repeat(counts), self._first_slots.values[blocks].repeat(counts) + places


def _spread(ends: NDArray[Any], sizes: Integers) -> Integers:
    """Every index in the runs that have these ends and sizes, one run after another."""
    shifts: Integers = (ends - sizes.cumsum()).repeat(sizes)
    return shifts + np.arange(len(shifts))
