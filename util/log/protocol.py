"""What a backend must provide. Everything above it is written once, for all backends."""

import hashlib
import re
import secrets
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Protocol

from longtalk.util.errors import UsageError
from longtalk.util.log.records import ContentSource, Record

MAX_SESSION_ID = 4096

_PLAIN_ID = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,63}")


class SessionInfo(NamedTuple):
    id: str
    title: str
    updated: str
    messages: int


class Log(ContentSource, Protocol):
    """One session's records, in order of their ids. Reading creates nothing."""

    session_id: str
    key: str  # session_key(session_id)

    @property
    def backend(self) -> "Backend": ...

    def stamp(self) -> str:
        """A cheap value that changes whenever the log does; empty if the session doesn't exist."""

    def backwards(self, before: int | None = None) -> Iterator[Record]:
        """The records with ids below `before`, newest first. Damaged ones are reported and skipped."""

    def forwards(self, after: int = 0) -> Iterator[Record]:
        """The records with ids above `after`, oldest first."""

    def pick(self, ids: Collection[int]) -> Iterator[Record]:
        """The records with these ids, as far as there are any, oldest first."""

    def writing(self) -> AbstractContextManager[None]:
        """Keep other writers out. `append`, `put_content`, `clear` and `delete` run inside it."""

    def append(self, records: Sequence[Record]) -> str:
        """Add records to a session, new or not, and return its stamp. They are durable after `writing`."""

    def put_content(self, ref: str, body: bytes) -> None: ...

    def try_lock_turn(self) -> Callable[[], None] | None:
        """Take the turn lock and return what frees it, from any thread; None if it is taken."""

    def clear(self) -> None:
        """Erase all records and content. A session that existed still does, empty."""

    def delete(self) -> None:
        """Erase the session altogether."""


class Backend(Protocol):
    """A place that holds sessions."""

    @property
    def index_path(self) -> Path | None:
        """The file for the search index of all its sessions; None keeps indexes in memory."""

    def log(self, session_id: str) -> Log: ...

    def logs(self) -> Iterator[Log]: ...

    def sessions(self) -> Iterator[SessionInfo]:
        """A line on each session that has records, in any order, without reading whole logs."""


def new_session_id() -> str:
    return f"{datetime.now():%y%m%d}-{secrets.token_hex(4)}"


def session_key(session_id: str) -> str:
    """A name for the session that is safe on any file system, whatever its case rules or locale."""
    if not isinstance(session_id, str) or not 0 < len(session_id) <= MAX_SESSION_ID:
        raise UsageError(f"A session id is a text of 1 to {MAX_SESSION_ID} characters, such as 'dinner'.")
    if _PLAIN_ID.fullmatch(session_id):
        return session_id
    hint = "-".join(re.findall("[a-z0-9]+", session_id.lower()))[:40] or "session"
    return f"{hint}~{hashlib.sha256(session_id.encode(errors='surrogatepass')).hexdigest()[:20]}"
