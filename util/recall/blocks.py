"""The index's unit of storage: up to 256 passages of one session and their terms, compressed.

A block is a zlib stream of four parts:

    two 16-bit counts   of its passages, and of its distinct terms
    the passages        each field of `Passage`, as 32-bit integers
    the terms           their codes in ascending order, as 32-bit differences; then how often each
                        occurs, in 16 bits
    the postings        for each term in turn, a byte for each occurrence: its passage's place in the block

Integers are written as planes, all their lowest bytes first, because zlib shrinks the runs of zeros.
"""

import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MOST_PASSAGES = 256
MOST_POSTINGS = 32_000  # a turn rewrites its session's last block, so this bounds the cost of a turn
MINUTES_A_DAY = 24 * 60

_COUNTS = struct.Struct("<HH")
_CODED = range(0x3000, 0xA000)  # kana, and the common Chinese characters
_CHECKSUM = 2**31

Integers = NDArray[np.int64]
Unsigned = NDArray[np.uint32]


class Passage(NamedTuple):
    """What the index knows of a passage, apart from its terms."""

    message: int  # the id of its record
    start: int
    end: int
    tokens: int
    minute: int  # on the speaker's clock, from the year 1
    speaker: int  # the checksum of the name, or 0
    from_user: int
    from_tool: int
    traits: int
    fingerprint: int
    utc_minute: int
    is_title: int


FIELDS = len(Passage._fields)


class Entries(NamedTuple):
    """Passages, and each occurrence of a term in them."""

    table: Unsigned  # a row for each field, and a column for each passage
    terms: Unsigned
    places: Integers  # of each occurrence, the column of its passage

    def followed_by(self, later: "Entries") -> "Entries":
        return Entries(
            np.hstack([self.table, later.table]),
            np.append(self.terms, later.terms),
            np.append(self.places, later.places + self.table.shape[1]),
        )


class Unpacked(NamedTuple):
    """Blocks laid end to end."""

    table: Unsigned
    terms: Unsigned  # each block's distinct terms
    counts: NDArray[np.uint16]
    postings: NDArray[np.uint8]
    block_passages: Integers  # how many each block has
    block_terms: Integers


def checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))


def term_code(term: str) -> int:
    """32 bits: a Chinese or Japanese character and the next, or else a checksum with its top bit set."""
    if len(term) <= 2 and all(ord(each) in _CODED for each in term):
        return ord(term[0]) - _CODED.start << 16 | sum(map(ord, term[1:]))
    return checksum(term) | _CHECKSUM


def code_range(term: str) -> tuple[int, int]:
    """The first and last code that count as this term. A character is found by the pairs it begins."""
    code = term_code(term)
    return code, code | 0xFFFF if len(term) == 1 and code < _CHECKSUM else code


def without_implied(entries: Entries) -> Entries:
    """Without the characters that `code_range` finds by their pairs, which halves the postings of Chinese."""
    terms, implied = entries.terms, np.zeros(len(entries.terms), bool)
    implied[:-1] = (
        (terms[1:] & 0xFFFF0000 == terms[:-1]) & (terms[1:] != terms[:-1]) & (terms[1:] < _CHECKSUM)
    )
    return Entries(entries.table, terms[~implied], entries.places[~implied])


def pack(entries: Entries) -> Iterator[tuple[int, int, bytes]]:
    """Cut entries into blocks. Each comes with its first passage and the one after its last."""
    total = entries.table.shape[1]
    order = np.argsort(entries.places, kind="stable")
    terms, places = entries.terms[order].astype(np.int64), entries.places[order]
    before = np.searchsorted(places, np.arange(total + 1))
    start = 0
    while start < total:
        filled = int(np.searchsorted(before, before[start] + MOST_POSTINGS))
        stop = min(filled, start + MOST_PASSAGES, total)
        own = slice(before[start], before[stop])
        pairs = np.sort(terms[own] << 8 | places[own] - start)
        distinct, counts = np.unique(pairs >> 8, return_counts=True)
        parts = (
            _COUNTS.pack(stop - start, len(distinct)),
            *(_planes(field, 4) for field in entries.table[:, start:stop]),
            _planes(np.diff(distinct, prepend=0), 4),
            _planes(counts, 2),
            pairs.astype(np.uint8).tobytes(),
        )
        yield start, stop, zlib.compress(b"".join(parts), 1)
        start = stop


def inflate(data: bytes) -> bytes:
    """The first step of unpacking, and the one that notices damage: it raises ValueError."""
    try:
        return zlib.decompress(data)
    except (zlib.error, TypeError) as error:
        raise ValueError("a block is damaged") from error


def unpack(inflated: Sequence[bytes]) -> Unpacked:
    """All blocks are decoded in one go, since a user may have thousands of small ones."""
    tables, directories, postings = [], [], []
    for data in inflated:
        passages, terms = _COUNTS.unpack_from(data)
        middle = _COUNTS.size + 4 * FIELDS * passages
        tables.append(np.ndarray((4 * FIELDS, passages), np.uint8, data, _COUNTS.size))
        directories.append(np.ndarray((6, terms), np.uint8, data, middle))
        postings.append(memoryview(data)[middle + 6 * terms :])
    table, directory = np.concatenate(tables, axis=1), np.concatenate(directories, axis=1)
    block_terms = np.array([each.shape[1] for each in directories])

    # One running sum serves all blocks, once each block's first difference takes back the block before.
    differences = _joined(directory[:4])
    firsts = (np.cumsum(block_terms) - block_terms)[block_terms > 0]
    if len(firsts):
        differences[firsts[1:]] -= np.add.reduceat(differences, firsts, dtype=np.uint32)[:-1]
    return Unpacked(
        _joined(table.reshape(FIELDS, 4, -1).swapaxes(0, 1)),
        np.cumsum(differences, dtype=np.uint32, out=differences),
        _joined(directory[4:]),
        np.frombuffer(b"".join(postings), np.uint8),
        np.array([each.shape[1] for each in tables]),
        block_terms,
    )


def entries_of(data: bytes) -> Entries:
    """One block, in the form that can be added to."""
    block = unpack([inflate(data)])
    return Entries(block.table, np.repeat(block.terms, block.counts), block.postings.astype(np.int64))


def _planes(values: NDArray[Any], width: int) -> bytes:
    return values.astype(f"<u{width}").view(np.uint8).reshape(-1, width).T.tobytes()


def _joined(planes: NDArray[np.uint8]) -> NDArray[Any]:
    return np.stack(list(planes), axis=-1).view(f"<u{len(planes)}")[..., 0]
