"""The one factory for histories."""

from collections.abc import Iterable
from functools import lru_cache

from longtalk.util._base.logging import logger
from longtalk.util._base.secrets import mask_url
from longtalk.util.backends import Location
from longtalk.util.errors import UsageError
from longtalk.util.history.classes import (
    FileSystemChatMessageHistory,
    InMemoryChatMessageHistory,
    LoggedHistory,
    SQLChatMessageHistory,
)
from longtalk.util.history.messages import MessageLike


def open_history(
    storage: str = "memory", session_id: str | None = None, location: Location = None
) -> LoggedHistory:
    """Open a session in the storage "memory", "file" or "sql".

    No `session_id` means a new session. `location` is a folder or a database URL; by default the
    `longtalk` command's own.
    """
    if storage == "memory":
        if location is not None:
            _warn_of_unused_location(mask_url(str(location)))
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
    history._seed(messages)
    return history


@lru_cache(maxsize=16)
def _warn_of_unused_location(location: str) -> None:
    """No error, since a program may switch the storage alone. Once, since a server opens many sessions."""
    logger.warning(
        "The storage is 'memory', so nothing is saved in %s. For that, use 'file' or 'sql'.", location
    )
