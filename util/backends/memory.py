"""Logs that last as long as the process."""

import itertools
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter

from longtalk.util.log.listing import describe
from longtalk.util.log.protocol import SessionInfo, session_key
from longtalk.util.log.records import Record, decode, encode

_stamps = itertools.count(1)


class MemoryBackend:
    index_path = None

    def __init__(self) -> None:
        self._logs: dict[str, MemoryLog] = {}

    def log(self, session_id: str) -> "MemoryLog":
        return self._logs.setdefault(session_id, MemoryLog(self, session_id))

    def logs(self) -> Iterator["MemoryLog"]:
        return (log for log in list(self._logs.values()) if log.stamp())

    def sessions(self) -> Iterator[SessionInfo]:
        return filter(None, map(describe, self.logs()))


class MemoryLog:
    """Holds encoded lines, as the other stores do, so that no caller can change what was stored."""

    def __init__(self, backend: MemoryBackend, session_id: str) -> None:
        self.backend = backend
        self.session_id = session_id
        self.key = session_key(session_id)
        self.place = f"session {session_id!r} in memory"
        self._lines: list[tuple[int, bytes]] = []
        self._content: dict[str, bytes] = {}
        self._stamp = ""
        self._append_lock = threading.Lock()
        self._turn_lock = threading.Lock()

    def stamp(self) -> str:
        return self._stamp

    def backwards(self, before: int | None = None) -> Iterator[Record]:
        lines = self._lines
        end = len(lines) if before is None else bisect_left(lines, before, key=itemgetter(0))
        return (decode(lines[index][1], self) for index in reversed(range(end)))

    def forwards(self, after: int = 0) -> Iterator[Record]:
        lines = self._lines
        start = bisect_right(lines, after, key=itemgetter(0))
        return (decode(lines[index][1], self) for index in range(start, len(lines)))

    def pick(self, ids: Collection[int]) -> Iterator[Record]:
        for wanted in sorted(set(ids)):
            if (record := next(self.forwards(wanted - 1), None)) and record.id == wanted:
                yield record

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._append_lock:
            yield

    def append(self, records: Sequence[Record]) -> str:
        self._lines += [(record.id, encode(record)) for record in records]
        self._stamp = str(next(_stamps))
        return self._stamp

    def put_content(self, ref: str, body: bytes) -> None:
        self._content[ref] = body

    def get_content(self, ref: str) -> bytes | None:
        return self._content.get(ref)

    def try_lock_turn(self) -> Callable[[], None] | None:
        return self._turn_lock.release if self._turn_lock.acquire(blocking=False) else None

    def clear(self) -> None:
        self._lines, self._content = [], {}
        self._stamp = self._stamp and str(next(_stamps))

    def delete(self) -> None:
        self._stamp = ""
        self.clear()


PROCESS_BACKEND = MemoryBackend()
