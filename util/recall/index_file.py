"""The index's SQLite file: opening it, replacing it when damaged, and doing without it.

It is a cache of the logs and holds none of their text: terms and names are stored as checksums.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeVar
from weakref import WeakKeyDictionary, finalize

from longtalk.util._base.files import make_private_folder
from longtalk.util._base.logging import logger
from longtalk.util.log.protocol import Backend

VERSION = 2  # raise it whenever the tables, the terms or the passages change
WAIT_SECONDS = 30.0

# The history layer erases a session by deleting its row in `sessions`, by key.
_SCHEMA = (
    """CREATE TABLE sessions (
        id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE, stamp TEXT NOT NULL,
        last_id INTEGER NOT NULL, last_time TEXT NOT NULL, last_checksum INTEGER NOT NULL,
        passages INTEGER NOT NULL, hidden TEXT NOT NULL)""",
    "CREATE TABLE passages (session INTEGER, block INTEGER, rows BLOB, PRIMARY KEY (session, block))",
    """CREATE TABLE postings (session INTEGER, block INTEGER, term INTEGER, passages BLOB,
        PRIMARY KEY (session, block, term)) WITHOUT ROWID""",
    "CREATE TABLE models (id INTEGER PRIMARY KEY, name INTEGER NOT NULL, probe BLOB NOT NULL)",
    """CREATE TABLE vectors (session INTEGER, model INTEGER, passage INTEGER, vector BLOB,
        PRIMARY KEY (session, model, passage))""",
    """CREATE TRIGGER erase AFTER DELETE ON sessions BEGIN
        DELETE FROM passages WHERE session = old.id;
        DELETE FROM postings WHERE session = old.id;
        DELETE FROM vectors WHERE session = old.id;
    END""",
    f"PRAGMA user_version = {VERSION}",
)
# Failures of the machine. After any other, it is the file's content that is wrong.
_NOT_DAMAGE = {
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM),
    *(sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_PROTOCOL),
}

Result = TypeVar("Result")

_lock = threading.Lock()
_of_memory_backends: WeakKeyDictionary[Backend, "IndexFile"] = WeakKeyDictionary()


class IndexFile:
    """A connection that threads take turns on, a transaction at a time."""

    def __init__(self, path: Path | None) -> None:
        self._turn = threading.RLock()
        self._connection = sqlite3.connect(
            path or ":memory:", timeout=WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        self.close = finalize(self, self._connection.close)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        with self._turn, self._connection as connection:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection

    def _prepare(self) -> None:
        self._connection.execute("PRAGMA secure_delete = ON")
        self._connection.execute("PRAGMA synchronous = OFF")  # what a power cut damages is built again
        if self._version() == 0:
            self._use_wal()
            with self.transaction(write=True) as connection:
                for statement in _SCHEMA if self._version() == 0 else ():
                    connection.execute(statement)
        if self._version() != VERSION:
            raise sqlite3.DatabaseError("another version of longtalk wrote it")

    def _version(self) -> int:
        return int(self._connection.execute("PRAGMA user_version").fetchone()[0])

    def _use_wal(self) -> None:
        """SQLite doesn't wait for others when it changes the journal mode, so we do."""
        deadline = time.monotonic() + WAIT_SECONDS
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)


def with_index(backend: Backend, work: Callable[[IndexFile], Result]) -> Result:
    """Run `work` on the store's index. It runs again if the file fails, on a new one or in memory."""
    path = backend.index_path
    if path is None:
        with _lock:
            if backend not in _of_memory_backends:
                _of_memory_backends[backend] = IndexFile(None)
        return work(_of_memory_backends[backend])
    try:
        try:
            return _on_file(path, work)
        except sqlite3.DatabaseError as error:
            if _code(error) in _NOT_DAMAGE:
                raise
            logger.info("Rebuilding the search index %s: %s.", path, error)
        for suffix in ("-wal", "-shm", ""):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
        return _on_file(path, work)
    except (OSError, sqlite3.DatabaseError):
        with _lock:
            in_memory = _in_memory_instead(path)
        return work(in_memory)


def _on_file(path: Path, work: Callable[[IndexFile], Result]) -> Result:
    # A connection lasts for one call, so that no file stays open however many sessions a server has.
    with _lock, suppress(FileExistsError):  # closing a file would drop another thread's SQLite locks on it
        if not path.exists():
            make_private_folder(path.parent)
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    with closing(IndexFile(path)) as index:
        return work(index)


@lru_cache(maxsize=8)
def _in_memory_instead(path: Path) -> IndexFile:
    logger.warning(
        "Can't write the search index %s, so it is kept in memory. Check the folder's permissions and space.",
        path,
    )
    return IndexFile(None)


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
