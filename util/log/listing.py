"""One line on a session, from three records or so."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from longtalk.util.log.protocol import Log, Store
from longtalk.util.log.reading import opening_of, read_tip
from longtalk.util.log.records import Marker, MessageRecord, Record


class SessionInfo(NamedTuple):
    id: str
    title: str
    updated: str
    messages: int


def list_sessions(store: Store) -> list[SessionInfo]:
    """The store's sessions, last used first."""
    return sorted(store.sessions(), key=lambda info: datetime.fromisoformat(info.updated).timestamp())[::-1]


def describe(log: Log) -> SessionInfo | None:
    last = next(log.backwards(), None)
    if last is None:
        return None
    head = read_tip(log).head
    return SessionInfo(log.session_id, head.title, last.time, head.view.total)


def describe_quickly(
    session_id: str, marker: Marker | None, following: Iterable[Record], last: Record
) -> SessionInfo:
    """`describe` for a store that can pick out the last marker. `following` is read only for a title."""
    # Every record after the marker is a message, so the ids give their number.
    title, total = (marker.head.title, marker.head.view.total - marker.id) if marker else ("", 0)
    openings = (opening_of(record) for record in following if isinstance(record, MessageRecord))
    return SessionInfo(session_id, title or next(filter(None, openings), ""), last.time, total + last.id)
