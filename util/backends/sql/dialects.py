"""All that differs between SQLite and PostgreSQL."""

import hashlib
import os
import re
import sqlite3
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    BigInteger,
    Connection,
    Double,
    Engine,
    Table,
    cast,
    create_engine,
    func,
    literal_column,
    make_url,
    select,
    text,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, OperationalError

from longtalk.util._base import files
from longtalk.util._base.folders import data_folder
from longtalk.util._base.logging import logger
from longtalk.util._base.secrets import mask_url
from longtalk.util.backends import Location
from longtalk.util.errors import StorageError, UsageError

DEFAULT_FILE = "sessions.sqlite3"
WAIT_SECONDS = 60

_ENGINE_OPTIONS: dict[str, Any] = {
    # A read is one statement, and a write begins its own transaction.
    "isolation_level": "AUTOCOMMIT",
    "hide_parameters": True,
    "pool_size": 4,
    "max_overflow": 6,
    "pool_timeout": WAIT_SECONDS,
}


class SQLite:
    has_one_writer = True
    now = literal_column("((julianday('now') - 2440587.5) * 86400)", Double)
    advice = "Check the file, its permissions and its free space, or choose another location."

    def __init__(self, path: Path) -> None:
        self.path = path
        self.address = self.place = str(path)
        self.index_path = path.with_name(f"{path.name}.index")

    @staticmethod
    def insert(table: Table) -> sqlite.Insert:
        return sqlite.insert(table)

    def identity(self) -> object:
        """None if there is no database. It changes when another takes its place."""
        with suppress(FileNotFoundError, NotADirectoryError):
            status = self.path.stat()
            return status.st_dev, status.st_ino
        return None

    def create_engine(self) -> Engine:
        # SQLite gives its other files the mode of this one.
        with suppress(FileExistsError):
            os.close(files.open_private(self.path, os.O_WRONLY | os.O_EXCL))
            files.sync_folder(self.path.parent)
        url = URL.create("sqlite", database=self.address)
        return create_engine(url, creator=self._connect, **_ENGINE_OPTIONS)

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, timeout=WAIT_SECONDS, check_same_thread=False)
        # One bad byte must not fail the query for a whole page of records.
        connection.text_factory = lambda data: data.decode(errors="replace")
        try:
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def prepare(self, connection: Connection) -> None:
        """Let readers work beside a writer. SQLite doesn't wait for the lock that this change takes."""
        deadline = time.monotonic() + WAIT_SECONDS
        while True:
            try:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
                return
            except OperationalError as error:
                if not self.is_busy(error.orig) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def begin(self, connection: Connection, subject: str) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def scrub(self, connection: Connection, rewrite: bool) -> None:
        """Only a rewrite is sure: secure_delete misses the copies that moving rows between pages left."""
        if rewrite:
            connection.exec_driver_sql("VACUUM")
        if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
            logger.warning("Erased text stays in %s-wal until other programs let go of it.", self.place)

    def is_busy(self, error: BaseException | None) -> bool:
        return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")


class PostgreSQL:
    has_one_writer = False
    now = literal_column("date_part('epoch', clock_timestamp())", Double)
    advice = "Check the URL, the user's rights, and that the server is running."

    # Set for the transaction alone, which also holds behind a connection pooler. The idle limit frees
    # the lock of a host that vanished; a stricter synchronous_commit than "on" is left as it is.
    _LOCK = text(
        f"SELECT set_config('lock_timeout', '{WAIT_SECONDS}s', true),"
        f" set_config('idle_in_transaction_session_timeout', '{WAIT_SECONDS // 2}s', true),"
        " set_config('synchronous_commit',"
        "  replace(current_setting('synchronous_commit'), 'off', 'on'), true),"
        " pg_advisory_xact_lock(:number)"
    )
    _DEFAULTS = (("connect_timeout", "10"), ("keepalives_idle", "30"), ("tcp_user_timeout", "60000"))

    def __init__(self, url: URL) -> None:
        self.url = url.set(drivername="postgresql")
        self.address = self.url.render_as_string(hide_password=False)
        self.place = mask_url(self.address)

    @property
    def index_path(self) -> Path:
        return data_folder().absolute() / "indexes" / f"{_digest(self.place).hex()}.sqlite3"

    @staticmethod
    def insert(table: Table) -> postgresql.Insert:
        return postgresql.insert(table)

    def identity(self) -> object:
        return self.address

    def create_engine(self) -> Engine:
        query = {**dict(self._DEFAULTS), **self.url.query, "client_encoding": "utf8"}
        options = {}
        # The one option for the driver that people need, behind PgBouncer. It isn't taken as text.
        if threshold := str(query.pop("prepare_threshold", "")):
            options["prepare_threshold"] = int(threshold) if threshold.isdecimal() else None
        url = self.url.set(drivername="postgresql+psycopg", query=query)
        try:
            # The ping replaces connections that a restart of the server broke.
            return create_engine(url, pool_pre_ping=True, connect_args=options, **_ENGINE_OPTIONS)
        except ImportError:
            raise StorageError(
                "PostgreSQL needs a driver. Install longtalk with its extra [postgres]."
            ) from None

    def prepare(self, connection: Connection) -> None:
        encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StorageError(f"{self.place} is in {encoding}, which can't hold all text. Use one in UTF8.")

    def begin(self, connection: Connection, subject: str) -> None:
        # Each statement must see what the lock's last holder wrote, whatever the server's default level.
        connection.exec_driver_sql("BEGIN ISOLATION LEVEL READ COMMITTED")
        connection.execute(self._LOCK, {"number": int.from_bytes(_digest(subject), signed=True)})

    @staticmethod
    def try_claim(connection: Connection, name: str) -> bool:
        """Held until the connection goes back to its pool. A transaction's lock suits PgBouncer too."""
        connection.exec_driver_sql("BEGIN ISOLATION LEVEL READ COMMITTED")
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '1h'")
        number = int.from_bytes(_digest(name), signed=True)
        return bool(connection.scalar(select(func.pg_try_advisory_xact_lock(cast(number, BigInteger)))))

    def scrub(self, connection: Connection, rewrite: bool) -> None:
        """The server reclaims deleted rows in its own time."""

    def is_busy(self, error: BaseException | None) -> bool:
        return getattr(error, "sqlstate", None) == "55P03"


SQLDialect = SQLite | PostgreSQL
Upsert = sqlite.Insert | postgresql.Insert


def dialect_at(location: Location) -> SQLDialect:
    if location is None:
        return _sqlite_at(data_folder() / DEFAULT_FILE)
    given = os.fspath(location)
    if "://" not in given:
        if _MEANT_FOR_A_SERVER.search(given):
            raise UsageError(f"The location is neither a file's path nor a URL. {_EXAMPLES}")
        return _sqlite_at(Path(given))
    url = _parse(given)
    if url.get_backend_name() in ("postgresql", "postgres"):
        return PostgreSQL(url)
    if url.get_backend_name() != "sqlite":
        raise UsageError(f"SQL storage is SQLite or PostgreSQL, not {url.get_backend_name()}. {_EXAMPLES}")
    if url.host or url.query:
        raise UsageError(f"A SQLite URL has three slashes and a path, with no options. {_EXAMPLES}")
    return _sqlite_at(Path(url.database or ":memory:"))


_MEANT_FOR_A_SERVER = re.compile(r"^postgres(ql)?(\+\w+)?:|(^|\s)(host|dbname|password)=")
_EXAMPLES = "Write sqlite:///chats.db or postgresql://user:password@host/database."


def _parse(given: str) -> URL:
    """A URL that we can't read is never shown: we can't tell which part of it is the password."""
    try:
        url = make_url(given)
    except (ArgumentError, ValueError):
        raise UsageError(f"The database URL can't be read. {_EXAMPLES}") from None
    if url.password is not None and given.split(":", 2)[-1].count("@") > 1:
        raise UsageError("The database URL has more than one @. In a password, write it as %40.")
    return url


def _sqlite_at(path: Path) -> SQLite:
    if str(path) == ":memory:":
        raise UsageError("SQL storage needs a file or a server. To keep nothing, use the storage 'memory'.")
    with files.explained("open", path):
        path = path.expanduser().resolve()
        return SQLite(path / DEFAULT_FILE if path.is_dir() else path)


def _digest(name: str) -> bytes:
    return hashlib.blake2b(f"longtalk {name}".encode(errors="replace"), digest_size=8).digest()
