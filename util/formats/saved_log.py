"""A log from a backup, and how it goes into a store that may hold an older or a newer copy of it."""

from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

from longtalk.util._base.json import to_json
from longtalk.util.errors import StorageError
from longtalk.util.formats.backup import reference_of
from longtalk.util.log import records
from longtalk.util.log.protocol import Log
from longtalk.util.log.reading import read_state
from longtalk.util.log.records import Record


class SavedLog:
    """Its records are checked, and wait in a temporary file: there can be millions."""

    origin = ""

    def __init__(self, session_id: str, spool: IO[bytes]) -> None:
        self.session_id = session_id
        self.user_id: str | None = None
        self.is_facts = False
        self.has_other_users = False  # whether its backup holds other users than this one
        self._spool = spool
        self._count = self._erasures = 0

    def __len__(self) -> int:
        return self._count

    def add(self, record: Record, content: dict[str, Any] | None) -> None:
        self._spool.writelines([records.encode(record), b"\n", to_json(content) if content else b"", b"\n"])
        self._count += 1
        self._erasures = record.state.erasures if record.state else self._erasures

    def records(self) -> Iterator[Record]:
        return (records.decode(line) for line, _ in self._lines())

    def count_in(self, log: Log) -> int | None:
        """How many of the records the log begins with; None if it has others."""
        was_erased = read_state(log).erasures != self._erasures
        count = 0
        for theirs, ours in zip(log.forwards(), self.records(), strict=False):
            if not _is_same(ours, theirs, was_erased):
                return None
            count += 1
        return count

    def write(self, log: Log, start: int) -> None:
        """Append the records from `start` on, and bring the earlier ones up to date, in one step."""
        with log.writing():
            if self.count_in(log) != start:
                raise StorageError(f"{log.place} changed during the import. Run the import again.")
            pairs = zip(log.forwards(), self.records(), strict=False)
            outdated = {theirs.id: reference_of(theirs) for theirs, ours in pairs if ours != theirs}
            changed = {each.id: each for each in self._storing(log, 0, start) if each.id in outdated}
            log.rewrite(changed, self._storing(log, start, None))
            if outdated:
                in_use = set(map(reference_of, log.forwards()))
                log.drop_contents([ref for ref in outdated.values() if ref and ref not in in_use])
        if outdated:
            log.backend.index.erase([log.key])
            log.backend.scrub()

    def restore_content(self, log: Log) -> bool:
        """Put back large content that a log with these records has lost. Returns whether there was any."""
        restored = False
        for line, content in self._lines():
            record = records.decode(line) if content else None
            if record and (ref := reference_of(record)) and log.get_content(ref) is None:
                with log.writing():
                    # Content that is gone because it was erased must stay gone.
                    if ref in map(reference_of, log.pick([record.id])):
                        log.put_content(ref, content)
                        restored = True
        return restored

    def _storing(self, log: Log, start: int, end: int | None) -> Iterator[Record]:
        """These records, each once its large content lies beside the log."""
        for line, content in islice(self._lines(), start, end):
            record = records.decode(line)
            if content and (ref := reference_of(record)):
                log.put_content(ref, content)
            yield record

    def _lines(self) -> Iterator[tuple[bytes, bytes]]:
        self._spool.seek(0)
        while line := self._spool.readline():
            yield line, self._spool.readline().rstrip()


def _is_same(ours: Record, theirs: Record, was_erased: bool) -> bool:
    """Annotating and erasing change a record where it lies. It is still the same record."""
    if (ours.id, ours.time, ours.kind, ours.role) != (theirs.id, theirs.time, theirs.kind, theirs.role):
        return False
    if was_erased and (ours.state or any(each.erased or each.redacted for each in (ours, theirs))):
        return True
    return (ours.form, ours.stored, ours.state, ours.hides) == (
        theirs.form,
        theirs.stored,
        theirs.state,
        theirs.hides,
    )
