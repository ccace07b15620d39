"""Our own export: a log's lines, with its stored content among them and a last line that proves it whole.

A raw log is the same but for those two, so it is read here as well.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, TYPE_CHECKING, Any

from longtalk.util._base.json import to_json
from longtalk.util._base.logging import logger
from longtalk.util.errors import StorageError
from longtalk.util.formats.jsonstream import CutShortError, JsonStream
from longtalk.util.log import records
from longtalk.util.log.copying import BATCH
from longtalk.util.log.protocol import MAX_SESSION_ID, Log
from longtalk.util.log.records import Record

if TYPE_CHECKING:
    from longtalk.util.formats.conversation import Reading, Skipped

EXPORT_FORMAT = "longtalk-export"
SPOOL_BYTES = 16 * 1024 * 1024


def write(log: Log) -> Iterator[bytes]:
    yield to_json({"format": EXPORT_FORMAT, "version": records.VERSION, "session": log.session_id}) + b"\n"
    count = 0
    for record in log.forwards():
        line = record.to_json()
        if ref := _reference(record):
            line["content"] = _parse_content(log.get_content(ref))
            if line["content"] is None:
                logger.warning("The stored content of message %d in %s is missing.", record.id, log.place)
        yield to_json(line) + b"\n"
        count += 1
    yield to_json({"kind": "end", "records": count}) + b"\n"


class Backup:
    """A session's records, checked and waiting in a temporary file: there can be millions."""

    origin = ""

    def __init__(self, session_id: str, spool: IO[bytes]) -> None:
        self.session_id = session_id
        self._spool = spool
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, record: Record, content: dict[str, Any] | None) -> None:
        self._spool.write(b"%b\n%b\n" % (records.encode(record), to_json(content) if content else b""))
        self._count += 1

    def count_in(self, log: Log) -> int | None:
        """How many of the records the log begins with; None if it has others."""
        count = 0
        for (ours, _), theirs in zip(self._records(), log.forwards(), strict=False):
            if ours != theirs:
                return None
            count += 1
        return count

    def write(self, log: Log, start: int) -> None:
        """Append the records from `start` on."""
        with log.writing():
            if self.count_in(log) != start:
                raise StorageError(f"{log.place} changed during the import. Run the import again.")
            batch: list[Record] = []
            for record, content in islice(self._records(), start, None):
                if content and (ref := _reference(record)):
                    log.put_content(ref, content)
                if len(batch) == BATCH:
                    log.append(batch)
                    batch = []
                batch.append(record)
            log.append(batch)

    def restore_content(self, log: Log) -> bool:
        """Put back large content that a log with these records has lost. Returns whether there was any."""
        restored = False
        for line, content in self._lines():
            if content and (ref := _reference(records.decode(line))) and log.get_content(ref) is None:
                with log.writing():
                    log.put_content(ref, content)
                restored = True
        return restored

    def _records(self) -> Iterator[tuple[Record, bytes]]:
        return ((records.decode(line), content) for line, content in self._lines())

    def _lines(self) -> Iterator[tuple[bytes, bytes]]:
        self._spool.seek(0)
        while line := self._spool.readline():
            yield line, self._spool.readline().rstrip()


def is_header(value: Any) -> bool:
    return isinstance(value, dict) and value.get("format") in (EXPORT_FORMAT, records.FORMAT)


def read(header: Any, stream: JsonStream, path: Path | None, reading: "Reading") -> Iterator[Backup]:
    """The sessions from `header` to the end of the stream. Each is good until the next is asked for."""
    while header is not None:
        with _new_backup(header, stream) as backup:
            is_raw = header["format"] == records.FORMAT
            beside = path.with_suffix(".d") if path and is_raw else None
            last = _read_records(backup, stream, is_raw, beside, reading.skipped)
            if not is_raw and last != {"kind": "end", "records": len(backup)}:
                raise stream.error(f"the export of {backup.session_id!r} lacks some lines. Export it again.")
            yield backup
        if last is None:
            return
        header = last if is_header(last) else stream.value() if stream.peek() else None


@contextmanager
def _new_backup(header: Any, stream: JsonStream) -> Iterator[Backup]:
    session_id = header.get("session") if is_header(header) else None
    if not isinstance(session_id, str) or not 0 < len(session_id) <= MAX_SESSION_ID:
        raise stream.error("this line should begin a session and name it. Mend it, or export it again.")
    records.check_version(header.get("version"), stream.name)
    with SpooledTemporaryFile(SPOOL_BYTES) as spool:
        yield Backup(session_id, spool)


def _read_records(
    backup: Backup, stream: JsonStream, is_raw: bool, beside: Path | None, skipped: "Skipped"
) -> Any:
    """Fill `backup`, and return the line that ended it, if any."""
    last_id = 0
    while stream.peek():
        stream.held, stream.any_size = (0, 0), True
        try:
            line = stream.value()
        except CutShortError:
            if not is_raw:
                raise
            skipped["unfinished last line of a log"] += 1
            break
        if is_header(line) or (isinstance(line, dict) and line.get("kind") == "end"):
            return line
        try:
            record = records.from_json(line)
            if record.id <= last_id:
                raise ValueError("an id is wrong")
        except ValueError as error:
            raise stream.error("this record is damaged or out of order. Mend it, or export again.") from error
        content = None
        if ref := _reference(record):
            if is_raw and not beside:
                raise stream.error(
                    "this message's content lies beside the log. Unzip it, and import the folder."
                )
            content = _read_beside(beside, ref) if beside else _checked_content(line.get("content"))
            skipped["middle of a large message, missing from the source"] += content is None
        backup.add(record, content)
        last_id = record.id
    return None


def _reference(record: Record) -> str | None:
    return record.stored["ref"] if record.stored else None


def _read_beside(folder: Path, ref: str) -> dict[str, Any] | None:
    file = folder / f"{ref}.json"
    return _parse_content(file.read_bytes()) if file.is_file() else None


def _parse_content(body: bytes | None) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        return _checked_content(json.loads(body or b""))
    return None


def _checked_content(value: Any) -> dict[str, Any] | None:
    return value if isinstance(value, dict) and isinstance(value.get("content"), str | list) else None
