"""The messages that a recall or a search may choose from, as arrays."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from longtalk.util.log.names import session_key
from longtalk.util.log.protocol import Backend
from longtalk.util.log.reading import opening_of
from longtalk.util.log.records import Record
from longtalk.util.recall.blocks import Integers as Integers
from longtalk.util.recall.blocks import Passage, code_range
from longtalk.util.recall.excerpt import Excerpt
from longtalk.util.recall.loaded import LoadedIndex, Session
from longtalk.util.recall.searchable import searchable_text

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
MessageId = tuple[str, int]  # a session's id and a record's

NO_END = 2**32


def run_bounds(values: Integers) -> Integers:
    """Where each run of equal values starts, and then where the last ends."""
    changes = np.ones(len(values) + 1, bool)
    changes[1:-1] = values[1:] != values[:-1]
    return np.flatnonzero(changes)


@dataclass(frozen=True)
class Selection:
    """Which of some sessions' visible messages are wanted."""

    for_model: bool = True  # then what a provider refused is left out
    titles: bool = False  # a title counts as a message
    own: str = ""  # the key of the session that asks
    before: int = NO_END  # of that session, only the messages below this id
    also: Collection[int] = ()  # and these
    excluded: Collection[MessageId] = ()
    outdated: Collection[MessageId] = ()


class Corpus:
    """The selected passages, at *positions* from 0. Their messages and their sessions are numbered likewise.

    A session's messages lie together and in order, and the session that was used last comes last. What is
    hidden is absent, so it can't sway a statistic or count as a neighbour. Make it while `loaded` is held.
    """

    def __init__(
        self, backend: Backend, loaded: LoadedIndex, sessions: Iterable[Session], selection: Selection
    ) -> None:
        self.backend, self.loaded, self._selection = backend, loaded, selection
        self._table = loaded.table.values
        self._records: dict[tuple[int, int], Record | None] = {}
        self._session_ids: dict[int, str] = {}
        self._outdated = self._identities(selection.outdated)

        ordered = sorted(
            sessions, key=lambda each: (each.key == selection.own, each.progress.last_minute, each.key)
        )
        slots = np.concatenate([each.slots for each in ordered] or [np.zeros(0, np.int64)])
        bounds = np.cumsum([0, *(each.progress.passages for each in ordered)])
        ids = self._field("message").take(slots)
        kept = np.flatnonzero(self._kept(ordered, slots, ids, bounds))
        ends = kept.searchsorted(bounds)
        present = np.flatnonzero(np.diff(ends))

        self.slots: Integers = slots[kept]
        """Each passage's slot in `loaded`."""
        self.sessions = [ordered[number] for number in present.tolist()]
        self.own = next((at for at, each in enumerate(self.sessions) if each.key == selection.own), -1)
        """The number of the session that asks, or -1 if it has nothing here."""

        changes = np.ones(len(kept) + 1, bool)
        ids = ids[kept]
        changes[1:-1], changes[ends] = ids[1:] != ids[:-1], True
        self.starts: Integers = np.flatnonzero(changes)
        """Each message's first passage, and then the number of passages."""
        self.session_starts: Integers = self.starts.searchsorted(np.append(ends[present], len(kept)))
        """Each session's first message, and then the number of messages."""
        self.postings: dict[str, Integers] = {}
        """Of the terms that were loaded and occur: a position for each occurrence, in order."""

    def __len__(self) -> int:
        return len(self.slots)

    @cached_property
    def offsets(self) -> Integers:
        """The tokens before each passage, and then all tokens."""
        return np.append(0, np.cumsum(self.of_passages("tokens")))

    @cached_property
    def session_of(self) -> Integers:
        """For each message, the number of its session."""
        return np.repeat(np.arange(len(self.sessions)), np.diff(self.session_starts))

    def load(self, terms: Iterable[str]) -> None:
        """Add these terms to `postings`."""
        if not (new := [term for term in terms if term not in self.postings]):
            return
        with self.loaded.lock:
            numbers, slots = self.loaded.postings.slots([code_range(term) for term in new])
        positions = self.positions(slots)
        keys = np.sort((numbers << 32 | positions)[positions >= 0])
        bounds, in_order = keys.searchsorted(np.arange(len(new) + 1) << 32).tolist(), keys & 0xFFFFFFFF
        for term, (start, end) in zip(new, pairwise(bounds), strict=True):
            if start < end:
                self.postings[term] = in_order[start:end]

    def positions(self, slots: Integers) -> NDArray[np.int32]:
        """The position of each slot, or -1."""
        return self._positions.take(slots, mode="clip")

    def passage(self, position: int) -> Passage:
        return Passage(*self._table[:, self.slots[position]].tolist())

    def of_passages(self, field: str, positions: Integers | slice = slice(None)) -> Integers:
        """A field of `Passage`, for each passage."""
        return self._field(field).take(self.slots[positions]).astype(np.int64)

    def of_messages(self, field: str, messages: Integers | slice = slice(None)) -> Integers:
        """A field of `Passage`, for each message: that of its first passage."""
        return self._field(field).take(self._first_slots[messages]).astype(np.int64)

    def sizes(self, messages: Integers) -> Integers:
        sizes: Integers = self.offsets[self.starts[messages + 1]] - self.offsets[self.starts[messages]]
        return sizes

    def best_of_messages(self, scores: Floats) -> Floats:
        """For each message, the highest of its passages' scores."""
        return (
            scores if len(scores) == len(self.starts) - 1 else np.maximum.reduceat(scores, self.starts[:-1])
        )

    def messages_at(self, positions: Sequence[int] | Integers) -> Integers:
        return self.starts.searchsorted(positions, "right") - 1

    # What follows reads the logs. The index holds no text, so nothing can come back that they have lost.

    def records(self, messages: Sequence[int] | Integers) -> dict[int, Record]:
        """The records of these messages, as far as the logs still have them."""
        numbers = np.asarray(messages, np.int64)
        sessions = self.session_of[numbers].tolist()
        wanted = list(zip(sessions, self.of_messages("message", numbers).tolist(), strict=True))
        unnamed = [each for each in set(sessions) if self.sessions[each].labels is None]
        labelling = [(each, self.sessions[each].progress.label_id) for each in unnamed]
        self._read(wanted + labelling)
        for number, record_id in labelling:
            self.sessions[number].labels = _labels(self._records.get((number, record_id)))
        # Since the index was read, a message may have been erased, or its session begun again.
        titles = self.of_messages("is_title", numbers).tolist()
        found = zip(numbers.tolist(), map(self._records.get, wanted), titles, strict=True)
        return {
            message: record
            for message, record, is_title in found
            if record and not record.erased and bool(record.state) == is_title
        }

    def texts(self, positions: Sequence[int] | Integers) -> list[str]:
        """The texts of passages; an empty one where the log has lost the message."""
        messages = self.messages_at(positions).tolist()
        whole = {message: searchable_text(record) for message, record in self.records(messages).items()}
        found = zip(messages, map(self.passage, positions), strict=True)
        return [whole.get(message, "")[passage.start : passage.end] for message, passage in found]

    def forget_records(self) -> None:
        """For whoever reads on and on: records are otherwise kept as long as the corpus is."""
        self._records = {}

    def excerpt(self, message: int, record: Record, text: str) -> Excerpt:
        """`text` as an excerpt of a message whose record came from `records`."""
        session = int(self.session_of[message])
        return Excerpt(
            *(self._session_ids[session], record.id, record.time, record.role, text, record.name),
            title=self._title(session),
            elsewhere=bool(self._selection.own) and session != self.own,
            outdated=bool(self._outdated) and self._identity(self._first_slots[message]) in self._outdated,
        )

    def _title(self, number: int) -> str:
        session, selection = self.sessions[number], self._selection
        title, opening = session.labels or ("", "")
        # The first question stands in for a title, and it may be what the model must not see or believe.
        if title or (selection.for_model and (session.progress.withheld or self._has_doubtful(session))):
            return title
        return opening

    def _has_doubtful(self, session: Session) -> bool:
        doubtful = self._excluded | self._outdated
        return bool(doubtful) and bool(self._among(doubtful, session.slots))

    def _read(self, wanted: list[tuple[int, int]]) -> None:
        records, ids, numbers = self._records, defaultdict(set), {}
        for session, record_id in wanted:
            if record_id and (session, record_id) not in records:
                key = self.sessions[session].key
                ids[key].add(record_id)
                numbers[key] = session
        for log, record in self.backend.pick(ids) if ids else ():
            records[numbers[log.key], record.id] = record
            self._session_ids[numbers[log.key]] = log.session_id

    @cached_property
    def _first_slots(self) -> Integers:
        return self.slots[self.starts[:-1]]

    @cached_property
    def _positions(self) -> NDArray[np.int32]:
        positions = np.full(self._table.shape[1] + 1, -1, np.int32)  # the last stands for all later slots
        positions[self.slots] = np.arange(len(self), dtype=np.int32)
        return positions

    def _field(self, name: str) -> NDArray[np.uint32]:
        field: NDArray[np.uint32] = self._table[Passage._fields.index(name)]
        return field

    def _kept(
        self, sessions: list[Session], slots: Integers, ids: NDArray[np.uint32], bounds: Integers
    ) -> Flags:
        selection = self._selection
        kept = np.ones(len(slots), bool)
        for number, session in enumerate(sessions):
            progress, is_own = session.progress, session.key == selection.own
            if is_own or progress.floor or progress.undone or progress.withheld:
                part = slice(bounds[number], bounds[number + 1])
                hidden = [(0, progress.floor), *progress.undone, *(progress.withheld * selection.for_model)]
                for start, end in ids[part].searchsorted(hidden):
                    kept[part][start:end] = False
                if is_own:
                    late = ids[part].searchsorted(min(selection.before, NO_END - 1))
                    kept[part][late:] &= np.isin(ids[part][late:], list(selection.also))
        titles = np.flatnonzero(self._field("is_title").take(slots))
        title_ids = np.array([each.progress.title_id * selection.titles for each in sessions])
        kept[titles] = ids[titles] == title_ids[bounds.searchsorted(titles, "right") - 1]
        self._excluded = self._identities(selection.excluded)
        kept[self._among(self._excluded, slots)] = False
        return kept

    def _identity(self, slot: int) -> tuple[int, int, int]:
        """What a passage shares with its copy in a fork, and with no other."""
        passage = Passage(*self._table[:, slot].tolist())
        return passage.fingerprint, passage.message, passage.utc_minute

    def _identities(self, messages: Collection[MessageId]) -> set[tuple[int, int, int]]:
        found: set[tuple[int, int, int]] = set()
        for session_id, record_id in messages:
            if session := self.loaded.sessions.get(session_key(session_id)):
                found.update(
                    map(self._identity, session.slots[self._field("message")[session.slots] == record_id])
                )
        return found

    def _among(self, identities: set[tuple[int, int, int]], slots: Integers) -> list[int]:
        """The places in `slots` of the passages with these identities."""
        if not identities:
            return []
        alike = np.isin(self._field("fingerprint").take(slots), [each[0] for each in identities])
        return [at for at in np.flatnonzero(alike).tolist() if self._identity(slots[at]) in identities]


def _labels(record: Record | None) -> tuple[str, str]:
    if record and record.state:
        return record.state.title or "", record.state.opening
    return "", opening_of(record) if record else ""
