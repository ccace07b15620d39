"""One session's inverted index, and how it keeps up with the log.

Passages are numbered from 0. A term's postings list a passage's number once for each time that the term
occurs in it. Both are packed integers, in blocks, so a turn writes only to the last block.

This is not FTS5, whose statistics span all sessions and whose deleted words stay in the file.
"""

import json
import sqlite3
import zlib
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from longtalk.util._base.logging import report_progress
from longtalk.util.log.protocol import Log
from longtalk.util.log.records import Record
from longtalk.util.log.state import Span, State
from longtalk.util.recall.index_file import IndexFile
from longtalk.util.recall.passages import passages, rough_tokens
from longtalk.util.recall.terms import name_term, terms

BLOCK = 2048
BATCH = 2048  # passages in one transaction, so that a rebuild never keeps others waiting for long
MINUTES_A_DAY = 24 * 60
# What these tools return is in the log already, and may have been hidden since.
ECHOING_TOOLS = ("search_history", "read_output")


class Passage(NamedTuple):
    """A row of the passage table."""

    message: int
    start: int
    end: int
    tokens: int
    minute: int  # on the speaker's clock, from the year 1
    speaker: int  # the checksum of the name, or 0
    from_user: int
    asks: int  # the message ends on a question


FIELDS = len(Passage._fields)


@dataclass
class Hidden:
    floor: int = 0
    undone: list[Span] = field(default_factory=list)
    withheld: list[Span] = field(default_factory=list)  # visible, but never to be sent to a model

    def spans(self, for_model: bool) -> list[Span]:
        return [(0, self.floor), *self.undone, *(self.withheld if for_model else ())]

    def take_in(self, marker: Record, state: State) -> None:
        self.floor, self.withheld = state.floor, list(state.withheld)
        if since := marker.since:
            while self.undone and self.undone[-1][1] >= since:
                since = min(since, self.undone.pop()[0])
            self.undone.append((since, marker.id + 1))


@dataclass(frozen=True)
class Indexed:
    """A row of `sessions`: how far a log has been indexed."""

    id: int = 0
    key: str = ""
    stamp: str = ""  # the log's, if the index held all of it at the time
    last_id: int = 0
    last_time: str = ""
    last_checksum: int = 0
    passages: int = 0
    hidden_json: str = "{}"

    @property
    def hidden(self) -> Hidden:
        try:
            return Hidden(**json.loads(self.hidden_json))
        except (ValueError, TypeError) as error:
            raise sqlite3.DatabaseError("a session's row is damaged") from error


def checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))


def read_passages(connection: sqlite3.Connection, indexed: Indexed) -> memoryview:
    """The passage table, as FIELDS integers for each passage."""
    blocks = connection.execute("SELECT rows FROM passages WHERE session = ? ORDER BY block", (indexed.id,))
    table = _integers(b"".join([rows for (rows,) in blocks]))
    # Since `indexed` was read, others may have extended the session, or erased it.
    [count] = connection.execute(
        "SELECT total(passages) FROM sessions WHERE id = ?", (indexed.id,)
    ).fetchone()
    if len(table) != count * FIELDS:
        raise sqlite3.DatabaseError("its tables disagree")
    return table[: indexed.passages * FIELDS]


def read_postings(
    connection: sqlite3.Connection, indexed: Indexed, wanted: Collection[str]
) -> dict[str, memoryview]:
    """The postings of those terms that occur. Another writer may have added passages after `indexed`."""
    by_checksum = {checksum(term): term for term in wanted}
    blocks = range(indexed.passages // BLOCK + 1)
    found = defaultdict(list)
    for term, numbers in connection.execute(
        f"SELECT term, passages FROM postings WHERE session = ? AND block IN ({','.join(map(str, blocks))})"
        f" AND term IN ({','.join('?' * len(by_checksum))}) ORDER BY block",
        (indexed.id, *by_checksum),
    ):
        found[by_checksum[term]].append(numbers)
    return {term: _integers(b"".join(parts)) for term, parts in found.items()}


def update_index(index: IndexFile, log: Log) -> Indexed:
    """Index what the log has gained, or all of it again if it is no longer the log that was indexed."""
    while True:
        with index.transaction() as connection:
            indexed = _indexed(connection, log)
        stamp = log.stamp()
        if stamp == indexed.stamp != "":
            return indexed
        newest = next(log.backwards(), None)
        if indexed.id and _was_rewritten(log, indexed, newest):
            with index.transaction(write=True) as connection:
                connection.execute("DELETE FROM sessions WHERE id = ?", (indexed.id,))
        elif newest is None:
            return indexed
        elif caught_up := _extend(index, log, indexed, stamp, newest.id):
            return caught_up


def _indexed(connection: sqlite3.Connection, log: Log) -> Indexed:
    row = connection.execute("SELECT * FROM sessions WHERE key = ?", (log.key,)).fetchone()
    return Indexed(*row) if row else Indexed(key=log.key)


def _was_rewritten(log: Log, indexed: Indexed, newest: Record | None) -> bool:
    changed_without_growing = indexed.stamp != "" and newest is not None and newest.id == indexed.last_id
    return changed_without_growing or not _still_has_last(log, indexed)


def _still_has_last(log: Log, indexed: Indexed) -> bool:
    last = next(log.forwards(indexed.last_id - 1), None)
    return last is not None and _identity(last) == (indexed.last_id, indexed.last_time, indexed.last_checksum)


def _identity(record: Record) -> tuple[int, str, int]:
    return record.id, record.time, checksum(record.kind if record.state else record.text)


def _extend(index: IndexFile, log: Log, indexed: Indexed, stamp: str, newest_id: int) -> Indexed | None:
    """None if someone else changed this session's index meanwhile."""
    first_id, records = indexed.last_id, log.forwards(indexed.last_id)
    total = newest_id - first_id
    more = True
    while more:
        if total > BATCH and indexed.last_id < newest_id:
            report_progress("Indexing messages", indexed.last_id - first_id, total)
        batch = _Batch(log, indexed)
        more = batch.fill(records)
        if not more and log.stamp() == stamp:
            batch.after = replace(batch.after, stamp=stamp)
        with index.transaction(write=True) as connection:
            if _indexed(connection, log) != indexed:
                return None
            if not indexed.id and log.stamp() != stamp and not _still_has_last(log, batch.after):
                return None  # it was erased as we read it
            indexed = batch.write(connection)
    if total > BATCH:
        report_progress("Indexing messages", total, total)
    return indexed


class _Batch:
    """Index entries for some records, made outside any transaction."""

    def __init__(self, log: Log, before: Indexed) -> None:
        self.after = replace(before, stamp="")
        self._log = log
        self._count = before.passages
        self._rows: defaultdict[int, list[int]] = defaultdict(list)
        self._postings: defaultdict[int, defaultdict[str, list[int]]] = defaultdict(lambda: defaultdict(list))

    def fill(self, records: Iterator[Record]) -> bool:
        """Take records until the batch is full. False if they ran out first."""
        hidden, last, full = self.after.hidden, None, False
        for taken, last in enumerate(islice(records, BATCH), 1):
            if last.state:
                hidden.take_in(last, last.state)
            elif last.role != "system" and not (last.role == "tool" and last.name in ECHOING_TOOLS):
                self._add(last)
            if full := taken == BATCH or self._count - self.after.passages >= BATCH:
                break
        if last:
            row = (*_identity(last), self._count, json.dumps(vars(hidden)))
            self.after = Indexed(self.after.id, self.after.key, "", *row)
        return full

    def write(self, connection: sqlite3.Connection) -> Indexed:
        _, *row = vars(self.after).values()
        saved = connection.execute(
            "REPLACE INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (self.after.id or None, *row)
        )
        session = saved.lastrowid or 0
        connection.executemany(
            "INSERT INTO passages VALUES (?, ?, ?)"
            " ON CONFLICT (session, block) DO UPDATE SET rows = CAST(rows || excluded.rows AS BLOB)",
            [(session, block, array("I", rows)) for block, rows in self._rows.items()],
        )
        for block, postings in self._postings.items():
            connection.executemany(
                "INSERT INTO postings VALUES (?, ?, ?, ?) ON CONFLICT (session, block, term)"
                " DO UPDATE SET passages = CAST(passages || excluded.passages AS BLOB)",
                [(session, block, checksum(term), array("I", numbers)) for term, numbers in postings.items()],
            )
        return replace(self.after, id=session)

    def _add(self, record: Record) -> None:
        text, time = record.whole_text, datetime.fromisoformat(record.time)
        minute = min(time.toordinal() * MINUTES_A_DAY + time.hour * 60 + time.minute, 2**32 - 1)
        speaker = checksum(name_term(record.name)) if record.name and record.role != "tool" else 0
        asks = "?" in text[-200:] or "？" in text[-200:]
        for start, end in passages(text):
            passage, block = text[start:end], self._count // BLOCK
            self._rows[block] += Passage(
                record.id, start, end, rough_tokens(passage), minute, speaker, record.role == "human", asks
            )
            postings = self._postings[block]
            for term in terms(passage):
                postings[term].append(self._count)
            self._count += 1


def _integers(packed: bytes) -> memoryview:
    if len(packed) % 4:
        raise sqlite3.DatabaseError("a block is cut short")
    return memoryview(packed).cast("I")
