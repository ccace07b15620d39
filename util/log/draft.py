"""A log as it would be with some more records, which are held in memory for now."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import chain, takewhile
from typing import NoReturn

from longtalk.util.errors import UsageError
from longtalk.util.log.protocol import Log
from longtalk.util.log.records import Record


class DraftLog:
    """It reads `stored` up to the id `last_id`, so what others append meanwhile doesn't show."""

    def __init__(self, stored: Log, last_id: int) -> None:
        self.backend, self.session_id, self.key = stored.backend, stored.session_id, stored.key
        self.place = stored.place  # the same session, so the same turn
        self.held: list[Record] = []
        self.held_content: dict[str, bytes] = {}
        self._stored = stored
        self._last_id = last_id

    def stamp(self) -> str:
        return f"draft {id(self)} {len(self.held)}"

    def backwards(self, before: int | None = None) -> Iterator[Record]:
        held = [record for record in reversed(self.held) if before is None or record.id < before]
        return chain(held, self._stored.backwards(min(before or self._last_id + 1, self._last_id + 1)))

    def forwards(self, after: int = 0) -> Iterator[Record]:
        stored = takewhile(lambda record: record.id <= self._last_id, self._stored.forwards(after))
        return chain(stored, [record for record in self.held if record.id > after])

    def pick(self, ids: Collection[int]) -> Iterator[Record]:
        stored = self._stored.pick([each for each in ids if each <= self._last_id])
        return chain(stored, [record for record in self.held if record.id in ids])

    def writing(self) -> AbstractContextManager[None]:
        return nullcontext()

    def append(self, records: Sequence[Record]) -> str:
        self.held += [replace(record, source=self) for record in records]
        return self.stamp()

    def put_content(self, ref: str, body: bytes) -> None:
        self.held_content[ref] = body

    def get_content(self, ref: str) -> bytes | None:
        return self.held_content.get(ref) or self._stored.get_content(ref)

    def try_lock_turn(self) -> Callable[[], None] | None:
        return self._stored.try_lock_turn()

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise UsageError("An answer is being replaced in this session. Try again when that has ended.")

    rewrite = contents = drop_contents = set_damage_aside = clear = delete = _refuse
