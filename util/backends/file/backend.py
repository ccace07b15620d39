"""Logs as JSON Lines files, one a session, in one folder."""

import codecs
import json
import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from longtalk.util._base import files
from longtalk.util._base.json import to_json
from longtalk.util._base.logging import logger
from longtalk.util.backends.file.lines import find_line, lines_backwards, lines_forwards
from longtalk.util.backends.file.listing import describe_file, open_to_list
from longtalk.util.errors import SessionBusyError, StorageError
from longtalk.util.log.listing import describe
from longtalk.util.log.protocol import SessionInfo, session_key
from longtalk.util.log.records import FORMAT, REFERENCE, VERSION, Record, check_version, decode, encode

SUFFIX = ".jsonl"
APPEND_WAIT_SECONDS = 60
LONGEST_FIRST_LINE = 256 * 1024
WORTH_A_SEEK = 16  # lines; reading past fewer is cheaper

_HEADER_START = to_json({"format": FORMAT})[:-1]
_LEADING_ID = re.compile(rb'\{"id":([1-9][0-9]{0,9}),')
_OURS_BESIDE = re.compile(rf"{REFERENCE.pattern}\.json|torn-\d+\.txt")


class FileBackend:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.index_path = folder / ".index" / "search.sqlite3"
        self.unreadable: list[str] = []

    def log(self, session_id: str) -> "FileLog":
        return FileLog(self, session_id)

    def logs(self) -> Iterator["FileLog"]:
        return (self.log(session_id) for session_id, _, _ in self._open_each())

    def sessions(self) -> Iterator[SessionInfo]:
        for session_id, file, start in self._open_each():
            try:
                info = describe_file(session_id, file, start)
            except ValueError:
                info = describe(self.log(session_id))
            if info:
                yield info

    def _open_each(self) -> Iterator[tuple[str, BinaryIO, int]]:
        with files.explained("list", self.folder):
            names = os.listdir(self.folder) if self.folder.exists() else []  # noqa: PTH208
        self.unreadable = []
        # Plain strings, since pathlib would double the time for thousands of sessions.
        prefix = f"{self.folder}{os.sep}"
        for name in names:
            if not name.endswith(SUFFIX):
                continue
            try:
                with open_to_list(prefix + name) as file:
                    session_id, start = _read_header(file, prefix + name)
                    yield _session_named(name.removesuffix(SUFFIX), session_id), file, start
            except (OSError, StorageError) as error:
                logger.warning("Skipped %s: %s", name, error)
                self.unreadable.append(name)


class FileLog:
    def __init__(self, backend: FileBackend, session_id: str) -> None:
        self.backend = backend
        self.session_id = session_id
        self.key = session_key(session_id)
        self.place = f"{backend.folder}{os.sep}{self.key}{SUFFIX}"
        self._reported: set[int] = set()
        self._written = ""  # the stamp that our last append left: a file in that state needs no check

    @cached_property
    def path(self) -> Path:
        return Path(self.place)

    @cached_property
    def _beside(self) -> Path:
        """The folder for the session's large content and torn lines."""
        return self.backend.folder / f"{self.key}.d"

    @cached_property
    def _append_lock(self) -> Path:
        return self.backend.folder / ".locks" / f"{self.key}.append"

    @cached_property
    def _turn_lock(self) -> Path:
        return self._append_lock.with_suffix(".turn")

    def stamp(self) -> str:
        try:
            return _stamp(os.stat(self.place))  # noqa: PTH116
        except FileNotFoundError:
            return ""
        except OSError:
            with files.explained("read", self.path):
                raise

    def backwards(self, before: int | None = None) -> Iterator[Record]:
        for file, start, end in self._opened():
            end = end if before is None else _seek(file, start, end, before)
            yield from self._decoded(lines_backwards(file, start, end))

    def forwards(self, after: int = 0) -> Iterator[Record]:
        for file, start, end in self._opened():
            start = _seek(file, start, end, after + 1) if after > 0 else start
            yield from self._decoded(lines_forwards(file, start, end))

    def pick(self, ids: Collection[int]) -> Iterator[Record]:
        for file, start, end in self._opened():
            reached = None  # the id of the line just read
            for wanted in sorted(set(ids)):
                if reached is None or wanted - reached > WORTH_A_SEEK:
                    file.seek(find_line(file, start, end, wanted, _claimed_id))
                    reached = wanted - 1
                record = _record_in(next(islice(file, wanted - reached - 1, None), b""), self)
                reached = wanted
                if record is None or record.id != wanted:  # the log is damaged or edited here
                    record, reached = next(self.forwards(wanted - 1), None), None
                if record and record.id == wanted:
                    yield record

    @contextmanager
    def writing(self) -> Iterator[None]:
        deadline = time.monotonic() + APPEND_WAIT_SECONDS
        with files.explained("write", self.path):
            while (lock := files.try_lock(self._append_lock)) is None:
                if time.monotonic() > deadline:
                    raise SessionBusyError(f"Another process keeps {self.path} locked. End it and try again.")
                time.sleep(0.001)
            try:
                yield
            finally:
                files.unlock(lock)

    def append(self, records: Sequence[Record]) -> str:
        data = b"".join([encode(record) + b"\n" for record in records])
        descriptor = files.open_private(self.path, os.O_RDWR | os.O_APPEND)
        try:
            status = os.fstat(descriptor)
            size = status.st_size
            if _stamp(status) != self._written:
                data = self._repair_end(descriptor) + data
                size = os.lseek(descriptor, 0, os.SEEK_END)
            try:
                files.write_synced(descriptor, data)
            except OSError:
                os.ftruncate(descriptor, size)
                raise
            self._written = _stamp(os.fstat(descriptor))
        finally:
            os.close(descriptor)
        if not size:
            files.sync_folder(self.backend.folder)
        return self._written

    def put_content(self, ref: str, body: bytes) -> None:
        files.write_whole(self._beside / f"{ref}.json", body)

    def get_content(self, ref: str) -> bytes | None:
        with files.explained("read", self._beside), suppress(FileNotFoundError):
            return (self._beside / f"{ref}.json").read_bytes()
        return None

    def try_lock_turn(self) -> Callable[[], None] | None:
        with files.explained("write in", self.backend.folder):
            lock = files.try_lock(self._turn_lock)
        return None if lock is None else partial(files.unlock, lock)

    def clear(self) -> None:
        if self._is_ours():
            files.write_whole(self.path, self._header())
        self._erase_content()

    def delete(self) -> None:
        if self._is_ours():
            self.path.unlink()
        self._erase_content()
        with suppress(OSError):  # Windows keeps a file that is open
            self._turn_lock.unlink(missing_ok=True)
            self._append_lock.unlink()

    def _is_ours(self) -> bool:
        """False if there is no file; an error if it is someone else's, which we must not erase."""
        return bool(list(self._opened()))

    def _erase_content(self) -> None:
        """Only our own files: the session "conf" may lie beside someone's conf.d."""
        for path in self._beside.glob("*"):
            if _OURS_BESIDE.match(path.name):
                path.unlink()
        with suppress(OSError):
            self._beside.rmdir()

    def _header(self) -> bytes:
        return to_json({"format": FORMAT, "version": VERSION, "session": self.session_id}) + b"\n"

    def _opened(self) -> Iterator[tuple[BinaryIO, int, int]]:
        """The file and the offsets between which its records lie: once, or never if it doesn't exist."""
        with files.explained("read", self.path), suppress(FileNotFoundError), self.path.open("rb") as file:
            yield file, _read_header(file, self.place)[1], os.fstat(file.fileno()).st_size

    def _decoded(self, lines: Iterable[tuple[int, bytes]]) -> Iterator[Record]:
        for offset, line in lines:
            try:
                yield decode(line, self)
            except ValueError:
                # A last line without its newline is being written, or will be set aside.
                if line.endswith(b"\n") and line.strip() and offset not in self._reported:
                    self._reported.add(offset)
                    logger.warning(
                        "%s, line %d, is damaged and was skipped. Mend or delete it in an editor.",
                        self.place,
                        self._line_number(offset),
                    )

    def _line_number(self, offset: int) -> int:
        with self.path.open("rb") as file:
            return sum(1 for _ in lines_forwards(file, 0, offset)) + 1

    def _repair_end(self, descriptor: int) -> bytes:
        """Set a torn last line aside, and return what must be written before the next record."""
        with os.fdopen(descriptor, "rb", closefd=False) as file:
            file.seek(0)
            start = _read_header(file, self.place)[1]
            offset, line = next(lines_backwards(file, 0, os.fstat(descriptor).st_size), (0, b""))
        if not start and not offset and _id_of(line) is None:
            os.ftruncate(descriptor, 0)  # nothing, or a torn header
            return self._header()
        if line.endswith(b"\n"):
            return b""
        if offset < start or not line.strip() or _id_of(line):
            return b"\n"  # an editor dropped the last newline
        torn = self._beside / f"torn-{time.time_ns()}.txt"
        files.write_whole(torn, line)
        os.ftruncate(descriptor, offset)
        logger.warning("The last line of %s was never finished. It was moved to %s.", self.place, torn)
        return b""


def _read_header(file: BinaryIO, place: str) -> tuple[str | None, int]:
    """The session's id, if the file names it, and the offset of the first record."""
    raw = file.readline(LONGEST_FIRST_LINE)
    while raw and not raw.removeprefix(codecs.BOM_UTF8).strip():
        raw = file.readline(LONGEST_FIRST_LINE)
    line = raw.removeprefix(codecs.BOM_UTF8)
    try:
        header = json.loads(line.decode())
    except (ValueError, RecursionError):
        if not line.endswith(b"\n") and _HEADER_START.startswith(line[: len(_HEADER_START)]):
            return None, 0  # empty, or the very first write was torn
        header = None
    if isinstance(header, dict) and header.get("format") == FORMAT:
        check_version(header.get("version"), place)
        session_id = header.get("session")
        return session_id if isinstance(session_id, str) else None, file.tell()
    if _id_of(line):
        return None, file.tell() - len(line)  # the header was deleted
    raise StorageError(
        f"{place} is not a longtalk log in UTF-8, so it was left untouched. "
        "Move it away, use another session, or bring it in with `longtalk import`."
    )


def _session_named(key: str, claimed: str | None) -> str:
    """The id that opens the file called `key`. A copied log still claims the id of its original."""
    for session_id in filter(None, (claimed, key)):
        if session_key(session_id) == key:
            return session_id
    raise StorageError("its name fits no session id. Rename it with small letters, digits and dashes.")


def _seek(file: BinaryIO, start: int, end: int, wanted: int) -> int:
    """Goes by the ids at the lines' beginnings. A damaged one can mislead, so a miss decodes each line."""
    offset = find_line(file, start, end, wanted, _claimed_id)
    file.seek(offset)
    return offset if _id_of(file.readline()) == wanted else find_line(file, start, end, wanted, _id_of)


def _claimed_id(line: bytes) -> int | None:
    match = _LEADING_ID.match(line)
    return int(match[1]) if match else _id_of(line)


def _id_of(line: bytes) -> int | None:
    return record.id if (record := _record_in(line)) else None


def _record_in(line: bytes, log: FileLog | None = None) -> Record | None:
    try:
        return decode(line, log)
    except ValueError:
        return None


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"
