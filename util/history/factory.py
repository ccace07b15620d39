"""The one factory for histories."""

from collections.abc import Iterable

from util.errors import UsageError
from util.history.classes import (
    FileSystemChatMessageHistory,
    InMemoryChatMessageHistory,
    LoggedHistory,
    SQLChatMessageHistory,
)
from util.history.mirror import session_of
from util.history.seeds import MessageLike
from util.history.stores import Location


def open_history(
    storage: str = "memory", session_id: str | None = None, location: Location = None
) -> LoggedHistory:
    """Open a session in the storage "memory", "file" or "sql".

    No `session_id` means a new session. `location` is a folder or a database URL; by default the
    `longtalk` command's own.
    """
    if storage == "memory":
        return InMemoryChatMessageHistory(session_id=session_id)
    if storage == "file":
        return FileSystemChatMessageHistory(file_path=location, session_id=session_id)
    if storage == "sql":
        return SQLChatMessageHistory(url=location, session_id=session_id)
    raise UsageError(f"There is no storage {storage!r}. Use 'memory', 'file' or 'sql'.")


def create_history(
    messages: Iterable[MessageLike] = (),
    storage: str = "memory",
    session_id: str | None = None,
    location: Location = None,
) -> LoggedHistory:
    """Start a session with `messages`: message objects, (role, text) pairs, or dicts.

    A dict has `type` or `role`, `content`, and optionally `name` and an ISO `time`.
    """
    history = open_history(storage, session_id, location)
    if messages and session_of(history).head().view.total:
        raise UsageError(
            f"The session {history.session_id!r} has messages already. "
            "Continue it with open_history, or seed another id."
        )
    history.add_messages(messages)  # type: ignore[arg-type]
    return history
