"""A session's title, time and size, read from three records or so."""

from collections.abc import Iterable
from datetime import datetime

from longtalk.util.log.protocol import Backend, Log, SessionInfo
from longtalk.util.log.reading import opening_of, read_state
from longtalk.util.log.records import Record


def list_sessions(backend: Backend) -> list[SessionInfo]:
    """The store's sessions, last used first."""
    return sorted(backend.sessions(), key=lambda info: datetime.fromisoformat(info.updated).timestamp())[::-1]


def describe(log: Log) -> SessionInfo | None:
    last = next(log.backwards(), None)
    if last is None:
        return None
    state = read_state(log)
    return SessionInfo(log.session_id, state.label, last.time, state.total)


def describe_quickly(
    session_id: str, marker: Record | None, following: Iterable[Record], last: Record
) -> SessionInfo:
    """`describe`, for a backend that can pick out `marker`, the last record of the state.

    The records `following` that one are read only if there is no title yet.
    """
    # Every record after the marker is a message, so the ids give their number.
    title, total = (
        (marker.state.label, marker.state.total - marker.id) if marker and marker.state else ("", 0)
    )
    openings = map(opening_of, following)
    return SessionInfo(session_id, title or next(filter(None, openings), ""), last.time, total + last.id)
