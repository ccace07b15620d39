"""The index as a process keeps it in memory, so that a turn reads only what has changed."""

import os
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from longtalk.util.log.index import IndexDatabase
from longtalk.util.log.protocol import Backend, Log
from longtalk.util.log.state import State
from longtalk.util.recall.blocks import FIELDS, Integers, inflate, unpack
from longtalk.util.recall.index import can_wait, update_sessions
from longtalk.util.recall.index_rows import (
    WORDS,
    Block,
    Indexed,
    Progress,
    read_blocks,
    start_session,
    with_index,
)
from longtalk.util.recall.postings import Growing, Postings

MOST_BYTES = 256 * 2**20  # for all users together; the index in use stays, whatever its size
BYTES_BESIDE_ARRAYS = 1000  # about what a session takes
LEAST_UNUSED = 4096  # slots; fewer are never worth loading afresh for
ROWS_IN_CACHE = 256  # so many vectors fit the processor's cache as floats

_NO_SLOTS = np.zeros(0, np.int64)


@dataclass(slots=True)
class Session:
    """A session as it was at one stamp."""

    key: str
    id: int  # of its row
    progress: Progress
    slots: Integers  # of its passages, in order
    state: State | None = None  # from its last state record, once someone has asked
    labels: tuple[str, str] | None = None  # its title and how its first question begins, likewise


class Asking(NamedTuple):
    """The session of a turn. Its latest messages are in the window, so recall has no need of them yet."""

    log: Log
    needed_below: int


class LoadedIndex:
    """One user's sessions, or one session alone. It only grows, so a reader's slots stay valid."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.sessions: dict[str, Session] = {}
        self.table = Growing(np.uint32, FIELDS)
        self.postings = Postings()
        self.vectors: dict[int, Vectors] = {}  # by model
        self._unused = 0
        self._is_new = True

    @property
    def nbytes(self) -> int:
        vectors = sum(each.nbytes for each in list(self.vectors.values()))
        return (
            self.table.nbytes
            + self.postings.nbytes
            + vectors
            + BYTES_BESIDE_ARRAYS * (len(self.sessions) + 8)
        )

    @property
    def is_wasteful(self) -> bool:
        return self._unused > max(len(self.table) // 3, LEAST_UNUSED)

    def update(self, backend: Backend, only: Log | None, asking: Asking | None) -> None:
        stamps = {only.key: only.stamp()} if only else backend.stamps()
        stamps, known = {key: stamp for key, stamp in stamps.items() if stamp}, self.sessions
        changed: dict[str, str | None] = {
            key: stamp
            for key, stamp in stamps.items()
            if key not in known or known[key].progress.stamp != stamp
        }
        own = known.get(asking.log.key) if asking else None
        if asking and own and own.key in changed and can_wait(asking.log, own.progress, asking.needed_below):
            del changed[own.key]
        gone = known.keys() - stamps.keys()
        prune = not only and bool(gone or (self._is_new and stamps))
        if changed or prune:
            with_index(
                backend.index, partial(self._update, backend, dict(stamps) if prune else changed, prune)
            )
            self._is_new = False
        for key in gone:
            del known[key]
        if changed or gone:
            self._unused = len(self.table) - sum(each.progress.passages for each in known.values())

    def _update(
        self, backend: Backend, stamps: dict[str, str | None], prune: bool, index: IndexDatabase
    ) -> None:
        for _ in range(3):
            rows = update_sessions(index, backend, stamps, prune)
            faulty = self._load(index, rows)
            for key in (stamps.keys() - rows.keys()) | faulty:
                self.sessions.pop(key, None)
            if not faulty:
                return
            for key in faulty:  # it is damaged, or it was erased as we read it
                start_session(index, key, instead_of=rows[key])
            stamps, prune = dict.fromkeys(faulty), False

    def _load(self, index: IndexDatabase, rows: dict[str, Indexed]) -> set[str]:
        """Take in the passages that we don't have yet. Returns the sessions that lack some."""
        earlier = {
            key: known.slots
            for key, known in self.sessions.items()
            if key in rows and known.id == rows[key].id
        }
        have = {key: len(earlier.get(key, ())) for key in rows}
        since = {row.id: have[key] for key, row in rows.items() if row.progress.passages > have[key]}
        blocks = {}
        if since:
            with index.transaction() as execute:
                blocks = read_blocks(execute, index.owner, WORDS, since)

        faulty, inflated, loaded, next_slot = set(), [], [], len(self.table)
        for key, (row_id, progress) in rows.items():
            slots = earlier.get(key, _NO_SLOTS)[: progress.passages]
            if row_id in since:
                own = blocks.get(row_id, [])
                try:
                    inflated += _inflated(own, len(slots), progress.passages)
                except ValueError:
                    faulty.add(key)
                    continue
                # The first block may repeat passages that we have, and the last may run ahead of the row.
                shift = next_slot - own[0].start
                added = np.arange(len(slots) + shift, progress.passages + shift)
                slots, next_slot = np.append(slots, added) if len(slots) else added, own[-1].stop + shift
            loaded.append(Session(key, row_id, progress, slots))
        if inflated:
            unpacked = unpack(inflated)
            sizes = unpacked.block_passages
            self.postings.add(unpacked, len(self.table) + np.cumsum(sizes) - sizes)
            self.table.extend(unpacked.table)
        for session in loaded:
            if (known := self.sessions.get(session.key)) is None or (known.id, known.progress) != (
                session.id,
                session.progress,
            ):
                self.sessions[session.key] = session
        return faulty


class Vectors:
    """One model's vectors, a byte for each dimension, in the order in which they came."""

    def __init__(self, model: int, dimensions: int) -> None:
        self.model, self.dimensions = model, dimensions
        self.filling = threading.Lock()  # held around `add`; a reader needs no lock
        self._values, self._norms, self._slots = Growing(np.int8), Growing(np.float32), Growing(np.int64)

    @property
    def slots(self) -> Integers:
        """The passage of each vector."""
        return self._slots.values

    @property
    def nbytes(self) -> int:
        return self._values.nbytes

    def add(self, slots: Integers, packed: NDArray[np.int8]) -> None:
        self._values.extend(packed.ravel())
        self._norms.extend(np.sqrt(np.einsum("ij,ij->i", packed, packed, dtype=np.float32)))
        self._slots.extend(slots)  # last, since readers go by it

    def cosines(self, asked: NDArray[np.float32]) -> tuple[Integers, NDArray[np.float32]]:
        """The passages' slots, and how near each is to `asked`. A vector of zeros gives NaN."""
        slots = self.slots
        packed = self._values.values[: len(slots) * self.dimensions].reshape(-1, self.dimensions)
        products = np.empty(len(slots), np.float32)
        for start in range(0, len(slots), ROWS_IN_CACHE):
            part = slice(start, start + ROWS_IN_CACHE)
            products[part] = packed[part].astype(np.float32) @ asked
        with np.errstate(invalid="ignore"):
            return slots, products / (self._norms.values[: len(slots)] * np.linalg.norm(asked))


def _inflated(blocks: list[Block], first: int, end: int) -> list[bytes]:
    """Raises ValueError unless the blocks are sound, and hold the passages from `first` up to `end`."""
    starts, stops = [block.start for block in blocks], [block.stop for block in blocks]
    if not blocks or starts[0] > first or stops[-1] < end or starts[1:] != stops[:-1]:
        raise ValueError("a block is missing")
    return [inflate(block.data) for block in blocks]


class _Cache:
    """The indexes that were used last."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._entries: OrderedDict[tuple[str, str], tuple[LoadedIndex, int]] = OrderedDict()
        self._bytes = 0

    def get(self, name: tuple[str, str], afresh: bool) -> LoadedIndex:
        with self._lock:
            loaded, size = self._entries.pop(name, (None, 0))
            if loaded is None or afresh or loaded.is_wasteful:
                loaded = LoadedIndex()
            self._entries[name] = loaded, size
            return loaded

    def weigh(self, name: tuple[str, str]) -> None:
        with self._lock:
            if name in self._entries:
                loaded, before = self._entries[name]
                self._entries[name] = loaded, (size := loaded.nbytes)
                self._bytes += size - before
            while self._bytes > MOST_BYTES and len(self._entries) > 1:
                self._bytes -= self._entries.popitem(last=False)[1][1]


_cache = _Cache()
forget_loaded = _cache.forget
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget_loaded)  # another thread may have held a lock


@contextmanager
def current_index(
    backend: Backend, only: Log | None = None, afresh: bool = False, asking: Asking | None = None
) -> Iterator[LoadedIndex]:
    """The index of all of a user's sessions, or of one, brought up to date and held still.

    Each has its own lock, so that building one keeps nobody from another.
    """
    name = backend.index.address, only.key if only else ""
    loaded = _cache.get(name, afresh)
    with loaded.lock:
        loaded.update(backend, only, asking)
        _cache.weigh(name)
        yield loaded
